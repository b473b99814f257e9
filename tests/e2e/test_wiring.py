"""What a worker learns of its GPUs' wiring, from a stand-in NVML and a made-up PCI tree."""

import pytest
from harness import findings
from harness.machines import use_standin_nvml
from harness.preflight import only_finding
from harness.rdma import GRANTED
from harness.standins import after

CONNECTX_7, CONNECTX_6 = "15b3:1021", "15b3:101b"


def device(bus, kind, model, gigabytes=63):
    return (
        f'<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0" pci_link_speed="{gigabytes}"'
        f' pci_type="{kind} [{model}] [0000:0000] 00"/>'
    )


def gpu(index):
    """At the address that the stand-in gives it."""
    return device(0x1A + index, "0302", "10de:2330")


def nic(index, model=CONNECTX_7, gigabytes=63):
    return device(0x2A + index, "0207", model, gigabytes)


def bridge(*below):
    return (
        '<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[01-ff]"'
        f' pci_busid="0000:00:01.0" pci_type="0604 [1000:c030] [0000:0000] 00">{"".join(below)}'
        "</object>"
    )


def switch(*devices):
    return bridge(bridge(*map(bridge, devices)))


def machine(*sockets):
    """hwloc's XML. Each socket has one CPU, and is a list of what hangs from its ports."""

    def sets(bits):
        kinds = ("cpuset", "complete_cpuset", "nodeset", "complete_nodeset")
        return " ".join(f'{kind}="{bits:#x}"' for kind in kinds)

    packages = "".join(
        f'<object type="Package" os_index="{i}" {sets(1 << i)}>'
        f'<object type="NUMANode" os_index="{i}" {sets(1 << i)}/>'
        f'<object type="PU" os_index="{i}" {sets(1 << i)}/>'
        '<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-ff]">'
        f"{''.join(ports)}</object></object>"
        for i, ports in enumerate(sockets)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<topology version="2.0">'
        f'<object type="Machine" os_index="0" {sets(2 ** len(sockets) - 1)}>{packages}</object>'
        "</topology>\n"
    )


def sysfs(folder, rates, virtual, ethernet):
    """Makes mlx5_N for nic(N), down if its rate is 0. `virtual` has the physical ones of some."""
    for number, rate in enumerate(rates):
        pci = folder / "pci" / f"0000:{0x2A + number:02x}:00.0"
        port = folder / "class" / "infiniband" / f"mlx5_{number}" / "ports" / "1"
        pci.mkdir(parents=True)
        port.mkdir(parents=True)
        (port / "state").write_text("4: ACTIVE\n" if rate else "1: DOWN\n")
        (port / "rate").write_text(f"{rate or 10} Gb/sec (4X NDR)\n")
        (port / "link_layer").write_text("Ethernet\n" if number in ethernet else "InfiniBand\n")
        (port.parents[1] / "node_guid").write_text(f"a088:c203:0000:{number:04x}\n")
        (port.parents[1] / "device").symlink_to(pci)
        if number in virtual:
            (pci / "physfn").symlink_to(f"../0000:{0x2A + virtual[number]:02x}:00.0")
    return f"mount --bind {folder / 'class'} /sys/class"


@pytest.fixture
def start(net_cluster):
    """Starts a worker with four GPUs."""
    use_standin_nvml(net_cluster)

    def start_host(name, tree, rates=(), virtual=(), ethernet=(), ranks=4, **variables):
        folder = net_cluster.folder / name
        (folder / "class").mkdir(parents=True)
        (folder / "tree.xml").write_text(tree)
        env = {
            "HWLOC_XMLFILE": folder / "tree.xml",
            "STANDIN_GPUS": 4,
            "STANDIN_HOST": len(net_cluster.workers),
        }
        prefix = [*after(sysfs(folder, rates, virtual, ethernet)), *GRANTED]
        net_cluster.start_worker(name, ranks=ranks, env=env | variables, prefix=prefix)

    net_cluster.start_daemon()
    return start_host


def wiring_after(cluster, plan):
    cluster.wait_for_workers(len(cluster.workers))
    result = cluster.run(plan).json
    hosts = {e["host"]: [d["wiring"] for d in e["devices"]] for e in result["inventory"]}
    return result, lambda host, field: [wiring.get(field) for wiring in hosts[host]]


