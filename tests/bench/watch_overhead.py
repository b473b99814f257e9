#!/usr/bin/env python3
"""How much longer a training step takes under `pgctl watch`, on each release of NCCL.

Like jobs differ by more than watching costs, so several of each kind start together and then take
turns on the GPU, under MPS. PGSTORE_NCCL_RELEASES adds releases to PyTorch's own.
"""

import argparse
import re
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from harness import Cluster, mps  # noqa: E402
from harness.training import RANKS, RELEASES, torchrun, watch  # noqa: E402


def start(cluster, number, release, options):
    """Those with odd numbers are watched."""
    flags = (f"--steps={options.steps}", f"--turns={options.turns + 1}")
    flags += (f"--compute={options.compute}", f"--gate={cluster.folder}/gate{number}")
    command = torchrun(options.program, *flags, release=release)
    return watch(cluster, f"job{number}", command) if number % 2 else cluster.spawn(*command)


def take_turn(cluster, number, job, turn):
    (cluster.folder / f"gate{number}.{turn}").touch()
    return float(job.expect(rf"^rank 0: turn {turn} took (\S+) ms")[1])


def measure(cluster, release, options):
    """Returns NCCL's version, and the median step of each unwatched and each watched job."""
    jobs = [start(cluster, number, release, options) for number in range(2 * options.pairs)]
    for number in range(len(jobs)):
        (cluster.folder / f"gate{number}.0").touch()  # to warm up
    for job in jobs:
        job.expect(r"^rank 0: turn 0 took")
    times = [[] for _ in jobs]
    for turn in range(1, options.turns + 1):
        if turn == options.turns:
            seen = cluster.status("job1")["watch"]["ranks"]
            assert sum(rank["calls"] > 0 for rank in seen) == RANKS, "the job was not watched"
        for number in range(len(jobs))[:: 1 if turn % 2 else -1]:
            times[number].append(take_turn(cluster, number, jobs[number], turn))
    assert [job.wait() for job in jobs] == [0] * len(jobs), cluster.logs()
    medians = [statistics.median(turns) for turns in times]
    return re.search(r"NCCL is (\S+)", jobs[0].stdout)[1], medians[::2], medians[1::2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="ddp", help="of tests/gpu/jobs")
    parser.add_argument("--pairs", type=int, default=2, help="of jobs")
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--steps", type=int, default=30, help="in each turn")
    parser.add_argument("--compute", type=float, default=0.01, help="seconds of it in each step")
    options = parser.parse_args()

    print(f"{'NCCL':8} {'unwatched, ms':>20} {'watched, ms':>20} {'longer by':>10}")
    with mps() as variables:
        for release in (None, *RELEASES):
            with tempfile.TemporaryDirectory() as folder, Cluster(folder, "cuda") as cluster:
                cluster.env |= variables
                version, plain, watched = measure(cluster, release, options)
            change = statistics.mean(watched) / statistics.mean(plain) - 1
            columns = (" ".join(f"{time:.3f}" for time in side) for side in (plain, watched))
            print(
                f"{version:8}", *(f"{text:>20}" for text in columns), f"{change:+10.2%}", flush=True
            )


if __name__ == "__main__":
    main()
