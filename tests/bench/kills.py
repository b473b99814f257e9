#!/usr/bin/env python3
"""Kills the daemon with SIGKILL at random moments, and fails if a row is lost or doubled."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import Cluster
from harness.ledger import survive_kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        ledger_rows, runs, rows = survive_kills(cluster, options.kills, random.Random())
    print(f"{options.kills} kills")
    print(f"  {ledger_rows:,} numbered rows were sent, and each is stored exactly once")
    print(f"  {runs} runs on real workers passed, with no repeat among their {rows:,} rows")


if __name__ == "__main__":
    main()
