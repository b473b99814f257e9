#!/usr/bin/env python3
"""Runs `check` again and again on healthy hosts in network namespaces, and counts the runs that
fail, that warn of something, and that are only too noisy to judge. Then throttles one host at a
time to a fifth, and counts the runs that name it and nobody else. Needs root."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import Cluster, findings, step
from harness.faults import accused


def check(cluster, label):
    result = cluster.run("check").json
    coverage = step(result, "pairs")["figures"][0]
    noise = f"{coverage['noise']:.0%}" if "noise" in coverage else "unknown"
    print(
        f"{label}: {result['verdict']}, {coverage['busbw']:.3f} GB/s, "
        f"noise {noise}, {coverage['rounds']} rounds, "
        f"load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    for finding in findings(result):
        print(f"    {finding['severity']} {finding['kind']}: {finding['evidence']}")
    return result, coverage


def count(runs, condition):
    return sum(any(map(condition, findings(result))) for result, _ in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=8)
    parser.add_argument("--runs", type=int, default=50, help="with every host healthy")
    parser.add_argument("--throttled", type=int, default=8, help="runs with a slow host")
    parser.add_argument("--busy", type=int, default=2, help="processes that spin meanwhile")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        hosts = cluster.use_network(options.hosts)
        cluster.start(options.hosts)
        for _ in range(options.busy):
            cluster.spawn("sh", "-c", "while :; do :; done")

        healthy = [check(cluster, f"healthy {number + 1}") for number in range(options.runs)]
        speeds = [coverage["busbw"] for _, coverage in healthy]
        noise = statistics.median(each["noise"] for _, each in healthy if "noise" in each)

        # Of two ranks in an all-reduce, each sends at the bus bandwidth.
        rate = f"{statistics.median(speeds[-5:]) * 8000 / 5:.0f}mbit"
        caught = 0
        for number in range(options.throttled):
            host = hosts[number % len(hosts)]
            cluster.network.throttle(host, rate)
            result, _ = check(cluster, f"{host.name} at {rate}")
            caught += accused(result) == [("slow_host", [host.name])] and bool(result["exclude"])
            cluster.network.unthrottle(host)

    failures = sum(result["verdict"] not in ("pass", "warn") for result, _ in healthy)
    warnings = count(healthy, lambda f: f["severity"] == "warn" and f["kind"] != "unjudged")
    unjudged = count(healthy, lambda f: f["kind"] == "unjudged")
    print(f"healthy runs: {options.runs} (median noise {noise:.0%})")
    print(f"    failed or inconclusive: {failures}")
    print(f"    with a warning that accuses: {warnings}")
    print(f"    unjudged, which accuses nobody: {unjudged}")
    print(f"throttled hosts named exactly: {caught} of {options.throttled}")
    return 1 if failures or warnings or caught < options.throttled else 0


if __name__ == "__main__":
    sys.exit(main())
