"""What the driver and the kernel's log say of GPUs, from the worker's monitor to the verdict."""

import csv
import gzip
import json
from pathlib import Path

import pytest
from harness import findings
from harness.faults import await_soak, outcome_of, rank_processes
from harness.machines import use_standin_nvml
from harness.preflight import only_finding, start
from harness.process import BUILD, kill, wait_until
from harness.standins import after, bus_script

MAPPING = [{"probe": "mapping"}]
SOAK = [{"probe": "soak", "bytes": "16K", "duration": "2s"}]
SECOND_GPU = "0000:1b:00"


@pytest.fixture(autouse=True)
def stand_in(cluster):
    use_standin_nvml(cluster)


def xid(number, text="Ch 00000010", pci=SECOND_GPU):
    return f"[  412.031337] NVRM: Xid (PCI:{pci}): {number}, pid=4242, name=train, {text}\n"


def host(cluster, name, log="", **state):
    """A worker's options, with a kernel log and a file for later changes that are its own."""
    (cluster.folder / f"{name}.log").write_text(log)
    env = {f"STANDIN_{key}": value for key, value in state.items()}
    env["STANDIN_LATER"] = cluster.folder / f"{name}.later"
    return {"env": env, "flags": ["--kernel-log", cluster.folder / f"{name}.log"]}


def by_host(result):
    found = findings(result)
    assert len({f["hosts"][0] for f in found}) == len(found), found
    return {f["hosts"][0]: (f["kind"], f["severity"], f["cause"]) for f in found}


def run_with_changes(cluster, **changes):
    """Appends each text to that file of a host's, as in node1_log, in the midst of a run."""
    plan = cluster.plan([*MAPPING, *SOAK])
    run = cluster.start_pgctl("run", plan, "--json")

    def first_step_is_done():
        return any(step["state"] == "done" for step in cluster.status().get("steps", []))

    wait_until(first_step_is_done, "the second step")
    for file, text in changes.items():
        with (cluster.folder / file.replace("_", ".")).open("a") as out:
            out.write(text)
    run.wait(120)
    return json.loads(run.stdout)


def test_healthy_gpus_send_little_and_an_idle_worker_has_no_monitor(cluster):
    start(cluster, 2, ranks=2)
    result = cluster.run([*MAPPING, *SOAK], "--out", "out").json
    assert (result["verdict"], result["findings"]) == ("pass", [])
    with (cluster.folder / "out" / "gpu_states.csv").open() as file:
        serials = sorted(row["serial"] for row in csv.DictReader(file))
    assert serials == [d["serial"] for entry in result["inventory"] for d in entry["devices"]]
    with (cluster.folder / "out" / "gpu_loads.csv").open() as file:
        loads = [row for row in csv.DictReader(file) if row["step"] == "soak"]
    assert [float(row["sm_clock"]) for row in loads] == [1380] * 4
    wait_until(
        lambda: not cluster.workers["node1"].descendants("pgworker-gpus"), "the monitor to go"
    )


def test_xids_from_before_the_run(cluster):
    double_bit = xid(48) + xid(63) + 3 * xid(94)
    reload = "[  500.1] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.65.06\n"
    hosts = {
        "node1": host(cluster, "node1", double_bit, ECC=1, REMAP_PENDING=1),
        "node2": host(cluster, "node2", 5 * xid(119)),
        "node3": host(cluster, "node3", 9 * xid(13) + xid(43)),
        "node4": host(cluster, "node4", double_bit + reload),
        "node5": host(cluster, "node5", double_bit + xid(119), FIELD_230=0),
        "node6": host(cluster, "node6", xid(79, pci="0000:c4:00")),
    }
    start(cluster, len(hosts), ranks=2, **hosts)
    result = cluster.run([{"probe": "preflight"}]).json
    assert by_host(result) == {
        "node1": ("hardware", "fail", "ecc"),
        "node2": ("hardware", "fail", "firmware"),
        "node6": ("hardware", "fail", "lost"),
    }
    assert result["exclude"] == result["avoid"] == "node[1-2,6]"
    (ecc,) = [f for f in result["findings"] if f["cause"] == "ecc"]
    assert (ecc["xids"], ecc["ranks"]) == ([48, 63, 94], [1])
    assert ecc["endpoints"][0]["serial"] == "1650000001001"
    notes = {f["cause"]: f["evidence"] for f in result["findings"] if f["severity"] == "note"}
    assert "of node3" in notes.pop("application_xid")
    assert "of node5" in notes.pop("cleared_xid")
    assert not notes


