"""Each limit is read from the manual: the programs take that much, and refuse one more."""

import json
import re

import pytest
from harness import ROOT
from harness.wire import Connection, Control, Op, Store, request, start_torch_daemon

UNITS = {"": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
UNITS |= {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86400}


def documented(what):
    """The figure in the one row that begins so, in bytes or seconds."""
    page = (ROOT / "docs/reference/limits.md").read_text()
    ((number, unit),) = re.findall(rf"^\| {re.escape(what)}[^|]*\| ([\d,]+) ?(\w*) \|", page, re.M)
    return int(number.replace(",", "")) * UNITS[unit]


def run(*flags, plan="mapping"):
    return ["run", plan, "--wait", "0", *flags]


def write(cluster, name, text):
    path = cluster.folder / name
    path.touch(0o600)
    path.write_text(text)
    return path


def run_step(cluster, probe, **fields):
    return run(plan=cluster.plan([{"probe": probe, **fields}]))


def padded_plan(cluster, size):
    return run(plan=write(cluster, "plan.json", '{"steps": [{"probe": "mapping"}]}'.ljust(size)))


def many_steps(cluster, count):
    return run(plan=cluster.plan([{"probe": "mapping", "name": f"s{i}"} for i in range(count)]))


def padded_hosts(cluster, size):
    return run("--expect", f"@{write(cluster, 'hosts', 'a'.ljust(size))}")


def nested_hosts(cluster, depth):
    for level in range(1, depth):
        write(cluster, f"level{level}", f"#include level{level + 1}\n")
    write(cluster, f"level{depth}", "a\n")
    return run("--expect", "@level1")


def including_hosts(cluster, count):
    racks = [write(cluster, f"rack{number}", "a\n") for number in range(1, count)]
    write(cluster, "all", "".join(f"#include {rack}\n" for rack in racks))
    return run("--expect", "@all")


def padded_key(cluster, size):
    return [
        "status",
        "--key-file",
        write(cluster, "long", cluster.key_file.read_text().ljust(size)),
    ]


# pgctl's arguments for a given amount.
ARGUMENTS = {
    "Plan file": padded_plan,
    "Steps in a plan": many_steps,
    "A step's name": lambda c, n: run_step(c, "mapping", name="s" * n),
    "Any other text": lambda c, n: run_step(c, "mapping", env={"NCCL_ALGO": "x" * n}),
    "Numbers in a list": lambda c, n: run_step(c, "decode", sequence_lengths=[1] * n),
    "Sizes in a sweep": lambda c, n: run_step(
        c, "collective", min_bytes=1, max_bytes=n, step_bytes=1
    ),
    "Largest size of a sweep": lambda c, n: run_step(c, "collective", max_bytes=n),
    "Iterations at one size": lambda c, n: run_step(c, "collective", iters=n),
    "Size of a call in `pairs`": lambda c, n: run_step(c, "pairs", bytes=n),
    "Duration of a round of `pairs`": lambda c, n: run_step(c, "pairs", duration=n),
    "Duration of `soak`": lambda c, n: run_step(c, "soak", duration=n),
    "Hosts that each host calls": lambda c, n: run_step(c, "preflight", peers=n),
    "Longest `timeout`": lambda c, n: run("--timeout", n),
    "Hosts in a list": lambda c, n: run("--expect", f"n[1-{n}]"),
    "Host file": padded_hosts,
    "Such files": including_hosts,
    "Files in one chain": nested_hosts,
    "Slots of a host": lambda c, n: run("--expect", f"a:{n}"),
    "A user's name": lambda c, n: run("--expect", "u" * n + "@a"),
    "Digits of a number": lambda c, n: run("--expect", f"n[{'1' * n}]"),
    "A host's name": lambda c, n: run("--expect", "n" * n),
    "A pool's name": lambda c, n: run("--pool", "p" * n),
    "Key file": padded_key,
    "`pgctl runs`": lambda c, n: ["runs", "--limit", n],
    "`pgctl store`": lambda c, n: ["store", "spaces", "--limit", n],
}


@pytest.mark.parametrize("what", ARGUMENTS)
def test_pgctl_takes_the_limit_and_no_more(cluster, what):
    cluster.start_daemon()
    within, beyond = (
        cluster.pgctl(*ARGUMENTS[what](cluster, documented(what) + more)) for more in (0, 1)
    )
    assert within.status in (0, 1, 3), within
    assert "error" not in within.stderr
    assert beyond.status == 2, beyond


def test_the_shortest_timeout(cluster):
    cluster.start_daemon()
    least = documented("Shortest `timeout`")
    assert cluster.pgctl(*run("--timeout", least)).status == 3
    assert cluster.pgctl(*run("--timeout", least * 0.99)).status == 2


def test_a_worker_joins_with_its_most_ranks_and_the_daemon_takes_no_more(cluster):
    most = documented("Ranks of one worker")
    cluster.start_daemon()
    cluster.start_worker("a", ranks=most)
    cluster.wait_for_workers(1)
    assert cluster.start_worker("b", ranks=most + 1).wait() == 2
    with Control(cluster) as control:
        refusal = control.ask("join", worker="w", host="b", backend="cpu", ranks=most + 1)
    assert f"from 1 to {most}" in json.dumps(refusal)


def test_the_longest_wait_and_the_most_runs(cluster):
    longest, most = documented("Workers of a shared daemon"), documented("Unfinished runs")
    plan = {"steps": [{"probe": "mapping"}]}
    cluster.start_daemon()
    assert cluster.pgctl("run", "mapping", "--wait", longest + 1).status == 2
    with Control(cluster) as control:
        for _ in range(most):
            assert "run" in control.ask("submit", plan=plan, expect=1, wait=longest)
        assert f"limit of {most} unfinished" in control.ask("submit", plan=plan)["error"]


def test_json_nesting(cluster):
    nested = []
    for _ in range(documented("JSON nesting") - 2):
        nested = [nested]
    cluster.start_daemon()
    with Control(cluster) as control:
        assert "error" not in control.ask("runs", extra=nested)
        assert "nest" in control.ask("runs", extra=[nested])["error"]


def appends(size):
    piece = documented("Store value")
    return b"".join(
        request(Op.APPEND, "k", bytes(min(piece, size - at))) for at in range(0, size, piece)
    )


REQUESTS = {
    "Store key": lambda n: request(Op.SET, "k" * n, "v"),
    "Store value": lambda n: request(Op.SET, "k", bytes(n)),
    "A value grown by `append`": appends,
    "Keys in a store request": lambda n: request(Op.MULTI_SET, n, *["k", "v"] * n),
}


@pytest.mark.parametrize("what", REQUESTS)
def test_the_store_takes_the_limit_and_no_more(cluster, what):
    first, second = start_torch_daemon(cluster, ports=2)
    with Store(first) as within, Store(second) as beyond:
        within.send(REQUESTS[what](documented(what)))
        within.sync()
        beyond.offer(REQUESTS[what](documented(what) + 1))
        assert beyond.rest() == b""


def test_the_daemon_names_the_limit_of_a_line_and_of_headers(cluster):
    line, headers = documented("Control line"), documented("HTTP headers")
    daemon = cluster.start_daemon("--http", "127.0.0.1:0")
    with Control(cluster) as control:
        control.offer(b" " * (line + 1))
        daemon.expect(f"over the limit of {line} bytes")
    with Connection(int(daemon.expect(r"^http on \S+:(\d+)")[1])) as http:
        http.offer(b"GET / HTTP/1.1\r\nCookie: " + b"x" * headers)
        daemon.expect(f"headers are over the limit of {headers} bytes")


def test_the_manual_lists_the_variables_that_a_plan_may_set():
    table = (ROOT / "docs/reference/plans.md").read_text().split("## Tuning variables")[1]
    listed = {
        prefix + name
        for prefix, names in re.findall(r"^\| `(\w+)` \|(.*)", table, re.M)
        for name in re.findall(r"`(\w+)`", names)
    }
    source = (ROOT / "proto/util/variables.c").read_text()
    allowed = re.search(r"tuning_variables\[\] = \{(.*?)\};", source, re.S)[1]
    assert listed == set(re.findall(r'"(\w+)"', allowed))
