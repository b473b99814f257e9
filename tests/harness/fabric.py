"""A network of two tiers: hosts on leaf bridges, each with one uplink to the spine bridge.

Only what hosts send each other is shaped. What they exchange with the head passes every cable
untouched, as if it had a management network of its own."""

import random

from harness.network import HOSTS, HOSTS6, Network

DEAD = None  # as a rate: the cable drops all data, silently


def _shape(place, device, rate):
    """Replaces any earlier rate. Traffic that no filter matches bypasses it."""
    script = (
        f"qdisc replace dev {device} root pfifo\n"
        f"qdisc replace dev {device} root handle 1: htb\n"
        f"class add dev {device} parent 1: classid 1:1 htb rate {rate or '1gbit'}"
        " burst 32k cburst 32k quantum 60000\n"
        f"qdisc add dev {device} parent 1:1 pfifo limit {1000 if rate else 0}\n"
        f"filter add dev {device} parent 1: prio 1 protocol ip u32"
        f" match ip src {HOSTS} match ip dst {HOSTS} flowid 1:1\n"
        f"filter add dev {device} parent 1: prio 2 protocol ipv6 u32"
        f" match ip6 src {HOSTS6} match ip6 dst {HOSTS6} flowid 1:1\n"
    )
    place.run("tc", "-batch", "-", stdin=script)


class Fabric(Network):
    """`leaves` maps leaf1, leaf2 and so on to their hosts. Rates are as tc's: "100mbit"."""

    def wire(self, leaves, hosts_per_leaf, port, uplink, scattered=False):
        """Hosts fill the leaves in the order of their names, or so that names say nothing.

        `hosts_per_leaf` may be a list, with a number for each leaf."""
        sizes = hosts_per_leaf if isinstance(hosts_per_leaf, list) else [hosts_per_leaf] * leaves
        self.leaves = {f"leaf{number + 1}": [] for number in range(leaves)}
        for leaf in self.leaves:
            self._add_leaf(leaf)
            self.set_uplink(leaf, uplink)
        places = [leaf for leaf, size in zip(self.leaves, sizes, strict=True) for _ in range(size)]
        if scattered:
            random.Random(1).shuffle(places)
        for leaf in places:
            self.leaves[leaf].append(self.add_host(bridge=leaf))
            self.set_port(self.hosts[-1], port)

    def _add_leaf(self, leaf):
        script = (
            f"link add name {leaf} up type bridge\n"
            f"link add name {leaf}-up type veth peer name {leaf}-down\n"
            f"link set {leaf}-up master {leaf} up\n"
            f"link set {leaf}-down master eth0 up\n"
        )
        self.head.run("ip", "-batch", "-", stdin=script)

    def set_port(self, host, rate):
        """The cable between a host and its leaf, in both directions."""
        _shape(host, "eth0", rate)
        _shape(self.head, host.port, rate)

    def set_uplink(self, leaf, rate):
        """The cable between a leaf and the spine, in both directions."""
        _shape(self.head, f"{leaf}-up", rate)
        _shape(self.head, f"{leaf}-down", rate)

    def names(self, leaf):
        return [host.name for host in self.leaves[leaf]]

    def write_topology(self, path):
        """As Slurm's topology.conf. Returns the path."""
        lines = [f"SwitchName={leaf} Nodes={','.join(self.names(leaf))}" for leaf in self.leaves]
        lines.append(f"SwitchName=spine Switches={','.join(self.leaves)}")
        path.write_text("\n".join(lines) + "\n")
        return path
