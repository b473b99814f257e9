"""Prints "KERNEL BYTES MICROSECONDS" for PyTorch's symmetric-memory all-reduces of bf16, with all
ranks on GPU 0: the median of 7 replays of a graph of 40 calls. kernels.py starts it."""

import os
import statistics
import sys

import torch
from torch import distributed
from torch.distributed import _symmetric_memory as symmetric_memory

CALLS, SAMPLES = 40, 7


def replay_milliseconds(graph, tensor):
    # Small enough to stay finite while two replays sum it in place.
    tensor.uniform_(-1e-30, 1e-30)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    torch.cuda.synchronize()
    distributed.barrier()
    for event in events:  # the first replay lines the ranks up
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return events[0].elapsed_time(events[1])


def microseconds_per_call(call, tensor):
    call(tensor)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call(tensor)
    samples = [replay_milliseconds(graph, tensor) for _ in range(SAMPLES)]
    return 1000 * statistics.median(samples) / CALLS


def main():
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, rank, ranks, *sizes = sys.argv[1:]
    torch.cuda.set_device(0)
    distributed.init_process_group(
        "gloo", init_method=f"file://{store}", rank=int(rank), world_size=int(ranks)
    )
    group = distributed.group.WORLD.group_name
    calls = {
        "one-shot": lambda tensor: torch.ops.symm_mem.one_shot_all_reduce(tensor, "sum", group),
        "two-shot": lambda tensor: torch.ops.symm_mem.two_shot_all_reduce_(tensor, "sum", group),
    }
    for size in sizes:
        tensor = symmetric_memory.empty(int(size) // 2, dtype=torch.bfloat16, device="cuda")
        symmetric_memory.rendezvous(tensor, group)
        for name, call in calls.items():
            print(name, size, f"{microseconds_per_call(call, tensor):.2f}", flush=True)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
