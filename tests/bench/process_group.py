#!/usr/bin/env python3
"""Times the process-group layer on 4 ranks that share one GPU."""

import argparse
import contextlib
import json
import shlex
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import BUILD, Cluster, mps  # noqa: E402

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc_per_node=4"]
TORCHRUN += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]


def run(cluster, *command):
    """Returns the whole command's seconds, and its output."""
    start = time.monotonic()
    process = cluster.spawn(*command)
    status = process.popen.wait()  # without a timeout, which would make it poll
    seconds = time.monotonic() - start
    if status != 0:
        sys.exit(f"{shlex.join(process.command)} failed:\n{process.stdout}{process.stderr}")
    return seconds, process.stdout


def run_plan(cluster, plan):
    """Fails if a step was skipped, which would flatter the time."""
    flags = ["--local", "--ranks", "4", "--share-gpu", "--strict"]
    return run(cluster, BUILD / "pgctl", "run", plan, *flags)[0]


def summarise(name, seconds):
    median = statistics.median(seconds)
    print(f"{name}: {median:.2f} s (median of {' '.join(f'{each:.2f}' for each in seconds)})")
    return median


def mapping(cluster, arguments):
    peer = ["timeout", "300", *TORCHRUN, *shlex.split(arguments.peer)]
    ours, theirs = [], []
    for number in range(arguments.runs):
        ours.append(run_plan(cluster, "mapping"))
        if number < (arguments.peer_runs or arguments.runs):
            theirs.append(run(cluster, *peer)[0])
    ratio = summarise("mapping under torchrun", theirs) / summarise("pgctl run mapping", ours)
    print(f"mapping: {ratio:.1f} times as fast (target: at least 5)")


def plan(cluster, arguments):
    seconds = [run_plan(cluster, "process-group") for _ in range(arguments.runs)]
    summarise("pgctl run process-group (target: at most 12 s)", seconds)


def enqueue(cluster, _):
    ranks = list(map(json.loads, run(cluster, BUILD / "tests/bench/enqueue")[1].splitlines()))
    for measure in ("median", "mean"):
        layer, direct = (
            statistics.fmean(rank[f"{side}_{measure}_us"] for rank in ranks)
            for side in ("layer", "direct")
        )
        print(
            f"warm enqueue of 12 KiB, {measure}: {layer:.2f} us through the layer, "
            f"{direct:.2f} us direct, {layer / direct:.3f} times (target: at most 1.15)"
        )


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (mapping, plan, enqueue)}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, action="append", help="may be repeated")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer-runs", type=int, help="if fewer than --runs")
    parser.add_argument(
        "--peer",
        default=shlex.quote(str(Path(__file__).resolve().with_name("torch_mapping.py"))),
        help="the script that torchrun runs, by its absolute path, with its arguments",
    )
    parser.add_argument("--time-sliced", action="store_true", help="do without MPS")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that MPS is stopped
    sharing = contextlib.nullcontext({}) if arguments.time_sliced else mps()
    with (
        sharing as variables,
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder, backend="cuda") as cluster,
    ):
        cluster.env |= variables
        run_plan(cluster, "mapping")  # starts MPS's server, and reads the libraries from disk
        for name in arguments.only or BENCHMARKS:
            BENCHMARKS[name](cluster, arguments)


if __name__ == "__main__":
    main()
