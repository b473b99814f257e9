"""An accepted run judges the speed of any of its hosts, and of their like."""

from harness import findings, step
from harness.faults import accused, failed, host_lists, start

COMPUTE = [{"probe": "compute"}]


def test_one_host_is_checked_against_a_larger_run_of_another_plan(cluster):
    cluster.start(2, 2)
    accepted = cluster.run([{"probe": "mapping"}, *COMPUTE], "--out", "accepted").json

    outcome = cluster.run_local(COMPUTE, "--baseline", "accepted", ranks=1)
    assert outcome.status == 0, outcome
    assert not findings(outcome.json, "unjudged")
    assert step(outcome.json, "compute")["by_baseline"]

    slow = ("--inject", "slow-gpu=50ms")
    assert cluster.run_local(COMPUTE, *slow, ranks=1).status == 0
    result = failed(cluster.run_local(COMPUTE, "--baseline", "accepted", *slow, ranks=1))
    (finding,) = findings(result)
    assert (finding["kind"], finding["baseline"]) == ("slow_gpu", accepted["run"])
    assert finding["slowdown"] > 0.5
    assert result["exclude"] == result["tested"]


def test_a_repaired_host_is_requalified_with_one_partner(net_cluster):
    hosts = start(net_cluster, 3)
    for host in hosts:
        net_cluster.network.throttle(host, "100mbit")
    accepted = net_cluster.run("pairs", "--out", "accepted").json
    pair = ("pairs", "--expect", "node1,node3", "--baseline", "accepted")

    outcome = net_cluster.run(*pair)
    assert outcome.status == 0, outcome
    assert accused(outcome.json) == []
    assert step(outcome.json, "pairs")["by_baseline"]

    net_cluster.network.unthrottle(hosts[2])
    net_cluster.network.throttle(hosts[2], "15mbit")
    result = failed(net_cluster.run(*pair))
    assert accused(result) == [("regression", ["node1", "node3"])]
    assert findings(result, "regression")[0]["baseline"] == accepted["run"]
    assert host_lists(result) == ("", "node3")
