"""The tests of the GPU itself, on a real one."""

import json

import pytest
from harness import findings, step
from harness.benchmarks import figures
from harness.gpu_checks import WRONG, assert_traced, start_four_workers

QUICK = {
    "product": {"probe": "compute", "types": "bf16", "duration": "0.4s"},
    "memory": {"probe": "memory", "passes": 1, "fraction": 0.1},
}


def test_one_gpu_alone_gets_a_real_verdict(gpu_cluster):
    out = gpu_cluster.folder / "out"
    outcome = gpu_cluster.run("node", "--local", "--out", out)
    assert (outcome.json["verdict"], outcome.json["findings"]) == ("pass", []), outcome
    for name in ("compute", "memory", "copies"):
        assert 0 < step(outcome.json, name)["sensitivity"] <= 0.5
    rows = [json.loads(line)["data"] for line in (out / "rows.jsonl").read_text().splitlines()]
    tests = {row["test"]: row for row in rows if "test" in row}
    assert set(tests) == {"bf16", "fp32", "fp8", "memory", "to_device", "to_host"}
    assert all(tests["bf16"][name] > 0 for name in ("sm_clock", "power", "temperature"))
    assert tests["to_device"]["pcie_generation"] >= 3
    assert tests["memory"]["checked"] > 8 * tests["memory"]["bytes"]


@pytest.mark.parametrize("fault", WRONG)
def test_wrong_results_are_traced_to_their_rank(gpu_cluster, fault):
    cause, check = WRONG[fault]
    outcome = gpu_cluster.run_local([QUICK[cause]], "--inject", f"{fault}:rank=2")
    assert_traced(outcome, 2, cause, check)


def test_like_gpus_catch_one_that_is_always_wrong_without_a_checksum(gpu_cluster):
    steps = [QUICK["product"] | {"checksum": False}]
    outcome = gpu_cluster.run_local(steps, "--inject", "always-wrong:rank=1", ranks=3)
    assert_traced(outcome, 1, "product", "peers")


def test_without_cublas_compute_goes_untested(gpu_cluster):
    env = {"PGSTORE_CUBLAS": gpu_cluster.folder / "libcublasLt.so"}
    outcome = gpu_cluster.run(list(QUICK.values()), "--local", env=env)
    (finding,) = findings(outcome.json)
    assert (outcome.json["verdict"], finding["kind"]) == ("warn", "unjudged")
    assert "compute went untested" in finding["evidence"]
    assert step(outcome.json, "compute")["verdict"] == "skipped"


def test_ranks_read_each_other_and_reduce(gpu_cluster):
    outcome = gpu_cluster.run_local([{"probe": "copies", "all_reduce": True}], ranks=3)
    assert not findings(outcome.json), outcome
    assert [f["state"] for f in figures(outcome.json, "peer_bandwidth")] == ["ok"] * 6
    assert "all_reduce" in {f["test"] for f in figures(outcome.json, "copies_summary")}


def test_a_burn_charts_speed_clock_and_temperature(gpu_cluster):
    outcome = gpu_cluster.run_local("burn", "--set", "burn.duration=4s", ranks=2)
    assert not findings(outcome.json), outcome
    points = [f for f in figures(outcome.json, "burn_series") if f.get("rank") == 1]
    assert len(points) >= 3
    for name in ("compute", "memory", "busbw", "sm_clock", "temperature"):
        assert all(point[name] > 0 for point in points)


# Last, because MPS stays until the module ends.
def test_a_worker_with_fewer_multiprocessors_is_named(mps_cluster):
    start_four_workers(mps_cluster, 70)
    outcome = mps_cluster.run("node")
    (finding,) = findings(outcome.json)
    named = (finding["kind"], finding["ranks"], finding["cause"])
    assert named == ("slow_gpu", [2], "multiprocessors")
    assert (outcome.json["exclude"], outcome.json["avoid"]) == ("", "node3")
