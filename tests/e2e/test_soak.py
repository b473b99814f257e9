"""Plan soak, on the cpu backend."""

from harness.benchmarks import COLLECTIVES, figures, rows


def test_all_ranks_stop_at_the_same_iteration(cluster):
    cluster.start(3)
    outcome = cluster.run("soak", "--set", "soak.duration=0.5s", "--set", "soak.bytes=4K")
    assert outcome.status == 0, outcome
    (summary,) = figures(outcome.json, "soak_summary")
    own = {row["rank"]: row for row in rows(cluster, "soak")}
    assert [row["iterations"] for row in own.values()] == [summary["iterations"]] * 3
    assert own[0]["duration"] >= 0.5
    assert summary["wrong"] == 0


def test_every_collective_can_be_soaked(cluster):
    steps = [
        {"name": op, "probe": "soak", "op": op, "bytes": 1000, "iterations": 7, "type": "half"}
        for op in COLLECTIVES
    ]
    outcome = cluster.run_local(steps, ranks=3)
    assert outcome.status == 0, outcome
    summaries = figures(outcome.json, "soak_summary")
    assert [(line["op"], line["iterations"]) for line in summaries] == [
        (op, 7) for op in COLLECTIVES
    ]


def test_a_single_wrong_iteration_is_pinpointed(cluster):
    """The first call is the untimed one, so call 42 is iteration 40."""
    cluster.start(3, flags={"node3": ["--inject", "corrupt:call=42,times=1"]})
    outcome = cluster.run("soak", "--set", "soak.iterations=60", "--set", "soak.bytes=4K")
    assert outcome.status == 1, outcome
    wrong = rows(cluster, "wrong")
    assert [(row["iteration"], row["wrong"]) for row in wrong] == [(40, 1)] * 3
    assert len({row["offset"] for row in wrong}) == 1
    assert wrong[0]["expected_bits"] != wrong[0]["actual_bits"]
