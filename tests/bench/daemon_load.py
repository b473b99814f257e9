#!/usr/bin/env python3
"""One daemon under simulated hosts of 8 ranks, with a store connection for each rank, as far as
the limit on descriptors allows.

The daemon, the load and pgctl share the machine, and the database is on the disk of TMPDIR.
"""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import BUILD, Cluster, wait_until
from harness.process import memory_of
from harness.wire import Control

STEP = {"probe": "collective"}
SPARE_DESCRIPTORS = 64


@contextmanager
def fresh_daemon():
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        cluster.start_daemon()
        with Control(cluster) as control:
            yield cluster, control


def megabytes(cluster, field):
    return memory_of(cluster.daemon.pid, field) / 1e6


def cpu_seconds(cluster):
    fields = Path(f"/proc/{cluster.daemon.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def count_stores(hosts):
    return min(8 * hosts, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - hosts - SPARE_DESCRIPTORS)


def start_fleet(cluster, hosts, *flags):
    program = BUILD / "tests/bench/fleet_load"
    flags = ["--stores", count_stores(hosts), *flags]
    return cluster.spawn(program, "--port", cluster.daemon.port, "--hosts", hosts, *flags)


def submit(control, hosts, *names, **fields):
    plan = {"name": "load", "steps": [STEP | {"name": name} for name in names]}
    return control.ask("submit", plan=plan, expect=8 * hosts, **fields)["run"]


def finish(cluster, fleet):
    """What the load saw of its run, which must have been flawless."""
    assert fleet.wait(300) == 0, fleet.stderr
    seen = json.loads(fleet.stdout.splitlines()[-1])
    assert seen["exit_status"] == 0, cluster.logs()
    assert "stopped answering" not in cluster.daemon.stderr, "a host was wrongly called silent"
    return seen


def time_status(cluster, seconds):
    """How long the whole command takes, ten times a second, in milliseconds."""
    times = []
    end = time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        subprocess.run(
            [BUILD / "pgctl", "status"], env=cluster.env, check=True, capture_output=True
        )
        times.append((time.monotonic() - start) * 1000)
        time.sleep(max(0, start + 0.1 - time.monotonic()))
    return times


def stored_rows(cluster):
    with closing(sqlite3.connect(f"file:{cluster.state}/pgstore.db?mode=ro", uri=True)) as database:
        return database.execute("SELECT count(*) FROM rows").fetchone()[0]


def steady(options):
    hosts, seconds = options.hosts, options.seconds
    with fresh_daemon() as (cluster, control):
        # A finished step makes each status larger, as it does in a real plan.
        submit(control, hosts, "first", "timed")
        fleet = start_fleet(cluster, hosts, "--rate", options.rate, "--duration", seconds)
        fleet.expect("^timed sweep")
        cpu_before = cpu_seconds(cluster)
        times = time_status(cluster, seconds - 0.2)
        cpu = (cpu_seconds(cluster) - cpu_before) / seconds
        seen = finish(cluster, fleet)
        assert stored_rows(cluster) == seen["rows_sent"] + 5 * 8 * hosts
        peak = megabytes(cluster, "VmHWM")
    median, p99 = (statistics.quantiles(times, n=100, method="inclusive")[n] for n in (49, 98))
    print(f"{hosts:,} hosts, offering {options.rate:,} rows a second for {seconds} s")
    for label, figure in {
        "all joined and the first step assigned": f"{seen['assigned']:.2f} s",
        f"{count_stores(hosts):,} ranks past a store barrier": f"{seen['rendezvous']:.2f} s",
        "rows acknowledged a second": f"{seen['rows_acknowledged_in_time'] / seconds:,.0f}",
        "daemon's CPU meanwhile": f"{cpu:.2f} cores",
        f"pgctl status, {len(times)} calls: median, p99": f"{median:.0f}, {p99:.0f} ms",
        "peak resident, with the final result": f"{peak:.0f} MB",
    }.items():
        print(f"  {label:42}{figure}")
    print("  no host was called silent, and every row sent is stored")


def flat_out(options):
    with fresh_daemon() as (cluster, control):
        submit(control, options.hosts, "timed")
        seen = finish(cluster, start_fleet(cluster, options.hosts, "--duration", 10))
        rate = seen["rows_acknowledged_in_time"] / 10
        print(f"Flat out for 10 s: {rate:,.0f} rows a second, {megabytes(cluster, 'VmHWM'):.0f} MB")


def scaling(options):
    print("| Hosts | Store connections | Assigned, s | Whole run, s | Daemon's CPU, s | Peak, MB |")
    print("|--:|--:|--:|--:|--:|--:|")
    for hosts in (512, 2048, 8192):
        with fresh_daemon() as (cluster, control):
            submit(control, hosts, "first")
            seen = finish(cluster, start_fleet(cluster, hosts))
            print(
                f"| {hosts:,} | {count_stores(hosts):,} | {seen['assigned']:.2f} "
                f"| {seen['seconds']:.2f} | {cpu_seconds(cluster):.2f} "
                f"| {megabytes(cluster, 'VmHWM'):.0f} |"
            )


def many_runs(options):
    """The hosts leave after every run and others come, as under a batch system."""
    resident = {}
    with fresh_daemon() as (cluster, control):
        for number in range(1, 201):
            pool = f"job{number}"
            submit(control, 32, "first", pool=pool)
            finish(cluster, start_fleet(cluster, 32, "--pool", pool))
            wait_until(lambda pool=pool: not control.ask("status", pool=pool)["result"]["workers"])
            if number in (1, 50, 100, 150, 200):
                resident[number] = megabytes(cluster, "VmRSS")
    print("Resident after run", ", ".join(f"{n}: {size:.1f} MB" for n, size in resident.items()))


def main():
    parts = {part.__name__: part for part in (steady, flat_out, scaling, many_runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=2048)
    parser.add_argument("--rate", type=int, default=52000, help="rows offered a second")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--only", action="append", choices=parts)
    options = parser.parse_args()
    for name, part in parts.items():
        if not options.only or name in options.only:
            part(options)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
