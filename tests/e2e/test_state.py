"""The state folder: what survives, what is refused, and what is left alone."""

import os
import random
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import BUILD, ROOT, wait_until
from harness.ledger import LedgerWorker, read_rows, submit, survive_kills, wait_for_result
from harness.standins import after, with_nfs_at
from harness.wire import Control

FORMAT_1 = ROOT / "tests/e2e/fixtures/format1.sql"


def execute(cluster, script):
    cluster.state.mkdir(exist_ok=True)
    with closing(sqlite3.connect(cluster.state / "pgstore.db")) as database:
        database.executescript(script)


def contents(cluster):
    files = (cluster.state / name for name in ("pgstore.db", "pgstore.db-wal"))
    return [path.read_bytes() if path.exists() else b"" for path in files]


def refusal(cluster, prefix=(), **options):
    flags = ["--listen", "127.0.0.1:0", "--state", cluster.state]
    outcome = cluster.call(*prefix, BUILD / "pgstored", *flags, **options)
    assert (outcome.status, outcome.stdout) == (2, ""), outcome
    assert str(cluster.state) in outcome.stderr
    return outcome.stderr


def short_run(cluster, **worker_options):
    with LedgerWorker(cluster, "a", **worker_options) as worker:
        worker.busy = False
        return wait_for_result(cluster, submit(cluster, expect=["a"]))["run"]


def test_no_row_is_lost_or_doubled_by_a_kill(cluster):
    survive_kills(cluster, 4, random.Random(1))


@pytest.mark.slow
def test_nor_by_many(cluster):
    survive_kills(cluster, 30, random.Random(2))


def test_format_1_is_read_and_its_interrupted_run_taken_up(cluster):
    execute(cluster, FORMAT_1.read_text())
    cluster.start_daemon()
    with Control(cluster) as control:
        interrupted, finished = (run["run"] for run in control.ask("runs")["runs"])
        assert [run["run"] for run in control.ask("runs", gpu="GPU-1")["runs"]] == [finished]
    result = cluster.status(finished)
    assert (result["verdict"], result["tested"]) == ("pass", "a")
    assert [row["data"]["n"] for row in read_rows(cluster, finished)] == [1]

    worker = LedgerWorker(cluster, "a")
    worker.join["worker"], worker.seq, worker.busy = "w2", 100, False
    with worker:
        result = wait_for_result(cluster, interrupted)
    assert (result["verdict"], result["tested"], result["untested"]) == ("pass", "a", "")
    assert [(done["verdict"], done["rows"]) for done in result["steps"]] == [("pass", 1)]
    assert [(f["kind"], f["severity"]) for f in result["findings"]] == [("unjudged", "note")]
    rows = read_rows(cluster, interrupted)
    assert [(row["attempt"], row["final"]) for row in rows] == [(1, False), (2, True)]


