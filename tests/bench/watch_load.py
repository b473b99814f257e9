#!/usr/bin/env python3
"""What it costs a daemon to watch a simulated job of 16,384 ranks, with a connection from each of
its 2,048 hosts and `pgctl status --watch` attached.

The daemon, the load and pgctl share the machine.
"""

import argparse
import time

from daemon_load import BUILD, cpu_seconds, fresh_daemon, megabytes

JOB = "train"
KINDS = {"healthy": None, "asleep": "behind", "late-gpu": "straggler"}


def measure(fault, options):
    with fresh_daemon() as (cluster, control):
        load = cluster.spawn(
            BUILD / "tests/bench/job_load",
            *("--server", f"127.0.0.1:{cluster.daemon.port}", "--shape", options.shape),
            *("--fault", fault, "--duration", options.seconds + 30),
        )
        load.expect("^began")
        time.sleep(2)  # every host has reported, and a hang has spread
        status = cluster.start_pgctl("status", "--watch", JOB)
        before, start = cpu_seconds(cluster), time.monotonic()
        time.sleep(options.seconds)
        cores = (cpu_seconds(cluster) - before) / (time.monotonic() - start)
        assert load.running and status.running, load.stderr + status.stderr
        result = control.ask("status", run=JOB)["result"]
        peak = megabytes(cluster, "VmHWM")
        culprits = load.stdout.partition("[")[2].partition("]")[0]
    found = [(f["kind"], ",".join(map(str, f["ranks"]))) for f in result["findings"]]
    assert found == ([(KINDS[fault], culprits)] if KINDS[fault] else []), found
    print(f"| {fault} | {result['world_size']:,} | {cores:.2f} | {peak:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="8x16x128", help="tensor, pipeline and data")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--only", action="append", choices=KINDS)
    options = parser.parse_args()
    print("| Job | Ranks | Daemon's CPU, cores | Peak resident, MB |\n|---|--:|--:|--:|")
    for fault in options.only or KINDS:
        measure(fault, options)


if __name__ == "__main__":
    main()
