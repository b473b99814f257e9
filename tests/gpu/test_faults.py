"""Faults under real NCCL, on ranks that share one GPU in time slices. Under MPS they would share
a context, and one rank's death would be everyone's."""

import pytest
from harness import BUILD, findings, one_host
from harness.faults import SHORT_SOAK


@pytest.mark.parametrize("kind", one_host.SIGNALS)
def test_a_signalled_rank_is_named(gpu_cluster, kind):
    one_host.signal_a_rank(gpu_cluster, kind)


@pytest.mark.parametrize("kind", one_host.INJECTED)
def test_a_rank_that_misbehaves_is_named(gpu_cluster, kind):
    one_host.mislead_a_rank(gpu_cluster, kind)


def test_a_duplicate_gpu_is_named_before_nccl_starts(gpu_cluster):
    """Two workers of one host are given the same GPU. Then one of them runs alone."""
    gpu_cluster.start_daemon()
    command = (BUILD / "pgworker", "--name", "node1", "--ranks", "1")
    workers = [gpu_cluster.spawn(*command, env={"CUDA_VISIBLE_DEVICES": "0"}) for _ in range(2)]
    gpu_cluster.wait_for_workers(2)
    outcome = gpu_cluster.run("preflight")
    assert outcome.status == 1, outcome
    (finding,) = findings(outcome.json, "duplicate_gpu")
    assert finding["ranks"] == [0, 1]
    assert finding["endpoints"][0]["uuid"] == finding["endpoints"][1]["uuid"]

    workers[1].stop()
    outcome = gpu_cluster.run([SHORT_SOAK], "--expect", "1")
    assert outcome.status == 0, outcome


@pytest.mark.parametrize("plan", ["mapping", "check"])
def test_a_rank_that_skips_a_call_is_named_without_a_timeout(gpu_cluster, plan):
    outcome = gpu_cluster.run_local(plan, "--inject", "skip:rank=2")
    assert outcome.status == 1, outcome
    (finding,) = findings(outcome.json)
    assert (finding["kind"], finding["ranks"], finding["confirmed"]) == ("behind", [2], True)


def test_a_hang_in_the_first_call_is_traced_to_the_setting_that_cures_it(gpu_cluster):
    outcome = gpu_cluster.run_local("mapping", "--inject", "hang-unless=NCCL_NET_GDR_LEVEL")
    assert outcome.status == 1, outcome
    (finding,) = findings(outcome.json)
    assert (finding["kind"], finding["cure"]) == ("config", "NCCL_NET_GDR_LEVEL=LOC")
    assert outcome.json["exclude"] == ""
