"""A Slurm cluster of its own, with a node in each network namespace."""

import os
import secrets
import shutil
import socket

from harness.process import BUILD, wait_until

_PATH = f"{BUILD}:{os.environ['PATH']}:/usr/sbin"
_DEVICES = ("null", "zero", "full", "urandom")


def has_slurm():
    return all(shutil.which(name, path=_PATH) for name in ("slurmctld", "slurmd", "srun", "munged"))


def _describe_nodes(folder, hosts, gpus):
    """A GPU is a link to a character device, which is all that Slurm asks of one."""
    nodes, devices = "GresTypes=gpu\n" if gpus else "", ""
    for number in range(max(gpus, default=0)):
        (folder / f"gpu{number}").symlink_to(f"/dev/{_DEVICES[number]}")
    for host, count in zip(hosts, gpus or [0] * len(hosts), strict=True):
        gres = f" Gres=gpu:{count}" if count else ""
        nodes += f"NodeName={host.name} NodeAddr={host.address} CPUs=4{gres}\n"
        for number in range(count):
            devices += f"NodeName={host.name} Name=gpu File={folder}/gpu{number}\n"
    (folder / "gres.conf").write_text(devices)
    return nodes


def start_slurm(cluster, hosts, settings="", gpus=()):
    """From then on, what the cluster starts finds this Slurm, and pgctl on its PATH. `gpus` has a
    count for each host."""
    folder = cluster.folder / "slurm"
    (folder / "state").mkdir(parents=True)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(64))
    nodes = _describe_nodes(folder, hosts, gpus)
    (folder / "slurm.conf").write_text(
        "ClusterName=test\n"
        f"SlurmctldHost={socket.gethostname().split('.')[0]}({cluster.network.head.address})\n"
        f"AuthInfo=socket={folder}/munge,cred_expire=5\n"
        f"StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool-%n\n"
        f"SlurmctldPidFile={folder}/slurmctld.pid\nSlurmdPidFile={folder}/%n.pid\n"
        "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n"
        "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n"
        "SlurmdParameters=config_overrides\nMailProg=/bin/true\nReturnToService=2\n"
        "SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0\n"
        f"{settings}\n{nodes}PartitionName=all Nodes=ALL Default=YES\n"
    )
    # Unlike v2, this plug-in touches nothing until it is used, and no setting above uses it.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    cluster.env |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": _PATH}
    files = {"socket": "munge", "key-file": "munge.key", "pid-file": "munged.pid"}
    files["seed-file"] = "munged.seed"
    cluster.spawn("munged", "-Ff", *(f"--{flag}={folder / name}" for flag, name in files.items()))
    wait_until((folder / "munge").exists, "munged")
    cluster.spawn("slurmctld", "-D")
    for host in hosts:
        (folder / f"spool-{host.name}").mkdir()
        cluster.spawn("slurmd", "-D", "-N", host.name, host=host).expect("slurmd started")

    def idle():
        return cluster.call("sinfo", "-hN", "-o%T").stdout.split() == ["idle"] * len(hosts)

    wait_until(idle, "Slurm's nodes", interval=0.3)


def submit(cluster, script, *flags, env=None):
    """Returns the job's id. What it prints, in all its starts, goes to job-ID.log."""
    path = cluster.folder / f"script-{secrets.token_hex(4)}"
    path.write_text(f"#!/bin/bash\n{script}\n")
    output = ["--output=job-%j.log", "--open-mode=append"]
    submitted = cluster.call("sbatch", "--parsable", *output, *flags, path, env=env)
    assert submitted.status == 0, submitted
    return submitted.stdout.strip()


def job_log(cluster, job):
    path = cluster.folder / f"job-{job}.log"
    return path.read_text() if path.exists() else ""


def wait_for_jobs(cluster):
    def none_left():
        return not cluster.call("squeue", "-h").stdout

    wait_until(none_left, "an empty queue", timeout=120, interval=0.3)


def wait_for_log(cluster, job, text):
    wait_until(lambda: text in job_log(cluster, job), f"{text!r} from job {job}", timeout=120)
