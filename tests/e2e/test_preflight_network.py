"""MTUs, routes, addresses and identities, on hosts in network namespaces."""

import pytest
from harness import findings, step
from harness.fabric import DEAD, Fabric
from harness.preflight import add_interface, only_finding, start
from harness.rdma import Port, with_ports
from harness.standins import after, on_old_kernel

PREFLIGHT = {"probe": "preflight", "connect_timeout": "1s"}
THEN_DATA = [
    PREFLIGHT,
    {"probe": "collective", "min_bytes": "1M", "max_bytes": "1M", "budget": "10ms"},
]
ON_DATA_NETWORK = {"env": {"NCCL_SOCKET_IFNAME": "data0"}}


def ip(place, script):
    place.run("ip", "-batch", "-", stdin=script)


def plug_in(network, host, name, address, bridge):
    """Gives a host another interface on a bridge of the head."""
    port = f"{name}-{host.port}"
    ip(
        network.head,
        f"link add {port} type veth peer name {name} netns {host.namespace}\n"
        f"link set {port} master {bridge} up\n",
    )
    nodad = " nodad" if ":" in address else ""
    ip(
        host,
        f"link set {name} addrgenmode none\n"
        f"address add {address} dev {name}{nodad}\nlink set {name} up\n",
    )


def data_network(cluster, count, **odd):
    """Hosts with a second network, and by host any address that is not the usual."""
    hosts = cluster.use_network(count)
    ip(cluster.network.head, "link add name data up type bridge\n")
    for number, host in enumerate(hosts, 1):
        plug_in(cluster.network, host, "data0", odd.get(host.name, f"10.88.0.{number}/24"), "data")
    return hosts


def use_leaves(cluster, leaves):
    """`leaves` has each host's, as a number."""
    fabric = cluster.network = Fabric()
    fabric.wire(max(leaves), 0, "1gbit", "1gbit")
    for leaf in leaves:
        fabric.leaves[f"leaf{leaf}"].append(fabric.add_host(bridge=f"leaf{leaf}"))
    return fabric


def use_jumbo_frames(network, hosts, switch_too):
    for host in hosts:
        ip(host, "link set eth0 mtu 9000 gso_max_segs 1\n")
        if switch_too:
            ip(network.head, f"link set {host.port} mtu 9000\n")


def test_the_switch_has_a_smaller_mtu_than_the_hosts(net_cluster):
    hosts = net_cluster.use_network(4)
    use_jumbo_frames(net_cluster.network, hosts, switch_too=False)
    ip(net_cluster.network.head, "link set eth0 mtu 9000 gso_max_segs 1\n")  # the daemon's too
    start(net_cluster, 4, ranks=2)
    result = net_cluster.run("check", "--set", "preflight.connect_timeout=1s", timeout=60).json
    found = only_finding(result, "config", "fail", [])
    assert (found["cause"], result["exclude"], result["avoid"]) == ("mtu", "", "")
    assert "1500 bytes arrive and 9000 do not" in found["evidence"]
    assert {later["verdict"] for later in result["steps"][1:]} == {"skipped"}


def test_one_switch_port_has_a_smaller_mtu(net_cluster):
    hosts = net_cluster.use_network(6)
    use_jumbo_frames(net_cluster.network, hosts, switch_too=True)
    start(net_cluster, 6)
    assert net_cluster.run([PREFLIGHT]).json["findings"] == []
    ip(net_cluster.network.head, "link set port3 mtu 4200\n")
    result = net_cluster.run(THEN_DATA, timeout=60).json
    assert "4200 bytes arrive" in only_finding(result, "config", "fail", [])["evidence"]
    assert (result["exclude"], result["avoid"], result["untested"]) == ("", "node3", "node3")
    assert step(result, "collective")["verdict"] == "pass"


def test_an_uplink_has_a_smaller_mtu(net_cluster):
    fabric = use_leaves(net_cluster, [1, 1, 1, 2, 2])
    use_jumbo_frames(fabric, fabric.hosts, switch_too=True)
    start(net_cluster, 5)
    topology = net_cluster.folder / "topology.conf"
    topology.write_text("SwitchName=a Nodes=node[1-3]\nSwitchName=b Nodes=node[4-5]\n")
    result = net_cluster.run(THEN_DATA, "--topology", topology, timeout=60).json
    found = only_finding(result, "config", "fail", [])
    assert (found["cause"], found["parts"]) == ("mtu", [{"kind": "switch", "name": "b"}])
    assert (result["exclude"], result["avoid"]) == ("", "node[4-5]")
    assert step(result, "collective")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("rate", "mtu", "old_kernel"),
    [(400, 1500, False), (400, 1500, True), (400, 4200, False), (100, 1500, False)],
)
def test_the_switch_of_a_roce_rail_has_a_smaller_mtu(net_cluster, rate, mtu, old_kernel):
    hosts = data_network(net_cluster, 4)
    for host in hosts:
        ip(host, "link set data0 mtu 9000 gso_max_segs 1\n")
        ip(net_cluster.network.head, f"link set data0-{host.port} mtu {mtu}\n")
    ports = with_ports(Port(layer="Ethernet"), Port(rate, layer="Ethernet", netdev="data0"))
    env = {"NCCL_SOCKET_IFNAME": "eth0"} | (on_old_kernel(net_cluster) if old_kernel else {})
    start(net_cluster, 4, every=ports | {"env": env})
    result = net_cluster.run([PREFLIGHT]).json
    if (rate, mtu) != (400, 1500):  # RoCE's packets fit, or the port is for storage
        assert result["findings"] == []
        return
    found = only_finding(result, "config", "fail", [])
    assert "to mlx5_1:1 of node" in found["evidence"]
    assert "1500 bytes arrive and 9000 do not" in found["evidence"]
    assert (result["exclude"], result["avoid"]) == ("", "")


