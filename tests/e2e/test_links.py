"""Links that flap, or lose or damage data, as the hosts' own counters show them."""

import csv
import json
import os
import signal

import pytest
from harness import findings
from harness.faults import ENDLESS_SOAK
from harness.process import wait_until
from harness.standins import after


def link_errors(result):
    return [(f["cause"], f["severity"], f["hosts"]) for f in findings(result, "link_errors")]


def lose(place, hook, match):
    """One packet in 50, in the given family's hook."""
    family = "bridge" if hook == "forward" else "inet"
    rule = f"{match} ip saddr 10.77.1.0/24 numgen random mod 50 0 drop"
    chain = f"chain c {{ type filter hook {hook} priority 0; {rule}; }}"
    place.run("nft", "-f", "-", stdin=f"table {family} loss {{ {chain}; }}\n")


def test_a_link_that_flaps_is_named_with_its_count(net_cluster):
    flapping = net_cluster.use_network(4)[2]
    net_cluster.start(4)
    link = f"ip link set {flapping.port}"
    net_cluster.spawn("sh", "-c", f"while {link} down; do sleep 0.1; {link} up; sleep 1.5; done")
    out = net_cluster.folder / "out"
    result = net_cluster.run("check", "--out", out).json
    assert link_errors(result) == [("flap", "warn", ["node3"])]
    (finding,) = findings(result, "link_errors")
    rows = list(csv.DictReader((out / "counters.csv").read_text().splitlines()))
    changes = [row for row in rows if row["counter"] == "carrier_changes"]
    assert {(row["host"], row["port"]) for row in changes} == {("node3", "eth0")}
    assert finding["count"] == (sum(int(row["count"]) for row in changes) + 1) // 2
    assert f"eth0 of node3 flaps: it went down {finding['count']} time" in finding["evidence"]


@pytest.mark.parametrize("where", ["at the host", "leaving its switch port"])
def test_a_link_that_loses_packets_is_named_and_its_partners_are_not(net_cluster, where):
    lossy = net_cluster.use_network(4)[1]
    net_cluster.start(4)
    if where == "at the host":
        lose(lossy, "input", "iif eth0")
    else:
        lose(net_cluster.network.head, "forward", f"iifname {lossy.port}")
    result = net_cluster.run([{"probe": "preflight"}, {"probe": "pairs"}]).json
    assert link_errors(result) == [("packet_loss", "warn", ["node2"])]
    assert findings(result, "link_errors")[0]["port"] == "eth0"


def test_a_queue_that_overflows_is_no_fault_of_the_link(net_cluster):
    slow = net_cluster.use_network(4)[1]
    net_cluster.start(4)
    shallow = ("root", "tbf", "rate", "200mbit", "burst", "32k", "limit", "48k")
    net_cluster.network.head.run("tc", "qdisc", "add", "dev", slow.port, *shallow)
    out = net_cluster.folder / "out"
    result = net_cluster.run("pairs", "--out", out).json
    assert "tcp_retransmits" in (out / "counters.csv").read_text()
    assert link_errors(result) == []


def test_rdma_counters_are_read_as_differences_even_when_the_task_is_given_up(net_cluster):
    _, other = net_cluster.use_network(2)
    fake = net_cluster.folder / "infiniband"

    def write(device, **counts):
        folder = fake / device / "ports/1/counters"
        folder.mkdir(parents=True, exist_ok=True)
        for name, count in counts.items():
            (folder / "new").write_text(f"{count}\n")
            (folder / "new").replace(folder / name)

    write("mlx5_0", link_downed=7, symbol_error=900, port_rcv_errors="N/A (no PMA)")
    write("mlx5_0", port_xmit_data=5, port_xmit_wait=1, local_link_integrity_errors=15)
    write("mlx5_1", link_downed=0, port_xmit_data=5)
    net_cluster.start_daemon()
    mount = f"mount -t tmpfs none /sys/class; ln -s {fake} /sys/class/infiniband"
    net_cluster.start_worker("node1", prefix=after(mount))
    net_cluster.start_worker("node2")
    out = net_cluster.folder / "out"
    plan = net_cluster.plan([ENDLESS_SOAK])
    pgctl = net_cluster.start_pgctl("run", plan, "--json", "--expect", "2", "--out", out)
    wait_until(lambda: net_cluster.status().get("progress", {}).get("fraction"), "the soak")
    write("mlx5_0", port_xmit_data=10**9, link_downed=9, symbol_error=400, port_xmit_wait=10**6)
    write("mlx5_1", link_downed=3)
    net_cluster.network.head.run("ip", "link", "set", other.port, "down")
    wait_until(lambda: findings(net_cluster.status(), "silent"), "the task to be given up")
    assert net_cluster.pgctl("cancel", net_cluster.status()["run"]).status == 0
    assert pgctl.wait() == 1

    rows = csv.DictReader((out / "counters.csv").read_text().splitlines())
    assert {(r["port"], r["counter"], r["count"], r["stuck"]) for r in rows if r["port"]} == {
        ("mlx5_0:1", "link_downed", "2", ""),
        ("mlx5_0:1", "local_link_integrity_errors", "0", "true"),
        ("mlx5_1:1", "link_downed", "3", ""),
    }
    assert link_errors(json.loads(pgctl.stdout)) == [("flap", "fail", ["node1"])]


