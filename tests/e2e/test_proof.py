"""What a pass and a place in `exclude` take: both need proof."""

import pytest
from harness import findings, step
from harness.faults import SHORT_SOAK, accused, failed, host_lists, start

SWEEP = {"probe": "collective", "max_bytes": "4K"}


def test_a_crash_that_recurs_is_excluded(net_cluster):
    start(net_cluster, 3, inject={"node2": "crash"})
    result = failed(net_cluster.run([SHORT_SOAK]))
    assert accused(result) == [("dead", ["node2"])]
    assert host_lists(result) == ("node2", "node2")


def test_a_mismatch_is_the_programs(net_cluster):
    start(net_cluster, 4, inject={"node2": "mismatch"})
    result = failed(net_cluster.run([SHORT_SOAK]))
    assert accused(result) == [("mismatch", ["node2"])]
    assert host_lists(result) == ("", "")


def test_wrong_data_seen_only_in_pairs_is_traced(net_cluster):
    start(net_cluster, 4, inject={"node3": "corrupt:probe=pairs"})
    result = failed(net_cluster.run([SHORT_SOAK, {"probe": "pairs"}]))
    assert [done["verdict"] for done in result["steps"]] == ["pass", "fail"]
    assert accused(result) == [("corrupt", ["node3"])]
    assert host_lists(result) == ("node3", "node3")


@pytest.mark.parametrize(
    ("limit", "ranks", "soak"),
    [("--cpu=1", 1, {"probe": "soak", "bytes": "1M"}), ("--nofile=20:20", 8, SHORT_SOAK)],
)
def test_a_limit_on_every_host_excludes_none(cluster, limit, ranks, soak):
    script = cluster.folder / "launch"
    script.write_text(f'for name in a b c; do prlimit {limit} "$@" --name $name & done\nwait\n')
    flags = ["--launcher", f"sh {script}", "--listen", "127.0.0.1", "--expect", "a,b,c"]
    result = failed(cluster.run([soak], *flags, *cluster.worker_flags(ranks)))
    assert {(f["scope"], f["cause"]) for f in findings(result)} == {("job", "limit")}
    assert host_lists(result) == ("", "")


def test_a_lone_pair_is_unjudged_without_a_baseline(net_cluster):
    hosts = start(net_cluster, 2)
    assert net_cluster.run("pairs", "--out", "healthy").status == 0
    net_cluster.network.throttle(hosts[1], "40mbit")

    result = failed(net_cluster.run("pairs", "--strict"))
    assert (result["verdict"], accused(result)) == ("warn", [("unjudged", [])])
    assert "--baseline" in findings(result)[0]["advice"]
    assert host_lists(result) == ("", "")

    result = failed(net_cluster.run("pairs", "--baseline", "healthy"))
    assert [finding["kind"] for finding in result["findings"]] == ["regression"]
    assert step(result, "pairs")["verdict"] == "fail"
    assert result["exclude"] == ""


def test_a_run_of_one_rank_says_that_no_data_was_exchanged(cluster):
    outcome = cluster.run_local([SHORT_SOAK, SWEEP], ranks=1)
    assert outcome.status == 0, outcome
    (finding,) = outcome.json["findings"]
    assert (finding["kind"], finding["cause"]) == ("unjudged", "one_rank")
    assert "no data was exchanged" in finding["evidence"]
    assert all("no data was exchanged" in done["reason"] for done in outcome.json["steps"])


def test_nothing_is_tested_when_every_step_is_skipped(cluster):
    cluster.start(3)
    outcome = cluster.run([{"probe": "duplicate-gpu"}])
    result = outcome.json
    assert (outcome.status, result["verdict"]) == (3, "inconclusive")
    assert (result["tested"], result["untested"]) == ("", "node[1-3]")
