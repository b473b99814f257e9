"""The tests of a GPU itself, on the cpu backend and a stand-in for NVML."""

import signal

import pytest
from harness import findings, step
from harness.benchmarks import figures, rows
from harness.faults import outcome_of, rank_processes
from harness.gpu_checks import WRONG, assert_traced
from harness.machines import use_standin_nvml
from harness.preflight import start
from harness.process import wait_until

# Far beyond what a busy machine does to a product.
SLOW = "slow-gpu=50ms"
BF16 = {"probe": "compute", "types": "bf16"}


@pytest.fixture
def stand_in(cluster):
    use_standin_nvml(cluster)


def test_node_tests_every_gpu_and_pair(cluster):
    cluster.start(2, 3)
    result = cluster.run("node").json
    assert (result["verdict"], result["findings"]) == ("pass", [])
    tested = {
        f["test"]: f["tested"]
        for probe in ("compute", "memory", "copies")
        for f in figures(result, f"{probe}_summary")
    }
    alone = dict.fromkeys(("bf16", "fp32", "fp8", "memory", "to_device", "to_host"), 6)
    assert tested == alone | {"peer": 12, "all_reduce": 2}
    assert all(step(result, name)["sensitivity"] < 0.5 for name in ("compute", "memory", "copies"))
    assert len({(row["test"], row["digest"]) for row in rows(cluster, "compute")}) == 3
    assert {row["checked"] for row in rows(cluster, "memory")} == {8 << 20}


@pytest.mark.parametrize("fault", WRONG)
def test_wrong_results_are_traced_to_their_rank(cluster, fault):
    outcome = cluster.run_local("node", "--inject", f"{fault}:rank=2")
    assert_traced(outcome, 2, *WRONG[fault])
    assert step(outcome.json, "copies")["verdict"] == "pass"


def test_wrong_products_under_an_mps_limit_exclude_no_host(cluster):
    env = {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 60}
    result = cluster.run_local([BF16], "--inject", "always-wrong", ranks=1, env=env).json
    found = [(f["kind"], f["scope"], f["cause"]) for f in findings(result)]
    assert (found, result["exclude"]) == ([("corrupt", "job", "multiprocessors")], "")


@pytest.mark.parametrize("fault", WRONG)
def test_they_need_no_peer(cluster, fault):
    assert_traced(cluster.run_local("node", "--inject", fault, ranks=1), 0, *WRONG[fault])


def test_a_wrong_first_product_is_caught_too(cluster):
    outcome = cluster.run_local([BF16], "--inject", "wrong-product:call=1,rank=1", "--share-gpu")
    assert_traced(outcome, 1, "product", "repeat")


def test_like_gpus_catch_one_that_is_always_wrong_without_a_checksum(cluster):
    outcome = cluster.run_local([BF16 | {"checksum": False}], "--inject", "always-wrong:rank=1")
    assert_traced(outcome, 1, "product", "peers")


def test_check_has_a_short_form(cluster):
    outcome = cluster.run_local("check", "--inject", "bad-word:rank=1", ranks=2)
    assert_traced(outcome, 1, "memory", "pattern")


def test_thermal_slowdown_is_the_cause_of_a_slow_gpu(cluster, stand_in):
    hot = {"STANDIN_THROTTLE": 0x48, "STANDIN_CLOCK": 510, "STANDIN_TEMPERATURE": 91}
    start(cluster, 2, ranks=2, node2={"env": hot, "flags": ["--inject", f"{SLOW}:local=1"]})
    result = cluster.run([BF16 | {"as_cuda": True}]).json
    (finding,) = findings(result)
    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("slow_gpu", [3], "thermal")
    assert "510 of 1410 MHz, 380 of 400 W, 91 C" in finding["evidence"]
    assert finding["endpoints"][0]["serial"]
    assert result["exclude"] == "node2"


def test_a_link_that_trained_low_fails(cluster, stand_in):
    start(cluster, 1, ranks=2, node1={"env": {"STANDIN_PCIE_GENERATION": 2}})
    (finding,) = findings(cluster.run([{"probe": "copies", "as_cuda": True}]).json)
    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("hardware", [1], "pcie_link")
    assert "Gen2 x16 under load, and could run at Gen4 x16" in finding["evidence"]
    # An idle link rightly drops, and these ranks do not load it.
    assert not findings(cluster.run("copies").json)


def test_a_host_that_is_slow_by_itself_is_named(cluster):
    cluster.start(3, 2, {"node2": ("--inject", "delay=200ms:probe=copies")})
    (finding,) = findings(cluster.run("copies").json)
    named = (finding["kind"], finding["hosts"], finding["cause"])
    assert named == ("slow_host", ["node2"], "all_reduce")


def test_a_worker_that_is_killed_is_one_finding(cluster):
    cluster.start(2, 3)
    run = cluster.start_pgctl("run", cluster.plan([BF16 | {"duration": "200s"}]), "--json")
    wait_until(lambda: len(rank_processes(cluster.workers["node2"])) == 3, "its ranks")
    cluster.workers["node2"].signal(signal.SIGKILL)
    found = findings(outcome_of(run).json)
    assert [(f["kind"], f["ranks"]) for f in found] == [("dead", [3, 4, 5])]


def test_a_gpu_that_is_slow_in_all_copies_is_one_finding(cluster):
    outcome = cluster.run_local("copies", "--inject", "slow-gpu:rank=1", ranks=3)
    assert [(f["kind"], f["ranks"]) for f in findings(outcome.json)] == [("slow_gpu", [1])]


def test_a_burn_lasts_its_time_and_charts_each_gpu(cluster, stand_in):
    burn = {"probe": "burn", "duration": "2s", "as_cuda": True}
    result = cluster.run([burn], "--local", *cluster.worker_flags(2)).json
    assert not findings(result)
    for rank in (None, 0, 1):
        points = [f for f in figures(result, "burn_series") if f.get("rank") == rank]
        assert points[-1]["elapsed"] > 1.9
        assert all(min(p["compute"], p["memory"], p["busbw"]) > 0 for p in points)
        assert {(p["sm_clock"], p["temperature"]) for p in points} == {(1380, 61)}


def test_a_burn_names_a_gpu_that_is_always_wrong(cluster):
    flags = ("--set", "burn.duration=1s", "--inject", "always-wrong:rank=1")
    assert_traced(cluster.run_local("burn", *flags, ranks=3), 1, "product", "checksum")


def test_a_wrong_word_outlasts_a_burn_that_is_cancelled(cluster):
    cluster.start(1, 2, {"node1": ("--inject", "bad-word:rank=1")})
    run = cluster.start_pgctl("run", "burn", "--json", "--set", "burn.duration=2min")
    wait_until(lambda: findings(cluster.status()), "a finding")
    run.signal(signal.SIGINT)
    result = outcome_of(run).json
    assert [(f["kind"], f["ranks"]) for f in findings(result)] == [("corrupt", [1])]
    assert figures(result, "burn_series")


def test_a_soak_stops_insisting_on_calls_where_ranks_share_a_gpu(cluster):
    soak = {"probe": "soak", "duration": "10ms", "min_iterations": 1e9, "shared_gpu_limit": "0.5s"}
    result = cluster.run_local([soak | {"bytes": "4K"}], "--share-gpu", ranks=2).json
    assert figures(result, "soak_summary")
    # Rank 0's clock decides. The other may have started later.
    (first,) = (row for row in rows(cluster, "soak") if row["rank"] == 0)
    assert first["duration"] >= 0.5
