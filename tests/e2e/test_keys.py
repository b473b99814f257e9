"""Which key files are taken, and what the key of a launched worker is good for."""

import json
import secrets
import shlex
import signal
import socket
import subprocess

import pytest
from harness import BUILD, wait_until
from harness.records import launch_key
from harness.wire import Control, Sealed

PROGRAMS = {
    "pgstored": ["--listen", "127.0.0.1:0"],
    "pgworker": ["--backend", "cpu", "--once"],
    "pgctl": ["status"],
}
JOIN = {"worker": "w1", "host": "node1", "backend": "cpu", "ranks": 1}
PLAN = {"steps": [{"probe": "mapping"}]}


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("mode", "cause"),
    [(0o644, "read"), (0o604, "read"), (0o660, "write"), (0o602, "write"), (0o666, "write")],
)
def test_a_key_file_that_is_open_to_others_is_refused(cluster, program, mode, cause):
    cluster.key_file.chmod(mode)
    outcome = cluster.call(BUILD / program, *PROGRAMS[program])
    assert outcome.status == 2 and f"can {cause} it (mode {mode:04o})" in outcome.stderr, outcome


def test_the_default_key_file_is_held_to_the_same(cluster):
    default = cluster.folder / "home/.config/pgstore/key"
    default.parent.mkdir(parents=True)
    cluster.key_file.rename(default).chmod(0o644)
    outcome = cluster.pgctl("status", env={"PGSTORE_KEY_FILE": None})
    assert outcome.status == 2 and "every user can read it" in outcome.stderr, outcome


@pytest.mark.parametrize("mode", [0o400, 0o440, 0o640], ids=oct)
def test_a_group_may_read_the_key(cluster, mode):
    """systemd's credentials have the first two modes."""
    cluster.key_file.chmod(mode)
    cluster.start(1)


def test_a_secret_as_kubernetes_mounts_it_is_taken(cluster):
    """Mode 0644, behind two links, on a read-only mount."""
    if subprocess.run(["unshare", "-rm", "true"], check=False, capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    secret = cluster.folder / "secret"
    (secret / "..2026").mkdir(parents=True)
    (secret / "..2026/key").write_text(cluster.key_file.read_text())
    (secret / "..2026/key").chmod(0o644)
    (secret / "..data").symlink_to("..2026")
    (secret / "key").symlink_to("..data/key")
    cluster.start_daemon()
    status = [BUILD / "pgctl", "status", "--key-file", secret / "key"]
    mount = f'mount --bind -o ro {shlex.join([str(secret)] * 2)} && exec "$@"'
    assert cluster.call("unshare", "-rm", "sh", "-c", mount, "sh", *status).status == 0
    assert cluster.call(*status).status == 2
    (secret / "key").chmod(0o666)
    assert cluster.call("unshare", "-rm", "sh", "-c", mount, "sh", *status).status == 2


def test_a_long_relative_path_is_not_taken_for_a_key(cluster):
    cluster.start_daemon("--key-file", "secrets/gpucluster2026/pgstorekeyfil")
    assert (cluster.folder / "secrets/gpucluster2026/pgstorekeyfil").exists()


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    "key", ["9c1f" * 3 + "0b7e4d2a" * 6, "q83vEjRWeJq8/3vEjRWeJq+83vEjRWeJq83vEjRWeJo="]
)
def test_a_key_given_in_place_of_its_file_is_not_repeated(cluster, program, key):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = {"PGSTORE_SERVER": f"127.0.0.1:{listener.getsockname()[1]}"}
        outcome = cluster.call(BUILD / program, *PROGRAMS[program], "--key-file", key, env=server)
    assert outcome.status == 2 and "looks like a key" in outcome.stderr, outcome
    assert key not in outcome.stdout + outcome.stderr
    assert not (cluster.folder / key.split("/")[0]).exists()


def announce(cluster, control, pool="mine"):
    token = secrets.token_hex(32)
    assert control.ask("launch", token=token, pool=pool) == {"type": "reply"}
    return token, launch_key(cluster.key_file.read_text(), token)


def answer_to(cluster, key, asked="control"):
    with Sealed(cluster, asked, key=key) as client:
        return client.answer


