"""pgstored's command line, and runs that share its workers."""

import json
import re
import signal
import socket
import time

import pytest
from harness import BUILD, findings, wait_until
from harness.ledger import LedgerWorker, read_rows, submit, wait_for_result
from harness.wire import Control

ENDLESS = [{"probe": "soak", "duration": "1h", "bytes": 8}]


def test_the_greeting_names_each_port_and_a_command_that_works(cluster):
    flags = ["--torch-listen", "127.0.0.1:0"] * 2 + ["--http", "127.0.0.1:0"]
    lines = cluster.start_daemon(*flags).expect("start a worker.*\n").string.splitlines()
    names = [re.fullmatch(r"(.+) on 127\.0\.0\.1:[1-9]\d*", line)[1] for line in lines[:4]]
    assert names == ["listening", "torch store", "torch store", "http"]

    command = lines[4].partition("with: ")[2]
    unset = {"PGSTORE_SERVER": None, "PGSTORE_KEY_FILE": None}
    cluster.spawn("sh", "-c", f"exec {BUILD}/{command} --backend cpu", env=unset)
    cluster.wait_for_workers(1)
    assert cluster.status()["state"] == "idle"


def test_the_key_may_come_from_standard_input(cluster):
    cluster.start_daemon("--key-file", "-", stdin=cluster.key_file.read_text())
    assert cluster.status()["workers"] == []


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--plan", "check"], "--plan needs --expect"),
        (["--expect", "4"], "--expect needs --plan"),
        (["--plan", "chekc", "--expect", "4"], 'did you mean "check"'),
        (["--plan", "check", "--expect", "0"], "--expect"),
        (["--plan", "check", "--expect", "gpu[1-"], "--expect"),
        (["--plan", "check", "--expect", "4", "--pool", "a\tb"], "pool's name"),
        (["--torch-listen", ":29500"], "both an address and a port"),
        (["--http", "127.0.0.1"], "both an address and a port"),
        (["--torch-allow", "127.0.0.0/8"], "needs --torch-listen"),
        (["--stat", "x"], "--state"),
    ],
)
def test_bad_flags_are_named(cluster, flags, complaint):
    outcome = cluster.call(BUILD / "pgstored", "--listen", "127.0.0.1:0", *flags)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert complaint in outcome.stderr


def test_a_taken_port_leaves_the_state_folder_untouched(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        outcome = cluster.call(BUILD / "pgstored", "--listen", address, "--state", cluster.state)
    assert outcome.status == 2
    assert address in outcome.stderr
    assert outcome.stderr.count("--listen") == 1
    assert not cluster.state.exists()


def test_plan_and_expect_need_no_pgctl_and_outlive_a_restart(cluster):
    flags = ["--plan", "mapping", "--expect", "node[1-2]", "--pool", "job 7"]
    cluster.start_daemon(*flags)
    first = cluster.start_worker("node1", "--once", "--pool", "job 7")
    wait_until(lambda: cluster.status("--pool", "job 7")["reason"] == "waiting for node2")
    waiting = cluster.status("--pool", "job 7")
    assert waiting["state"] == "waiting"

    assert cluster.daemon.stop() == 0
    cluster.start_daemon(*flags)
    second = cluster.start_worker("node2", "--once", "--pool", "job 7")
    assert (first.wait(), second.wait()) == (0, 0)
    result = cluster.status("--pool", "job 7")
    assert (result["run"], result["verdict"]) == (waiting["run"], "pass")


def test_an_absent_host_is_named_and_the_others_are_tested(cluster):
    cluster.start(2)
    outcome = cluster.run("mapping", "--expect", "node[1-3]", "--wait", "200ms")
    assert outcome.status == 1, outcome
    result = outcome.json
    (finding,) = findings(result)
    assert (finding["kind"], finding["hosts"]) == ("absent", ["node3"])
    assert not finding.get("waiting")
    assert (result["tested"], result["exclude"], result["avoid"]) == ("node[1-2]", "", "node3")


def test_runs_queue_for_shared_workers_and_pools_keep_jobs_apart(cluster):
    cluster.start(2)
    cluster.start_worker("node1", "--pool", "other")
    holding = cluster.start_pgctl("run", cluster.plan(ENDLESS), "--expect", "node1")
    wait_until(lambda: cluster.status()["state"] == "running")
    held = cluster.status()["run"]
    assert cluster.run("mapping", "--expect", "node2").status == 0
    assert cluster.run("mapping", "--expect", "node1", "--pool", "other").status == 0

    queued = cluster.start_pgctl("run", "mapping", "--json")
    wait_until(lambda: cluster.status()["reason"] == f"queued behind run {held}")
    assert cluster.pgctl("cancel", held).status == 0
    assert (holding.wait(), queued.wait()) == (3, 0)
    assert json.loads(queued.stdout)["tested"] == "node[1-2]"


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [6, 22])
def test_a_daemon_that_was_stopped_blames_nobody(cluster, seconds):
    """After 20 s the workers hang up."""
    cluster.start(2)
    waiting = cluster.start_pgctl("run", "soak", "--set", "soak.duration=8s")
    wait_until(lambda: cluster.status().get("progress", {}).get("fraction"))
    cluster.daemon.signal(signal.SIGSTOP)
    time.sleep(seconds)
    cluster.daemon.signal(signal.SIGCONT)
    assert waiting.wait() == 0, waiting.stdout
    assert ("starts again" in cluster.daemon.stderr) == (seconds > 20)
    assert "stopped answering" not in cluster.daemon.stderr


def test_a_part_has_a_record_and_a_gpu_keeps_its_own_when_it_moves(cluster):
    cluster.start_daemon()

    def run_on(pool, *workers):
        with LedgerWorker(cluster, *workers[0]) as a, LedgerWorker(cluster, *workers[1]) as b:
            a.busy = b.busy = False
            return wait_for_result(cluster, submit(cluster, pool=pool, expect=2))["run"]

    bad = run_on("p", ("a", "p", "GPU-1", 0, "died"), ("b", "p", "GPU-2"))
    moved = run_on("q", ("c", "q", "GPU-1"), ("a", "q", "GPU-3"))
    absent = wait_for_result(cluster, submit(cluster, expect=["z"], wait=0))["run"]

    def record(**part):
        with Control(cluster) as control:
            runs = control.ask("runs", **part)["runs"]
        return [(run["run"], [finding["kind"] for finding in run["findings"]]) for run in runs]

    assert record(host="a") == record(gpu="gpu-1") == [(moved, []), (bad, ["dead"])]
    assert record(host="b") == record(gpu="GPU-2") == [(bad, [])]
    assert record(host="z") == [(absent, ["absent"])]
    assert record(host="a", pool="p") == record(host="a", gpu="GPU-1") == [(bad, ["dead"])]
    assert record(gpu="' OR 1 --") == record(pool="' OR 1 --") == record(gpu="") == []
    assert record(limit=1) == [(absent, ["absent"])]


def test_rows_come_in_pages_and_by_step(cluster):
    cluster.start_daemon()
    with LedgerWorker(cluster, "a", padding=100_000) as worker:
        run = submit(cluster, expect=1)
        wait_until(lambda: worker.acknowledged > 30)
        worker.busy = False
        wait_for_result(cluster, run)
    with Control(cluster) as control:
        assert "next" in control.ask("rows", run=run)
    worker.check(read_rows(cluster, run, step="collective"))
    assert read_rows(cluster, run, step="other") == []
