"""Hosts in network namespaces, joined by a bridge that is itself in one: nothing leaves them."""

import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.process import kill

HOSTS, HOSTS6 = "10.77.1.0/24", "fd77::1:0/112"  # the addresses of all but the head


def _run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


@dataclass(frozen=True)
class Host:
    name: str
    namespace: str
    address: str
    address6: str
    port: str = ""  # the bridge's end of its cable; its own end is eth0

    @property
    def prefix(self):
        """Runs the rest of a command line there, as the same process."""
        return ["ip", "netns", "exec", self.namespace]

    def run(self, *command, stdin=None):
        return _run(*self.prefix, *command, stdin=stdin)


def _filter(host, rules):
    """Adds nftables rules for what a host receives, so that no sender learns of them."""
    chain = f"chain input {{ type filter hook input priority 0; {rules}; }}"
    host.run("nft", "-f", "-", stdin=f"table inet faults {{ {chain}; }}\n")


class Network:
    """`head`, where the daemon and pgctl run, and `hosts` named node1, node2 and so on."""

    def __init__(self):
        self._tag = f"pgs{secrets.token_hex(4)}"
        self._namespaces = []
        self.hosts = []
        self.head = Host("head", self._add_namespace("head"), "10.77.0.1", "fd77::1")
        self._configure(self.head, "link add eth0 type bridge\n")

    @staticmethod
    def available():
        probe = ["unshare", "--net", "--mount", "true"]
        return (
            bool(shutil.which("ip")) and not subprocess.run(probe, capture_output=True).returncode
        )

    def _add_namespace(self, name):
        namespace = f"{self._tag}-{name}"
        _run("ip", "netns", "add", namespace)
        self._namespaces.append(namespace)
        return namespace

    def _configure(self, host, first=""):
        script = (
            f"{first}link set lo up\n"
            f"address add {host.address}/16 dev eth0\n"
            f"address add {host.address6}/64 dev eth0 nodad\n"
            "link set eth0 up\n"
        )
        _run("ip", "-n", host.namespace, "-batch", "-", stdin=script)

    def add_host(self, name=None, bridge="eth0"):
        number = len(self.hosts) + 1
        name = name or f"node{number}"
        namespace = self._add_namespace(str(number))
        host = Host(name, namespace, f"10.77.1.{number}", f"fd77::1:{number}", f"port{number}")
        script = (
            f"link add {host.port} type veth peer name eth0 netns {namespace}\n"
            f"link set {host.port} master {bridge} up\n"
        )
        _run("ip", "-n", self.head.namespace, "-batch", "-", stdin=script)
        self._configure(host)
        self.hosts.append(host)
        return host

    def cut(self, a, b):
        """Silently drops everything between two hosts."""
        for here, there in ((a, b), (b, a)):
            _filter(here, f"ip saddr {there.address} drop; ip6 saddr {there.address6} drop")

    def isolate(self, host, above=0):
        """Silently drops the packets of over so many bytes between a host and all the others. Its
        agent still reaches the head."""

        def rules(peers, peers6):
            drop = f"meta length > {above} drop"
            return f"iif != lo ip saddr {peers} {drop}; iif != lo ip6 saddr {peers6} {drop}"

        _filter(host, rules(HOSTS, HOSTS6))
        for other in self.hosts:
            if other != host:
                _filter(other, rules(host.address, host.address6))

    def firewall(self, host, ports):
        """Lets other hosts connect only to these ports."""
        allowed = f"iif lo accept; tcp dport {{ {', '.join(map(str, ports))} }} accept"
        _filter(host, f"{allowed}; tcp flags & (syn | ack) == syn drop")

    def throttle(self, host, rate, towards=None):
        """Limits what a host sends, such as to "200mbit": to every other host, or to one."""
        match = f"{towards.address}/32" if towards else HOSTS
        script = (
            "qdisc replace dev eth0 root handle 1: htb\n"
            f"class replace dev eth0 parent 1: classid 1:1 htb rate {rate} burst 256k cburst 256k"
            " quantum 60000\n"
            f"filter add dev eth0 parent 1: protocol ip u32 match ip dst {match} flowid 1:1\n"
        )
        host.run("tc", "-batch", "-", stdin=script)

    def unthrottle(self, host):
        host.run("tc", "qdisc", "del", "dev", "eth0", "root")

    def pids(self):
        """Every process inside any of the namespaces."""
        listed = (_run("ip", "netns", "pids", namespace) for namespace in self._namespaces)
        return [int(pid) for text in listed for pid in text.split()]

    def close(self):
        for pid in self.pids():
            kill(pid)
        for namespace in self._namespaces:
            _run("ip", "netns", "delete", namespace)
            shutil.rmtree(Path("/etc/netns", namespace), ignore_errors=True)
