"""A daemon, its workers and pgctl, with a folder, a home and a key of their own."""

import csv
import json
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from harness.fabric import Fabric
from harness.network import Network
from harness.process import BUILD, Process, memory_of, wait_until

_NOT_INHERITED = ("PGSTORE_", "SLURM_", "OMPI_", "PMI", "XDG_", "TORCHELASTIC_", "KUBERNETES_")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def __repr__(self):
        return f"exit status {self.status}\n{self.stdout[-6000:]}\n{self.stderr[-3000:]}"


class Daemon(Process):
    address = ""
    port = 0

    @property
    def peak_memory(self):
        return memory_of(self.pid, "VmHWM")


def step(result, name):
    return next(entry for entry in result["steps"] if entry["name"] == name)


def findings(result, kind=None):
    """Those of one kind, or else all that bear on the verdict."""
    if kind:
        return [finding for finding in result["findings"] if finding["kind"] == kind]
    return [finding for finding in result["findings"] if finding["severity"] != "note"]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


class Cluster:
    """On loopback, unless use_network is called first. Closing it stops all that it started."""

    def __init__(self, folder, backend="cpu"):
        self.folder = Path(folder)
        self.backend = backend
        self.state = self.folder / "state"
        self.key_file = self.folder / "key"
        self.network = None
        self.daemon = None
        self.workers = {}
        self._processes = []
        for name in ("home", "output", "tmp"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.key_file.touch(0o600)
        self.key_file.write_text(secrets.token_hex(32) + "\n")
        reports = f"log_path={self.folder / 'output' / 'sanitizer'}"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)} | {
            "HOME": str(self.folder / "home"),
            "XDG_STATE_HOME": str(self.folder / "home" / "state"),
            "TMPDIR": str(self.folder / "tmp"),
            "PGSTORE_KEY_FILE": str(self.key_file),
            "PGSTORE_SERVER": "127.0.0.1:1",  # so that nothing reaches a daemon it did not start
            "PGSTORE_KERNEL_LOG": os.devnull,  # this machine's Xids are not the tests'
            "PGSTORE_WATCH_SOCKET": f"@pgstore-test-{secrets.token_hex(8)}",
            "ASAN_OPTIONS": f"{reports}:protect_shadow_gap=0",
            "UBSAN_OPTIONS": f"{reports}:print_stacktrace=1",
        }
        if backend == "cuda":
            self.env["NCCL_SOCKET_IFNAME"] = "lo"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def use_network(self, count):
        """Returns `count` hosts. The daemon and pgctl then run on the network's head."""
        self.network = Network()
        return [self.network.add_host() for _ in range(count)]

    def use_fabric(self, *shape, **options):
        """The same with a Fabric, wired like this, which it returns."""
        self.network = Fabric()
        self.network.wire(*shape, **options)
        return self.network

    def spawn(self, *command, host=None, env=None, kind=Process, **options):
        """A variable set to None is removed."""
        place = host or (self.network and self.network.head)
        stem = self.folder / "output" / f"{len(self._processes)}-{Path(command[0]).name}"
        variables = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        command = [*(place.prefix if place else []), *command]
        process = kind(command, stem, variables, self.folder, **options)
        self._processes.append(process)
        return process

    def call(self, *command, timeout=180, **options):
        process = self.spawn(*command, **options)
        return Outcome(process.wait(timeout), process.stdout, process.stderr)

    def start_daemon(self, *flags, prefix=(), **options):
        """After an earlier daemon, this one takes over its address and state."""
        host = self.network.head.address if self.network else "127.0.0.1"
        listen = self.daemon.address if self.daemon else f"{host}:0"
        command = [*prefix, BUILD / "pgstored", "--listen", listen, "--state", self.state, *flags]
        self.daemon = daemon = self.spawn(*command, kind=Daemon, **options)
        match = daemon.expect(r"^listening on (\S+:(\d+))\n")
        daemon.address, daemon.port = match[1], int(match[2])
        self.env["PGSTORE_SERVER"] = daemon.address
        return daemon

    def worker_flags(self, ranks=1):
        shared = ["--share-gpu"] if self.backend == "cuda" else []
        return ["--backend", self.backend, "--ranks", str(ranks), *shared]

    def start_worker(self, name, *flags, ranks=1, program=None, prefix=(), **options):
        """In the namespace of the host with that name, if there is one. Does not wait."""
        hosts = self.network.hosts if self.network else []
        options.setdefault("host", next((host for host in hosts if host.name == name), None))
        command = [*prefix, program or BUILD / "pgworker", "--name", name]
        self.workers[name] = self.spawn(*command, *self.worker_flags(ranks), *flags, **options)
        return self.workers[name]

    def start(self, hosts, ranks=1, flags=None):
        """A daemon and joined workers node1 to nodeN. `flags` maps some of them to further ones."""
        if not self.daemon:
            self.start_daemon()
        for name in (f"node{number}" for number in range(1, hosts + 1)):
            self.start_worker(name, *(flags or {}).get(name, ()), ranks=ranks)
        self.wait_for_workers(hosts)

    def wait_for_workers(self, count, *flags):
        def joined():
            workers = self.status(*flags).get("workers", [])
            return sum(worker["state"] != "lost" for worker in workers) >= count

        wait_until(joined, f"{count} workers")

    def pgctl(self, *arguments, **options):
        return self.call(BUILD / "pgctl", *arguments, **options)

    def start_pgctl(self, *arguments, **options):
        return self.spawn(BUILD / "pgctl", *arguments, **options)

    def run(self, plan, *flags, **options):
        """`plan` is a name, a path, a list of steps or a whole plan. The result is in `.json`."""
        return self.pgctl("run", self.plan(plan), "--json", *flags, **options)

    def run_local(self, plan, *flags, ranks=4, **options):
        return self.run(plan, "--local", *self.worker_flags(ranks), *flags, **options)

    def plan(self, plan):
        if isinstance(plan, str | Path):
            return plan
        path = self.folder / f"plan{len(self._processes)}.json"
        path.write_text(json.dumps({"steps": plan} if isinstance(plan, list) else plan))
        return path

    def status(self, *flags):
        outcome = self.pgctl("status", "--json", *flags)
        assert outcome.status == 0, outcome
        return outcome.json

    def logs(self):
        return "\n".join(
            f"--- {' '.join(process.command)}\n{process.stderr[-3000:]}"
            for process in self._processes
            if process.stderr
        )

    def close(self):
        for process in reversed(self._processes):
            process.stop()
        if self.network:
            self.network.close()
            self.network = None
        reports = [path.read_text() for path in (self.folder / "output").glob("sanitizer.*")]
        faults = [report for report in reports if "ERROR:" in report or "runtime error" in report]
        assert not faults, faults[0]
