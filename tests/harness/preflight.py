"""Hosts that differ in one thing, and the one finding that preflight owes for it."""

from harness.cluster import findings

AS_CUDA = {"probe": "preflight", "as_cuda": True}
THEN_MAPPING = [AS_CUDA, {"probe": "mapping"}]


def start(cluster, hosts, ranks=1, every=None, **special):
    """`every` and `special` (by host) hold start_worker's options."""
    cluster.start_daemon()
    for number in range(1, hosts + 1):
        options = (every or {}) | special.get(f"node{number}", {})
        options["env"] = {"STANDIN_HOST": number} | options.get("env", {})
        cluster.start_worker(f"node{number}", *options.pop("flags", ()), ranks=ranks, **options)
    cluster.wait_for_workers(hosts)


def only_finding(result, kind, severity, hosts):
    found = findings(result)
    summary = [(f["kind"], f["severity"], f["hosts"]) for f in found]
    assert summary == [(kind, severity, hosts)], found
    return found[0]


def add_interface(host, name, address=None):
    host.run("ip", "link", "add", name, "type", "veth", "peer", "name", f"peer-{name}")
    if address:
        host.run("ip", "address", "add", address, "dev", name)
    host.run("ip", "link", "set", f"peer-{name}", "addrgenmode", "none", "up")
    host.run("ip", "link", "set", name, "up")
