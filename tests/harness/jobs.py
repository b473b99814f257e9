"""A stand-in NCCL job, which drives the real plug-in and needs no GPU.

Its ranks really wait for each other. Each enqueues a step on its GPU, which is a thread, and waits
for it. It runs unwatched if NCCL_PROFILER_PLUGIN is not set. The build's targets are
libnccl-profiler-pgstore.so and tests/e2e/standin-job.

    job = Job(cluster, shape="grid", faults=[Fault(2, "sleep")])
    watcher = cluster.spawn(BUILD / "pgworker", "--job", "x", "--", *job.command())
    job.wait_until_running(watcher)     # any processes that have the ranks' output
    job.strike(watcher)                 # faults without a step begin now; waits until they have
    job.release()                       # a pause without a length ends
    job.finish()                        # all ranks end, with status 0, within a few steps

For a standing worker: cluster.spawn(*job.command(), env=PLUGIN_VARIABLES). For several hosts, give
`hosts`, and run job.command(host) for each, or job.command() with NODE_RANK set.

Shapes, and each step's calls:
    data        an all-reduce and an all-gather among everyone
    grid        an all-reduce in pairs (0 and 1, 2 and 3), then one among the even or the odd ranks
    two-groups  an all-reduce in each of two communicators of everyone
    pipeline    a receive and a send up the ranks, and the same down

Faults, and their `value`:
    sleep        the host pauses, for `value` seconds or until release()
    stuck        the same for the GPU, so that calls are enqueued and not started
    no-init      the same before the process first touches NCCL; it needs no strike()
    exit         with status `value`, or 1
    kill, stop   by SIGKILL or SIGSTOP
    other-call   a broadcast in place of a collective, and all hang in it
    out-of-step  the same, and all run on
    other-order  the step's two collectives swapped
    stall        all start the same collective, and none finishes it
    host-late    before every step from then on, the host sleeps for `value` of a step, or 0.1
    gpu-late     the GPU has that much more work in every step
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.process import BUILD, ROOT, wait_until

PLUGIN = BUILD / "libnccl-profiler-pgstore.so"
PLUGIN_VARIABLES = {"NCCL_PROFILER_PLUGIN": PLUGIN}
_PROGRAM = BUILD / "tests/e2e/standin-job"
_LAUNCHER = ROOT / "tests/e2e/standins/job_launcher.py"


@dataclass
class Fault:
    rank: int
    kind: str
    value: float | None = None
    step: int | None = None


@dataclass
class Job:
    cluster: object
    ranks: int = 4
    hosts: int = 1
    gpus_per_process: int = 1  # above 1, no RANK is set, as for JAX
    shape: str = "data"
    interface: int = 5
    tree: bool = False  # in all-reduces, odd members report the end as soon as they have started
    step: float = 0.02  # seconds
    steps: int = 0  # without them, it runs until finish()
    faults: tuple | list = ()
    end_on_failure: bool = False  # the launcher ends its other ranks, as torchrun does
    run_id: str = "none"  # TORCHELASTIC_RUN_ID
    events: str = "kernels"  # or "calls"; "" leaves it to the plug-in

    def __post_init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="job", dir=self.cluster.folder))

    def _fault_flag(self, fault):
        pauses = fault.kind in ("sleep", "stuck", "no-init")
        otherwise = self.folder / "release" if pauses else ""
        value = otherwise if fault.value is None else fault.value
        at = self.folder / "strike" if fault.step is None else fault.step
        return f"--fault={fault.rank},{fault.kind},{value},{at}"

    def rank_command(self):
        """One process, which takes RANK and WORLD_SIZE from its environment."""
        return [
            "env",
            f"PGSTORE_WATCH_EVENTS={self.events}",
            str(_PROGRAM),
            f"--shared={self.folder / 'shared'}",
            f"--until={self.folder / 'finish'}",
            f"--shape={self.shape}",
            f"--interface={self.interface}",
            f"--gpus={self.gpus_per_process}",
            f"--step={self.step}",
            f"--steps={self.steps}",
            *(["--tree"] if self.tree else []),
            *map(self._fault_flag, self.faults),
        ]

    def command(self, host=None):
        """The launcher and its ranks, for the host with that number."""
        return [
            sys.executable,
            "-S",
            str(_LAUNCHER),
            f"--nproc={self.ranks // self.hosts // self.gpus_per_process}",
            f"--nnodes={self.hosts}",
            f"--run-id={self.run_id}",
            *([] if host is None else [f"--node-rank={host}"]),
            *(["--anonymous"] if self.gpus_per_process > 1 else []),
            *(["--end-on-failure"] if self.end_on_failure else []),
            *self.rank_command(),
        ]

    @staticmethod
    def _wait_for_line(processes, start):
        """Returns the rest of it."""

        def printed():
            was_running = any(process.running for process in processes)
            output = "".join(process.stdout + process.stderr for process in processes)
            assert start in output or was_running, f"ended without printing {start!r}:\n{output}"
            return output.partition(start)[1:] if start in output else None

        return wait_until(printed, repr(start))[1].partition("\n")[0]

    def wait_until_running(self, *processes):
        """Returns each rank's pid, once all have made a step."""
        starts = (f"rank {rank}: running as pid " for rank in range(self.ranks))
        return [int(self._wait_for_line(processes, start)) for start in starts]

    def strike(self, *processes):
        """With processes, it waits until the first fault has begun."""
        (self.folder / "strike").touch()
        if processes:
            fault = self.faults[0]
            self._wait_for_line(processes, f"rank {fault.rank}: fault {fault.kind}")

    def release(self):
        (self.folder / "release").touch()

    def finish(self):
        (self.folder / "finish").touch()
