"""Real processes behind shaped bridges: a fault of the fabric is one finding and drains nobody."""

import pytest
from harness import findings
from harness.fabric import DEAD
from harness.faults import failed

pytestmark = pytest.mark.slow

# So slow that the cables set the pace, and not a busy machine's cores.
PORT, UPLINK = "40mbit", "200mbit"
SLOW_PORT, SLOW_UPLINK = "8mbit", "12mbit"

with_and_without_topology = pytest.mark.parametrize(
    "known", [True, False], ids=["known", "unknown"]
)


def start(cluster, leaves=3, hosts_per_leaf=3, uplink=UPLINK):
    fabric = cluster.use_fabric(leaves, hosts_per_leaf, PORT, uplink, scattered=True)
    cluster.start(len(fabric.hosts))
    return fabric


def run(cluster, plan, known, *flags):
    if known:
        flags += ("--topology", cluster.network.write_topology(cluster.folder / "topology.conf"))
    return cluster.run(plan, *flags)


def host_list(fabric, *leaves):
    """As results write it."""
    numbers = sorted(int(name[len("node") :]) for leaf in leaves for name in fabric.names(leaf))
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    spans = (f"{a}-{b}" if a < b else f"{a}" for a, b in zip(firsts, lasts, strict=True))
    return f"node[{','.join(spans)}]"


def kinds(result):
    return sorted(finding["kind"] for finding in findings(result))


def assert_blames_leaf(result, kind, fabric, leaf, known):
    [finding] = findings(result, kind)
    assert (finding["severity"], finding["scope"]) == ("fail", "fabric")
    assert (finding["hosts"], finding["ranks"]) == ([], [])
    assert finding["parts"] == ([{"kind": "switch", "name": leaf}] if known else [])
    assert finding["affected"] == host_list(fabric, leaf)


def assert_only_blames_leaf(result, kind, fabric, leaf, known):
    assert kinds(result) == [kind], findings(result)
    assert_blames_leaf(result, kind, fabric, leaf, known)
    assert (result["exclude"], result["avoid"]) == ("", host_list(fabric, leaf))


@pytest.mark.parametrize(("plan", "known"), [("check", True), ("pairs", False)])
def test_a_dead_uplink_is_one_finding(net_cluster, plan, known):
    fabric = start(net_cluster)
    fabric.set_uplink("leaf2", DEAD)
    result = failed(run(net_cluster, plan, known, "--timeout", "4s"))
    assert_only_blames_leaf(result, "broken_fabric", fabric, "leaf2", known)
    assert result["untested"] == host_list(fabric, "leaf2")


@with_and_without_topology
def test_a_slow_uplink_is_one_finding(net_cluster, known):
    fabric = start(net_cluster)
    fabric.set_uplink("leaf2", SLOW_UPLINK)
    result = failed(run(net_cluster, "pairs", known))
    assert_only_blames_leaf(result, "slow_fabric", fabric, "leaf2", known)


def test_the_largest_leaf_is_named_for_lost_capacity(net_cluster):
    """It is in nearly every pair that crosses, so the tier looks alike until it sits out."""
    fabric = start(net_cluster, hosts_per_leaf=[6, 3, 3])
    fabric.set_uplink("leaf1", "30mbit")
    result = failed(run(net_cluster, "pairs", True))
    assert_only_blames_leaf(result, "slow_fabric", fabric, "leaf1", True)


def test_a_leaf_whose_every_port_is_slow_is_one_finding(net_cluster):
    fabric = start(net_cluster, hosts_per_leaf=4)
    for host in fabric.leaves["leaf2"]:
        fabric.set_port(host, SLOW_PORT)
    result = failed(run(net_cluster, "pairs", True))
    assert_only_blames_leaf(result, "slow_fabric", fabric, "leaf2", True)


@with_and_without_topology
def test_a_slow_host_and_a_slow_uplink_are_two_findings(net_cluster, known):
    fabric = start(net_cluster, leaves=4)
    host = fabric.leaves["leaf3"][0]
    fabric.set_port(host, SLOW_PORT)
    fabric.set_uplink("leaf2", SLOW_UPLINK)
    result = failed(run(net_cluster, "pairs", known))
    assert kinds(result) == ["slow_fabric", "slow_host"], str(findings(result))
    assert_blames_leaf(result, "slow_fabric", fabric, "leaf2", known)
    assert result["exclude"] == host.name


@with_and_without_topology
def test_evenly_oversubscribed_leaves_pass(net_cluster, known):
    """Four ports share an uplink that is as fast as one."""
    start(net_cluster, hosts_per_leaf=4, uplink=PORT)
    outcome = run(net_cluster, "pairs", known)
    result = outcome.json
    assert (outcome.status, result["verdict"]) == (0, "pass"), result["findings"]
    assert [note["severity"] for note in findings(result, "uneven")] == ["note"]
    assert (result["exclude"], result["avoid"]) == ("", "")


def test_uplinks_that_are_all_slower_than_half_a_port_fail(net_cluster):
    start(net_cluster, hosts_per_leaf=4, uplink=SLOW_PORT)
    result = failed(run(net_cluster, "pairs", False))
    assert [finding["cause"] for finding in findings(result, "slow_fabric")] == ["tier"]
    assert result["exclude"] == ""


def test_two_racks_joined_by_a_link_a_fortieth_as_fast_fail(net_cluster):
    fabric = start(net_cluster, leaves=2, hosts_per_leaf=5)
    fabric.set_uplink("leaf2", "1mbit")
    result = failed(run(net_cluster, "pairs", False))
    assert kinds(result) == ["slow_fabric"], findings(result)
    assert all(host_list(fabric, leaf) in findings(result)[0]["evidence"] for leaf in fabric.leaves)
    assert result["exclude"] == ""
