"""Plan decode, on the cpu backend."""

import csv

import pytest
from harness import findings
from harness.benchmarks import figures, rows

SMALL = ("--set", "decode.sequence_lengths=3,50", "--set", "decode.dim=512")
FIRST_COLUMNS = [
    "algo",
    "sequence_length",
    "data_size (MB)",
    "algo type",
    "mean (us)",
    "median (us)",
    "max (us)",
    "min (us)",
    "std (us)",
]


def test_every_shape_is_timed_and_stays_exact(cluster):
    """Without new data for each run, 70 sums over 4 ranks would overflow bfloat16."""
    cluster.start(2, ranks=2)
    out = cluster.folder / "out"
    outcome = cluster.run("decode", *SMALL, "--set", "decode.runs=70", "--out", out)
    assert outcome.status == 0, outcome

    with (out / "allreduce_shapes.csv").open() as file:
        table = list(csv.DictReader(file))
    assert list(table[0])[:9] == FIRST_COLUMNS
    assert [(line["algo"], line["sequence_length"], int(line["bytes"])) for line in table] == [
        (f"all_reduce_{shape}", str(length), tokens * 512 * 2)
        for length in (3, 50)
        for shape, tokens in enumerate((length, 2 * length, 1, 2), 1)
    ]
    own = rows(cluster, "decode")
    for number, line in enumerate(table):
        ranks = {row["rank"]: row for row in own if row["line"] == number}
        assert float(line["data_size (MB)"]) == pytest.approx(int(line["bytes"]) / 2**20, rel=1e-4)
        assert (line["algo type"], line["wrong"]) == ("cpu", "0")
        assert "no peer memory" in line["fallback"]
        assert 0 < float(line["min (us)"]) <= float(line["median (us)"]) <= float(line["max (us)"])
        assert float(line["mean (us)"]) == ranks[0]["mean"]
        assert float(line["device (us)"]) == max(row["device"] for row in ranks.values())


def test_tracing_mode_has_no_times(cluster):
    flags = ("--set", "decode.tracing=true", "--set", "decode.runs=2", "--set", "decode.shapes=3")
    outcome = cluster.run_local("decode", *SMALL, *flags, ranks=2)
    assert outcome.status == 0, outcome
    lines = figures(outcome.json, "allreduce_shapes")
    assert len(lines) == 2
    assert [name for line in lines for name in line if "(us)" in name] == []


def test_one_wrong_run_among_many_fails(cluster):
    cluster.start(3, flags={"node2": ["--inject", "corrupt:probe=decode,call=31,times=1"]})
    outcome = cluster.run("decode", *SMALL, "--set", "decode.runs=20", "--set", "decode.shapes=3")
    assert outcome.status == 1, outcome
    assert findings(outcome.json, "corrupt")
