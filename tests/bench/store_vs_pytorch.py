#!/usr/bin/env python3
"""Compares pgstored's store with PyTorch's own TCPStore server, in alternating pairs of runs.

PGSTORE_TORCH_PYTHON names an interpreter that has PyTorch. The servers get one CPU and the load
another. 16,000 clients need `ulimit -Hn` of 18,500 or more.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import BUILD, Cluster
from harness.process import memory_of
from harness.pytorch import TORCH_PYTHON, start_pytorch_server
from harness.wire import start_torch_daemon

# Memory is read after the first, so that it is the peak of the rendezvous alone.
LOADS = [
    ("rendezvous", 16000, "Rendezvous of 16,000 clients"),
    ("add", 1, "ADD, 1 client"),
    ("add", 64, "ADD, 64 clients"),
    ("set_get", 1, "SET+GET, 1 client"),
    ("set_get", 64, "SET+GET, 64 clients"),
    ("multi_set", 32000, "multi_set of 32,000 keys"),
    ("disconnect", 16000, "16,000 waiters disconnect"),
]


def measure(server, scenario, count, duration, cpu):
    """Operations a second if the load counts them, and else the server's CPU time in ms."""
    pid, port = server
    command = ["taskset", "-c", cpu, BUILD / "tests/bench/store_load", scenario]
    command += ["--pid", pid, "--port", port, "--count", count, "--duration", duration]
    output = subprocess.check_output([str(word) for word in command], timeout=300)
    cost = json.loads(output)
    if cost["operations"]:
        return cost["operations"] / cost["seconds"], "a second"
    return cost["server_cpu"] * 1000, "ms of CPU"


def compare(servers, load, options, cpu):
    scenario, count, title = load
    ours, theirs = [], []
    for pair in range(options.pairs):
        turns = list(zip(servers, (ours, theirs), strict=True))
        for server, figures in turns if pair % 2 else reversed(turns):
            figure, unit = measure(server, scenario, count, options.duration, cpu)
            figures.append(figure)
    ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
    print(
        f"| {title}, {unit} | {statistics.median(ours):,.0f} | {statistics.median(theirs):,.0f} "
        f"| {statistics.median(ratios):.3f} | {ratios[0]:.3f} to {ratios[-1]:.3f} |",
        flush=True,
    )


def compare_memory(servers):
    ours, theirs = (memory_of(pid, "VmHWM") / 1e6 for pid, _ in servers)
    print(f"| Its peak, MB resident in all | {ours:.1f} | {theirs:.0f} | {ours / theirs:.3f} | |")


def move_to_private_network():
    """PyTorch looks its clients' names up, and other traffic would add noise."""
    if not os.environ.get("PGSTORE_PRIVATE_NETWORK"):
        os.environ["PGSTORE_PRIVATE_NETWORK"] = "1"
        command = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        os.execvp(command[0], [*command, sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--duration", default="200ms", help="of each throughput run")
    parser.add_argument("--only", action="append", choices=sorted({load[0] for load in LOADS}))
    options = parser.parse_args()
    if not TORCH_PYTHON:
        parser.error("set PGSTORE_TORCH_PYTHON to an interpreter that has PyTorch")

    move_to_private_network()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    cpus = sorted(os.sched_getaffinity(0))
    pinned = ["taskset", "-c", cpus[0]]
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        (port,) = start_torch_daemon(cluster, prefix=pinned)
        pytorch, version, pytorch_port = start_pytorch_server(cluster, prefix=pinned)
        servers = [(cluster.daemon.pid, port), (pytorch.pid, pytorch_port)]
        print(f"| Median of {options.pairs} pairs | pgstored | PyTorch {version} | Ratio | Range |")
        print("|---|--:|--:|--:|--:|")
        for load in LOADS:
            if not options.only or load[0] in options.only:
                compare(servers, load, options, cpus[-1])
                if load[0] == "rendezvous":
                    compare_memory(servers)


if __name__ == "__main__":
    main()
