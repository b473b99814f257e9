"""The PyTorch port and `pgctl store`, with clients that speak the wire format by hand."""

import contextlib
import socket
import struct

import pytest
from harness import BUILD, wait_until
from harness.wire import VALIDATE, Connection, Op, Store, request, start_torch_daemon


@pytest.fixture
def port(cluster):
    return start_torch_daemon(cluster)[0]


@pytest.fixture
def connect(port):
    with contextlib.ExitStack() as stack:
        yield lambda pid=1: stack.enter_context(Store(port, pid))


def store_json(cluster, *arguments):
    outcome = cluster.pgctl("store", *arguments, "--json")
    assert outcome.status == 0, outcome
    return outcome.json


def test_requests_may_arrive_a_byte_at_a_time(port, connect):
    other = connect()
    with Connection(port) as client:
        for byte in VALIDATE + request(Op.SET, "k", "v") + request(Op.GET, "k"):
            client.send(bytes([byte]))
            other.sync()
        assert client.read(9) == struct.pack("<Q", 1) + b"v"


def test_a_multi_set_in_pieces_is_applied_once(connect):
    slow, other = connect(), connect()
    whole = request(Op.MULTI_SET, 2, "a", "1", "b", "2")
    slow.send(whole[:-1])
    other.sync()
    assert other.keys() == []
    slow.send(whole[-1:])
    assert slow.keys() == ["a", "b"]


@pytest.mark.parametrize("opening", [struct.pack("<BI", Op.PING, 1), b"\x00wrong"[:5]])
def test_nothing_is_served_without_the_magic(port, opening):
    with Connection(port) as client:
        client.send(opening)
        assert client.rest() == b""


def test_all_that_a_client_sent_before_leaving_is_done(port, connect):
    with Connection(port) as client:
        writes = (request(Op.APPEND, "log", "x") for _ in range(100_000))
        client.send(VALIDATE + b"".join(writes) + request(Op.SET, "end", ""))
    reader = connect()
    reader.tell(Op.WAIT, 1, "end")
    assert reader.read(1) == b"\x00"
    assert len(reader.get("log")) == 100_000


def test_each_port_has_its_own_keys(cluster):
    first, second = start_torch_daemon(cluster, ports=2)
    with Store(first) as one, Store(second) as two:
        one.set("/k", "v")
        assert two.keys() == []
    outcome = cluster.pgctl("store", "get", "k")
    assert outcome.status == 2 and "name one key space" in outcome.stderr, outcome
    assert cluster.pgctl("store", "get", "k", "--space", first).stdout == "v"


def test_only_allowed_networks_get_in(cluster):
    (port,) = start_torch_daemon(cluster, "--torch-allow", "127.0.8.0/24", "--torch-allow", "::1")
    with Store(port, source="127.0.8.9") as inside, Connection(port) as outside:
        assert inside.keys() == []
        assert outside.rest() == b""
    cluster.daemon.expect(r"from 127\.0\.0\.1:\d+: --torch-allow does not include it")


def test_a_bad_network_stops_the_daemon_from_starting(cluster):
    flags = ["--torch-listen", "127.0.0.1:0", "--torch-allow", "10.0.0.0/33"]
    outcome = cluster.call(BUILD / "pgstored", "--listen", "127.0.0.1:0", *flags)
    assert outcome.status == 2 and "10.0.0.0/33" in outcome.stderr, outcome


def test_the_port_binds_only_the_address_given(port):
    with pytest.raises(ConnectionRefusedError):
        Connection(port, host="127.0.0.2")


def test_the_next_job_never_reads_the_last_ones_keys(connect):
    plain, ranks = connect(), [connect(pid) for pid in (10, 11)]
    plain.set("/settings", "kept")
    for number, rank in enumerate(ranks):
        rank.set(f"/default_pg/0//cpu//0/{number}", "address")
    ranks[0].close()
    assert ranks[1].get("/default_pg/0//cpu//0/0") == b"address"
    ranks[1].close()
    wait_until(lambda: plain.keys() == ["/settings"], "the job's keys to go")


def test_pgctl_shows_why_a_job_is_stuck_and_frees_it(cluster, connect):
    missing = "/default_pg/0//cpu//0/3"
    ranks, early = [connect(pid) for pid in (10, 11, 12)], connect(13)
    for rank in ranks:
        rank.tell(Op.WAIT, 1, missing)
        rank.sync()
    early.tell(Op.BARRIER, "/start", 4)
    early.sync()

    key, barrier = store_json(cluster, "waits")["waits"]
    assert (key["key"], key["waiting"]) == (missing, 3) and key["waited"] > 0
    assert [client["pid"] for client in key["clients"]] == [10, 11, 12]
    assert (barrier["kind"], barrier["arrived"], barrier["size"]) == ("barrier", 1, 4)
    clients = store_json(cluster, "clients")["clients"]
    assert [client.get("job") for client in clients] == ["/default_pg/"] * 3 + [None]
    shown = cluster.pgctl("store").stdout
    assert all(part in shown for part in (missing, "(pid 10)", "and 1 more", "1 of 4 arrived"))

    assert cluster.pgctl("store", "set", missing, "here").status == 0
    assert [rank.read(1) for rank in ranks] == [b"\x00"] * 3


def test_pgctl_gets_sets_lists_and_clears(cluster, connect):
    client = connect()
    binary = cluster.folder / "value"
    binary.write_bytes(bytes(range(256)))
    assert cluster.pgctl("store", "set", "a/1", "--file", binary).status == 0
    assert client.get("/a/1") == bytes(range(256))
    client.tell(Op.QUEUE_PUSH, "/a/queue", "item")
    client.set("/b", "text")
    client.set(b"/\x1b[2J\xff\x00", "")

    assert cluster.pgctl("store", "get", "b").stdout == "text"
    assert [key["key"] for key in store_json(cluster, "keys", "a/")["keys"]] == ["/a/1", "/a/queue"]
    assert "\\x1b[2J\\xff\\x00" in cluster.pgctl("store", "keys").stdout
    assert "3 more" in cluster.pgctl("store", "keys", "--limit", "1").stdout
    assert store_json(cluster, "clear", "a/")["removed"] == 2
    assert store_json(cluster, "delete", "b")["removed"] == 1
    assert store_json(cluster, "clear")["removed"] == 1
    assert client.keys() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["key"], 'did you mean "keys"'),
        (["get"], "needs a key"),
        (["get", "absent"], 'has no key "/absent"'),
        (["set", "k"], "store set KEY VALUE"),
        (["waits", "29500"], "--space"),
        (["keys", "--space", "nowhere"], 'unknown key space "nowhere"'),
    ],
)
def test_pgctl_names_what_is_wrong(cluster, port, arguments, message):
    outcome = cluster.pgctl("store", *arguments)
    assert outcome.status == 2 and message in outcome.stderr, outcome


def test_the_port_serves_ipv6(cluster):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    daemon = cluster.start_daemon("--torch-listen", "[::1]:0", "--torch-allow", "::1/128")
    with Store(int(daemon.expect(r"torch store on \[::1\]:(\d+)")[1]), host="::1"):
        assert store_json(cluster, "clients")["clients"][0]["peer"].startswith("[::1]:")
