"""A stage on each rank: activations go up the ranks, and gradients come down."""

import loop
import torch
import torch.distributed as dist
import torch_loop as job

job.start()
stage = job.model(layers=1)
first, last = loop.RANK == 0, loop.RANK == loop.WORLD - 1


def step():
    inputs = job.batch()
    if not first:
        dist.recv(inputs, loop.RANK - 1)
    outputs = stage(inputs.requires_grad_())
    gradient = outputs.detach() / outputs.numel()
    if not last:
        dist.send(outputs.detach(), loop.RANK + 1)
        dist.recv(gradient, loop.RANK + 1)
    outputs.backward(gradient)
    if not first:
        dist.send(inputs.grad, loop.RANK - 1)
    job.descend(stage)
    return torch.mean(outputs.detach())


job.train(step)
job.finish()
