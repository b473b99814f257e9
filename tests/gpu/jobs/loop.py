"""What the training programs here share: their flags, their loop, and one rank's fault.

They know nothing of pgstore. torchrun starts them, and all their ranks use GPU 0.
"""

import argparse
import os
import signal
import statistics
import time
from pathlib import Path

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FAULTS = "sleep kill stop stuck other-call other-order no-init host-late gpu-late".split()

_parser = argparse.ArgumentParser()
_parser.add_argument("--steps", type=int, default=20)
_parser.add_argument("--compute", type=float, default=0, help="seconds of GPU work to add to each")
_parser.add_argument("--fault", choices=FAULTS)
_parser.add_argument("--rank", type=int, default=2, help="the one with the fault")
_parser.add_argument("--at", type=int, default=3, help="the step at which it begins")
_parser.add_argument("--seconds", type=float, default=120, help="of sleeping or being stuck")
_parser.add_argument("--share", type=float, default=0.1, help="of a step, by which it is late")
_parser.add_argument("--turns", type=int, default=0, help="run the steps so many times,")
_parser.add_argument("--gate", help="turn N once the file GATE.N exists")
_parser.add_argument("--port", type=int, help="for JAX's coordinator")
flags = _parser.parse_args()

# NCCL refuses two ranks on one GPU, unless it takes them for separate hosts.
os.environ |= {"NCCL_HOSTID": f"host{RANK}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

_step = -1


def say(text):
    os.write(1, f"rank {RANK}: {text}\n".encode())


def strikes(fault):
    """Whether this rank has that fault in this step. Only lateness goes on."""
    if (flags.fault, flags.rank) != (fault, RANK):
        return False
    if _step == flags.at or fault == "no-init":
        say(f"{fault} at {time.time():.3f}")
        return True
    return _step > flags.at and fault.endswith("-late")


def _strike(usual, occupy_gpu):
    if strikes("sleep"):
        time.sleep(flags.seconds)
    if strikes("kill"):
        os.kill(os.getpid(), signal.SIGKILL)
    if strikes("stop"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if strikes("stuck"):
        occupy_gpu(flags.seconds)
    if strikes("host-late"):
        time.sleep(flags.share * usual)
    if strikes("gpu-late"):
        occupy_gpu(flags.share * usual)


def _run_steps(step, occupy_gpu):
    global _step
    times, usual = [], 0
    for _step in range(flags.steps):
        if _step == flags.at and times:
            usual = statistics.median(times)
        start = time.perf_counter()
        _strike(usual, occupy_gpu)
        if flags.compute:
            occupy_gpu(flags.compute)
        float(step())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _wait_for(path):
    deadline = time.monotonic() + 300
    while not path.exists():
        if time.monotonic() > deadline:
            raise TimeoutError(path)
        time.sleep(0.02)


def train(step, occupy_gpu=None):
    """`step` returns the loss, and reading that waits for the GPU."""
    say(f"training as pid {os.getpid()}")
    for turn in range(flags.turns or 1):
        if flags.turns:
            _wait_for(Path(f"{flags.gate}.{turn}"))
        say(f"turn {turn} took {_run_steps(step, occupy_gpu) * 1e3:.4f} ms a step")
