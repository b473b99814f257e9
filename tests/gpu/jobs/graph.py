"""Data parallel, with the whole step replayed from a CUDA graph."""

import torch
import torch.distributed as dist
import torch_loop as job

job.start()
network, inputs = job.model(layers=1), job.batch()


def compute():
    loss = job.gradients(network, inputs)
    for parameter in network.parameters():
        dist.all_reduce(parameter.grad)
    job.descend(network)
    return loss


with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
    compute()
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph, capture_error_mode="thread_local"):
    captured_loss = compute()


def step():
    graph.replay()
    return captured_loss


job.train(step)
graph.reset()  # NCCL keeps a communicator for as long as a graph uses it
job.finish()
