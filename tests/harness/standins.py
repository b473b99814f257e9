"""Stand-ins for NVML, NCCL and sysfs, for hosts with faults that this machine lacks."""

import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from harness.process import ROOT


@functools.cache
def _compile(source, *flags):
    command = [*shlex.split(os.environ.get("CC", "cc")), "-shared", "-fPIC", f"-I{ROOT}", *flags]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "library.so"
        subprocess.run([*command, "-o", library, ROOT / "tests/e2e/standins" / source], check=True)
        return library.read_bytes()


def _build(source, library, *flags):
    """Replaces the file rather than write to it, since a process may have it loaded."""
    library.parent.mkdir(parents=True, exist_ok=True)
    draft = library.with_suffix(".new")
    draft.write_bytes(_compile(source, *flags))
    return draft.replace(library)


def _preloading(cluster, name, *flags):
    return {
        "LD_PRELOAD": _build(f"{name}.c", cluster.folder / "preloaded" / f"lib{name}.so", *flags),
        "ASAN_OPTIONS": cluster.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
    }


def build_nvml(folder):
    return _build("nvml.c", folder / "libnvidia-ml.so.1")


def build_nccl(folder, version):
    return _build("nccl.c", folder / "libnccl.so.2", f"-DVERSION={version}")


def build_unready_driver(folder):
    return _build("cuda.c", folder / "libcuda.so.1")


def counting_from(cluster, path):
    """Variables for a worker whose count of GPUs is the line in that file, once there is one."""
    return _preloading(cluster, "count") | {"STANDIN_COUNT": path}


def crashing_in(cluster, name):
    """Variables for a program that dies before its CRASH_AT-th change to a path with that name."""
    return _preloading(cluster, "crash", "-D_GNU_SOURCE") | {"CRASH_IN": name}


def with_nfs_at(cluster, folder):
    """Variables for a program to which that folder is on NFS."""
    return _preloading(cluster, "nfs", "-D_FILE_OFFSET_BITS=64") | {"NFS_FOLDER": folder}


def on_old_kernel(cluster):
    """Variables for a program that gets no more from the kernel than from RHEL 8's."""
    return _preloading(cluster, "old_kernel", "-D_GNU_SOURCE")


def after(script):
    """A prefix that runs a shell script in new mount and UTS namespaces, and then the command."""
    return ["unshare", "--mount", "--uts", "sh", "-ec", f'{script}\nexec "$@"', "sh"]


def rdma_script(*ports):
    """For `after`: makes mlx5_0 and so on, each from a state and a rate in Gb/s."""
    lines = ["mount -t tmpfs none /sys/class"]
    for number, (state, rate) in enumerate(ports):
        folder = f"/sys/class/infiniband/mlx5_{number}/ports/1"
        lines += [
            f"mkdir -p {folder}",
            f"echo '{4 if state == 'ACTIVE' else 1}: {state}' > {folder}/state",
            f"echo '{rate} Gb/sec (4X NDR)' > {folder}/rate",
        ]
    return "\n".join(lines)


def bus_script(drivers, adapters=()):
    """For `after`: a PCI bus with a GPU for each of the drivers, which may be None, and a network
    adapter in each of those slots of `rdma.with_ports`."""
    devices = [(0x1A + number, "0x10de", "0x030200", name) for number, name in enumerate(drivers)]
    devices += [(0x10 + slot, "0x15b3", "0x020700", "mlx5_core") for slot in adapters]
    lines = ["mount -t tmpfs none /sys/bus/pci/devices"]
    for number, vendor, kind, driver in devices:
        folder = f"/sys/bus/pci/devices/0000:{number:02x}:00.0"
        lines += [f"mkdir {folder}", f"echo {vendor} >{folder}/vendor"]
        lines += [f"echo 0x1 >{folder}/device", f"echo {kind} >{folder}/class"]
        lines += [f"ln -s ../{driver} {folder}/driver"] if driver else []
    return "\n".join(lines)
