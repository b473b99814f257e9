#!/usr/bin/env python3
"""For how long the largest requests that the daemon takes keep it from its other clients.

Another process pings the daemon's store all the while, and each figure is its longest wait.
"""

import argparse
import base64
import json
import multiprocessing
import struct
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from daemon_load import start_fleet, submit
from harness import Cluster, wait_until
from harness.wire import Connection, Control, Op, Store, start_torch_daemon

MIB = 1 << 20
MOST_VALUES = 1 << 19
MOST_HOSTS = 65536
MOST_KEYS = 131072
PLAN = {"steps": [{"probe": "mapping"}]}


def ping(port, longest, answers):
    with Store(port) as store:
        while True:
            start = time.monotonic()
            store.send(struct.pack("<BI", Op.PING, 1))
            store.read(4)
            longest.value = max(longest.value, time.monotonic() - start)
            answers.value += 1
            time.sleep(0.002)


class Bench:
    def __init__(self, cluster):
        self.cluster = cluster
        ping_port, self.port = start_torch_daemon(cluster, "--http", "127.0.0.1:0", ports=2)
        self.http_port = int(cluster.daemon.expect(r"^http on \S+:(\d+)")[1])
        self.control = Control(cluster)
        self.longest, self.answers = multiprocessing.Value("d"), multiprocessing.Value("q")
        self.pinger = multiprocessing.Process(
            target=ping, args=(ping_port, self.longest, self.answers)
        )
        self.pinger.start()

    def settle(self):
        answers = self.answers.value
        wait_until(lambda: self.answers.value > answers + 500, "pings")

    @contextmanager
    def timed(self, label):
        self.settle()
        self.longest.value = 0
        yield
        self.report(label)

    def report(self, label):
        self.settle()
        print(f"| {label} | {self.longest.value:.2f} |", flush=True)

    def ask(self, label, kind, **fields):
        line = json.dumps({"type": kind, **fields}, separators=(",", ":")).encode() + b"\n"
        with self.timed(label):
            self.control.send(line)
            reply = self.control.reader.readline()
        assert b'"type":"reply"' in reply[:64], reply[:300]

    def get(self, path):
        """False if the daemon has had its share of HTTP for now."""
        self.settle()
        self.longest.value = 0
        with Connection(self.http_port) as client:
            client.send(f"GET {path} HTTP/1.1\r\n\r\n".encode())
            served = client.rest().startswith(b"HTTP/1.1 200")
        if served:
            self.report(f"Its `{path}` over HTTP")
        return served


@contextmanager
def fresh_bench():
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        bench = Bench(cluster)
        try:
            yield bench
        finally:
            bench.pinger.kill()
            bench.control.close()


def lines(bench):
    bench.ask("The most values in a line", "status", x=[0.123456789] * (MOST_VALUES - 8))
    bench.ask("The longest line", "status", x="x" * (32 * MIB - 64))


def most_hosts():
    """With the longest names and in no order, and why some could not be started."""
    hosts = [f"gpu{n * 7919 % 1000003}x.{'d' * 52}" for n in range(MOST_HOSTS)]
    return hosts, {host: {"reason": "x" * 1024, "status": 255} for host in hosts[:4096]}