def two_switches(gpus=range(4)):
    """On each socket, two GPUs and two NICs share a switch, and a storage NIC has a port."""
    return machine(
        *(
            [
                switch(*(gpu(i) for i in pair if i in gpus), *map(nic, pair)),
                bridge(nic(4 + socket)),
            ]
            for socket, pair in enumerate([(0, 1), (2, 3)])
        )
    )


def test_each_gpu_gets_its_own_nic(net_cluster, start):
    start("plain", two_switches(), [400] * 6, STANDIN_RACK=0xAB, STANDIN_CLIQUE=7)
    start("down", two_switches(), [400, 400, 0, 400, 400, 400], STANDIN_BRIDGES=1)
    start("some", two_switches(), [400] * 6, ranks=2, CUDA_VISIBLE_DEVICES="3,1")
    _, of = wiring_after(net_cluster, [{"probe": "mapping"}])
    assert of("plain", "nic") == of("down", "nic") == [f"mlx5_{i}" for i in range(4)]
    assert of("plain", "nic_guid")[1] == "a088c20300000001"
    assert of("plain", "nic_model") == [CONNECTX_7] * 4
    assert of("plain", "nic_distance") == ["switch"] * 4
    assert of("plain", "socket") == of("plain", "pci_switch") == [1, 1, 2, 2]
    assert of("plain", "cpus") == ["0", "0", "1", "1"]
    assert of("plain", "domain") == ["abababab-abab-abab-abab-abababababab.7"] * 4
    assert of("plain", "nvlink_group") == [1] * 4
    assert (of("plain", "nvlink_rate")[0], round(of("plain", "pcie_rate")[0], 1)) == (300, 31.5)
    assert of("down", "nic_rate") == [50, 50, None, 50]
    assert of("down", "built_nic_rate") == [50] * 4
    assert of("down", "near_nics") == ["mlx5_0,mlx5_1"] * 2 + ["mlx5_2,mlx5_3"] * 2
    assert of("down", "domain") == [None] * 4
    assert (of("down", "nvlink_group"), of("down", "nvlink_peers")) == ([1, 1, 3, 3], [1] * 4)
    assert (of("some", "slot"), of("some", "nic")) == ([4, 2], ["mlx5_3", "mlx5_1"])


def test_no_port_counts_twice(net_cluster, start):
    gpus = [bridge(gpu(i)) for i in range(4)]
    flat = machine([*gpus[:2], bridge(nic(0, CONNECTX_6)), bridge(nic(1))], gpus[2:])
    start("flat", flat, [25, 400])
    half = [switch(gpu(0), nic(0, gigabytes=32)), gpus[1]], [switch(gpu(2), nic(1)), gpus[3]]
    start("half", machine(*half), [400, 200, 200, 200], virtual={2: 1, 3: 1})
    start("chosen", two_switches(), [400] * 6, NCCL_IB_HCA="^mlx5_0,mlx5_3")
    start("sockets", two_switches(), [400] * 6, ranks=1, NCCL_NET="Socket")
    start("hidden", machine([]), [400], STANDIN_RACK=1, NCCL_MNNVL_ENABLE=0)
    _, of = wiring_after(net_cluster, [{"probe": "mapping"}])
    assert (of("flat", "nic"), of("flat", "nic_rate")) == (["mlx5_1"] * 4, [25, 25, None, None])
    assert of("flat", "nic_distance") == ["host_bridge"] * 2 + ["sockets"] * 2
    assert of("half", "nic") == ["mlx5_0", "mlx5_0", "mlx5_1", "mlx5_1"]
    assert of("half", "nic_rate") == [32, None, 25, None]
    assert of("chosen", "nic") == ["mlx5_1", "mlx5_1", "mlx5_2", "mlx5_2"]
    assert of("chosen", "nic_rate") == [25] * 4
    assert of("chosen", "built_nic_rate") == [50] * 4
    assert (of("sockets", "slot"), of("sockets", "nic")) == ([1], [None])
    assert of("hidden", "slot") == of("hidden", "nic") == of("hidden", "domain") == [None] * 4


def test_a_gpu_keeps_its_rail_when_another_has_gone(net_cluster, start):
    start("whole", two_switches())
    start("short", two_switches([0, 2, 3]), ranks=3, CUDA_VISIBLE_DEVICES="0,2,3", STANDIN_ECC=1)
    plan = [{"probe": "pairs", "duration": "10ms"}, {"probe": "preflight"}]
    result, of = wiring_after(net_cluster, plan)
    assert of("short", "slot") == [1, 2, 3]
    (found,) = findings(result, "hardware")
    assert found["parts"] == [{"kind": "gpu", "name": "short/gpu3"}]


