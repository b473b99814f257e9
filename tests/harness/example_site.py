"""The cluster that the manual's examples assume: `head`, and gpu01 to gpu04 with sshd.

The hosts are namespaces that know each other by name, so the daemon can have its usual port. They
have no GPUs: `pgctl` on the PATH adds `--backend cpu` wherever it would start workers, and train.py
is a rank of the stand-in NCCL job.
"""

import shlex
import socket
import sys
from dataclasses import astuple
from pathlib import Path

from harness.jobs import Job
from harness.network import Host, Network
from harness.process import BUILD, ROOT
from harness.slurm import start_slurm
from harness.sshd import start_sshd
from harness.standins import build_nvml

ALL_HOSTS = "gpu[01-04]"
FULL_RATE, LOW_RATE = "800mbit", "120mbit"

_PGCTL = f"""
case "$*" in
run*--hosts* | run*--local* | run*--launcher* | bench*--hosts* | gate* | hook*)
    set -- "$@" --backend cpu ;;
esac
exec {BUILD}/pgctl "$@"
"""

_TORCHRUN = f"""
[ "$1" = --nproc-per-node ] || exit 2
exec python -S {ROOT}/tests/e2e/standins/job_launcher.py --nproc "$2" python "$3"
"""

_TRAIN = """import os

for name, slurms in (("RANK", "SLURM_PROCID"), ("WORLD_SIZE", "SLURM_NTASKS")):
    os.environ.setdefault(name, os.environ.get(slurms, ""))
os.execvp("env", {command!r})
"""


class _NamedHost(Host):
    @property
    def prefix(self):
        rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return [*super().prefix, *rename]


class ExampleSite:
    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder
        cluster.network = network = Network()
        self.hosts = [_NamedHost(*astuple(network.add_host(f"gpu0{n}"))) for n in range(1, 5)]
        self._name_hosts()
        # With the links as the bottleneck, other load on this machine hardly shows in the timings.
        for host in self.hosts:
            network.throttle(host, FULL_RATE)
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        self.write_program("pgctl", _PGCTL)
        self.write_program("torchrun", _TORCHRUN)
        self.write_program("python", f'exec {sys.executable} -S "$@"')
        cluster.env["PATH"] = f"{self.bin}:{BUILD}:{cluster.env['PATH']}"
        cluster.env["PGSTORE_SSH"] = start_sshd(cluster, self.hosts)

    def _name_hosts(self):
        head = self.cluster.network.head
        lines = ["127.0.0.1 localhost", f"{head.address} head {socket.gethostname()}"]
        lines += [f"{host.address} {host.name}" for host in self.hosts]
        for host in (head, *self.hosts):
            folder = Path("/etc/netns", host.namespace)
            folder.mkdir(parents=True)
            (folder / "hosts").write_text("\n".join(lines) + "\n")

    def write_program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def write_training(self, **options):
        job = Job(self.cluster, **options)
        (self.folder / "train.py").write_text(_TRAIN.format(command=job.rank_command()))

    def start_command(self, command):
        """As if typed on the head, in one shell: its folder and what it exports last."""
        state = shlex.quote(str(self.folder / "shell-state"))
        changes = 'export -p | grep -vxF "$given"; printf \'cd %q\\n\' "$PWD"'
        script = (
            f"given=$(export -p)\n[ ! -e {state} ] || source {state}\n"
            f"keep_state() {{ {{ {changes}; }} >{state}; }}\n"
            f"trap keep_state EXIT\nset -o pipefail\n{command}\n"
        )
        return self.cluster.spawn("bash", "-c", script)

    def output(self, *command):
        outcome = self.cluster.call(*command)
        assert outcome.status == 0, outcome
        return outcome.stdout

    def start_daemon(self, *flags):
        command = [BUILD / "pgstored", "--state", self.cluster.state, *flags]
        self.cluster.spawn(*command).expect("^listening on ")
        self.cluster.env["PGSTORE_SERVER"] = "head"

    def start_workers(self, env):
        for host in self.hosts:
            self.cluster.spawn(BUILD / "pgworker", "--backend", "cpu", host=host, env=env)
        self.cluster.wait_for_workers(len(self.hosts))

    def start_slurm(self, settings=""):
        """Each node has two GPUs, in Slurm's eyes."""
        start_slurm(self.cluster, self.hosts, settings, [2] * len(self.hosts))
        self.cluster.env["PATH"] = f"{self.bin}:{self.cluster.env['PATH']}"

    def fail_gpu(self, name):
        """Returns the shell's words that show a Slurm node its GPUs, through a stand-in NVML."""
        for number, host in enumerate(self.hosts, 1):
            errors = "STANDIN_ECC=2\n" if host.name == name else ""
            (self.folder / host.name).write_text(f"STANDIN_GPUS=2\nSTANDIN_HOST={number}\n{errors}")
        nvml = build_nvml(self.folder / "nvml").parent
        return f"LD_LIBRARY_PATH={nvml} STANDIN_LATER={self.folder}/$SLURMD_NODENAME"

    def set_rate(self, name, rate):
        host = next(host for host in self.hosts if host.name == name)
        self.cluster.network.unthrottle(host)
        self.cluster.network.throttle(host, rate)