def test_one_host_has_a_smaller_mtu(net_cluster):
    hosts = net_cluster.use_network(3)
    use_jumbo_frames(net_cluster.network, hosts[1:], switch_too=True)
    start(net_cluster, 3)
    found = only_finding(net_cluster.run([PREFLIGHT]).json, "config", "warn", ["node1"])
    assert "is 1500 on node1 (1 host), against 9000" in found["evidence"]


def test_traffic_leaves_by_a_slower_interface(net_cluster):
    hosts = net_cluster.use_network(4)
    for number, host in enumerate(hosts, 1):
        host.run("sysctl", "-qw", "net.ipv4.conf.all.arp_ignore=1")
        plug_in(net_cluster.network, host, "slow0", f"10.77.2.{number}/16", "eth0")
        net_cluster.network.throttle(host, "400mbit")
    hosts[2].run(
        "tc",
        "qdisc",
        "add",
        "dev",
        "slow0",
        "root",
        "tbf",
        "rate",
        "40mbit",
        "burst",
        "64k",
        "latency",
        "100ms",
    )
    start(net_cluster, 4)
    assert net_cluster.run([PREFLIGHT]).json["findings"] == []

    ip(hosts[2], "route add 10.77.1.0/24 dev slow0 src 10.77.1.3\n")
    result = net_cluster.run([PREFLIGHT, {"probe": "pairs", "bytes": "1M"}]).json
    found = only_finding(result, "config", "warn", ["node3"])
    assert "use eth0, but traffic to other hosts leaves by slow0" in found["evidence"]
    assert "That slows it" in found["evidence"]
    assert (found["scope"], result["exclude"], result["avoid"]) == ("job", "", "node3")


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        ("route del 10.88.0.0/24", "has no route to other hosts"),
        ("route add blackhole 10.88.0.0/30", "has no route to some other hosts"),
        ("route add 10.88.0.0/25 dev dead0", "leaves by dead0, and does not arrive"),
        ("rule add from 10.88.0.2 table 7\nroute add default dev dead0 table 7", "leaves by dead0"),
    ],
    ids=["none", "some", "dead end", "by source"],
)
def test_a_route_cuts_a_host_off(net_cluster, change, evidence):
    hosts = data_network(net_cluster, 4)
    add_interface(hosts[1], "dead0")
    ip(hosts[1], change + "\n")
    start(net_cluster, 4, every=ON_DATA_NETWORK)
    result = net_cluster.run(THEN_DATA, timeout=60).json
    assert evidence in only_finding(result, "config", "fail", ["node2"])["evidence"]
    assert (result["exclude"], step(result, "collective")["verdict"]) == ("", "pass")


@pytest.mark.parametrize(
    ("odd", "cause", "evidence"),
    [
        ({"node2": "10.88.0.2/24", "node5": "10.88.0.2/24"}, "duplicate_address", "10.88.0.2"),
        ({"node3": "10.89.0.3/24"}, "subnet", "10.89.0.0/24 on node3"),
        ({"node1": "10.89.0.1/24", "node4": "10.89.0.4/24"}, "subnet", "there is no route"),
        ({"node4": "fd88::4/64"}, "subnet", "IPv4 and IPv6"),
        ({"node1": "169.254.0.1/16", "node2": "fe80::2/64"}, "interface", "link-local"),
    ],
)
def test_addresses_that_cannot_talk(net_cluster, odd, cause, evidence):
    data_network(net_cluster, 5, **odd)
    start(net_cluster, 5, every=ON_DATA_NETWORK)
    result = net_cluster.run(THEN_DATA, timeout=60).json
    found = only_finding(result, "config", "fail", list(odd))
    assert (found["scope"], found["cause"], len(result["findings"])) == ("job", cause, 1)
    assert evidence in found["evidence"]
    assert (result["exclude"], step(result, "collective")["verdict"]) == ("", "pass")


