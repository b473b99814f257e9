"""What pgctl hook decides, with stand-ins for Slurm's commands."""

import json
import os
import signal

import pytest
from harness import BUILD, findings, wait_until
from harness.standins import build_nvml, counting_from

QUICK = "preflight --set preflight.as_cuda=true --backend cpu --ranks 2"
ENDLESS = "soak --set soak.duration=1h --backend cpu --ranks 2"
NO_CUDA = "no usable GPU: unknown error"


class Node:
    """It has a network namespace, so that other tests' ranks are not its own."""

    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder
        (self.host,) = cluster.use_network(1)
        self.state, self.config = self.folder / "hook", self.folder / "config"
        (self.folder / "bin").mkdir()
        (self.folder / "kernel").touch()
        for name, text in {
            "sinfo": "echo node1 0/4/0/4 gpu:2 none",
            "scontrol": f'echo "$*" >>{self.folder}/calls\n'
            f'[ "$*" != "show config" ] || cat {self.config}',
        }.items():
            (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (self.folder / "bin" / name).chmod(0o755)
        self.env = {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": build_nvml(self.folder / "nvml").parent,
            "PGSTORE_KERNEL_LOG": self.folder / "kernel",
            "PGSTORE_SERVER": None,
            "SLURMD_NODENAME": "node1",
        }

    def start(self, flags, **env):
        command = [BUILD / "pgctl", "hook", *flags.split(), "--state", self.state]
        return self.cluster.spawn(*command, host=self.host, env=self.env | env)

    def said(self, flags, **env):
        hook = self.start(flags, **env)
        hook.wait(120)
        return hook.stderr

    def start_endless(self):
        hook = self.start(f"{ENDLESS} --limit 10min")
        wait_until(lambda: hook.descendants("pgworker-rank"), "the hook's ranks")
        return hook

    def counting(self, error):
        if error:
            (self.folder / "count").write_text(json.dumps({"error": error}) + "\n")
        return counting_from(self.cluster, self.folder / "count")

    def calls(self):
        return (self.folder / "calls").read_text() if (self.folder / "calls").exists() else ""


@pytest.fixture
def node(net_cluster):
    return Node(net_cluster)


@pytest.mark.parametrize(
    ("state", "log", "evidence"),
    [
        ({"STANDIN_HANDLE_ERROR": 15}, "", "has fallen off the bus"),
        ({"STANDIN_ECC": 2}, "", "uncorrected ECC"),
        ({"STANDIN_HANG": 1}, "NVRM: Xid (PCI:0000:1b:00): 79, pid=1, gone\n", "Xid 79"),
    ],
)
def test_a_failed_gpu_that_keeps_cuda_from_starting_drains_its_node(node, state, log, evidence):
    daemon = node.cluster.start_daemon()
    (node.folder / "kernel").write_text(log)
    said = node.said("", PGSTORE_SERVER=daemon.address, **state, **node.counting(NO_CUDA))
    assert "node1 is drained" in said and evidence in said
    assert "State=DRAIN Reason=pgstore: hardware node1" in node.calls()
    result = json.loads((node.state / "last-failure/run/result.json").read_text())
    (found,) = findings(result)
    assert (found["kind"], found["scope"], result["avoid"]) == ("hardware", "host", "node1")
    assert NO_CUDA in found["evidence"]
    (host,) = node.cluster.pgctl("hosts", "--json").json["hosts"]
    assert (host["host"], host["state"]) == ("node1", "failed")


@pytest.mark.parametrize(("second", "exclude"), [("ECC", ""), ("REMAP_FAILED", "n[1-2]")])
def test_one_gpu_fault_on_all_unusable_hosts_excludes_none(node, second, exclude):
    cluster = node.cluster
    cluster.start_daemon()
    for name, fault in (("n1", "ECC"), ("n2", second)):
        env = node.env | node.counting(NO_CUDA) | {f"STANDIN_{fault}": 1}
        env["PGSTORE_SERVER"] = cluster.daemon.address
        cluster.spawn(BUILD / "pgworker", "--name", name, "--no-watch", env=env)
    result = cluster.run("mapping", "--expect", "n[1-2]").json
    assert (result["verdict"], result["exclude"]) == ("fail", exclude)


def test_a_failure_that_stands_in_the_fleet_drains_the_node_until_it_is_cleared(node):
    site = {"PGSTORE_SERVER": node.cluster.start_daemon().address}
    assert "the cap is reached" in node.said(f"{QUICK} --max-drained 0", STANDIN_ECC=2, **site)
    other_plan = "mapping --backend cpu --ranks 2"
    said = node.said(other_plan, **site)
    assert "pass in run" in said and "node1 is drained; pgstore: hardware node1" in said
    assert node.cluster.pgctl("hosts", "node1", "--clear", "replaced").status == 0
    assert "drained" not in node.said(other_plan, **site)


def test_a_baseline_that_is_away_stops_no_check(node):
    said = node.said(f"{QUICK} --baseline {node.folder}/away", STANDIN_ECC=2)
    assert "without the baseline" in said and "node1 is drained" in said


def test_a_driver_that_is_only_not_ready_is_logged(node):
    (node.folder / "kernel").write_text(
        "NVRM: GPU 0000:c4:00.0: RmInitAdapter failed! (0x62:0x40:1860)\n"
        "NVRM: Xid (PCI:0000:1b:00): 13, pid=1, a program's\n"
    )
    said = node.said("", STANDIN_REMAP_PENDING=1, **node.counting("system not yet initialized"))
    assert "node1: fail" in said and "Fabric Manager is not running" in said
    assert "DRAIN" not in node.calls()


@pytest.mark.slow
def test_a_driver_that_hangs_is_logged_with_where_the_run_stood(node):
    said = node.said(f"{QUICK} --limit 21s", STANDIN_HANG=1)
    assert "out of time in step preflight, phase asking the driver about the GPU" in said
    assert "step preflight" in (node.state / "last-failure/progress").read_text()
    said = node.said("--limit 19s", **node.counting(None))
    assert "it ran out of time while its worker started and counted the GPUs" in said
    assert "DRAIN" not in node.calls()


@pytest.mark.slow
def test_an_epilog_keeps_within_slurms_timeout(node):
    epilog = {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd"}
    assert "not checked: Slurm's EpilogTimeout is unknown" in node.said(QUICK, **epilog)
    for config in ["PrologEpilogTimeout     = 20", "EpilogTimeout = 20\nPrologTimeout = 600"]:
        node.config.write_text(f"Configuration data as of today\n{config}\n")
        assert "timeout for an epilog is below the 29 s" in node.said(QUICK, **epilog)
    node.config.write_text("EpilogTimeout = 29\nPrologTimeout = 1\n")
    assert "ran out of time" in node.said(f"{ENDLESS} --limit 10min", **epilog)


def test_a_prolog_waits_no_longer_than_slurm_allows(node):
    prolog = {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}
    assert (node.said("", **prolog), node.calls()) == ("", "")
    check = node.start_endless()
    os.kill(check.pid, signal.SIGSTOP)
    try:
        node.config.write_text("EpilogTimeout = 600\nPrologTimeout = 4\n")
        hook = node.start("", **prolog)
        hook.wait(9)  # it would otherwise wait for 10 s
        assert "the check that runs here has not ended" in hook.stderr
    finally:
        os.kill(check.pid, signal.SIGCONT)


def test_the_hook_and_a_standing_worker_never_share_the_gpus(node):
    cluster = node.cluster
    cluster.start(1)
    check = node.start_endless()
    os.kill(check.pid, signal.SIGSTOP)
    try:
        cluster.start_pgctl("run", "soak", "--set", "soak.duration=1h")

        def waits():
            return "to give way" in cluster.status()["workers"][0].get("phase", "")

        wait_until(waits, "the worker's rank to wait")
    finally:
        os.kill(check.pid, signal.SIGCONT)
    check.wait()
    assert "the check was stopped: another run has a rank here" in check.stderr
    wait_until(lambda: not waits(), "the worker's rank to go on")
    assert "not checked: another run has a rank here" in node.said(QUICK)
    assert (findings(cluster.status()), node.calls()) == ([], "")
    assert not (node.state / "last-failure").exists()
