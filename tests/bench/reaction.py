#!/usr/bin/env python3
"""How long after a real signal the right finding is in the status, with 8 hosts in a soak."""

import argparse
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import Cluster, findings, wait_until
from harness.wire import Control

PLAN = {"steps": [{"probe": "soak", "duration": "1h", "bytes": 4096}]}

# What is done, with which signal, to which of agent and rank, and the finding owed.
FAULTS = [
    ("Rank killed", signal.SIGKILL, slice(1, None), "dead"),
    ("Agent killed", signal.SIGKILL, slice(0, 1), "dead"),
    ("Rank stopped", signal.SIGSTOP, slice(1, None), "frozen"),
    ("Host stopped", signal.SIGSTOP, slice(None), "silent"),
]


def react(number, targets, kind):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        cluster.start(8)
        host = random.choice(list(cluster.workers))
        with Control(cluster) as control:

            def status():
                return control.ask("status")["result"]

            control.ask("submit", plan=PLAN)
            wait_until(lambda: status().get("progress", {}).get("fraction"))
            time.sleep(random.random())  # anywhere between two heartbeats
            pids = [cluster.workers[host].pid, *cluster.workers[host].descendants()][targets]
            struck = time.monotonic()
            for pid in pids:
                os.kill(pid, number)
            found = wait_until(lambda: findings(status()), interval=0.01)
            seconds = time.monotonic() - struck
    assert [(finding["kind"], finding["hosts"]) for finding in found] == [(kind, [host])], found
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    print(f"| Of {options.trials} trials | Finding | Median, s | Worst, s |\n|---|---|--:|--:|")
    for title, number, targets, kind in FAULTS:
        times = [react(number, targets, kind) for _ in range(options.trials)]
        median, worst = statistics.median(times), max(times)
        print(f"| {title} | `{kind}` | {median:.2f} | {worst:.2f} |", flush=True)


if __name__ == "__main__":
    main()
