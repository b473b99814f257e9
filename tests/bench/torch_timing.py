"""Times PyTorch's symmetric-memory all-reduces of bf16, with all ranks on GPU 0: the median of 7
replays of a graph of 40 calls, on the slowest rank. For each line that kernels.py sends, rank 0
prints a round of "BUFFERS KERNEL BYTES MICROSECONDS", and an empty line."""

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
    elapsed = torch.tensor(events[0].elapsed_time(events[1]))
    distributed.all_reduce(elapsed, distributed.ReduceOp.MAX)
    return elapsed.item()


def microseconds_per_call(call, tensor):
    call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    samples = [replay_milliseconds(graph, tensor) for _ in range(SAMPLES)]
    return 1000 * statistics.median(samples) / CALLS


def ways_to_sum(size):
    """Yields the kind of buffer, a name, the call and its input. A plain buffer is summed in place,
    by way of a shared one."""
    ops, how = torch.ops.symm_mem, ("sum", distributed.group.WORLD.group_name)
    shared = symmetric_memory.empty(size // 2, dtype=torch.bfloat16, device="cuda")
    symmetric_memory.rendezvous(shared, how[1])
    plain = torch.zeros(size // 2, dtype=torch.bfloat16, device="cuda")

    def copy(source, target):
        target.copy_(source)
        return target

    def copy_by_kernel(source, target):  # in a graph, copy_ is a memcpy node, which can be slower
        return torch.mul(source, 1, out=target)

    def staged(move):
        return {
            "one-shot": lambda: ops.one_shot_all_reduce_out(move(plain, shared), *how, plain),
            "two-shot": lambda: ops.two_shot_all_reduce_out(move(plain, shared), *how, plain),
            "two-shot-and-back": lambda: move(
                ops.two_shot_all_reduce_(move(plain, shared), *how), plain
            ),
        }

    def fused():
        ops.one_shot_all_reduce_copy_out(shared, plain, *how, plain)

    yield "plain", "one-shot-with-copy", fused, plain
    for move in copy, copy_by_kernel:
        for name, call in staged(move).items():
            yield "plain", f"{move.__name__},{name}", call, plain
    yield "shared", "one-shot", lambda: ops.one_shot_all_reduce_out(shared, *how, plain), shared
    yield "shared", "two-shot", lambda: ops.two_shot_all_reduce_(shared, *how), shared


def main():
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, rank, ranks, *sizes = sys.argv[1:]
    torch.cuda.set_device(0)
    distributed.init_process_group(
        "gloo", init_method=f"file://{store}", rank=int(rank), world_size=int(ranks)
    )
    ways = [(size, *way) for size in sizes for way in ways_to_sum(int(size))]
    for _ in sys.stdin:
        lines = [
            f"{buffers} {name} {size} {microseconds_per_call(call, tensor):.2f}\n"
            for size, buffers, name, call, tensor in ways
        ]
        if rank == "0":
            print("".join(lines), flush=True)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
