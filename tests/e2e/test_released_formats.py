"""State and --out folders that released programs wrote. Every later release must open them."""

import csv
import json
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest
from harness import ROOT, findings, step
from harness.ledger import LedgerWorker, read_rows, wait_for_result

FIXTURES = ROOT / "tests/e2e/fixtures/0.1.0"


class StoredRun:
    """What the released daemon left of a pool's run."""

    def __init__(self, pool):
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript((FIXTURES / "state.sql").read_text())
            number, self.name, *documents = database.execute(
                "SELECT id, name, checkpoint, lineup, result FROM runs WHERE pool = ?", [pool]
            ).fetchone()
            messages = database.execute("SELECT message FROM rows WHERE run = ?", [number])
            self.rows = [json.loads(message) for (message,) in messages]
            self.last_seq = dict(database.execute("SELECT id, seq FROM workers"))
        self.checkpoint, self.lineup, self.result = (json.loads(d or "null") for d in documents)


class ReturningWorker(LedgerWorker):
    """A member of the stored run, under its old id. It answers each task with a healthy soak."""

    def __init__(self, cluster, run, member):
        super().__init__(cluster, member["host"], member["pool"])
        self.join["worker"], self._run = member["worker"], run.name
        self.seq = run.last_seq[member["worker"]]
        self.soak = next(row["data"] for row in run.rows if row["table"] == "soak")
        self.tasks = []

    def _work(self, send):
        self.tasks.append(self._task)
        place = {"rank": self._task["ranks"][0]["rank"], "host": self.host}
        self._report(send, "row", table="soak", data=self.soak | place)
        self._report(send, "end", status="ok")
        self._task = None


@pytest.fixture
def released(cluster):
    """A daemon on the released state, beside a copy of the released --out folder."""
    shutil.copytree(FIXTURES / "out", cluster.folder / "saved/out")
    cluster.state.mkdir()
    with closing(sqlite3.connect(cluster.state / "pgstore.db")) as database:
        database.executescript((FIXTURES / "state.sql").read_text())
    cluster.start_daemon()
    return cluster


def holds(whole, part):
    """Later releases may add fields, at any depth."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def finish(cluster, run):
    """Returns the result, which has all that the run had before, and each host's tasks."""
    with ExitStack() as stack:
        members = run.lineup["members"]
        workers = [stack.enter_context(ReturningWorker(cluster, run, m)) for m in members]
        result = wait_for_result(cluster, run.name)

    assert (result["verdict"], result["reason"]) == ("fail", None)
    for earlier in run.checkpoint["steps"]:
        assert holds(step(result, earlier["name"]), earlier)
    assert [step(result, name)["verdict"] for name in ("long", "last")] == ["pass", "pass"]
    entries = run.checkpoint["findings"]["entries"]
    for earlier in [entry["wording"] for entry in entries] + run.lineup["findings"]:
        (now,) = findings(result, earlier["kind"])
        assert holds(now, earlier)
    rows = read_rows(cluster, run.name)
    assert [row["data"] for row in rows[: len(run.rows)]] == [row["data"] for row in run.rows]
    return result, {worker.host: worker.tasks for worker in workers if worker.tasks}


def test_a_run_in_flight_keeps_its_findings_and_leaves_the_same_ranks_out(released):
    result, tasks = finish(released, StoredRun("hosts"))

    assert {f["kind"]: (f["hosts"], f["ranks"], f["waiting"]) for f in findings(result)} == {
        "broken_host": (["node6"], [5], "0-4,6"),
        "broken_path": (["node1", "node2"], [0, 1], "2-6"),
        "dead": (["node3"], [2], "0,3-4,6"),
        "absent": (["node8"], [], "0-6"),
    }
    # One end of the broken path stays out too.
    assert set(tasks) - {"node4", "node5", "node7"} in ({"node1"}, {"node2"})
    assert [[task["step"] for task in given] for given in tasks.values()] == [["long", "last"]] * 4
    # The absent host and the dead one are not asked about.
    assert result["exclude"] in ("node6", "node[3,6]", "node[6,8]", "node[3,6,8]")
    assert result["untested"] == "node8"


def test_a_run_in_flight_keeps_its_workaround(released):
    result, tasks = finish(released, StoredRun("cure"))

    assert [(f["kind"], f["cure"]) for f in findings(result)] == [("config", "NCCL_P2P_DISABLE=1")]
    assert result["exclude"] == ""
    for host in ("node9", "node10"):
        given = [(task["step"], task["env"].get("NCCL_P2P_DISABLE")) for task in tasks[host]]
        assert given == [("long", "1"), ("last", "1")]


@pytest.fixture(params=["state", "out"])
def finished(request):
    """How pgctl is told of the finished run."""
    return StoredRun("finished").name if request.param == "state" else "saved/out"


def output(cluster, *arguments):
    outcome = cluster.pgctl(*arguments)
    assert outcome.status == 0, outcome
    return outcome.stdout


def test_a_finished_run_is_shown_as_it_was_stored(released, finished):
    result = released.status(finished)
    result.pop("workers", None)  # a daemon adds those that are connected now
    assert result == StoredRun("finished").result
    assert result == json.loads((FIXTURES / "out/result.json").read_text())
    assert (result["verdict"], result["exclude"]) == ("fail", "node[2,5]")
    assert released.pgctl("status", finished, "--check").status == 1
    for command in ("status", "report"):
        shown = output(released, command, finished)
        for text in ("corrupt", "absent", "node[2,5]", "offset 86"):
            assert text in shown, command


def test_its_rows_and_tables_are_read(released, finished):
    rows = output(released, "results", finished, "--format", "jsonl").splitlines()
    stored = (FIXTURES / "out/rows.jsonl").read_text().splitlines()
    assert holds(list(map(json.loads, rows)), list(map(json.loads, stored)))

    table = output(released, "results", finished, "--table", "mapping", "--format", "csv")
    stored = (FIXTURES / "out/mapping.csv").read_text()
    assert holds(*(list(csv.DictReader(text.splitlines())) for text in (table, stored)))
    assert "all_reduce" in output(released, "results", finished)


@pytest.mark.parametrize("where", [("--pool", "finished"), ("saved",)])
def test_it_is_listed_with_what_was_found_on_a_host(released, where):
    (run,) = json.loads(output(released, "runs", *where, "--host", "node2", "--json"))
    assert (run["run"], run["verdict"]) == (StoredRun("finished").name, "fail")
    assert [finding["kind"] for finding in run["findings"]] == ["corrupt"]


def test_it_can_be_compared_and_be_a_baseline(released, finished):
    stored = StoredRun("finished")
    comparison = json.loads(output(released, "compare", finished, "saved/out", "--json"))
    assert (comparison["verdict"], comparison["compared"]) == ("pass", 3)

    # Its plan again, as it was stored. Whether this machine is slower is left open.
    released.start(4)
    outcome = released.run(stored.result["plan"], "--baseline", finished)
    assert outcome.status in (0, 1), outcome
    assert (outcome.json["baseline"], outcome.json["reason"]) == (stored.name, None)
