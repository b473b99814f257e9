"""Data parallel by hand, with weights and biases reduced in two groups of everyone."""

import loop
import torch.distributed as dist
import torch_loop as job

job.start()
groups = [dist.new_group(), dist.new_group()]
network = job.model(layers=1)


def step():
    loss = job.gradients(network, job.batch())
    reductions = list(zip(network.parameters(), groups, strict=True))
    if loop.strikes("other-order"):
        reductions.reverse()
    for parameter, group in reductions:
        if group is groups[0] and loop.strikes("other-call"):
            dist.broadcast(parameter.grad, 0, group)
        else:
            dist.all_reduce(parameter.grad, group=group)
    job.descend(network)
    return loss


job.train(step)
job.finish()
