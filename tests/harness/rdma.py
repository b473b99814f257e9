"""RDMA ports in a stand-in sysfs, laid out as the kernel's."""

from dataclasses import dataclass

from harness.standins import after

# Else a low limit on locked memory would be a finding of its own.
GRANTED = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]

_STATES = {"DOWN": 1, "INIT": 2, "ACTIVE": 4}
_LINK_LOCAL = "fe80:0000:0000:0000:0ac0:ebff:fe12:3456"
_IPV4 = "0000:0000:0000:0000:0000:ffff:0a4d:0101"
_EMPTY = "0000:0000:0000:0000:0000:0000:0000:0000"


@dataclass(frozen=True)
class Port:
    rate: int = 400
    state: str = "ACTIVE"
    layer: str = "InfiniBand"
    width: int = 16
    speed: int = 32
    netdev: str = "eth0"
    firmware: str = "28.39.1002"
    ipv4_at: int | None = 2  # of RoCE: the first of the address's two GID entries
    own: bool = True  # in a container, the GIDs of another's interface read as empty


def _gid_files(port):
    """An empty entry's attributes cannot be read."""
    pairs = {0: _LINK_LOCAL} | ({port.ipv4_at: _IPV4} if port.ipv4_at else {})
    files = {f"gids/{index}": _EMPTY for index in range(8)}
    for first, gid in pairs.items() if port.own else ():
        for index, kind in enumerate(("IB/RoCE v1", "RoCE v2"), first):
            files[f"gids/{index}"] = gid
            files[f"gid_attrs/types/{index}"] = kind
            files[f"gid_attrs/ndevs/{index}"] = port.netdev
    return files


def _device_script(name, address, port):
    pci = f"/sys/class/pci/{address}"
    device = f"{pci}/infiniband/{name}"
    files = {
        "state": f"{_STATES[port.state]}: {port.state}",
        "rate": f"{port.rate} Gb/sec (4X NDR)",
        "link_layer": port.layer,
    } | (_gid_files(port) if port.layer == "Ethernet" else {})
    folders = " ".join(
        f"{device}/ports/1/{f}" for f in ("gids", "gid_attrs/types", "gid_attrs/ndevs")
    )
    return [
        f"mkdir -p {folders}",
        f"ln -s {pci} {device}/device",
        f"ln -s {device} /sys/class/infiniband/{name}",
        f"echo {port.width} > {pci}/current_link_width",
        f"echo 16 > {pci}/max_link_width",
        f"echo {port.firmware} > {device}/fw_ver",
        f"echo '{port.speed}.0 GT/s PCIe' > {pci}/current_link_speed",
        *(f"echo '{text}' > {device}/ports/1/{path}" for path, text in files.items()),
    ]


def _nodes_script(count, openable):
    """A /dev that has little more than the nodes of those devices."""
    lines = [
        "mkdir /sys/class/dev",
        "mount --rbind /dev /sys/class/dev",
        "mount -t tmpfs none /dev",
    ]
    lines += ["ln -s /sys/class/dev/* /dev", "rm -f /dev/infiniband", "mkdir /dev/infiniband"]
    for number in range(count):
        verbs = f"/sys/class/infiniband_verbs/uverbs{number}"
        lines += [f"mkdir -p {verbs}", f"echo mlx5_{number} > {verbs}/ibdev"]
    return lines + [f"touch /dev/infiniband/uverbs{number}" for number in openable]


def with_ports(*ports, peer_memory=False, domain=0, env=None, openable=None):
    """A worker's options. None is an adapter that fell off the bus, so the rest are renumbered."""
    lines = ["mount -t tmpfs none /sys/class", "mount -t tmpfs none /sys/module"]
    lines.append("mkdir /sys/class/infiniband")
    present = [(slot, port) for slot, port in enumerate(ports) if port]
    for number, (slot, port) in enumerate(present):
        lines += _device_script(f"mlx5_{number}", f"{domain:04x}:{0x10 + slot:02x}:00.0", port)
    if peer_memory:
        lines += ["mkdir /sys/module/nvidia_peermem", "touch /sys/module/nvidia_peermem/version"]
    if openable is not None:
        lines += _nodes_script(len(present), openable)
    return {"prefix": [*after("\n".join(lines)), *GRANTED], "env": env or {}}
