"""For each line on its input, prints PyTorch's TFLOP/s in a bf16 product of side 8192 on random
data, over 2 s, and its GB/s in a copy of 1 GiB within the GPU, reads and writes together."""

import sys
import time

import torch

SIDE = 8192
COPY_BYTES = 1 << 30


def per_second(work, seconds):
    work()
    torch.cuda.synchronize()
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        for _ in range(64):
            work()
        torch.cuda.synchronize()
        done += 64
    return done / (time.perf_counter() - start)


a, b, product = torch.randn(3, SIDE, SIDE, device="cuda", dtype=torch.bfloat16)
source, target = torch.randint(256, (2, COPY_BYTES), device="cuda", dtype=torch.uint8)
for _ in sys.stdin:
    products = per_second(lambda: torch.matmul(a, b.T, out=product), 2)
    copies = per_second(lambda: target.copy_(source), 0.2)
    print(products * 2 * SIDE**3 / 1e12, copies * 2 * COPY_BYTES / 1e9, flush=True)
