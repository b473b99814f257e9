"""Hosts' GPUs, ports and versions against an accepted run's, on stand-ins for NVML and sysfs."""

import json

import pytest
from harness import BUILD, findings
from harness.machines import PORTS, PREFLIGHT, machine, needs_pci_bus, together, use_standin_nvml
from harness.rdma import Port

pytestmark = needs_pci_bus


@pytest.fixture
def site(net_cluster):
    use_standin_nvml(net_cluster)
    return net_cluster


def alone(site, options, *flags, plan=PREFLIGHT, ranks=1):
    command = [site.plan(plan), "--local", *site.worker_flags(ranks), "--json", *flags]
    return site.call(*options["prefix"], BUILD / "pgctl", "run", *command, env=options["env"])


def summary(result):
    return [(f["severity"], f["scope"], f["cause"], f["hosts"]) for f in findings(result)]


def parts(finding):
    return [(part["kind"], part["name"].partition("/")[2]) for part in finding["parts"]]


def test_a_host_alone_fails_for_what_it_has_lost(site):
    accepted = alone(site, machine(), "--out", "accepted").json
    last = ("gpu", "0000:21:00")
    for options, cause, part in [
        (machine(7), "missing_gpu", last),
        (machine(7, env={"CUDA_VISIBLE_DEVICES": "0"}), "missing_gpu", last),
        (machine(NVLINKS=11), "nvlink", last),
        (machine(ports=(Port(), Port(state="DOWN"), PORTS[2])), "rdma_port", ("nic", "mlx5_1")),
        (machine(ports=(Port(rate=200), *PORTS[1:])), "rdma_port", ("nic", "mlx5_0")),
        (machine(ports=(None, *PORTS[1:])), "rdma_port", ("nic", "0000:10:00.0")),
        (machine(ports=(Port(width=8), *PORTS[1:])), "nic_pcie", ("nic", "mlx5_0")),
    ]:
        outcome = alone(site, options, "--baseline", "accepted")
        (found,) = [f for f in findings(outcome.json) if f["cause"] != "odd_port"]
        assert (found["kind"], found["scope"], found["cause"]) == ("hardware", "host", cause)
        assert (found["baseline"], parts(found)) == (accepted["run"], [part])
        assert (outcome.status, outcome.json["exclude"]) == (1, accepted["tested"])


def test_what_is_hidden_changed_or_better_drains_nobody(site):
    alone(site, machine(), "--out", "accepted")
    for options, said in [
        (machine(), []),
        (machine(4, on_bus=8, env={"SLURM_JOB_ID": 7, "SLURM_NTASKS": 1}), []),
        (machine(NVLINKS=3, env={"CUDA_VISIBLE_DEVICES": "0,1"}), []),
        (machine(4, on_bus=0, env={"NVIDIA_VISIBLE_DEVICES": "0,1,2,3"}), []),
        (machine(HOST=9), []),
        (machine(NVLINKS=18, ports=(Port(rate=800),) * 4), []),
        (machine(NVLINKS=0, MIG=1), []),
        (machine(ports=(), adapters=range(3)), [("warn", "hidden_ports")]),
        (machine(ports=(*PORTS[:2], Port(state="DOWN"))), [("warn", "rdma_port")]),
        (machine(PCIE=8), [("warn", "pcie_width")]),
        (machine(VBIOS="96.00"), [("warn", "vbios")]),
        (machine(MODEL="Stand-in 200"), [("warn", "gpu_model")]),
        (machine(ports=(Port(firmware="28.43"), *PORTS[1:])), [("warn", "nic_firmware")]),
        (machine(MEMORY_GIB=40), [("fail", "gpu_memory")]),
        (machine(7, on_bus=0), [("fail", "missing_gpu")]),
        (machine(ports=(Port(state="INIT"), *PORTS[1:])), [("fail", "rdma_port")]),
    ]:
        result = alone(site, options, "--baseline", "accepted").json
        found = [(f["severity"], f["cause"]) for f in findings(result) if "baseline" in f]
        assert (found, result["exclude"]) == (said, ""), result["findings"]