def test_a_host_that_is_not_in_the_nvlink_fabric(net_cluster, start):
    rack = {"ranks": 1, "STANDIN_GPUS": 1, "STANDIN_RACK": 1}
    start("good", two_switches(), **rack)
    start("unstarted", two_switches(), STANDIN_FABRIC_STATE=1, **rack)
    start("degraded", two_switches(), STANDIN_FABRIC_HEALTH=0xA9, **rack)
    result, of = wiring_after(net_cluster, [{"probe": "preflight"}])
    found = {f["hosts"][0]: (f["severity"], f["cause"]) for f in findings(result, "hardware")}
    assert found == {"unstarted": ("fail", "nvlink_fabric"), "degraded": ("warn", "nvlink_fabric")}
    assert (result["exclude"], of("unstarted", "domain")) == ("", [None])


def preflight_of(cluster, start, tree, *rates, **options):
    """Each of `rates` is a host's."""
    for number, own in enumerate(rates, 1):
        start(f"node{number}", tree, own, **options)
    return wiring_after(cluster, [{"probe": "preflight"}])[0]


@pytest.mark.parametrize(
    ("rates", "selection", "kind", "evidence"),
    [
        ([400] * 6, "mlx5_0", "config", "leaves out mlx5_1:1"),
        ([400, 0, 400, 0, 400, 400], None, "hardware", "only 2 RDMA ports serve each host's 4"),
    ],
)
def test_every_host_is_short_of_nics(net_cluster, start, rates, selection, kind, evidence):
    result = preflight_of(net_cluster, start, two_switches(), rates, rates, NCCL_IB_HCA=selection)
    assert evidence in only_finding(result, kind, "warn", [])["evidence"]


@pytest.mark.parametrize(
    ("first", "second", "selection"),
    [
        pytest.param([400] * 6, [400] * 5 + [0], None, id="storage port down"),
        pytest.param([400] * 4 + [0, 0], [400] * 4 + [800, 0], None, id="spare port up"),
        pytest.param([400] * 6, [400] * 6, "^mlx5_4,mlx5_5", id="storage left out"),
        pytest.param([400, 0] * 3, [400, 0] * 3, "mlx5_0,mlx5_2", id="uncabled left out"),
    ],
)
def test_a_port_that_no_gpu_uses_is_no_finding(net_cluster, start, first, second, selection):
    result = preflight_of(net_cluster, start, two_switches(), first, second, NCCL_IB_HCA=selection)
    assert result["findings"] == []


def test_a_card_with_one_cable_may_serve_two_gpus(net_cluster, start):
    cards = [switch(gpu(i), gpu(i + 1), nic(i) + nic(i + 1)) for i in (0, 2)]
    result = preflight_of(net_cluster, start, machine(cards), [400, 0] * 2, [400, 0] * 2)
    assert result["findings"] == []


def test_storage_ports_do_not_hide_a_gpus_own(net_cluster, start):
    result = preflight_of(net_cluster, start, two_switches(), [400] * 6, [400, 0] + [400] * 4)
    assert "mlx5_1:1" in only_finding(result, "hardware", "warn", ["node2"])["evidence"]


FLAT = machine([*(bridge(gpu(i)) for i in range(4)), *(bridge(nic(i)) for i in range(5))])


@pytest.mark.parametrize(
    ("tree", "rates", "odd", "severity"),
    [
        pytest.param(two_switches(), [400] * 6, 4, "note", id="further away"),
        pytest.param(two_switches(), [400] * 6, 1, "warn", id="a GPU's own"),
        pytest.param(FLAT, [400] * 4 + [100], 4, "note", id="slower, and not needed"),
        pytest.param(FLAT, [400] * 3 + [25], 3, "warn", id="slower, and one of too few"),
    ],
)
def test_an_odd_port_matters_if_a_gpu_may_get_it(net_cluster, start, tree, rates, odd, severity):
    result = preflight_of(net_cluster, start, tree, rates, rates, ethernet=[odd])
    assert [(f["cause"], f["severity"]) for f in result["findings"]] == [("odd_port", severity)]
