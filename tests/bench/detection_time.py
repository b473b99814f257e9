#!/usr/bin/env python3
"""Strikes one of 8 workers during a soak, and times how soon `pgctl status` names it."""

import argparse
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import Cluster, findings, wait_until
from harness.faults import LONG_SOAK, accused, await_soak, rank_processes
from harness.process import kill

STRIKES = [
    ("rank killed", "dead", signal.SIGKILL, rank_processes),
    ("agent killed", "dead", signal.SIGKILL, lambda worker: [worker.pid]),
    ("rank stopped", "frozen", signal.SIGSTOP, rank_processes),
    ("host stopped", "silent", signal.SIGSTOP, lambda worker: [worker.pid, *worker.descendants()]),
]


def time_strike(kind, number, targets):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        cluster.start(8)
        await_soak(cluster, [LONG_SOAK | {"duration": "10m"}])
        pids = targets(cluster.workers["node5"])
        start = time.monotonic()
        for pid in pids:
            kill(pid, number)
        wait_until(lambda: findings(cluster.status()), "a finding", interval=0.02)
        elapsed = time.monotonic() - start
        assert accused(cluster.status()) == [(kind, ["node5"])]
        return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    for name, *strike in STRIKES:
        times = [time_strike(*strike) for _ in range(repeats)]
        print(f"{name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
