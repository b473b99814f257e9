"""Data parallel, by DistributedDataParallel."""

import torch
import torch_loop as job

job.start()
network = torch.nn.parallel.DistributedDataParallel(job.model())


def step():
    loss = job.gradients(network, job.batch())
    job.descend(network)
    return loss


job.train(step)
job.finish()
