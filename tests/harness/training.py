"""The real training programs of tests/gpu/jobs, as 4 ranks on one GPU.

PGSTORE_NCCL_RELEASES lists other copies of libnccl.so.2 to run them on, separated by colons. Each
is known by the name of its folder.
"""

import importlib.util
import os
import socket
import sys
from pathlib import Path

from harness.process import BUILD, ROOT

RANKS = 4
RELEASES = {
    Path(path).parent.name: path
    for path in os.environ.get("PGSTORE_NCCL_RELEASES", "").split(":")
    if path
}


def _free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def _under(release):
    """PyTorch does not load without functions that older releases lack. These programs call none
    of them, so its own copy may come second to provide them."""
    (package,) = importlib.util.find_spec("nvidia.nccl").submodule_search_locations
    return ["env", f"LD_PRELOAD={RELEASES[release]}:{package}/lib/libnccl.so.2"]


def torchrun(program, *flags, release=None):
    store_port, own_port = _free_ports(2)
    return [
        *(_under(release) if release else []),
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={RANKS}",
        "--master-addr=127.0.0.1",
        f"--master-port={store_port}",
        ROOT / "tests/gpu/jobs" / f"{program}.py",
        f"--port={own_port}",
        *flags,
    ]


def watch(cluster, name, command, *flags):
    """Starts the command under `pgctl watch`, with the cluster's daemon."""
    server = cluster.daemon or cluster.start_daemon()
    options = ("--local", "--server", server.address, "--job", name, *flags)
    return cluster.spawn(BUILD / "pgctl", "watch", *options, "--", *command)
