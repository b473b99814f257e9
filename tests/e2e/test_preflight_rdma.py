"""RDMA ports and the settings that choose them, on hosts with a stand-in sysfs."""

import pytest
from harness import step
from harness.preflight import THEN_MAPPING, only_finding, start
from harness.rdma import Port, with_ports

FAST, STORAGE, UNCABLED = Port(), Port(200), Port(10, "DOWN")
ROCE = Port(layer="Ethernet")
FOREIGN = Port(layer="Ethernet", own=False)
USUAL = (FAST, FAST, STORAGE, UNCABLED)


def run(cluster, hosts=3, ranks=1, **options):
    start(cluster, hosts, ranks, **options)
    result = cluster.run(THEN_MAPPING).json
    assert result["exclude"] == ""
    return result


@pytest.mark.parametrize(
    "odd",
    [
        pytest.param(with_ports(FAST, FAST, UNCABLED, UNCABLED), id="storage port down"),
        pytest.param(with_ports(FAST, FAST, STORAGE, STORAGE), id="spare port up"),
        pytest.param(with_ports(FAST, FAST, STORAGE, FAST), id="fast spare port up"),
        pytest.param(with_ports(*USUAL, domain=1), id="other PCI addresses"),
        pytest.param(with_ports(None, None, STORAGE, UNCABLED, FAST, FAST), id="other slots"),
        pytest.param(with_ports(*USUAL, env={"NCCL_IB_HCA": "^mlx5_2"}), id="no storage port"),
        pytest.param(with_ports(*USUAL, env={"NCCL_IB_GID_INDEX": 5}), id="index without RoCE"),
        pytest.param(with_ports(*USUAL, peer_memory=True), id="peer memory on one"),
    ],
)
def test_what_does_not_serve_the_gpus_is_no_finding(net_cluster, odd):
    assert run(net_cluster, every=with_ports(*USUAL), node2=odd)["findings"] == []


@pytest.mark.parametrize(
    ("second", "cause", "evidence"),
    [
        (UNCABLED, "rdma_port", "mlx5_1:1 at 0000:11:00.0 is DOWN"),
        (Port(state="INIT"), "rdma_port", "mlx5_1:1 at 0000:11:00.0 is INIT"),
        (Port(50), "rdma_port", "mlx5_1:1 at 0000:11:00.0 runs at 50 Gb/s"),
        (None, "rdma_port", "(mlx5_1:1 at 0000:11:00.0 is missing)"),
        (Port(width=8), "nic_pcie", "mlx5_1:1 at 0000:11:00.0 has x8 against x16"),
        (Port(speed=8), "nic_pcie", "has 8 GT/s against 32 GT/s"),
    ],
)
def test_a_port_is_held_against_the_same_one_elsewhere(net_cluster, second, cause, evidence):
    odd = with_ports(FAST, second, STORAGE, STORAGE)  # the spare one hides it from a sum
    result = run(net_cluster, every=with_ports(*USUAL), node2=odd)
    found = only_finding(result, "hardware", "warn", ["node2"])
    assert found["cause"] == cause
    assert evidence in found["evidence"]


def test_a_rail_is_down_on_every_host(net_cluster):
    result = run(net_cluster, 2, ranks=4, every=with_ports(FAST, FAST, UNCABLED, FAST))
    found = only_finding(result, "hardware", "warn", [])
    assert "only 3 RDMA ports serve each host's 4 GPUs: mlx5_2:1" in found["evidence"]


def test_one_port_for_two_gpus_is_a_design(net_cluster):
    ports = with_ports(FAST, UNCABLED, FAST, UNCABLED)
    assert run(net_cluster, 2, ranks=4, every=ports)["findings"] == []


@pytest.mark.parametrize("odd", [Port(25, layer="Ethernet"), ROCE, Port(25)])
def test_an_odd_port_gets_a_setting_that_leaves_it_out(net_cluster, odd):
    ports = (FAST, odd, FAST, FAST)
    result = run(net_cluster, 2, every=with_ports(*ports))
    found = only_finding(result, "config", "warn", ["node1", "node2"])
    assert f"mlx5_1:1 is {odd.layer} at {odd.rate} Gb/s" in found["evidence"]
    name, value = found["advice"].split()[0].split("=", 1)
    assert (name, value) == ("NCCL_IB_HCA", "=mlx5_0:1,mlx5_2:1,mlx5_3:1")
    assert net_cluster.run([{"probe": "preflight", "env": {name: value}}]).json["findings"] == []


def test_a_host_has_the_other_link_layer(net_cluster):
    result = run(net_cluster, every=with_ports(FAST), node3=with_ports(ROCE))
    assert "Ethernet on node3" in only_finding(result, "config", "fail", ["node3"])["evidence"]
    assert step(result, "mapping")["rows"] == 2


