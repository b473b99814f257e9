"""One rank of a gloo job with subgroups. Usage: torch_job.py env|store|crash-once"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

mode, timeout = sys.argv[1], timedelta(seconds=120)
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
options = {}
if mode == "store":
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    options = {"store": dist.TCPStore(*address, timeout=timeout), "rank": rank, "world_size": size}
dist.init_process_group("gloo", timeout=timeout, **options)
if mode == "store":
    assert options["store"].add(f"visits of {rank}", 1) == 1
if mode == "crash-once" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    os._exit(1)

parities = [dist.new_group(list(range(first, size, 2))) for first in (0, 1)]
world, half = torch.tensor([rank + 1]), torch.tensor([rank + 1])
dist.all_reduce(world)
dist.all_reduce(half, group=parities[rank % 2])
print(f"rank {rank}: {world.item()} {half.item()}\n", end="", flush=True)
dist.barrier()
dist.destroy_process_group()