def test_a_counter_that_never_answers_holds_nothing_up(net_cluster):
    net_cluster.use_network(2)
    fake = net_cluster.folder / "infiniband"
    counter = fake / "mlx5_0/ports/1/counters/link_downed"
    counter.parent.mkdir(parents=True)
    os.mkfifo(counter)
    net_cluster.start_daemon()
    mount = f"mount -t tmpfs none /sys/class; ln -s {fake} /sys/class/infiniband"
    worker = net_cluster.start_worker("node1", prefix=after(mount))
    net_cluster.start_worker("node2")
    net_cluster.wait_for_workers(2)
    for _ in range(2):
        result = net_cluster.run([{"probe": "soak", "duration": "1s"}]).json
        assert result["verdict"] == "pass" and not findings(result)
    # This fails unless a reader is waiting. Kept open, it leaves that reader stuck in read().
    with open(os.open(counter, os.O_WRONLY | os.O_NONBLOCK), "w"):
        os.kill(worker.pid, signal.SIGTERM)
        assert worker.wait() == 128 + signal.SIGTERM


def test_a_link_under_the_data_s_interface_is_named_and_a_container_bridge_is_not(net_cluster):
    stacked, other = net_cluster.use_network(2)
    # A veth is no device, so it needs an address to be read as a bond's member would be.
    bridge = f"""address flush dev eth0
        link set eth0 down
        link set eth0 name member
        link add eth0 type bridge
        link set member master eth0 up
        address add 10.78.0.1/32 dev member
        address add {stacked.address}/16 dev eth0
        link set eth0 up
    """
    stacked.run("ip", "-batch", "-", stdin=bridge.strip() + "\n")
    docker = """link add docker0 type veth peer name container
        address add 172.17.0.1/16 dev docker0
        neighbour add 172.17.0.2 lladdr 02:00:00:00:00:02 dev docker0
        link set docker0 up
        link set container up
    """
    other.run("ip", "-batch", "-", stdin=docker.strip() + "\n")
    net_cluster.start(2)
    out = net_cluster.folder / "out"
    steps = [{"probe": "preflight"}, {**ENDLESS_SOAK, "duration": "5s"}]
    plan = net_cluster.plan([{**step, "env": {"NCCL_SOCKET_IFNAME": "eth0"}} for step in steps])
    pgctl = net_cluster.start_pgctl("run", plan, "--json", "--verbose", "--out", out)
    pgctl.expect("soak")
    other.run("bash", "-c", "dd if=/dev/zero bs=1400 count=1000 status=none >/dev/udp/172.17.0.2/9")
    for place, link in ((other, "container"), (net_cluster.network.head, stacked.port)):
        place.run("ip", "-batch", "-", stdin=f"link set {link} down\nlink set {link} up\n")
    pgctl.wait()
    result = json.loads(pgctl.stdout)
    assert "docker0,carrier_changes" in (out / "counters.csv").read_text()
    assert link_errors(result) == [("flap", "warn", ["node1"])]
    assert "member of node1 flaps" in findings(result, "link_errors")[0]["evidence"]
