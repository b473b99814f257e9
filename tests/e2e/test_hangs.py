"""Hangs, and slowness that is no hang, with the deadlines that the daemon derives by itself."""

import re

import pytest
from harness import findings, step
from harness.faults import (
    LONG_SOAK,
    SHORT_SOAK,
    accused,
    await_soak,
    failed,
    host_lists,
    on_all,
    outcome_of,
    start,
)

slow = pytest.mark.slow

MAPPING = {"probe": "mapping"}


def side_by_side(cluster, steps, groups, *flags):
    """A run on each list of hosts. They go at once, because they mostly wait."""
    command = ["run", cluster.plan(steps), "--json", *flags]
    runs = [cluster.start_pgctl(*command, "--expect", hosts) for hosts in groups]
    return [outcome_of(run) for run in runs]


@slow
@pytest.mark.parametrize("above", [0, 1000], ids=["all packets", "large packets"])
def test_a_host_whose_data_stops_is_excluded(net_cluster, above):
    hosts = start(net_cluster, 8)
    run = await_soak(net_cluster, [LONG_SOAK])
    net_cluster.network.isolate(hosts[4], above)
    outcome = outcome_of(run)
    result = failed(outcome)
    assert accused(result) == [("broken_host", ["node5"])]
    assert host_lists(result) == ("node5", "node5")
    assert step(result, "soak")["figures"], "the healthy hosts were not measured"

    diagnosing = [line for line in outcome.stderr.splitlines() if "hung" in line]
    assert re.search(r"soak hung in all_reduce \d+ of 16 KiB; testing pairs", diagnosing[0])
    assert re.search(r"soak hung in all_reduce \d+ of 16 KiB; retesting", diagnosing[-1])
    assert not any("left" in line for line in diagnosing), "nothing tells how long it will take"


@slow
def test_hosts_that_hang_with_gpudirect_rdma_get_the_setting_and_its_cause(net_cluster):
    start(net_cluster, 8, inject=on_all(4, "hang-unless=NCCL_NET_GDR_LEVEL"))
    both, two_of_six = side_by_side(net_cluster, [SHORT_SOAK, MAPPING], ["node[1-2]", "node[3-8]"])
    for outcome, named in ((both, []), (two_of_six, ["node3", "node4"])):
        result = failed(outcome)
        (finding,) = findings(result)
        assert (finding["kind"], finding["scope"], finding["hosts"]) == ("config", "job", named)
        assert finding["cure"] == "NCCL_NET_GDR_LEVEL=LOC"
        assert "ACS" in finding["advice"] and "IOMMU" in finding["advice"]
        assert host_lists(result) == ("", "node[3-4]" if named else "")
        mapping = step(result, "mapping")
        assert (mapping["verdict"], mapping["rows"]) == ("pass", result["world_size"])


@slow
def test_the_last_cure_is_found_and_a_steps_own_setting_beats_it(net_cluster):
    start(net_cluster, 8, inject=on_all(8, "hang-unless=NCCL_NET=Socket"))
    own = SHORT_SOAK | {"name": "own", "env": {"NCCL_NET": "IB"}}
    result = failed(net_cluster.run([SHORT_SOAK, own, MAPPING]))
    found = [(f["kind"], f["step"], f.get("cure")) for f in findings(result)]
    assert found == [("config", "soak", "NCCL_NET=Socket"), ("config", "own", None)]
    ran = [(done["verdict"], done["env"]["NCCL_NET"]) for done in result["steps"]]
    assert ran == [("fail", "Socket"), ("fail", "IB"), ("pass", "Socket")]
    assert host_lists(result) == ("", "")


@slow
def test_a_rank_that_keeps_skipping_a_call_is_excluded(net_cluster):
    start(net_cluster, 4, inject={"node2": "skip"})
    result = failed(net_cluster.run([SHORT_SOAK]))
    assert accused(result) == [("behind", ["node2"])]
    assert findings(result)[0]["confirmed"]
    assert host_lists(result) == ("node2", "node2")


@slow
def test_a_hang_is_not_given_the_time_that_others_may_take_to_connect(cluster):
    outcome = cluster.run_local([MAPPING], "--inject", "hang-unless=NCCL_P2P_DISABLE:rank=1")
    (finding,) = findings(failed(outcome))
    assert finding["cure"] == "NCCL_P2P_DISABLE=1"
    assert " min " not in finding["evidence"], "it ran into the limit for a first communicator"


@slow
def test_nor_is_a_path_that_preflight_could_not_connect(net_cluster):
    hosts = start(net_cluster, 4)
    net_cluster.network.cut(hosts[1], hosts[2])
    result = failed(net_cluster.run([{"probe": "preflight"}, SHORT_SOAK]))
    assert accused(result) == [("broken_path", ["node2", "node3"])]
    assert "made no progress" in findings(result)[0]["evidence"]
    assert " min " not in findings(result)[0]["evidence"]


@slow
def test_hosts_that_crawl_are_not_hung(net_cluster):
    hosts = start(net_cluster, 9)
    for host in hosts[:6]:
        net_cluster.network.throttle(host, "5mbit")
    # One call, which takes longer than even a deciding deadline.
    once = ["-b", "8M", "-e", "8M", "-n", "1", "-w", "0", "-c", "0", "--samples", "0"]
    once += ["--set", "collective.in_place=false", "--expect", "node[1-2]", "--json"]
    bench = net_cluster.start_pgctl("bench", "all_reduce", *once)
    everyone, one = side_by_side(net_cluster, "check", ["node[3-5]", "node[6-9]"])

    for outcome, tested in ((outcome_of(bench), "node[1-2]"), (everyone, "node[3-5]")):
        assert outcome.status == 0, outcome
        assert (accused(outcome.json), outcome.json["tested"]) == ([], tested)
        assert "hung" not in outcome.stderr
    if accused(one.json):
        assert accused(one.json) == [("slow_host", ["node6"])]
    else:
        assert findings(one.json, "unjudged") and one.json["verdict"] == "warn", one


def start_slowly(cluster, *flags):
    """The outcomes on three hosts that all start slowly, and on three of which node4 does."""
    cluster.start(6, flags=on_all(4, ("--inject", "slow-start=12s")))
    return side_by_side(cluster, [SHORT_SOAK], ["node[1-3]", "node[4-6]"], *flags)


def test_a_slow_first_communicator_is_waited_for(cluster):
    for outcome in start_slowly(cluster):
        assert (outcome.status, outcome.json["findings"]) == (0, []), outcome
        assert "hung" not in outcome.stderr


@slow
def test_but_no_longer_than_the_users_timeout(cluster):
    everyone, one = map(failed, start_slowly(cluster, "--timeout", "2s"))
    assert (accused(everyone), host_lists(everyone)) == ([("stalled", [])], ("", ""))
    assert [hosts for _, hosts in accused(one)] == [["node4"]]
    assert host_lists(one) == ("", "node4")
    assert "without a timeout" in findings(one)[0]["advice"]
    for result in (everyone, one):
        assert "for 2 s" in findings(result)[0]["evidence"]
        assert "while connecting" in findings(result)[0]["evidence"]
