"""Hosts whose GPUs, PCI bus and RDMA ports are stand-ins."""

import os
from pathlib import Path

import pytest

from harness.preflight import AS_CUDA
from harness.rdma import Port, with_ports
from harness.standins import after, build_nvml, bus_script

needs_pci_bus = pytest.mark.skipif(not Path("/sys/bus/pci/devices").is_dir(), reason="no PCI bus")

PREFLIGHT = [AS_CUDA | {"peers": 0}]
PORTS = (Port(), Port(), Port(rate=100))


def use_standin_nvml(cluster, folder=None):
    """For all that the cluster starts from now on. `folder` has it already, and maybe more."""
    folder = folder or build_nvml(cluster.folder / "lib").parent
    cluster.env["LD_LIBRARY_PATH"] = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', folder)}"
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        cluster.env.pop(name, None)


def machine(gpus=8, ports=PORTS, on_bus=None, adapters=None, env=None, **state):
    """A worker's options. The bus has the GPUs and adapters that are seen, unless it is told."""
    if adapters is None:
        adapters = [slot for slot, port in enumerate(ports) if port]
    bus = after(bus_script(["nvidia"] * (gpus if on_bus is None else on_bus), adapters))
    env = {f"STANDIN_{key}": value for key, value in (state | {"GPUS": gpus}).items()} | (env or {})
    return {"prefix": bus + with_ports(*ports)["prefix"], "env": env}


def together(site, hosts, *flags, plan=PREFLIGHT):
    """In a pool of their own, since workers of the same names have run before."""
    pool = f"pool{len(list(site.folder.glob('pool*')))}"
    (site.folder / pool).mkdir()
    workers = []
    for number, (name, options) in enumerate(hosts.items(), 1):
        options = options | {"env": options["env"] | {"STANDIN_HOST": number}}
        workers.append(site.start_worker(name, "--pool", pool, **options))
    result = site.run(plan, "--pool", pool, "--expect", ",".join(hosts), *flags).json
    for worker in workers:
        worker.stop()
    return result