def test_node_is_a_health_check(site):
    quick = ["--set", "compute.duration=100ms", "--set", "copies.as_cuda=true"]
    alone(site, machine(2), "--out", "accepted", *quick, plan="node", ranks=2)
    result = alone(site, machine(2, PCIE=8), "--baseline", "accepted", *quick, plan="node", ranks=2)
    (found,) = findings(result.json, "hardware")
    assert (found["cause"], found["ranks"]) == ("pcie_width", [1])
    assert found["confirmed"] and result.json["exclude"] == result.json["tested"]
    assert found["baseline"] and found["endpoints"][0]["serial"]


def test_several_hosts(site):
    site.start_daemon()
    fast = (Port(), Port())
    down = (Port(), Port(state="DOWN"))
    names = ["node1", "node2", "node3"]
    sound = {name: machine(ports=fast) for name in names}
    accepted = together(site, sound, "--out", "accepted")["run"]

    # Preflight and the driver see these too.
    hosts = sound | {"node2": machine(ports=down), "node3": machine(7, fast)}
    result = together(site, hosts, "--baseline", "accepted")
    assert sorted(summary(result)) == [
        ("fail", "host", "missing_gpu", ["node3"]),
        ("fail", "host", "rdma_port", ["node2"]),
    ]
    assert {f["baseline"] for f in findings(result)} == {accepted}
    assert result["exclude"] == "node[2-3]"

    hosts = {name: machine(7, down, DRIVER="590.1") for name in names[:2]}
    result = together(site, hosts, "--baseline", "accepted")
    assert summary(result) == [
        ("fail", "job", "missing_gpu", []),
        ("fail", "fabric", "rdma_port", []),
        ("warn", "job", "driver", names[:2]),
    ]
    assert (result["exclude"], result["avoid"]) == ("", "")

    hosts = sound | {name: machine(ports=down) for name in names[:2]}
    result = together(site, hosts, "--baseline", "accepted")
    assert summary(result) == [("fail", "fabric", "rdma_port", [])]
    assert (result["exclude"], result["avoid"]) == ("", "node[1-2]")


def test_only_a_run_with_a_baseline_clears_the_fault(site):
    site.start_daemon()
    sound, broken = machine(ports=(Port(), Port())), machine(ports=(Port(), Port(state="DOWN")))
    together(site, {"node1": sound}, "--out", "accepted")
    for options, flags, state in [
        (broken, ["--baseline", "accepted"], "failed"),
        (broken, [], "failed"),
        (sound, ["--baseline", "accepted"], "healthy"),
    ]:
        together(site, {"node1": options}, *flags)
        assert site.pgctl("hosts", "--json").json["hosts"][0]["state"] == state


def test_a_replacement_is_held_against_its_like(site):
    site.start_daemon()
    fast = (Port(), Port())
    together(site, {"node1": machine(ports=fast)}, "--out", "accepted")
    for options, said, exclude in [
        (machine(ports=fast), [], ""),
        (machine(7, fast), [("fail", "host", "missing_gpu", ["node2"])], "node2"),
        (machine(4, fast), [("warn", "host", "missing_gpu", ["node2"])], ""),
        (machine(ports=(Port(rate=200),) * 2), [("warn", "host", "rdma_port", ["node2"])], ""),
        (machine(7, fast, MODEL="Stand-in 200"), [], ""),
    ]:
        result = together(site, {"node2": options}, "--baseline", "accepted")
        assert (summary(result), result["exclude"]) == (said, exclude)


def test_a_run_of_an_earlier_release_gives_what_it_has(site):
    fast = (Port(), Port())
    accepted = alone(site, machine(2, fast), ranks=2).json
    (worker,) = accepted["inventory"]
    for field in ("gpus", "installed_gpus", "ports", "adapters"):
        del worker[field]
    for number, device in enumerate(worker["devices"]):
        device |= {"name": "Stand-in 100", "uuid": f"gpu-{number}"}
    (site.folder / "old.json").write_text(json.dumps(accepted))
    result = alone(site, machine(1, (Port(), Port(rate=200))), "--baseline", "old.json").json
    found = [(f["severity"], f["cause"]) for f in findings(result) if "baseline" in f]
    assert found == [("fail", "missing_gpu"), ("warn", "rdma_port")]