def test_faults_that_strike_in_the_run(cluster):
    names = [f"node{number}" for number in range(1, 8)]
    counters = {"FIELD_230": 0, "FIELD_94": 5000, "FIELD_162": 9, "GPUS": 1, "BUS": 0x1B}
    start(cluster, len(names), **{name: host(cluster, name, **counters) for name in names})
    result = run_with_changes(
        cluster,
        node1_later="STANDIN_XID=95\n",
        node1_log=xid(95),
        node2_later="STANDIN_XID=31\nSTANDIN_XID=45\n",
        node3_later="STANDIN_ERROR=15\n",
        node4_later="STANDIN_NVLINKS=11\n",
        node5_later="STANDIN_FIELD_94=5400\n",
        node6_later="STANDIN_FIELD_230=1\n",
        node7_later="STANDIN_XID=92\n",
    )
    assert by_host(result) == {
        "node1": ("hardware", "fail", "ecc"),
        "node3": ("hardware", "fail", "lost"),
        "node4": ("hardware", "fail", "nvlink"),
        "node5": ("link_errors", "warn", "pcie_errors"),
        "node6": ("hardware", "fail", "recovery_action"),
        "node7": ("hardware", "warn", "ecc"),
    }
    assert result["exclude"] == "node[1,3-4,6]"
    for found in findings(result):
        assert (found["step"], len(found["endpoints"][0]["serial"])) == ("soak", 13)
        assert "times" not in found["evidence"]


def test_the_log_is_heard_while_the_driver_hangs(cluster):
    start(cluster, 2, ranks=2, node2=host(cluster, "node2"))
    result = run_with_changes(cluster, node2_later="STANDIN_STUCK=1\n", node2_log=xid(119))
    assert only_finding(result, "hardware", "fail", ["node2"])["cause"] == "firmware"


def test_a_run_outlives_its_monitor(cluster):
    start(cluster, 2)
    run = await_soak(cluster, SOAK)
    (monitor,) = cluster.workers["node1"].descendants("pgworker-gpus")
    kill(monitor)
    assert only_finding(outcome_of(run).json, "unjudged", "warn", ["node1"])["cause"] == "unwatched"
    assert "their monitor ended with SIGKILL" in cluster.workers["node1"].stderr


def test_a_driver_that_stops_answering_is_no_pass(cluster):
    start(cluster, 2, ranks=2, node2=host(cluster, "node2"))
    result = run_with_changes(cluster, node2_later="STANDIN_STUCK=1\n")
    assert only_finding(result, "unjudged", "warn", ["node2"])["cause"] == "unwatched"


def test_an_xid_in_a_long_task_shows_at_once_and_outlasts_a_restart(cluster):
    start(cluster, 2, ranks=2, node2=host(cluster, "node2"))
    run = await_soak(cluster, [{"probe": "soak", "duration": "10min"}])
    later = cluster.folder / "node2.later"
    later.write_text("STANDIN_XID=48\n")
    wait_until(lambda: findings(cluster.status()), "a finding")
    later.write_text("")
    cluster.daemon.stop()
    cluster.start_daemon()
    wait_until(lambda: findings(cluster.status()), "the finding again")
    assert cluster.pgctl("cancel", cluster.status()["run"]).status == 0
    run.wait(120)
    assert json.loads(run.stdout)["exclude"] == "node2"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "colour"])
def test_a_log_is_read_however_it_was_saved(cluster, encoding):
    text = xid(119).replace("\n", "\r\n")
    coloured = "\033[32m" + text.replace("] NVRM:", "] \033[0m\033[33mNVRM:\033[0m")
    log = cluster.folder / "saved.log"
    log.write_bytes(coloured.encode() if encoding == "colour" else text.encode(encoding))
    result = cluster.run_local(MAPPING, ranks=2, env={"PGSTORE_KERNEL_LOG": log}).json
    assert [finding["cause"] for finding in findings(result)] == ["firmware"]


def test_a_boot_in_the_journal_ends_what_came_before(cluster):
    start(cluster, 1, ranks=2, node1=host(cluster, "node1", xid(119) + "-- Boot 5e1f --\n"))
    assert not findings(cluster.run(MAPPING).json)


