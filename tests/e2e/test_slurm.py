"""--launcher srun and the batch script, on a real Slurm."""

import json
import re
import signal

import pytest
from harness import ROOT, wait_until
from harness.slurm import has_slurm, start_slurm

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