def test_a_second_address_is_another_hosts_first(net_cluster):
    hosts = data_network(net_cluster, 4)
    ip(hosts[3], "address add 10.88.0.1/24 dev data0\n")
    start(net_cluster, 4, every=ON_DATA_NETWORK)
    only_finding(net_cluster.run([PREFLIGHT]).json, "config", "fail", ["node1", "node4"])


def test_routed_subnets_are_no_fault_and_an_even_split_accuses_nobody(net_cluster):
    hosts = data_network(net_cluster, 4, node3="10.89.0.3/24", node4="10.89.0.4/24")
    start(net_cluster, 4, every=ON_DATA_NETWORK)
    result = net_cluster.run(THEN_DATA, timeout=60).json
    assert only_finding(result, "config", "fail", [])["cause"] == "subnet"
    assert result["untested"] == "node[1-4]"
    for host in hosts:
        ip(host, "route add 10.88.0.0/15 dev data0\n")
    assert net_cluster.run([PREFLIGHT]).json["findings"] == []


def test_a_subnet_for_each_host_is_a_note_with_rdma_and_hides_no_mtu(net_cluster):
    hosts = data_network(net_cluster, 3, **{f"node{n}": f"10.88.{n}.1/24" for n in (1, 2, 3)})
    for host in hosts:
        host.run("sysctl", "-qw", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.eth0.rp_filter=0")
        ip(host, "route add 10.88.0.0/16 dev eth0\n")
    start(net_cluster, 3, every=with_ports(Port(), **ON_DATA_NETWORK))

    def found(**params):
        result = net_cluster.run([PREFLIGHT | params]).json
        return {f["cause"]: f["severity"] for f in result["findings"]}

    assert found() == {"subnet": "warn"}
    assert found(as_cuda=True) == {"subnet": "note"}
    use_jumbo_frames(net_cluster.network, hosts, switch_too=False)
    for host in hosts:
        ip(host, "link set data0 mtu 9000\n")
    assert found(as_cuda=True) == {"subnet": "note", "mtu": "fail"}


@pytest.mark.parametrize(
    "leaves",
    [[2, 1, 2, 1, 2, 1, 2, 1], [2, 1, 2, 1, 1, 1, 1, 1], [2, 1, 1, 1, 2, 1, 2, 2]],
    ids=["every call crosses", "both of the leaf call only others", "one calls only others"],
)
def test_a_switch_that_is_cut_off_is_left_to_the_pair_tests(net_cluster, leaves):
    use_leaves(net_cluster, leaves).set_uplink("leaf2", DEAD)
    start(net_cluster, len(leaves))
    result = net_cluster.run([PREFLIGHT]).json
    assert [(f["severity"], f["hosts"]) for f in result["findings"]] == [("note", [])]
    assert (result["exclude"], result["untested"]) == ("", "")


def test_two_dead_hosts_are_no_switch(net_cluster):
    hosts = net_cluster.use_network(8)
    start(net_cluster, 8)
    for host in (hosts[0], hosts[2]):
        net_cluster.network.isolate(host)
    result = net_cluster.run([PREFLIGHT]).json
    assert {found["kind"] for found in result["findings"]} == {"broken_host"}
    assert result["exclude"] == "node[1,3]"


def booted(cluster, number):
    """For `after`: the boot id of another machine."""
    path = cluster.folder / f"boot{number}"
    path.write_text(f"00000000-0000-4000-8000-{number:012}\n")
    return f"mount --bind {path} /proc/sys/kernel/random/boot_id"


@pytest.mark.parametrize("own_boot_ids", [False, True])
def test_two_machines_have_one_name(net_cluster, own_boot_ids):
    hosts = net_cluster.use_network(4)
    start(net_cluster, 2)
    for number, host in enumerate(hosts[2:]):
        script = booted(net_cluster, number) if own_boot_ids else "true"
        net_cluster.start_worker("localhost", host=host, prefix=after(script))
    net_cluster.wait_for_workers(4)
    result = net_cluster.run(THEN_DATA).json
    found = only_finding(result, "config", "fail", ["localhost"])
    assert "machines share the name localhost" in found["evidence"]
    assert hosts[2].address in found["evidence"] and hosts[3].address in found["evidence"]
    assert (found["scope"], result["exclude"]) == ("job", "")


def test_two_machines_have_one_host_id(net_cluster):
    hosts = net_cluster.use_network(3)
    same = {"env": {"NCCL_HOSTID": "image"}}
    start(net_cluster, 3, node1=same, node3=same)
    net_cluster.start_worker("node2", host=hosts[1])  # really on one machine
    net_cluster.wait_for_workers(4)
    (found,) = findings(net_cluster.run([PREFLIGHT]).json)
    assert (found["hosts"], found["severity"], found["scope"]) == (
        ["node1", "node3"],
        "fail",
        "job",
    )
    assert "NCCL_HOSTID=image" in found["evidence"]
