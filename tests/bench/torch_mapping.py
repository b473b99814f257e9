"""The mapping probe's experiment in PyTorch, for torchrun, with every rank on GPU 0."""

import os

import torch
import torch.distributed as dist

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
torch.cuda.set_device(0)
dist.init_process_group("nccl")

parities = [list(range(first, size, 2)) for first in range(2)]
pairs = [list(range(first, min(first + 2, size))) for first in range(0, size, 2)]
groups = [(members, dist.new_group(members)) for members in parities + pairs]
for members, group in [*groups, (range(size), None)]:
    if rank in members:
        value = torch.full((1,), rank + 1.0, device="cuda")
        dist.all_reduce(value, group=group)
        assert value.item() == sum(members) + len(members)

device = torch.cuda.get_device_properties(0)
print(rank, os.getpid(), device.uuid, device.pci_bus_id)
dist.barrier()
dist.destroy_process_group()
