"""Comparing settings on real NCCL, with two ranks under MPS."""

import json

from harness import findings
from harness.vary import conf_lines, outcome_of, setting, states


def compare(cluster, op, *flags, env=None):
    out = cluster.folder / "out"
    launch = ("--local", *cluster.worker_flags(2), "--out", out)
    outcome = cluster.pgctl("bench", op, *launch, *flags, env=env, timeout=300)
    print(outcome.stdout)
    assert outcome.status == 0, outcome
    result = json.loads((out / "result.json").read_text())
    assert findings(result) == []
    return result


def test_the_better_of_two_protocols_wins(mps_cluster):
    """LL sends a flag with every word, which doubles the bytes."""
    flags = ("-b", "1M", "-e", "4M", "-f", "4", "-n", "10", "--vary", "NCCL_PROTO=LL,Simple")
    result = compare(mps_cluster, "all_reduce", *flags, env={"NCCL_PROTO": "LL"})
    assert conf_lines(result) == ["NCCL_PROTO=Simple"]


def test_two_spellings_of_one_setting_have_no_winner(mps_cluster):
    """Both beat this default, so they always meet in the retest."""
    flags = ("-b", "1M", "-e", "1M", "--vary", "NCCL_PROTO=Simple,simple", "--passes", "3")
    result = compare(mps_cluster, "all_reduce", *flags, env={"NCCL_PROTO": "LL"})
    assert setting(result, "NCCL_PROTO=simple")["retested"]
    assert outcome_of(result) != "winner" and conf_lines(result) == []


def test_settings_that_nccl_refuses_are_rows(mps_cluster):
    flags = ("-b", "1M", "-e", "1M", "--vary", "NCCL_ALGO=Tree,Rnig,Ring", "--passes", "2")
    result = compare(mps_cluster, "all_gather", *flags)
    assert list(states(result).values())[:3] == ["measured", "refused", "refused"]
    assert "algorithm/protocol available" in setting(result, "NCCL_ALGO=Tree")["reason"]
    assert "Rnig" in setting(result, "NCCL_ALGO=Rnig")["reason"]
    assert setting(result, "NCCL_ALGO=Ring")["passes"] >= 2