@pytest.mark.parametrize(
    ("hosts", "severity"), [(["node2"], "fail"), (["node1", "node2", "node3"], "warn")]
)
def test_the_selection_matches_no_device(net_cluster, hosts, severity):
    wrong = with_ports(FAST, FAST, env={"NCCL_IB_HCA": "bnxt_re"})
    result = run(net_cluster, every=with_ports(FAST, FAST), **dict.fromkeys(hosts, wrong))
    found = only_finding(result, "config", severity, hosts)
    assert found["scope"] == "job"
    assert "NCCL_IB_HCA=bnxt_re matches no device" in found["evidence"]
    assert "the host has mlx5_0:1, mlx5_1:1" in found["evidence"]


def test_the_selection_leaves_out_a_port_that_the_others_use(net_cluster):
    odd = with_ports(FAST, FAST, env={"NCCL_IB_HCA": "mlx5_0,mlx5_7"})
    result = run(net_cluster, every=with_ports(FAST, FAST), node1=odd)
    assert "leaves out mlx5_1:1" in only_finding(result, "config", "warn", ["node1"])["evidence"]


def test_gid_tables_that_differ_matter_only_with_an_index(net_cluster):
    later = with_ports(Port(layer="Ethernet", ipv4_at=4))
    assert run(net_cluster, 4, every=with_ports(ROCE), node1=later, node3=later)["findings"] == []
    result = net_cluster.run([{"probe": "preflight", "env": {"NCCL_IB_GID_INDEX": "5"}}]).json
    found = only_finding(result, "config", "fail", ["node2", "node4"])
    assert (found["scope"], result["avoid"]) == ("job", "")
    assert "NCCL_IB_GID_INDEX=5, and that entry of the GID table is empty" in found["evidence"]
    assert "entry 3" in found["advice"]


@pytest.mark.parametrize(
    ("ipv4_at", "env", "severity", "kind"),
    [
        (3, {"NCCL_IB_GID_INDEX": 3}, "fail", "IB/RoCE v1 with IPv4"),
        (None, {}, "warn", "RoCE v2 with a link-local address"),
    ],
)
def test_a_gid_entry_is_of_another_kind(net_cluster, ipv4_at, env, severity, kind):
    odd = with_ports(Port(layer="Ethernet", ipv4_at=ipv4_at), env=env)
    result = run(net_cluster, every=with_ports(ROCE, env=env), node2=odd)
    assert f"{kind} on node2" in only_finding(result, "config", severity, ["node2"])["evidence"]


def test_one_host_has_a_smaller_roce_mtu(net_cluster):
    hosts = net_cluster.use_network(4)
    for host in hosts[:3]:
        host.run("ip", "link", "set", "eth0", "mtu", "9000")
        net_cluster.network.head.run("ip", "link", "set", host.port, "mtu", "9000")
    result = run(net_cluster, 4, every=with_ports(ROCE))
    evidence = only_finding(result, "config", "warn", ["node4"])["evidence"]
    assert "MTU is 1500 (eth0 of mlx5_0:1, so 1024 for RoCE) on node4" in evidence
    assert "against 9000" in evidence


def test_one_host_lacks_the_peer_memory_module(net_cluster):
    result = run(net_cluster, 4, every=with_ports(FAST, peer_memory=True), node3=with_ports(FAST))
    assert "nvidia_peermem" in only_finding(result, "config", "warn", ["node3"])["evidence"]


@pytest.mark.parametrize(
    ("ports", "openable", "severities"),
    [
        pytest.param((FOREIGN, ROCE), [1], [], id="a virtual function of its own"),
        pytest.param((FOREIGN, FOREIGN), [], [], id="no device of its own"),
        pytest.param((FOREIGN, ROCE), [0, 1], ["warn"], id="privileged"),
        pytest.param((FOREIGN, ROCE), None, ["warn"], id="unknown, some empty"),
        pytest.param((FOREIGN, FOREIGN), None, ["warn"], id="unknown, all empty"),
        pytest.param((FOREIGN, ROCE), [0], ["fail"], id="only an empty one opens"),
    ],
)
def test_an_empty_gid_table_fails_only_if_nccl_must_use_it(
    net_cluster, ports, openable, severities
):
    result = run(net_cluster, 2, every=with_ports(*ports, openable=openable))
    assert [(f["cause"], f["severity"]) for f in result["findings"]] == [
        ("gid", s) for s in severities
    ]
    assert step(result, "mapping")["verdict"] == ("skipped" if "fail" in severities else "pass")


def test_a_host_that_is_left_with_its_ethernet_port_has_one_finding(net_cluster):
    storage = Port(100, layer="Ethernet")
    result = run(
        net_cluster,
        every=with_ports(FAST, FAST, storage),
        node2=with_ports(UNCABLED, UNCABLED, storage),
    )
    assert [f["cause"] for f in result["findings"] if "node2" in f["hosts"]] == ["rdma_port"]
    assert step(result, "mapping")["rows"] == 2
