"""A Slurm cluster of its own, with a node in each network namespace."""

import os
import secrets
import shutil
import socket

from harness.process import BUILD, wait_until

_PATH = f"{BUILD}:{os.environ['PATH']}:/usr/sbin"


def has_slurm():
    return all(shutil.which(name, path=_PATH) for name in ("slurmctld", "slurmd", "srun", "munged"))


def start_slurm(cluster, hosts, settings=""):
    """From then on, what the cluster starts finds this Slurm, and pgctl on its PATH."""
    folder = cluster.folder / "slurm"
    (folder / "state").mkdir(parents=True)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(64))
    nodes = "".join(f"NodeName={host.name} NodeAddr={host.address} CPUs=4\n" for host in hosts)
    (folder / "slurm.conf").write_text(
        "ClusterName=test\n"
        f"SlurmctldHost={socket.gethostname().split('.')[0]}({cluster.network.head.address})\n"
        f"AuthInfo=socket={folder}/munge,cred_expire=5\n"
        f"StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool-%n\n"
        f"SlurmctldPidFile={folder}/slurmctld.pid\nSlurmdPidFile={folder}/%n.pid\n"
        "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n"
        "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n"
        "SlurmdParameters=config_overrides\nMailProg=/bin/true\nReturnToService=2\n"
        "SchedulerParameters=sched_interval=1,batch_sched_delay=0\n"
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
