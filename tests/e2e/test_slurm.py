"""--launcher srun, the batch script and standing workers, on a real Slurm."""

import json
import re
import signal

import pytest
from harness import ROOT, descendants, findings, wait_until
from harness.process import name_of
from harness.slurm import has_slurm, start_slurm, submit, wait_for_jobs, wait_for_log
from harness.standins import after

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_slurm(), reason="no Slurm")]


def test_two_jobs_on_one_node(net_cluster):
    start_slurm(net_cluster, net_cluster.use_network(1))
    flags = ["--backend", "cpu", "--listen", net_cluster.network.head.address, "--json"]
    jobs = [
        net_cluster.start_pgctl("run", "mapping", "--launcher", f"srun -n{tasks}", *flags)
        for tasks in (1, 3)
    ]
    for job, tasks in zip(jobs, (1, 3), strict=True):
        assert job.wait() == 0, job.stderr
        result = json.loads(job.stdout)
        assert (result["world_size"], result["tested"]) == (tasks, "node1")
    wait_until(lambda: not net_cluster.call("squeue", "-h").stdout, "the jobs to leave the queue")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_pgctl(net_cluster, number):
    start_slurm(net_cluster, net_cluster.use_network(2))
    flags = ["--backend", "cpu", "--listen", net_cluster.network.head.address]
    pgctl = net_cluster.start_pgctl(
        "run", "soak", "--set", "soak.duration=1h", "--launcher", "srun -N2", *flags
    )
    pgctl.expect(r"soak \(step 1")
    pgctl.signal(number)
    pgctl.wait()
    wait_until(lambda: not net_cluster.call("squeue", "-h").stdout, "an empty queue", timeout=60)


def test_the_batch_script_requeues_a_job_without_its_bad_node(net_cluster):
    hosts = net_cluster.use_network(4)
    prolog = net_cluster.folder / "prolog"
    prolog.write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" != node2 ]\n')
    prolog.chmod(0o755)
    start_slurm(net_cluster, hosts, f"TaskProlog={prolog}")
    check = f"mapping --backend cpu --wait 8s --listen {hosts[0].address}"
    submitted = net_cluster.call(
        *("sbatch", "--parsable", "--nodes=2", "--exclude=node3", "--output=job.log"),
        *(ROOT / "configs/pgstore-check.sbatch", "sh", "-c", 'echo "ran on $SLURM_JOB_NODELIST"'),
        env={"PGSTORE_CHECK": check},
    )
    assert submitted.status == 0, submitted
    log = net_cluster.folder / "job.log"
    ended = wait_until(
        lambda: log.exists() and re.search("ran on node.*|not started", log.read_text()),
        "the job to run",
        timeout=200,
        interval=0.5,
    )
    assert ended[0] == "ran on node[1,4]", log.read_text()
    assert log.read_text().count("requeueing without node2") == 1
    kept = sorted(path.name for path in (net_cluster.folder / "pgstore-results").iterdir())
    assert kept == [f"job-{submitted.stdout.strip()}.{start}" for start in (0, 1)]


def test_standing_workers_give_way_to_jobs(net_cluster):
    start_slurm(net_cluster, net_cluster.use_network(4))
    net_cluster.start(3)

    def occupy(node):
        job = submit(net_cluster, "echo up; until [ -e go ]; do sleep 0.1; done", f"-w{node}")
        wait_for_log(net_cluster, job, "up")

        def states():
            return {worker["host"]: worker["state"] for worker in net_cluster.status()["workers"]}

        wait_until(lambda: states()[node] == "busy", f"{node} to be busy")
        return job

    first = occupy("node1")
    result = net_cluster.run("mapping").json
    (found,) = findings(result)
    assert (found["kind"], found["hosts"]) == ("busy", ["node1"])
    assert f"job {first} on node1" in found["evidence"]
    assert (result["verdict"], result["untested"], result["exclude"]) == ("warn", "node1", "")
    assert net_cluster.run("mapping", "--allow-busy").json["tested"] == "node[1-3]"

    # A worker of the job's own is no stranger there.
    own = submit(net_cluster, "pgworker --backend cpu --pool own", "-wnode4")
    result = net_cluster.run("preflight", "--pool", "own", "--expect", "node4").json
    assert result["tested"] == "node4"
    net_cluster.call("scancel", own)

    net_cluster.start_worker("node4")
    wait_until(lambda: net_cluster.run("mapping").json["tested"] == "node[2-4]", "a free node4")
    pgctl = net_cluster.start_pgctl("run", "soak", "--set", "soak.duration=1h", "--json")

    def has_ranks(node):
        pids = descendants(net_cluster.workers[node].pid)
        return any(name_of(pid) == "pgworker-rank" for pid in pids)

    def is_testing():
        return net_cluster.status()["state"] == "running" and has_ranks("node4")

    wait_until(lambda: is_testing() and has_ranks("node2"), "the soak")
    occupy("node2")
    wait_until(lambda: not has_ranks("node2"), "node2's rank to end")
    wait_until(lambda: len(findings(net_cluster.status(), "busy")) == 2, "the run to leave node2")
    wait_until(is_testing, "the soak to go on")
    occupy("node3")
    occupy("node4")
    assert pgctl.wait() == 3
    result = json.loads(pgctl.stdout)
    assert {found["kind"] for found in findings(result)} == {"busy"}
    assert (result["untested"], result["exclude"]) == ("node[1-4]", "")
    (net_cluster.folder / "go").touch()
    wait_for_jobs(net_cluster)


@pytest.mark.parametrize(
    ("file", "empty", "populated"),
    [
        ("system.slice/slurmstepd.scope/job_41/step_0/cgroup.events", "populated 0", "populated 1"),
        ("freezer/slurm/uid_1000/job_41/step_extern/cgroup.procs", "", "4242"),
    ],
)
def test_under_hidepid_a_steps_cgroup_shows_the_job(net_cluster, file, empty, populated):
    path = net_cluster.folder / "cgroup" / file
    path.parent.mkdir(parents=True)
    path.write_text(empty)
    script = f"mount -t tmpfs none /proc/1\nmount --bind {net_cluster.folder}/cgroup /sys/fs/cgroup"
    net_cluster.start_daemon()
    net_cluster.start_worker("node1", prefix=after(script))
    assert net_cluster.run("preflight", "--expect", "node1").json["tested"] == "node1"
    path.write_text(populated)
    wait_until(lambda: net_cluster.status()["workers"][0]["state"] == "busy", "the job to be seen")
    outcome = net_cluster.run("preflight")
    assert outcome.status == 3 and "job 41 on node1" in findings(outcome.json)[0]["evidence"]
