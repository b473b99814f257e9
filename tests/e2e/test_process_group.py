"""The process-group layer and its probes, on the cpu backend."""

import pytest
from harness import findings, step
from harness.process_group import (
    BREAKS,
    check_break,
    check_cache,
    check_contracts,
    check_mapping,
    check_work,
    table,
)

SLOW = pytest.mark.slow


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_mapping_at_any_size(cluster, tmp_path, size):
    outcome = cluster.run_local("mapping", "--out", tmp_path / "out", ranks=size)
    assert outcome.status == 0, outcome
    rows = check_mapping(tmp_path / "out", size)
    assert list(rows[0])[:3] == ["pid", "rank", "local_rank"]
    if size == 4:
        sums = {row["grouping"]: row["sums"] for row in step(outcome.json, "mapping")["figures"]}
        assert sums == {"parity": "4, 6", "pair": "3, 7", "world": "10"}


@pytest.mark.parametrize(
    ("size", "work_bytes"),
    [
        (3, "64K"),
        pytest.param(2, "64K", marks=SLOW),
        pytest.param(4, None, marks=SLOW),
        pytest.param(5, "64K", marks=SLOW),
    ],
)
def test_the_whole_plan(cluster, tmp_path, size, work_bytes):
    out = tmp_path / "out"
    smaller = ["--set", f"work-wait.bytes={work_bytes}"] if work_bytes else []
    outcome = cluster.run_local("process-group", "--out", out, *smaller, ranks=size)

    assert outcome.status == 0, outcome
    assert outcome.json["findings"] == []
    check_cache(out, size)
    check_work(out, size)
    check_contracts(out, size)
    trace = step(outcome.json, "stream-trace")
    assert trace["verdict"] == "skipped"
    assert "cpu" in trace["reason"]


def test_what_cannot_apply_is_skipped_and_the_run_goes_on(cluster):
    probes = ["duplicate-gpu", "contracts", "work-wait", "comm-cache"]
    outcome = cluster.run_local([{"probe": probe} for probe in probes], ranks=1)
    assert outcome.status == 0, outcome
    verdicts = [entry["verdict"] for entry in outcome.json["steps"]]
    assert verdicts == ["skipped", "skipped", "skipped", "pass"]


def test_the_group_that_pays_for_start_up_is_marked(cluster, tmp_path):
    plan = [{"probe": "comm-cache", "first": "high_priority", "bytes": "4K"}]
    assert cluster.run_local(plan, "--out", tmp_path / "out", ranks=2).status == 0
    summary = table(tmp_path / "out", "communicator_cache_summary")
    assert [row["pg"] for row in summary if row["includes_startup"] == "1"] == ["high_priority"]


def test_a_hold_that_is_too_short_is_lengthened(cluster, tmp_path):
    plan = [{"probe": "work-wait", "cycles": 1, "bytes": "4K", "sleep_cycles": 1000}]
    outcome = cluster.run_local(plan, "--out", tmp_path / "out", ranks=2)
    assert outcome.status == 0, outcome
    for row in table(tmp_path / "out", "work_semantics_measurements"):
        assert int(row["attempts"]) > 1
        assert int(row["sleep_cycles"]) == 1000 * 4 ** (int(row["attempts"]) - 1)


@pytest.mark.parametrize("probe", ["mapping", "comm-cache"])
def test_a_wrong_sum_is_corruption(cluster, probe):
    cluster.start(3, flags={"node2": ["--inject", "corrupt"]})
    outcome = cluster.run(probe)
    assert outcome.status == 1, outcome
    assert findings(outcome.json, "corrupt"), outcome


@SLOW
def test_a_rank_that_skips_the_first_collective_is_named(cluster):
    cluster.start(3, flags={"node1": ["--inject", "skip"]})
    outcome = cluster.run("comm-cache", "--timeout", "3s")
    assert [(each["kind"], each["hosts"]) for each in findings(outcome.json)] == [
        ("behind", ["node1"])
    ], outcome


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in {"shared-cache", "caller-stream"} else SLOW)
        for name in BREAKS
    ],
)
def test_a_broken_layer_is_caught(cluster, name):
    check_break(cluster, name, ranks=2)