def test_a_second_daemon_is_turned_away(cluster):
    cluster.start_daemon()
    assert f"another pgstored (process {cluster.daemon.pid})" in refusal(cluster)
    short_run(cluster)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGE = {
    "newer": (lambda cluster, path: execute(cluster, "PRAGMA user_version = 99"), "format 99"),
    "foreign": (lambda cluster, path: execute(cluster, "PRAGMA application_id = 1"), "not a pgs"),
    "header": (lambda cluster, path: overwrite(path, 0, b"not a database"), "is damaged"),
    "page": (lambda cluster, path: overwrite(path, 5 * 4096, b"\xff" * 8192), "is damaged"),
    "cut short": (lambda cluster, path: os.truncate(path, 3 * 4096), "is damaged"),
    "only a log": (lambda cluster, path: path.rename(f"{path}-wal"), "is damaged"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_database_that_cannot_be_used_is_left_as_it_is(cluster, name):
    harm, complaint = DAMAGE[name]
    execute(cluster, FORMAT_1.read_text() + "PRAGMA journal_mode = WAL;")
    harm(cluster, cluster.state / "pgstore.db")
    before = contents(cluster)
    assert complaint in refusal(cluster)
    assert contents(cluster) == before


@pytest.mark.parametrize("part", ["", "/pgstore.db"])
def test_what_cannot_be_written_is_named(net_cluster, part):
    execute(net_cluster, FORMAT_1.read_text())
    before, path = contents(net_cluster), f"{net_cluster.state}{part}"
    said = refusal(net_cluster, after(f"mount --bind -o ro {path} {path}"))
    assert "cannot write" in said
    assert "read-only" in said.lower()
    assert contents(net_cluster) == before


def test_nfs_is_refused_and_is_never_the_default(net_cluster):
    cluster = net_cluster
    on_nfs = with_nfs_at(cluster, cluster.folder)
    assert "is on NFS" in refusal(cluster, env=on_nfs)
    assert not cluster.state.exists()

    private_tmp = after(f"mount --bind {cluster.folder / 'tmp'} /var/tmp")
    daemon = cluster.spawn(*private_tmp, BUILD / "pgstored", "--listen", "127.0.0.1:0", env=on_nfs)
    daemon.expect("^listening on")
    assert (cluster.folder / f"tmp/pgstore-{os.geteuid()}/pgstore.db").exists()


def fill(path):
    with pytest.raises(OSError, match="No space"):
        path.write_bytes(bytes(32 << 20))


@pytest.mark.parametrize("has_database", [False, True])
def test_a_disk_that_is_full_at_the_start_is_named(net_cluster, has_database):
    cluster = net_cluster
    execute(cluster, FORMAT_1.read_text() + "PRAGMA journal_mode = WAL;")
    saved = (cluster.state / "pgstore.db").rename(cluster.folder / "pgstore.db")
    script = [
        f"mount -t tmpfs -o size=1m none {cluster.state}",
        f"cp {saved} {cluster.state}" if has_database else "",
        f"! cat /dev/zero > {cluster.state}/ballast 2> /dev/null",
    ]
    assert "the disk is full" in refusal(cluster, after("\n".join(script)))


def test_a_full_disk_holds_a_run_up_and_loses_nothing(net_cluster):
    cluster = net_cluster
    cluster.state.mkdir()
    daemon = cluster.start_daemon(prefix=after(f"mount -t tmpfs -o size=32m none {cluster.state}"))
    ballast = Path(f"/proc/{daemon.pid}/root{cluster.state}/ballast")
    with LedgerWorker(cluster, "a", padding=1000) as worker:
        run = submit(cluster, expect=1)
        wait_until(lambda: worker.acknowledged)
        fill(ballast)
        wait_until(lambda: "the disk is full" in (cluster.status()["reason"] or ""))
        assert "the disk is full" in daemon.stderr
        refused = cluster.pgctl("run", "mapping")
        assert refused.status != 0
        assert "the disk is full" in refused.stderr

        ballast.unlink()
        daemon.expect("can be written again")
        worker.busy = False
        assert wait_for_result(cluster, run)["verdict"] == "pass"
    worker.check(read_rows(cluster, run))


def test_pruning_removes_only_old_finished_runs_and_gives_the_space_back(cluster):
    cluster.start_daemon()
    unfinished = submit(cluster, pool="empty", expect=1)
    old = short_run(cluster, padding=2_000_000)
    new = short_run(cluster)
    with Control(cluster) as control:
        assert control.ask("prune", older_than=3600)["removed"] == 0
        assert control.ask("prune", keep=1)["removed"] == 1
        assert [run["run"] for run in control.ask("runs")["runs"]] == [new, unfinished]
        assert "no run" in control.ask("rows", run=old)["error"]
    assert len(read_rows(cluster, new)) == 1
    cluster.daemon.signal(signal.SIGTERM)
    assert cluster.daemon.wait() == 0
    assert sum(map(len, contents(cluster))) < 200_000
