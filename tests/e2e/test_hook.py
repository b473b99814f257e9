"""configs/pgstore-hook as the health check, epilog and prolog of a real Slurm."""

import json
import os
import re

import pytest
from harness import BUILD, ROOT, wait_until
from harness.slurm import has_slurm, job_log, start_slurm, submit, wait_for_jobs, wait_for_log
from harness.standins import build_nvml

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_slurm(), reason="no Slurm")]

QUICK = "preflight --set preflight.as_cuda=true"
ENDLESS = "soak --set soak.duration=1h"
KEPT = ["running.lock", "starting.lock"]


class Site:
    """The hook does nothing until `configure` is called, and a stand-in logger keeps its lines."""

    def __init__(self, cluster, nodes, settings):
        self.cluster, self.folder = cluster, cluster.folder
        self.hosts = cluster.use_network(nodes)
        self.nvml = build_nvml(self.folder / "nvml").parent
        self.hook = self.folder / "bin" / "hook"
        self.hook.parent.mkdir()
        self.write_script("logger", f'for said; do :; done\necho "$said" >>{self.folder}/said')
        self.write_script(
            "hook",
            f"export PGSTORE_HOOK_SETTINGS={self.folder}/settings PATH={self.hook.parent}:{BUILD}\n"
            f'[ ! -e "$PGSTORE_HOOK_SETTINGS" ] || exec {ROOT}/configs/pgstore-hook',
        )
        start_slurm(cluster, self.hosts, settings.replace("HOOK", str(self.hook)), [2] * nodes)

    def write_script(self, name, text):
        (self.hook.parent / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.hook.parent / name).chmod(0o755)

    def configure(self, flags, more=""):
        passed_on = re.compile("SLURM_CONF|PGSTORE_(SERVER|KE)|.*SAN_OPTIONS")
        lines = [f"{k}='{v}'" for k, v in self.cluster.env.items() if passed_on.match(k)]
        lines += [
            f"LD_LIBRARY_PATH={self.nvml} STANDIN_LATER={self.folder}/$SLURMD_NODENAME",
            f'PGSTORE_HOOK="{flags} --backend cpu --ranks 2"',
            f'PGSTORE_HOOK="$PGSTORE_HOOK --state {self.folder}/state-$SLURMD_NODENAME"',
            more,
        ]
        (self.folder / "draft").write_text("\n".join(lines) + "\n")
        (self.folder / "draft").rename(self.folder / "settings")

    def break_gpu(self, host):
        (self.folder / host).write_text("STANDIN_ECC=2\n")

    def said(self):
        return (self.folder / "said").read_text() if (self.folder / "said").exists() else ""

    def wait_for(self, text):
        wait_until(lambda: text in self.said(), repr(text), timeout=120)

    def start_by_hand(self):
        bare = ["env", "-i", "SLURMD_NODENAME=node1", self.hook]
        return self.cluster.spawn(*bare, host=self.hosts[0])

    def wait_for_run(self):
        log = self.folder / "state-node1/check-in-progress/output.log"
        wait_until(lambda: log.exists() and "pgctl: run 2" in log.read_text(), "the hook's run")

    def reasons(self):
        lines = self.cluster.call("sinfo", "-hN", "-tdrain", "-o%N %E").stdout.splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def files(self, host):
        return sorted(os.listdir(self.folder / f"state-{host}"))


