"""Faults among the four ranks of one worker, each followed by a passing run on that worker. Both
backends' tests run these."""

import signal

from harness.cluster import findings
from harness.faults import LONG_SOAK, SHORT_SOAK, await_soak, outcome_of, rank_processes
from harness.process import kill, wait_until

RANKS = 4
SIGNALS = {"dead": signal.SIGKILL, "frozen": signal.SIGSTOP}
INJECTED = {"behind": "skip:call=4", "mismatch": "mismatch:call=4", "corrupt": "corrupt:every=4"}


def _assert_named(result, kind, rank, waiting):
    named = [(f["kind"], f["ranks"], f["waiting"]) for f in findings(result)]
    assert named == [(kind, [rank], waiting)], result["findings"]


def _assert_recovered(cluster):
    outcome = cluster.run([SHORT_SOAK])
    assert outcome.status == 0, outcome
    assert outcome.json["world_size"] == RANKS


def signal_a_rank(cluster, kind):
    cluster.start(1, RANKS)
    run = await_soak(cluster, [LONG_SOAK | {"duration": "10m"}])
    kill(rank_processes(cluster.workers["node1"])[2], SIGNALS[kind])
    wait_until(lambda: findings(cluster.status()), "a finding")
    run.signal(signal.SIGINT)
    _assert_named(outcome_of(run).json, kind, 2, "0-1,3")
    _assert_recovered(cluster)


def mislead_a_rank(cluster, kind):
    cluster.start(1, RANKS, {"node1": ("--inject", f"{INJECTED[kind]},rank=3,runs=1")})
    outcome = cluster.run([SHORT_SOAK], "--timeout", "6s")
    assert outcome.status == 1, outcome
    _assert_named(outcome.json, kind, 3, "0-2")
    _assert_recovered(cluster)