def test_a_log_that_is_not_text_is_refused(cluster):
    (cluster.folder / "kern.log.gz").write_bytes(gzip.compress(xid(79).encode()))
    for name, why in (("kern.log.gz", "is compressed"), ("home", "is a folder")):
        outcome = cluster.call(BUILD / "pgworker", "--kernel-log", name)
        assert (outcome.status, why in outcome.stderr) == (2, True)


def test_a_rank_that_dies_of_an_xid_is_no_second_finding(cluster):
    start(cluster, 2, ranks=2, node2=host(cluster, "node2"))
    run = await_soak(cluster, SOAK)
    (cluster.folder / "node2.later").write_text("STANDIN_XID=48\n")
    kill(rank_processes(cluster.workers["node2"])[1])
    found = only_finding(outcome_of(run).json, "hardware", "fail", ["node2"])
    assert (found["cause"], found["ranks"]) == ("ecc", [3])
    assert "SIGKILL" in found["symptom"]


def test_a_lost_gpu_and_dead_nvlinks_fail_without_preflight(cluster):
    hosts = {
        "node1": host(cluster, "node1", HANDLE_ERROR=15, GPUS=3),
        "node2": host(cluster, "node2", NVLINKS=0),
        "node3": host(cluster, "node3", NVLINKS=0, MIG=1),
        "node4": host(cluster, "node4", ECC=1, GPUS=3),
    }
    hosts["node4"]["env"]["CUDA_VISIBLE_DEVICES"] = "0,1"
    start(cluster, len(hosts), ranks=2, **hosts)
    assert by_host(cluster.run(MAPPING).json) == {
        "node1": ("hardware", "fail", "lost"),
        "node2": ("hardware", "fail", "nvlink"),
        "node4": ("hardware", "warn", "ecc"),
    }


def test_thermal_slowdown_under_load_is_one_warning_for_ranks_that_share_the_gpu(cluster):
    hot = {"STANDIN_GPUS": 1, "STANDIN_THROTTLE": 0x48, "STANDIN_TEMPERATURE": 91}
    outcome = cluster.pgctl("run", cluster.plan(SOAK), "--local", *cluster.worker_flags(2), env=hot)
    text = " ".join(outcome.stdout.split())
    assert outcome.status == 0, outcome
    assert text.count("is throttled: hardware thermal slowdown") == 1
    assert "91 C" in text
    assert "serial 1650000000000" in text


@pytest.mark.skipif(not Path("/sys/bus/pci/devices").is_dir(), reason="no PCI bus")
def test_a_host_lacks_a_gpu_only_if_its_bus_says_so(net_cluster):
    ours = ["nvidia"] * 3
    buses = {
        "node1": (4, [*ours, "nvidia"]),
        "node2": (3, [*ours, "vfio-pci"]),
        "node3": (2, ours[:2]),
        "node4": (3, ours),
        "node5": (3, [*ours, None]),
    }
    hosts = {
        name: {"env": {"STANDIN_GPUS": listed}, "prefix": after(bus_script(drivers))}
        for name, (listed, drivers) in buses.items()
    }
    start(net_cluster, len(hosts), **hosts)
    missing = ("hardware", "fail", "missing_gpu")
    assert by_host(net_cluster.run(MAPPING).json) == {"node4": missing, "node5": missing}


def test_without_a_bus_the_driver_counts_unless_an_allocation_may_hide_gpus(cluster):
    hosts = {f"node{number}": {"env": {"STANDIN_GPUS": 4}} for number in (1, 2)}
    hosts["node3"] = {"env": {"STANDIN_GPUS": 3}}
    hosts["node4"] = {"env": {"STANDIN_GPUS": 3, "NVIDIA_VISIBLE_DEVICES": "0,1,2"}}
    start(cluster, len(hosts), **hosts)
    result = cluster.run(MAPPING).json
    assert by_host(result) == {"node3": ("hardware", "fail", "missing_gpu")}
    assert (result["exclude"], result["avoid"]) == ("", "node3")


def test_a_kernel_log_that_cannot_be_read_is_refused(cluster):
    outcome = cluster.call(BUILD / "pgworker", "--kernel-log", "absent.log")
    assert (outcome.status, "cannot read absent.log" in outcome.stderr) == (2, True)


def test_a_gpu_without_a_rank_warns_in_a_rehearsal(cluster):
    def run(*flags):
        return cluster.run("preflight", "--local", "--backend", "cpu", *flags).json

    (found,) = findings(run("--set", "preflight.as_cuda=true"))
    assert (found["cause"], found["severity"]) == ("unranked_gpus", "warn")
    assert findings(run()) == []
