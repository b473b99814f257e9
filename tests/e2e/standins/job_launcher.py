"""Starts one host's ranks of a job with the variables that torchrun gives them."""

import argparse
import os
import signal
import subprocess
import sys


def variables(options, local_rank):
    rank = options.node_rank * options.nproc + local_rank
    world = options.nnodes * options.nproc
    if options.anonymous:
        return {"STANDIN_PROCESS": rank, "STANDIN_PROCESSES": world}
    return {
        "RANK": rank,
        "WORLD_SIZE": world,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": options.nproc,
        "GROUP_RANK": options.node_rank,
        "TORCHELASTIC_RUN_ID": options.run_id,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nproc", type=int, default=1)
    parser.add_argument("--nnodes", type=int, default=1)
    parser.add_argument("--node-rank", type=int, default=os.environ.get("NODE_RANK", "0"))
    parser.add_argument("--run-id", default="none")
    parser.add_argument("--anonymous", action="store_true", help="set no RANK, as for JAX")
    parser.add_argument("--end-on-failure", action="store_true", help="as torchrun does")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    running = {}

    def end_all(number):
        for pid in running:
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: end_all(number))
    for local_rank in range(options.nproc):
        added = {name: str(value) for name, value in variables(options, local_rank).items()}
        child = subprocess.Popen(options.command, env=os.environ | added)
        running[child.pid] = child

    failed = False
    while running:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        if running.pop(ended.si_pid).wait() != 0:
            failed = True
            if options.end_on_failure:
                end_all(signal.SIGTERM)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
