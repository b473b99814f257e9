#!/usr/bin/env python3
"""Times our all-reduce kernels and PyTorch's in turn, on one GPU under MPS, and prints the medians
in microseconds: of every kernel, and then of each side's fastest. Plain buffers are compared with
plain ones, and shared with shared."""

import argparse
import collections
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from harness import BUILD, mps  # noqa: E402

SIZES = [12 << 10, 256 << 10, 600 << 10, 1 << 20, 2 << 20, 4 << 20, 8 << 20, 32 << 20]
PATIENCE = 300


def time_ours(build, ranks, sizes, env):
    command = [build / "tests/bench/kernel_timing", str(ranks), *sizes]
    return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE).splitlines()


def time_pytorch(processes):
    for process in processes:
        print(file=process.stdin, flush=True)
    lines = list(iter(lambda: processes[0].stdout.readline().strip(), ""))
    return lines or sys.exit("torch_timing.py failed")


@contextlib.contextmanager
def pytorch_ranks(ranks, sizes, env):
    """They serve all rounds, because starting them takes longer than a round."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, HERE / "torch_timing.py", f"{folder}/store"]
        processes = [
            subprocess.Popen([*script, str(rank), str(ranks), *sizes], env=env, **pipes)
            for rank in range(ranks)
        ]
        try:
            yield processes
            for process in processes:
                process.stdin.close()
            for process in processes:
                process.wait(PATIENCE)
        finally:
            for process in processes:
                process.kill()


def print_row(name, figures):
    print(f"| {name} |", " | ".join(f"{figure:.2f}" for figure in figures), "|", flush=True)


def print_table(buffers, sizes, samples):
    print(f"\n| Bytes in {buffers} buffers |", " | ".join(sizes), "|")
    print("|---" + "|--:" * len(sizes) + "|")
    fastest = {}
    for (owner, kernel), by_size in samples.items():
        medians = [statistics.median(by_size[size]) for size in sizes]
        print_row(f"{owner} {kernel}", medians)
        fastest[owner] = list(map(min, medians, fastest.get(owner, medians)))
    for owner, times in fastest.items():
        print_row(f"{owner}, fastest", times)
    ours = fastest.pop("pgstore")
    for owner, times in fastest.items():
        print_row(f"pgstore / {owner}", [a / b for a, b in zip(ours, times, strict=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, choices=[2, 4, 8], default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--bytes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--baseline", type=Path, help="another build folder, to time as well")
    options = parser.parse_args()
    sizes = list(map(str, options.bytes))

    samples = {"plain": {}, "shared": {}}
    with contextlib.ExitStack() as stack:
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        env = os.environ | stack.enter_context(mps()) | {"CUDA_VISIBLE_DEVICES": first_gpu}
        pytorch = stack.enter_context(pytorch_ranks(options.ranks, sizes, env))
        # PyTorch goes first, so that nothing is timed while it starts.
        owners = {"PyTorch": functools.partial(time_pytorch, pytorch)}
        for owner, build in ("baseline", options.baseline), ("pgstore", BUILD):
            if build:
                owners[owner] = functools.partial(time_ours, build, options.ranks, sizes, env)
        for _ in range(options.rounds):
            for owner, measure in owners.items():
                for buffers, kernel, size, microseconds in map(str.split, measure()):
                    row = samples[buffers].setdefault(
                        (owner, kernel), collections.defaultdict(list)
                    )
                    row[size].append(float(microseconds))
        for buffers, by_kernel in samples.items():
            print_table(buffers, sizes, by_kernel)


if __name__ == "__main__":
    main()
