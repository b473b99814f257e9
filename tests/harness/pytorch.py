"""Real PyTorch, in the interpreter that PGSTORE_TORCH_PYTHON names."""

import os

TORCH_PYTHON = os.environ.get("PGSTORE_TORCH_PYTHON")

# PyTorch's server listens on every interface, unless it is handed a socket.
_SERVER = """
import resource, signal, socket, torch
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
listener = socket.create_server(("127.0.0.1", 0), backlog=65535)
port = listener.getsockname()[1]
store = torch.distributed.TCPStore(
    "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
)
print("PyTorch", torch.__version__, "serves port", port, flush=True)
signal.pause()
"""


def start_pytorch_server(cluster, prefix=()):
    """Returns the process, PyTorch's version and the port."""
    server = cluster.spawn(*prefix, TORCH_PYTHON, "-c", _SERVER)
    match = server.expect(r"^PyTorch (\S+) serves port (\d+)\n", timeout=240)
    return server, match[1], int(match[2])
