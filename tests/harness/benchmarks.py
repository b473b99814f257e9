"""Reading what the benchmarks yield: their figures, their rows, and nccl-tests' table."""

import json
from dataclasses import dataclass

COLLECTIVES = [
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "broadcast",
    "reduce",
    "alltoall",
    "sendrecv",
    "gather",
    "scatter",
]


@dataclass
class Half:
    time: float
    algbw: float
    busbw: float
    wrong: int | None


@dataclass
class Line:
    size: int
    count: int
    type: str
    redop: str
    root: int
    out_of_place: Half
    in_place: Half


def _half(time, algbw, busbw, wrong):
    return Half(float(time), float(algbw), float(busbw), None if wrong == "N/A" else int(wrong))


def read_table(text):
    lines = []
    for fields in map(str.split, text.splitlines()):
        if fields and fields[0].isdigit():
            size, count, kind, redop, root = fields[:5]
            halves = _half(*fields[5:9]), _half(*fields[9:])
            lines.append(Line(int(size), int(count), kind, redop, int(root), *halves))
    return lines


def figures(result, table):
    """Of all steps, in order."""
    return [f for step in result["steps"] for f in step["figures"] if f["table"] == table]


def rows(cluster, table):
    """What the ranks sent for one table in the latest run, superseded attempts included."""
    listed = cluster.pgctl("results", "--format", "jsonl").stdout.splitlines()
    return [row["data"] for row in map(json.loads, listed) if row["table"] == table]
