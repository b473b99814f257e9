#!/usr/bin/env python3
"""Simulated nightly checks of 512 hosts with 8 GPUs: who is flagged for drift, and how long a real
daemon with that history takes to start and to answer."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from harness import BUILD, Cluster


def simulate(*flags):
    """The host that drifts, each flagged host's nights since the drift began, and the output."""
    command = [BUILD / "tests/bench/nights", *map(str, flags)]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    drifting, begins = re.match(r"drifting (\S+) from night (\d+)", text).groups()
    flagged = re.findall(r"flagged (\S+) on night (\d+)", text)
    return drifting, {host: int(night) - int(begins) for host, night in flagged}, text


def median_seconds(action):
    times = []
    for _ in range(5):
        start = time.monotonic()
        action()
        times.append(time.monotonic() - start)
        time.sleep(4 * times[-1])  # HTTP gets a quarter of the daemon's time
    return statistics.median(times)


def answer_times(nights):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        drifting, flagged, text = simulate("--nights", nights, "--state", cluster.state)
        start = time.monotonic()
        daemon = cluster.start_daemon("--http", "127.0.0.1:0")
        times = [time.monotonic() - start]
        address = daemon.expect(r"^http on (\S+)")[1]
        hosts = cluster.pgctl("hosts", "--json").json["hosts"]
        assert [h["host"] for h in hosts if h["state"] != "healthy"] == [drifting]
        for flags in ((), ("--json",)):
            command = [BUILD / "pgctl", "hosts", *flags]
            times.append(
                median_seconds(
                    lambda command=command: subprocess.run(
                        command, env=cluster.env, capture_output=True, check=True
                    )
                )
            )
        for path in ("fleet", "metrics"):
            url = f"http://{address}/{path}"
            times.append(median_seconds(lambda url=url: urllib.request.urlopen(url).read()))
        times.append(float(re.search(r"end took (\S+) s", text)[1]))
    cells = " | ".join(f"{seconds:.2f}" for seconds in times)
    print(f"| {nights} | {flagged[drifting]} | {len(flagged) - 1} | {cells} |", flush=True)


def detection(drift, noise, trials):
    nights, others, wanted = [], 0, 0
    for seed in range(400, 400 + trials):
        flags = ("--noise", noise, "--seed", seed, "--upgrade", 15 if drift == "none" else 0)
        drifting, flagged, _ = simulate("--drift", drift, *flags)
        guilty = {drifting, f"gpu{int(drifting[3:]) + 2:03}"} if drift == "network" else {drifting}
        guilty = set() if drift == "none" else guilty
        nights += [flagged[host] for host in guilty if host in flagged]
        others += len(flagged.keys() - guilty)
        wanted += len(guilty)
    middle = statistics.median(nights) if nights else "-"
    print(
        f"| {drift} | {noise / 10}% | {len(nights)} of {wanted} | {middle} | {others} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    print("| Nights | Flagged after | Others | Start | hosts | --json | /fleet | /metrics | End |")
    for nights in (30, 300):
        answer_times(nights)
    print("\n| Drift | Noise | Flagged | Median nights | Others flagged |")
    for drift in ("host", "gpu", "network", "none"):
        for noise in (5, 10, 20):
            detection(drift, noise, options.trials)


if __name__ == "__main__":
    main()
