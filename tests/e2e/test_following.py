"""A launched run, seen from another terminal."""

import json
import os
import pty
import select
import shlex
import signal
import stat
import subprocess

import pytest
from harness import BUILD, wait_until

ENDLESS = [{"probe": "mapping"}, {"probe": "soak", "duration": "1h", "bytes": "4K"}]


@pytest.fixture(autouse=True)
def no_daemon(cluster):
    cluster.env["PGSTORE_SERVER"] = "127.0.0.1:1"


def launch(cluster, *flags, **options):
    """The pgctl, and the arguments that it prints for following its run."""
    flags = ["--local", *cluster.worker_flags(2), *flags]
    pgctl = cluster.start_pgctl("run", cluster.plan(ENDLESS), *flags, **options)
    pgctl.expect(r"soak \(step")
    return pgctl, shlex.split(pgctl.expect(r"another terminal: pgctl (.*)\n")[1])


def elsewhere(cluster, *arguments):
    """With another working folder and TMPDIR."""
    return cluster.call("env", "-C", "home", "TMPDIR=/missing", BUILD / "pgctl", *arguments)


def test_every_command_finds_it_and_then_its_folder(cluster):
    earlier = cluster.run_local("mapping", "--out", "out", ranks=1).json["run"]
    pgctl, (_, run, _) = launch(cluster, "--out", "out")
    for name in ([], [run], ["../out/"]):
        status = elsewhere(cluster, "status", *name, "--json").json
        assert (status["run"], status["state"]) == (run, "running")
        assert "mapping" in elsewhere(cluster, "results", *name).stdout
        assert run in elsewhere(cluster, "report", *name).stdout
    assert run in cluster.pgctl("report").stdout
    assert cluster.pgctl("status", "out/result.json", "--json").json["run"] == earlier
    [key] = cluster.folder.glob("tmp/pgstore-state-*/key")
    assert (stat.S_IMODE(key.stat().st_mode), stat.S_IMODE(key.parent.stat().st_mode)) == (
        0o600,
        0o700,
    )
    assert key.read_text().strip() not in pgctl.stderr

    assert f"cancelled run {run}" in elsewhere(cluster, "cancel", "../out").stderr
    assert pgctl.wait() == 3
    assert elsewhere(cluster, "status", run, "--json").json["state"] == "done"
    again = elsewhere(cluster, "cancel", run)
    assert again.status == 0 and "already ended" in again.stderr, again
    assert elsewhere(cluster, "status", "--json").status == 3


def test_a_script_that_names_no_run_still_asks_the_daemon(cluster):
    cluster.start(1)
    stored = cluster.run("mapping").json["run"]
    _, (_, run, _) = launch(cluster)
    assert cluster.status()["run"] == stored and cluster.pgctl("status", "--check").status == 0
    assert run in cluster.pgctl("status").stdout
    assert stored in cluster.pgctl("status", "--server", cluster.daemon.address).stdout
    assert stored in elsewhere(cluster, "report").stdout


@pytest.mark.parametrize("way", ["not saved", "no cache", "shared daemon", "killed"])
def test_the_printed_command_follows_it_to_its_verdict(cluster, way):
    flags = ["--no-save"] if way == "not saved" else []
    if way == "shared daemon":
        flags += ["--server", cluster.start_daemon().address]
    pgctl, words = launch(cluster, *flags, env={"HOME": None} if way == "no cache" else {})
    follower = cluster.start_pgctl(*words, "--json")
    follower.expect(r"soak \(step")
    pgctl.signal(signal.SIGKILL if way == "killed" else signal.SIGINT)
    assert follower.wait() == 0
    result = json.loads(follower.stdout)
    assert (result["run"], result["state"], result["verdict"]) == (words[1], "done", "inconclusive")


def test_on_a_terminal_watch_waits_for_a_run_and_a_script_does_not(cluster):
    assert cluster.pgctl("status", "--watch").status == 3
    screen, terminal = pty.openpty()
    shown = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 65536))
        return text in shown

    command = [BUILD / "pgctl", "status", "--watch"]
    options = {"stdout": terminal, "stderr": terminal, "env": cluster.env | {"TERM": "xterm"}}
    assert subprocess.run([*command, "--check"], timeout=60, check=False, **options).returncode == 3
    follower = subprocess.Popen(command, **options)
    try:
        wait_until(lambda: shows(b"waiting up to"), "the wait")
        pgctl, _ = launch(cluster)
        wait_until(lambda: shows(b"soak"), "the run")
        pgctl.signal(signal.SIGINT)
        wait_until(lambda: shows(b"INCONCLUSIVE") and follower.poll() == 0, "the verdict")
    finally:
        follower.kill()
        follower.wait()
        os.close(screen)
        os.close(terminal)
