#!/usr/bin/env python3
"""Times `pgctl bench` beside nccl-tests: ranks on one GPU under MPS, in alternating runs."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import BUILD, Cluster, mps  # noqa: E402
from harness.benchmarks import read_table  # noqa: E402

TOLERANCE = 0.05

# Keeps Open MPI to this machine, where it then needs no ssh.
LOCAL_MPI = {
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "programs", type=Path, nargs="+", help="nccl-tests programs built with MPI, or their folder"
    )
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--runs", type=int, default=5, help="of each side, for each collective")
    parser.add_argument("--flags", default="-b 8 -e 16M -f 8", help="given to both sides")
    parser.add_argument("--json", type=Path, help="also save every measurement here")
    return parser.parse_args()


def find_programs(paths):
    names = ("all_reduce_perf", "all_gather_perf", "alltoall_perf")
    found = [[path / name for name in names] if path.is_dir() else [path] for path in paths]
    return [program.resolve() for programs in found for program in programs]


def nccl_of(program):
    listed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    match = re.search(r"libnccl\S* => (/\S+)", listed)
    if not match:
        sys.exit(f"{program} finds no shared NCCL library; set LD_LIBRARY_PATH")
    return match[1]


def their_command(program, ranks, flags):
    """Each rank poses as a host of its own, as ours do under --share-gpu."""
    pose = 'NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK NCCL_TESTS_DEVICE=0 exec "$0" "$@"'
    launch = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks)]
    return [*launch, "sh", "-c", pose, program, *flags]


def our_command(program, ranks, flags):
    workers = ["--local", "--ranks", str(ranks), "--share-gpu", "--nccl", nccl_of(program)]
    return [BUILD / "pgctl", "bench", program.name, *flags, *workers]


def measure(cluster, command):
    start = time.monotonic()
    outcome = cluster.call(*command, timeout=120)
    wall = time.monotonic() - start
    if outcome.status != 0:
        sys.exit(f"{command[0]} failed: {outcome}")
    lines = read_table(outcome.stdout)
    return {
        "wall": wall,
        "sizes": [line.size for line in lines],
        "times": [(line.out_of_place.time + line.in_place.time) / 2 for line in lines],
    }


def judge(ours, theirs):
    mine, peer = statistics.median(ours), statistics.median(theirs)
    if abs(mine - peer) <= TOLERANCE * peer:
        return "within 5%"
    if min(theirs) <= mine <= max(theirs):
        return "within its spread"
    return "SLOWER" if mine > peer else "FASTER"


def print_row(label, ours, theirs, verdict):
    mine, peer = statistics.median(ours), statistics.median(theirs)
    spread = f"{min(theirs):.2f} to {max(theirs):.2f}"
    print(f"{label:>12} {mine:10.2f} {peer:11.2f} {mine / peer:6.2f} {spread:>22}  {verdict}")


def report(name, runs):
    ours, theirs = runs["pgctl"], runs["nccl-tests"]
    if ours[0]["sizes"] != theirs[0]["sizes"]:
        sys.exit(f"{name}: the sizes differ: {ours[0]['sizes']} and {theirs[0]['sizes']}")
    print(f"\n{name}: medians of {len(ours)} runs; us, the mean of in and out of place")
    print(f"{'bytes':>12} {'pgctl':>10} {'nccl-tests':>11} {'ratio':>6} {'its range':>22}")
    for index, size in enumerate(ours[0]["sizes"]):
        mine, peer = ([run["times"][index] for run in side] for side in (ours, theirs))
        print_row(size, mine, peer, judge(mine, peer) if size else "nothing is sent")
    mine, peer = ([run["wall"] for run in side] for side in (ours, theirs))
    slower = statistics.median(mine) > statistics.median(peer)
    print_row("command (s)", mine, peer, "SLOWER" if slower else "no slower")
    sys.stdout.flush()


def main():
    arguments = parse_arguments()
    measured = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        mps() as shared,
        Cluster(folder, "cuda") as cluster,
    ):
        cluster.env |= shared | LOCAL_MPI | {"NCCL_IB_DISABLE": "1"}
        for program in find_programs(arguments.programs):
            settings = program, arguments.ranks, arguments.flags.split()
            sides = [("pgctl", our_command(*settings)), ("nccl-tests", their_command(*settings))]
            runs = measured[program.name] = {name: [] for name, _ in sides}
            for _ in range(arguments.runs):
                sides.reverse()
                for name, command in sides:
                    runs[name].append(measure(cluster, command))
            report(program.name, runs)
            if arguments.json:
                arguments.json.write_text(json.dumps(measured))


if __name__ == "__main__":
    main()
