"""Tensor parallel in pairs, and data parallel across them."""

import loop
import torch.distributed as dist
import torch_loop as job

job.start()
pair, _ = dist.new_subgroups(2)
across, _ = dist.new_subgroups_by_enumeration([list(range(i, loop.WORLD, 2)) for i in (0, 1)])
network = job.model(layers=1)


def step():
    activations = job.batch()
    dist.all_reduce(activations, group=pair)
    loss = job.gradients(network, activations)
    for parameter in network.parameters():
        dist.all_reduce(parameter.grad, group=across)
    job.descend(network)
    return loss


job.train(step)
job.finish()
