#!/usr/bin/env python3
"""On one GPU: how long `node` and `check` take, how our products and copies compare with
PyTorch's, and how often one of four workers is named when MPS holds it to 70% of the
multiprocessors, and when nothing does."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from harness import Cluster, findings, mps  # noqa: E402
from harness.benchmarks import figures  # noqa: E402
from harness.gpu_checks import start_four_workers  # noqa: E402


@contextlib.contextmanager
def new_cluster():
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, backend="cuda") as cluster:
        yield cluster


def accused(result):
    return [(finding["kind"], finding["ranks"]) for finding in findings(result)]


def time_plans(runs):
    for command in ("node --local", "check --local --ranks 4 --share-gpu"):
        for _ in range(runs):
            with new_cluster() as cluster:
                start = time.monotonic()
                result = cluster.run(*command.split()).json
                seconds = time.monotonic() - start
            print(f"pgctl run {command}: {seconds:.1f} s, {result['verdict']}", *accused(result))


def compare_speeds(runs):
    steps = [{"probe": "compute", "types": "bf16"}, {"probe": "memory", "fraction": 0.01}]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ours, theirs = [], []
    with subprocess.Popen([sys.executable, HERE / "torch_gpu.py"], **pipes) as pytorch:
        for _ in range(runs):
            time.sleep(0.5)  # about as long a rest as ours gets while it starts
            print(file=pytorch.stdin, flush=True)
            theirs.append([float(word) for word in pytorch.stdout.readline().split()])
            with new_cluster() as cluster:
                result = cluster.run(steps, "--local").json
            ours.append([figures(result, f"{s['probe']}_summary")[0]["speed"] for s in steps])
    for column, name in enumerate(("bf16 product, TFLOP/s", "copy, GB/s")):
        our, their = (statistics.median(row[column] for row in side) for side in (ours, theirs))
        print(f"{name}: {our:.0f}, PyTorch {their:.0f}, ratio {our / their:.3f}")


def count_accusations(runs, percentage):
    with mps() as variables, new_cluster() as cluster:
        cluster.env |= variables
        start_four_workers(cluster, percentage)
        for _ in range(runs):
            result = cluster.run("node").json
            shares = [f["relative"] for f in figures(result, "compute_gpus") if f["test"] == "bf16"]
            print(f"rank 2 at {percentage}%:", result["verdict"], accused(result), shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each timing")
    parser.add_argument("--slow-runs", type=int, default=5)
    parser.add_argument("--healthy-runs", type=int, default=10)
    options = parser.parse_args()
    time_plans(options.runs)
    compare_speeds(options.runs)
    count_accusations(options.slow_runs, 70)
    count_accusations(options.healthy_runs, 100)


if __name__ == "__main__":
    main()