def test_a_launcher_gets_a_key_that_outlives_a_restart_but_not_its_run(cluster):
    cluster.start_daemon()
    leaked, launcher = cluster.folder / "leaked", cluster.folder / "launcher"
    launcher.write_text(f'#!/bin/sh\necho "$PGSTORE_LAUNCH_KEY" >{leaked}\nexec "$@"\n')
    launcher.chmod(0o755)
    plan = cluster.plan([{"probe": "soak", "duration": "3s"}])
    flags = ["--server", cluster.daemon.address, "--launcher", launcher, "--expect", "2", "--json"]
    waiting = cluster.start_pgctl("run", plan, *flags, *cluster.worker_flags(2))
    cluster.daemon.expect("on 2 ranks")
    key = leaked.read_text()
    assert cluster.key_file.read_text().strip() not in key
    with Control(cluster, key=key) as thief:
        for request in ("status", "runs", "prune", "submit", "cancel", "store", "launch"):
            assert "only lets workers serve one run" in thief.ask(request)["error"]

    cluster.daemon.signal(signal.SIGKILL)
    cluster.daemon.wait()
    cluster.start_daemon()
    assert waiting.wait() == 0, waiting.stderr
    wait_until(lambda: "which is over" in answer_to(cluster, key), "the key to end")


def test_a_launcher_that_prints_the_key_file_leaks_nothing(cluster):
    cluster.start_daemon()
    launcher = f"sh -c 'cat {cluster.key_file}; exec \"$@\"' sh"
    flags = ["--server", cluster.daemon.address, "--launcher", launcher, "--expect", "1"]
    assert cluster.run("mapping", *flags, *cluster.worker_flags(), "--out", "out").status == 0
    log = (cluster.folder / "out/logs/launch.log").read_text()
    assert log.startswith("<hidden:") and cluster.key_file.read_text().strip() not in log


def test_a_launch_key_ends_with_a_pgctl_that_never_submitted(cluster):
    cluster.start_daemon()
    with Control(cluster) as pgctl:
        _, key = announce(cluster, pgctl)
        worker = Control(cluster, key=key)
        assert worker.ask("join", pool="mine", **JOIN)["type"] == "welcome"
    with worker:
        wait_until(lambda: "which is over" in answer_to(cluster, key), "the key to end")
        assert b"which is over" in worker.rest()


def test_a_launch_key_serves_no_other_pool_worker_or_run(cluster):
    cluster.start_daemon()
    with Control(cluster) as pgctl, Control(cluster) as standing:
        token, key = announce(cluster, pgctl)
        assert "another launch's" in standing.ask("launch", token=token)["error"]
        standing.ask("join", pool="mine", **JOIN)
        for stolen in ({"pool": "default", "worker": "w2"}, {"pool": "mine"}):
            with Control(cluster, key=key) as thief:
                assert thief.ask("join", **JOIN | stolen)["type"] == "refused"

        with Control(cluster, key=key) as worker:
            worker.ask("join", **JOIN | {"pool": "mine", "worker": "w2", "host": "node2"})
            other = pgctl.ask("submit", plan=PLAN, pool="mine")["run"]
            while (task := json.loads(standing.reader.readline()))["type"] != "task":
                pass
            assert task["size"] == 1
            assert answer_to(cluster, None, f"store {task['space']}") == "admitted"
            assert "another run" in answer_to(cluster, key, f"store {task['space']}")
            row = {"type": "row", "seq": 1, "run": other, "task": 1, "rank": 0, "table": "log"}
            worker.send(json.dumps(row | {"data": {}}).encode() + b"\n")
            assert b"its key is for another run" in worker.rest()


def test_a_launch_key_is_good_for_its_run_from_the_first_instant(cluster):
    cluster.start_daemon()
    pairs = {"steps": [{"probe": "pairs"}]}
    for number in range(10):
        pool = f"pool{number}"
        with Control(cluster) as pgctl:
            token, key = announce(cluster, pgctl, pool)
            with Control(cluster, key=key) as worker:
                worker.ask("join", **JOIN | {"pool": pool, "worker": f"w{number}", "begins": True})
                submit = {"type": "submit", "plan": pairs, "pool": pool, "token": token}
                pgctl.send(json.dumps(submit).encode() + b"\n")
                while (begin := json.loads(worker.reader.readline()))["type"] != "begin":
                    pass
                inventory = {"type": "inventory", "seq": 1, "run": begin["run"], "data": {}}
                worker.send(json.dumps(inventory).encode() + b"\n")
                answers = (json.loads(line) for line in worker.reader)
                answer = next(a for a in answers if a["type"] in ("ack", "refused"))
                assert answer == {"type": "ack", "seq": 1}


def test_an_older_daemon_s_refusal_says_to_upgrade(cluster):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        pgctl = cluster.start_pgctl("status", "--server", f"127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as connection:
            connection.sendall(b"refused the client speaks protocol 2 and the daemon speaks 1\n")
            assert pgctl.wait() == 2 and "upgrade whichever is older" in pgctl.stderr
