"""What somebody on the path can see, and do."""

import json
from collections import Counter
from types import SimpleNamespace

import pytest
from harness import findings, wait_until
from harness.ledger import LedgerWorker, counts_for_its_step, read_rows, submit, wait_for_result
from harness.records import LENGTH_MESSAGE, Handshake
from harness.relay import HangUp, Relay
from harness.wire import Connection, Control

STATUS = b'{"type": "status"}\n'


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def hang_up(data):
    raise HangUp(data[:-5])


DAMAGE = {
    "changed length": flip(1),
    "changed contents": flip(LENGTH_MESSAGE + 3),
    "replayed": lambda data: data + data,
    "cut": lambda data: data[:-5],
    "dropped": lambda data: b"",
}


@pytest.fixture
def relay(cluster):
    with Relay(cluster.start_daemon().port) as relay:
        yield relay


def relayed(cluster, relay):
    """As much of a cluster as a client needs, with the relay for its daemon."""
    return SimpleNamespace(daemon=SimpleNamespace(port=relay.port), key_file=cluster.key_file)


def test_a_relay_sees_no_host_name_and_no_result(cluster, relay):
    for name in ("alpha-17", "beta-42"):
        cluster.start_worker(name, "--server", relay.address)
    outcome = cluster.run("mapping", "--expect", "alpha-17,beta-42", "--server", relay.address)
    assert outcome.status == 0, outcome
    assert relay.connections >= 5, "pgctl, two workers and the store connections of their ranks"
    key = cluster.key_file.read_text().strip()
    for text in ("alpha-17", "beta-42", "mapping", "verdict", '"type"', outcome.json["run"], key):
        assert text.encode() not in relay.seen


def run_through_damage(cluster, relay, direction, damage, connection):
    """The first connection through the relay is the worker's, and the second its rank's."""
    worker = cluster.start_worker("node1", "--server", relay.address)
    bystander = cluster.start_worker("node2")
    cluster.wait_for_workers(2)
    if connection > 0:
        relay.damage[connection, direction] = damage
    pgctl = cluster.start_pgctl(
        "run", cluster.plan([{"probe": "soak", "duration": "3s"}]), "--json"
    )
    if connection == 0:
        worker.expect("begins")
        relay.damage[connection, direction] = damage
    assert pgctl.wait() == 0 and not findings(result := json.loads(pgctl.stdout)), pgctl.stdout
    assert not relay.damage and "lost the daemon" not in bystander.stderr
    return result


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_closes_a_worker_s_connection_and_loses_no_row(cluster, relay, direction, kind):
    result = run_through_damage(cluster, relay, direction, DAMAGE[kind], 0)
    assert "a record was changed, repeated or cut" in cluster.daemon.stderr
    assert "lost the daemon" in cluster.workers["node1"].stderr
    rows = [row for row in read_rows(cluster, result["run"]) if row["table"] != "log"]
    assert max(Counter((row["host"], row["seq"]) for row in rows).values()) == 1
    assert sum(map(counts_for_its_step, rows)) == result["steps"][0]["rows"] > 0


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("kind", ["changed contents", "replayed", "cut"])
def test_damage_to_a_rank_s_store_connection_accuses_nobody(cluster, relay, direction, kind):
    run_through_damage(cluster, relay, direction, DAMAGE[kind], 1)
    assert "step soak starts again" in cluster.daemon.stderr


@pytest.mark.parametrize(("connection", "direction"), [(0, "up"), (0, "down"), (1, "up")])
def test_a_connection_that_ends_within_a_record_accuses_nobody(
    cluster, relay, connection, direction
):
    run_through_damage(cluster, relay, direction, hang_up, connection)


def test_every_row_arrives_once_and_in_order_through_repeated_damage(cluster, relay):
    with LedgerWorker(relayed(cluster, relay), "a") as worker:
        run = submit(cluster, expect=1)
        for connection, kind in enumerate(["changed contents", "replayed", "cut"]):
            sent = worker.rows_sent
            wait_until(lambda sent=sent: worker.rows_sent > sent + 50, "more rows")
            relay.damage[connection, "up"] = DAMAGE[kind]
            wait_until(lambda n=connection: relay.connections > n + 1, "a new connection")
        worker.busy = False
        assert not findings(wait_for_result(cluster, run))
        worker.check(read_rows(cluster, run))


def test_a_path_that_keeps_damaging_records_fails_the_run(cluster, relay):
    relay.damage = {(connection, "up"): DAMAGE["changed contents"] for connection in range(1, 99)}
    cluster.start_worker("node1", "--server", relay.address)
    cluster.wait_for_workers(1)
    outcome = cluster.run([{"probe": "mapping", "timeout": "2s"}])
    assert outcome.status != 0 and cluster.daemon.stderr.count("starts again") == 3, outcome


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_record_and_all_after_it_are_not_acted_on(cluster, kind):
    cluster.start_daemon()
    submit = {"type": "submit", "plan": {"steps": [{"probe": "mapping"}]}}
    with Control(cluster) as control:
        damaged = DAMAGE[kind](control.stream.records(STATUS))
        control.socket.sendall(
            damaged + control.stream.records(json.dumps(submit).encode() + b"\n")
        )
        assert b'"run":"2' not in control.rest()
    cluster.daemon.expect("a record was changed, repeated or cut")
    assert cluster.status()["state"] == "idle"


def test_a_cut_record_that_nothing_follows_has_a_deadline(cluster):
    cluster.start_daemon("--handshake-timeout", "1s")
    with Control(cluster) as cut, Control(cluster) as whole:
        record = whole.stream.records(STATUS)
        for piece in (record[:7], record[7:30], record[30:]):
            whole.socket.sendall(piece)
        whole.reader.readline()
        cut.socket.sendall(cut.stream.records(STATUS)[:-1])
        assert cut.rest() == b""
        cluster.daemon.expect("did not finish its record within 1 s")
        assert whole.ask("status")["type"] == "reply"


def test_clear_text_behind_a_proof_is_not_taken_for_a_request(cluster):
    handshake = Handshake(cluster.key_file.read_text())
    with Connection(cluster.start_daemon().port) as client:
        client.send(handshake.greeting())
        handshake.note(client.reader.readline())
        client.send(handshake.prove(b"client", "control") + STATUS)
        assert handshake.check(b"daemon", client.reader.readline()).startswith("refused")
        assert client.rest() == b""