def test_nodes_that_all_fail_at_once_are_drained_up_to_the_cap(net_cluster):
    site = Site(net_cluster, 6, "HealthCheckProgram=HOOK\nHealthCheckInterval=4")
    net_cluster.call("scontrol", "update", "NodeName=node1", "State=drain", "Reason=fan 3")
    for host in site.hosts:
        site.break_gpu(host.name)
    # Each node's first count is held back until all have made theirs, and seen room.
    site.write_script(
        "sinfo",
        f'PATH=${{PATH#*:}}\nsinfo "$@" || exit\n'
        f"[ -e {site.folder}/state-$SLURMD_NODENAME/last-failure ] || exit 0\n"
        f"touch {site.folder}/counted-$SLURMD_NODENAME\n"
        f"for _ in $(seq 30); do\n"
        f'    [ "$(ls {site.folder}/counted-* | wc -l)" -lt 5 ] || break; sleep 0.1\ndone',
    )
    site.configure(f"{QUICK} --max-drained 2")

    def all_have_decided():
        return len(set(re.findall(r"(node\d) is (?:not )?drained", site.said()))) == 5

    wait_until(all_have_decided, "every node's check", timeout=120)
    (site.folder / "settings").unlink()
    reasons = site.reasons()
    assert reasons.pop("node1") == "fan 3"
    assert len(reasons) == 2, site.said()
    for node, reason in reasons.items():
        assert re.fullmatch(rf"pgstore: hardware \S*{node}\S*: .*uncorrected ECC.*", reason)
        assert site.files(node) == ["last-failure", *KEPT]
    assert "is not drained, as the cap is reached" in site.said()
    assert "node1 is not checked: the node is out of service" in site.said()
    assert "pgstore" not in net_cluster.call("scontrol", "show", "reservation").stdout


def test_the_epilog_checks_a_node_once_its_last_job_has_gone(net_cluster):
    site = Site(net_cluster, 1, "Epilog=HOOK")
    net_cluster.start_daemon()
    site.configure(QUICK)
    neighbour = submit(net_cluster, "echo up; until [ -e go ]; do sleep 0.1; done", "--gpus=1")
    wait_for_log(net_cluster, neighbour, "up")
    submit(net_cluster, "true", "--gpus=1")
    site.wait_for(f"node1 is not checked: job {neighbour} runs here")
    (site.folder / "go").touch()
    site.wait_for("node1: pass")
    wait_for_jobs(net_cluster)
    assert (site.files("node1"), site.reasons()) == (KEPT, {})
    assert [run["verdict"] for run in net_cluster.pgctl("runs", "--json").json] == ["pass"]

    # Neither broken settings nor a failure that proves nothing of the node may drain it.
    for flags, more, said in [
        (QUICK, "if (", "settings"),
        ("mapping --inject crash", "", "node1: fail|drill"),
    ]:
        site.configure(flags, more)
        submit(net_cluster, "true")
        wait_for_jobs(net_cluster)
        assert re.search(said, site.said()) and site.reasons() == {}

    # The faulty GPU is not the job's, and the site's daemon is gone.
    net_cluster.daemon.stop()
    site.break_gpu("node1")
    site.configure(QUICK)
    submit(net_cluster, "true", "--gpus=1")
    wait_for_jobs(net_cluster)
    assert "uncorrected ECC" in site.reasons()["node1"]
    kept = site.folder / "state-node1/last-failure/run/result.json"
    assert json.loads(kept.read_text())["exclude"] == "node1"
    assert site.files("node1") == ["last-failure", *KEPT]


@pytest.mark.parametrize("prolog", ["", "Prolog=HOOK"])
def test_a_check_gives_way_to_a_job(net_cluster, prolog):
    site = Site(net_cluster, 1, prolog)
    site.configure(f"{ENDLESS} --limit 10min")
    check = site.start_by_hand()
    site.wait_for_run()
    assert site.start_by_hand().wait() == 0
    assert "another check runs here" in site.said()

    job = submit(net_cluster, "ls state-node1; echo up; until [ -e go ]; do sleep 0.1; done")
    assert check.wait() == 0
    came = "a job is starting here" if prolog else f"job {job} runs here"
    assert f"the check was stopped: {came}" in site.said()
    wait_for_log(net_cluster, job, "up")
    assert not prolog or job_log(net_cluster, job).split() == [*KEPT, "up"]
    assert (site.files("node1"), site.reasons()) == (KEPT, {})
    (site.folder / "go").touch()
    wait_for_jobs(net_cluster)


def test_a_check_ends_in_time_and_leaves_a_node_that_is_only_held(net_cluster):
    site = Site(net_cluster, 1, "")
    site.configure(f"{ENDLESS} --limit 18s")
    assert site.start_by_hand().wait() == 0
    assert re.search("node1: inconclusive|gave no result", site.said()) and site.reasons() == {}

    assert net_cluster.call("salloc", "--no-shell").status == 0
    site.start_by_hand().wait()
    assert "node1 is not checked: a job holds the node" in site.said()
