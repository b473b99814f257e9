"""Sharded data parallel, by fully_shard."""

import loop
import torch_loop as job
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

job.start()
mesh = init_device_mesh("cuda", (loop.WORLD,))
network = job.model()
for module in (*network, network):
    fully_shard(module, mesh=mesh)


def step():
    loss = job.gradients(network, job.batch())
    job.descend(network)
    return loss


job.train(step)
job.finish()
