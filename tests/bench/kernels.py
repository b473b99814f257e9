#!/usr/bin/env python3
"""Times our all-reduce kernels and PyTorch's in turn, on one GPU under MPS, and prints the medians
in microseconds. The ratio is our fastest over PyTorch's fastest."""

import argparse
import collections
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from harness import BUILD, mps  # noqa: E402

SIZES = [12 << 10, 256 << 10, 600 << 10, 8 << 20]
PATIENCE = 300


def run_together(commands, env):
    """Returns what the first command prints."""
    processes = [subprocess.Popen(c, env=env, stdout=subprocess.PIPE, text=True) for c in commands]
    try:
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    if any(process.returncode for process in processes):
        sys.exit(f"failed: {' '.join(map(str, commands[0]))}")
    return outputs[0]


def time_ours(ranks, sizes, env):
    return run_together([[BUILD / "tests/bench/kernel_timing", str(ranks), *sizes]], env)


def time_pytorch(ranks, sizes, env):
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, HERE / "torch_timing.py", f"{folder}/store"]
        return run_together([[*script, str(r), str(ranks), *sizes] for r in range(ranks)], env)


def print_table(samples):
    for row, (size, by_kernel) in enumerate(samples.items()):
        medians = {key: statistics.median(times) for key, times in by_kernel.items()}
        if row == 0:
            print("| Bytes |", " | ".join(" ".join(key) for key in medians), "| Ratio |")
            print("|--:" * (len(medians) + 2) + "|")
        ours, theirs = (
            min(time for (owner, _), time in medians.items() if owner == wanted)
            for wanted in ("pgstore", "PyTorch")
        )
        times = " | ".join(f"{time:.2f}" for time in medians.values())
        print(f"| {size} | {times} | {ours / theirs:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--bytes", type=int, nargs="+", default=SIZES)
    options = parser.parse_args()

    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    with mps() as variables:
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        env = os.environ | variables | {"CUDA_VISIBLE_DEVICES": first_gpu}
        for _ in range(options.rounds):
            for owner, measure in ("pgstore", time_ours), ("PyTorch", time_pytorch):
                for line in measure(options.ranks, list(map(str, options.bytes)), env).splitlines():
                    kernel, size, microseconds = line.split()
                    samples[size][owner, kernel].append(float(microseconds))
    print_table(samples)


if __name__ == "__main__":
    main()
