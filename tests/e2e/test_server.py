"""Nobody gets in without the key, and no one client takes the daemon down."""

import contextlib
import json
import random
import re
import resource
import secrets
import socket
import struct

import pytest
from harness import BUILD, SANITIZED, wait_until
from harness.wire import (
    VALIDATE,
    Connection,
    Control,
    Op,
    Sealed,
    Store,
    request,
    start_torch_daemon,
)

MIB = 1 << 20
JUNK = {
    "browser": b"GET / HTTP/1.1\r\nHost: head\r\n\r\n",
    "tls": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
    "ssh": b"SSH-2.0-scanner",
    "huge length": b"\x01" + b"\xff" * 8,
    "one byte": b"\r",
    "noise": random.Random(1).randbytes(100_000),
}


def still_serves(cluster):
    with Control(cluster) as control:
        return control.ask("status")["type"] == "reply"


@pytest.fixture
def keep():
    """Holds connections open until the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def test_a_wrong_key_is_named_at_both_ends(cluster):
    cluster.start_daemon()
    other = cluster.folder / "other-key"
    other.touch(0o600)
    other.write_text(secrets.token_hex(32))
    outcome = cluster.pgctl("status", "--key-file", other)
    assert outcome.status == 2 and "wrong key" in outcome.stderr, outcome
    worker = cluster.start_worker("node1", "--key-file", other, "--once")
    assert worker.wait() == 2 and "wrong key" in worker.stderr
    cluster.daemon.expect(r"closed the connection from 127\.0\.0\.1:\d+: wrong key")
    assert not cluster.status()["workers"]


def test_a_recorded_handshake_cannot_be_replayed(cluster, keep):
    port = cluster.start_daemon().port
    recorded = keep(Control(cluster)).handshake
    replay = keep(Connection(port))
    replay.send(recorded + b'{"type": "status"}\n')
    assert re.fullmatch(rb"challenge \w+\nrefused wrong key.*\n", replay.rest())


@pytest.mark.parametrize(
    ("greeting", "answer"),
    [
        ("pgstore 1 {nonce} control", b"upgrade pgworker and pgctl"),
        ("pgstore 3 {nonce}", b"upgrade pgstored"),
        ("pgstore 2 00", b"the nonce"),
        ("pgstore 2 {nonce} control", b"a launch's token"),
        ('pgstore 2 {nonce}\n{{"type":"status"}}', b"wrong key"),
        ("pgstore 2 {nonce} {nonce} later fields\nproof 0", b"wrong key"),
    ],
)
def test_a_bad_greeting_is_told_why(cluster, keep, greeting, answer):
    client = keep(Connection(cluster.start_daemon().port))
    client.send(greeting.format(nonce="0" * 64).encode() + b"\n")
    last = client.rest().splitlines()[-1]
    assert last.startswith(b"refused ") and answer in last


def test_a_worker_takes_no_orders_from_a_daemon_without_the_key(cluster, keep):
    listener = keep(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(60)
    worker = cluster.start_worker(
        "node1", "--once", "--server", f"127.0.0.1:{listener.getsockname()[1]}"
    )
    stream = keep(keep(listener.accept()[0]).makefile("rwb", buffering=0))
    stream.readline()
    stream.write(b"challenge " + b"0" * 64 + b"\n")
    stream.write(stream.readline() + b'{"type": "welcome"}\n')
    assert worker.wait() == 2 and "cannot prove that it has the key" in worker.stderr
    with contextlib.suppress(ConnectionError):
        assert stream.read() == b""


def test_the_key_opens_no_pytorch_space_as_a_task(cluster, keep):
    (port,) = start_torch_daemon(cluster)
    client = keep(Sealed(cluster, f"store 127.0.0.1:{port}"))
    assert client.answer.startswith("refused there is no key space") and client.rest() == b""


def test_junk_is_closed_at_once_and_costs_no_memory(cluster):
    ports = [*start_torch_daemon(cluster, "--handshake-timeout", "1h"), cluster.daemon.port]
    before = cluster.daemon.peak_memory
    for port in ports:
        for name, junk in [*JUNK.items()] * 20:
            with Connection(port) as client:
                client.offer(junk)
                assert client.rest() == b"", name
    assert SANITIZED or cluster.daemon.peak_memory - before < MIB
    assert len(cluster.daemon.stderr.splitlines()) < 200
    assert still_serves(cluster)


def test_pytorch_at_the_wrong_port_or_too_old_is_told_apart(cluster, keep):
    (port,) = start_torch_daemon(cluster)
    keep(Connection(cluster.daemon.port)).send(VALIDATE)
    cluster.daemon.expect("PyTorch needs a --torch-listen port")
    keep(Connection(port)).send(request(3, "init/", 1))
    cluster.daemon.expect("looks like PyTorch 2.2 or older; this port serves PyTorch 2.3 and later")


def test_a_handshake_has_a_deadline_and_a_client_past_it_has_none(cluster, keep):
    (port,) = start_torch_daemon(cluster, "--handshake-timeout", "1s")
    control, store = keep(Control(cluster)), keep(Store(port))
    silent, slow = keep(Connection(port)), keep(Connection(cluster.daemon.port))
    slow.send(b"pgstore 2 ")
    assert silent.rest() == slow.rest() == b""
    cluster.daemon.expect("did not finish its handshake within 1 s")
    assert control.ask("status")["type"] == "reply"
    assert store.keys() == []


def test_control_lines_are_bounded(cluster, keep):
    cluster.start_daemon()
    deep, long = keep(Control(cluster)), keep(Control(cluster))
    deep.send(b"[" * 100_000 + b"\n")
    assert "nest" in json.loads(deep.reader.readline())["error"]
    long.offer(b" " * (32 * MIB + 1))
    assert long.rest() == b""
    cluster.daemon.expect("a line is over the limit of 33554432 bytes")
    assert still_serves(cluster)


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (request(Op.GET, 8193), "get: a key of 8193 bytes is over the limit of 8192"),
        (request(Op.SET, "k", 8 * MIB + 1), "set: a value of 8388609 bytes is over the limit"),
        (request(Op.WAIT, 131073), "wait: 131073 keys are over the limit"),
        (request(Op.MULTI_SET, 9, *["k", bytes(8 * MIB)] * 8), "the request is over the limit"),
        (request(Op.APPEND, "k", bytes(8 * MIB)) * 5, "append: the value would pass its limit"),
        (request(Op.WAIT, 1, "k") * 2, "a second wait began"),
        (request(19), "unknown operation 19"),
        (VALIDATE, "validate: sent twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_store_request_past_a_limit_closes_that_client_alone(cluster, keep, start, reason):
    (port,) = start_torch_daemon(cluster)
    bystander, client = keep(Store(port)), keep(Store(port))
    bystander.set("mine", "kept")
    client.offer(start)
    assert client.rest() == b""
    cluster.daemon.expect(reason)
    assert bystander.get("mine") == b"kept"


def test_a_full_key_space_starves_no_other(cluster, keep):
    first, second = start_torch_daemon(cluster, "--store-memory", "1M", ports=2)
    bystander, greedy = keep(Store(first)), keep(Store(first))
    bystander.set("mine", "one")
    greedy.offer(b"".join(request(Op.SET, str(n), bytes(1000)) for n in range(2000)))
    assert greedy.rest() == b""
    cluster.daemon.expect("would pass its limit of 1048576 bytes")
    bystander.set("mine", "two")
    keep(Store(second)).set("large", bytes(MIB // 2))
    assert cluster.pgctl("store", "clear", "--space", first).status == 0
    bystander.set("large", bytes(MIB // 2))


def test_a_client_that_never_reads_is_closed(cluster, keep):
    (port,) = start_torch_daemon(cluster)
    reader, deaf = keep(Store(port)), keep(Store(port))
    reader.set("k", bytes(MIB))
    deaf.send(request(Op.GET, "k") * 5000)
    cluster.daemon.expect("its unread replies would pass the limit")
    assert SANITIZED or cluster.daemon.peak_memory < 160 * MIB
    reader.tell(Op.MULTI_GET, 40, *["k"] * 40)
    assert all(len(reader.string()) == MIB for _ in range(40))


def test_the_largest_hoarder_goes_when_buffers_are_full(cluster, keep):
    (port,) = start_torch_daemon(cluster, "--buffer-memory", "4M")
    hoarder, modest = keep(Store(port)), keep(Store(port))
    hoarder.send(request(Op.SET, "a", 8 * MIB) + bytes(3 * MIB))
    modest.send(request(Op.SET, "b", 8 * MIB) + bytes(MIB + MIB // 2))
    assert hoarder.rest() == b""
    cluster.daemon.expect("all buffers together passed their limit of 4194304 bytes")
    assert still_serves(cluster)


def test_a_busy_client_does_not_starve_the_others(cluster, keep):
    (port,) = start_torch_daemon(cluster)
    busy, other = keep(Store(port)), keep(Store(port))
    names = [str(n) for n in range(131_072)]
    busy.tell(Op.MULTI_SET, len(names), *(part for name in names for part in (name, "")))
    busy.sync()
    # One read's worth of requests, each of which walks the whole space.
    asker = keep(Control(cluster))
    asker.send(b'{"type":"store","action":"waits"}\n' * 1800)
    asker.send(b'{"type":"store","action":"set","key":"/done","value":"eWVz"}\n')
    asker.reader.readline()
    assert other.get("/done") == b""


def test_pytorch_clients_cannot_take_every_connection(cluster, keep):
    (port,) = start_torch_daemon(cluster, "--max-connections", "16")
    admitted = [keep(Store(port)) for _ in range(14)]
    assert keep(Connection(port)).rest() == b""
    cluster.daemon.expect("at its limit of 14 connections")
    keep(Control(cluster)), keep(Control(cluster))
    outcome = cluster.pgctl("status")
    assert outcome.status == 3 and "at its limit of 16 connections" in outcome.stderr, outcome
    assert admitted[0].keys() == []


def test_idle_strangers_cannot_hold_every_connection(cluster, keep):
    port = cluster.start_daemon("--max-connections", "16", "--handshake-timeout", "1h").port
    for _ in range(16):
        keep(Connection(port))
    wait_until(lambda: cluster.pgctl("status").status == 0, "a place", interval=0.3)
    cluster.daemon.expect("its place is needed")


def test_running_out_of_descriptors_is_survived(cluster, keep):
    (port,) = start_torch_daemon(cluster)
    early = keep(Store(port))
    resource.prlimit(cluster.daemon.pid, resource.RLIMIT_NOFILE, (40, 40))
    with contextlib.ExitStack() as crowd:
        for _ in range(60):
            crowd.enter_context(Connection(port)).send(VALIDATE)
        last = keep(Connection(port))
        last.send(VALIDATE + struct.pack("<BI", Op.PING, 7))
        cluster.daemon.expect("cannot accept a connection for now: Too many open files")
        early.set("k", "v")
    assert last.read(4) == struct.pack("<I", 7)


@pytest.mark.parametrize("flag", ["--listen", "--torch-listen", "--http"])
def test_a_taken_port_is_named_with_the_way_out(cluster, flag):
    taken = cluster.start_daemon().address
    flags = {"--listen": "127.0.0.1:0", "--state": cluster.folder / "second", flag: taken}
    outcome = cluster.call(BUILD / "pgstored", *(word for pair in flags.items() for word in pair))
    assert outcome.status == 2, outcome
    assert all(part in outcome.stderr for part in (flag, taken, "choose another")), outcome


def test_a_check_runs_over_ipv6(net_cluster):
    cluster = net_cluster
    cluster.use_network(2)
    daemon = cluster.spawn(BUILD / "pgstored", "--listen", ":29450", "--state", cluster.state)
    daemon.expect("^listening on")
    for host in cluster.network.hosts:
        host.run("ip", "-4", "address", "flush", "dev", "eth0")
        cluster.start_worker(host.name, "--server", cluster.network.head.address6)
    cluster.env["PGSTORE_SERVER"] = f"{cluster.network.head.address}:29450"
    outcome = cluster.run("mapping", "--expect", "2", "--server", "[::1]:29450")
    assert outcome.status == 0 and outcome.json["world_size"] == 2, outcome
    assert cluster.status()["run"] == outcome.json["run"]