def runs(bench):
    sweep = {"probe": "collective", "min_bytes": 8, "max_bytes": 8 * 16384, "step_bytes": 8}
    steps = [sweep | {"name": f"s{n}"} for n in range(256)]
    bench.ask("`submit`: the largest plan", "submit", plan={"steps": steps}, wait=0)
    figures = [{"table": "collective", "bytes": n, "time": n / 7} for n in range(MOST_VALUES // 5)]
    baseline = {"steps": [{"name": "mapping", "figures": figures}]}
    bench.ask("`submit`: the largest baseline", "submit", plan=PLAN, baseline=baseline, wait=0)
    hosts, errors = most_hosts()
    everyone = {"plan": PLAN, "expect": hosts}
    label = "`submit`: 65,536 absent hosts, 4,096 with a reason"
    bench.ask(label, "submit", **everyone, launch_errors=errors, wait=0)
    bench.ask("`status` of that run", "status")
    with bench.timed("`submit`: runs that wait for 65,536 hosts, until one is refused"):
        while bench.control.ask("submit", **everyone)["type"] == "reply":
            pass
    bench.ask("`cancel` of one", "cancel")
    bench.ask("`runs` of all those", "runs", limit=10000)
    bench.ask("`prune` of all those", "prune", keep=0)


def one_present(bench):
    """Harder than none: the run goes ahead, and the others are in `avoid` as well."""
    hosts, errors = most_hosts()
    bench.cluster.start_worker(hosts[-1])
    bench.cluster.wait_for_workers(1)
    plan = {"steps": [{"probe": "soak", "duration": "10s"}]}
    label = "`submit`: 65,536 hosts, of which one is there"
    bench.ask(label, "submit", plan=plan, expect=hosts, launch_errors=errors, wait=0)
    bench.ask("`status` of that run under way", "status")
    bench.ask("`status` that waits for its verdict", "status", hold=60)


def fill(client):
    """About what the default --store-memory holds."""
    for batch in range(23):
        pairs = (part for n in range(MOST_KEYS) for part in (f"{batch}/{n}", ""))
        client.tell(Op.MULTI_SET, MOST_KEYS, *pairs)
        client.sync()


def store(bench):
    space = {"space": str(bench.port)}
    with Store(bench.port) as client:
        for _ in range(4):
            client.tell(Op.APPEND, "/long", bytes(8 * MIB))
        client.sync()
        bench.ask("`store get`: the longest value", "store", action="get", key="/long", **space)
        value = base64.b64encode(bytes(8 * MIB)).decode()
        bench.ask("`store set`: the longest", "store", action="set", key="k", value=value, **space)
        with bench.timed("`wait` for the most keys"):
            client.tell(Op.WAIT, MOST_KEYS, *(f"absent{n}" for n in range(MOST_KEYS)))
        client.tell(Op.CANCEL_WAIT)
        client.read(1)
        with bench.timed("`multi_set` of the most keys, until there are 3 million"):
            fill(client)
        with bench.timed("`list_keys` of those"):
            client.keys()
        bench.ask("`store keys` of those", "store", action="keys", limit=100000, **space)
        with bench.timed("`store clear` of those"):
            assert bench.cluster.pgctl("store", "clear", "--space", bench.port).status == 0
        for n in range(40000):
            client.tell(Op.SET, b"%08d" % n + bytes(8000), "")
        client.sync()
        bench.ask("`store keys`: the longest", "store", action="keys", limit=100000, **space)


def job(bench):
    with Store(bench.port) as client:
        client.set("/torchelastic/x", "")
        fill(client)
        with bench.timed("A PyTorch job that has 3 million keys ends"):
            client.close()


def fleet(bench, hosts):
    ranks = f"{8 * hosts:,} ranks"
    submit(bench.control, hosts, "first", "timed")
    with bench.timed(f"{ranks} join, end one step and start another"):
        load = start_fleet(bench.cluster, hosts, "--rate", 10000, "--duration", 600)
        load.expect("^timed sweep")
    wait_until(lambda: bench.control.ask("status")["result"]["steps"][1]["rows"] > 16 * hosts)
    bench.ask(f"`status` of a run on {ranks}", "status")
    bench.ask("`cancel` of that run", "cancel")
    bench.ask("`status` of its result", "status")
    bench.ask("`rows` of it", "rows")
    for path in ("/result.json", "/metrics", "/"):
        while not bench.get(path):
            pass


def main():
    parts = {
        "lines": lines,
        "runs": runs,
        "one_present": one_present,
        "store": store,
        "job": job,
        "fleet": lambda bench: fleet(bench, 2048),
        "large_fleet": lambda bench: fleet(bench, 8192),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    only = parser.parse_args().only
    print("| Request | Longest wait of another client, s |\n|---|--:|")
    for name, part in parts.items():
        if not only or name in only:
            with fresh_bench() as bench:
                part(bench)


if __name__ == "__main__":
    main()
