"""The GPU, where there is one."""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return listed.stdout.startswith("GPU")


@contextlib.contextmanager
def mps():
    """Yields the variables that join a private MPS daemon, under which ranks on one GPU run at the
    same time and not in slices. Its clients share a context, so kill or stop none of them."""
    with tempfile.TemporaryDirectory(prefix="mps") as folder:
        variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        control = functools.partial(subprocess.run, env=os.environ | variables, timeout=30)
        control(["nvidia-cuda-mps-control", "-d"], check=True)
        try:
            yield variables
        finally:
            control(["nvidia-cuda-mps-control"], input=b"quit\n")
