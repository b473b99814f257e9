#!/usr/bin/env python3
"""Times how soon a fault is named, with default settings: from the fault until `pgctl status` shows
a finding, and until the run ends. Then runs slow but healthy clusters, which must not be called
hung. Hosts are network namespaces, so it needs root."""

import argparse
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import Cluster, findings, wait_until
from harness.faults import LONG_SOAK, accused, await_soak, on_all, rank_processes, start
from harness.process import kill

PATIENCE = 1200
GDR = "hang-unless=NCCL_NET_GDR_LEVEL"

# Each scenario sets a cluster up, and returns its `pgctl run` at the moment when the fault begins.


def check(cluster):
    return cluster.start_pgctl("run", "check")


def signalled(number, targets):
    def scenario(cluster):
        start(cluster, 8)
        run = await_soak(cluster, [LONG_SOAK])
        for pid in targets(cluster.workers["node5"]):
            kill(pid, number)
        return run

    return scenario


def dropping(above):
    def scenario(cluster):
        hosts = start(cluster, 8)
        run = await_soak(cluster, [LONG_SOAK])
        cluster.network.isolate(hosts[4], above)
        return run

    return scenario


def injected(hosts, faults):
    def scenario(cluster):
        start(cluster, hosts, inject=faults)
        return check(cluster)

    return scenario


def firewalls(cluster):
    for host in start(cluster, 8):
        cluster.network.firewall(host, [22, cluster.daemon.port])
    return check(cluster)


def throttled(cluster):
    for host in start(cluster, 8):
        cluster.network.throttle(host, "5mbit")
    return check(cluster)


def agent(worker):
    return [worker.pid]


def whole_host(worker):
    return [worker.pid, *worker.descendants()]


# The name, the scenario, and the findings that it must have, with their hosts.
SCENARIOS = [
    ("rank-killed", signalled(signal.SIGKILL, rank_processes), [("dead", ["node5"])]),
    ("agent-killed", signalled(signal.SIGKILL, agent), [("dead", ["node5"])]),
    ("rank-stopped", signalled(signal.SIGSTOP, rank_processes), [("frozen", ["node5"])]),
    ("host-stopped", signalled(signal.SIGSTOP, whole_host), [("silent", ["node5"])]),
    ("data-stops", dropping(0), [("broken_host", ["node5"])]),
    ("large-packets-lost", dropping(1000), [("broken_host", ["node5"])]),
    ("firewalls", firewalls, [("config", [])]),
    ("both-need-a-setting", injected(2, on_all(2, GDR)), [("config", []), ("unjudged", [])]),
    ("two-need-a-setting", injected(8, on_all(2, GDR)), [("config", ["node1", "node2"])]),
    ("call-skipped", injected(8, {"node5": "skip"}), [("behind", ["node5"])]),
    ("all-at-5-mbit", throttled, []),
    ("all-start-in-90-s", injected(8, on_all(8, "slow-start=90s")), []),
]


def time_once(scenario):
    """Returns the result, and the seconds until its first accusation and until its end."""
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        run = scenario(cluster)
        began = time.monotonic()

        def named_or_over():
            return not run.running or any(
                finding["severity"] == "fail" for finding in cluster.status().get("findings", [])
            )

        wait_until(named_or_over, "a finding", PATIENCE)
        named = time.monotonic() - began
        run.wait(PATIENCE)
        ended = time.monotonic() - began
        return cluster.status(), named, ended


def spread(times):
    return f"{statistics.median(times):.2f} s (worst {max(times):.2f} s)"


def report(name, scenario, expected, repeats):
    """Returns whether every try had the right answer."""
    results, named, ended = zip(*(time_once(scenario) for _ in range(repeats)), strict=True)
    if expected:
        print(f"{name}: named after {spread(named)}, ended after {spread(ended)}")
    else:
        print(f"{name}: {', '.join(result['verdict'] for result in results)}")
    right = True
    for result in results:
        as_expected = accused(result) == expected and result["verdict"] != "inconclusive"
        right &= as_expected
        if not as_expected:
            print(f"    WRONG: {result['verdict']}, and {expected} was expected")
        for finding in [] if as_expected and expected else findings(result):
            print(f"    {finding['severity']} {finding['kind']}: {finding['evidence']}")
    sys.stdout.flush()
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [name for name, *_ in SCENARIOS]
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="SCENARIO", help=", ".join(names)
    )
    parser.add_argument("--repeats", type=int, default=5, help="tries of each fault")
    options = parser.parse_args()
    right = [
        report(name, scenario, expected, options.repeats if expected else 1)
        for name, scenario, expected in SCENARIOS
        if name in options.only
    ]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
