"""A real GPU against its accepted run, and in the fleet."""

from harness import findings, step, wait_until
from harness.gpu_checks import start_four_workers

GPU_STEPS = ("compute", "memory", "copies")


def test_an_accepted_check_judges_a_node_check(gpu_cluster):
    assert gpu_cluster.run("check", "--local", "--out", "accepted").status == 0
    for _ in range(3):
        outcome = gpu_cluster.run("node", "--local", "--baseline", "accepted")
        assert (outcome.json["verdict"], findings(outcome.json)) == ("pass", []), outcome
        assert all(step(outcome.json, name)["by_baseline"] for name in GPU_STEPS)

    slowed = ("--baseline", "accepted", "--inject", "slow-gpu=400us")
    result = gpu_cluster.run([{"probe": "compute", "types": "bf16"}], "--local", *slowed).json
    (finding,) = findings(result)
    assert (finding["kind"], finding["baseline"]) == ("slow_gpu", result["baseline"])
    assert result["exclude"] == result["tested"]


def test_the_fleet_follows_a_gpu_and_clears_its_fault(mps_cluster):
    def node3():
        return mps_cluster.pgctl("hosts", "node3", "--json").json["hosts"][0]

    plan = [{"probe": "compute", "types": "bf16"}]
    start_four_workers(mps_cluster, 70)
    assert mps_cluster.run(plan).json["avoid"] == "node3"
    (fault,) = node3()["faults"]
    assert (node3()["state"], len(fault["retests"][0]["gpus"])) == ("suspect", 1)

    mps_cluster.workers["node3"].stop()
    wait_until(lambda: sum(w["state"] == "idle" for w in mps_cluster.status()["workers"]) == 3)
    mps_cluster.start_worker("node3")
    assert mps_cluster.run(plan, "--expect", "node[1-4]").status == 0
    assert node3()["state"] == "healthy"

    mps_cluster.start_worker("whole", "--pool", "whole")
    assert mps_cluster.run(plan, "--pool", "whole", "--expect", "whole").status == 0
    (trend,) = mps_cluster.pgctl("hosts", "whole", "--json").json["hosts"][0]["trends"]
    assert (trend["part"], trend["test"], trend["unit"]) == ("whole/gpu0", "bf16", "TFLOP/s")


def test_no_host_is_excluded_for_what_cublas_gets_wrong_under_a_limit(mps_cluster):
    """At this share, some releases of cuBLAS leave part of a product unwritten."""
    env = {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 60}
    result = mps_cluster.run([{"probe": "compute", "types": "bf16"}], "--local", env=env).json
    print([(f["kind"], f["scope"], f["evidence"]) for f in findings(result)])
    assert result["exclude"] == ""
