"""What somebody on the path can see, and do."""

import json
from collections import Counter

import pytest
from harness import findings, wait_until
from harness.ledger import read_rows
from harness.records import LENGTH_MESSAGE, Handshake
from harness.relay import Relay
from harness.wire import Connection, Control

STATUS = b'{"type": "status"}\n'


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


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


def test_a_relay_sees_no_host_name_and_no_result(cluster, relay):
    for name in ("alpha-17", "beta-42"):
        cluster.start_worker(name, "--server", relay.address)
    outcome = cluster.run("mapping", "--expect", "alpha-17,beta-42", "--server", relay.address)
    assert outcome.status == 0, outcome
    assert relay.connections >= 5, "pgctl, two workers and the store connections of their ranks"
    key = cluster.key_file.read_text().strip()
    for text in ("alpha-17", "beta-42", "mapping", "verdict", '"type"', outcome.json["run"], key):
        assert text.encode() not in relay.seen


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_closes_that_connection_and_loses_no_row(cluster, relay, direction, kind):
    worker = cluster.start_worker("node1", "--server", relay.address)
    bystander = cluster.start_worker("node2")
    cluster.wait_for_workers(2)
    sweep = {"probe": "collective", "max_bytes": 64, "iters": 2, "samples": 3}
    plan = cluster.plan([sweep | {"name": f"step{n}"} for n in range(12)])
    waiting = cluster.start_pgctl("run", plan, "--json")
    worker.expect("begins")
    relay.damage[direction] = DAMAGE[kind]
    waiting.wait()
    assert not relay.damage and "lost the daemon" not in bystander.stderr
    wait_until(lambda: "a record was changed" in cluster.logs(), "an end to notice")

    result = json.loads(waiting.stdout)
    assert result["exclude"] == "", findings(result)
    cluster.wait_for_workers(2)
    rows = [row for row in read_rows(cluster, result["run"]) if row["table"] != "log"]
    assert max(Counter((row["host"], row["seq"]) for row in rows).values()) == 1
    final = Counter(row["step"] for row in rows if row["final"])
    assert final == {step["name"]: step["rows"] for step in result["steps"] if step["rows"]}
    print(result["verdict"], result["avoid"], findings(result))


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
