"""A worker played in Python that knows every row it sent, and the killing of daemons under it."""

import contextlib
import json
import secrets
import select
import signal
import threading
import time
from collections import Counter

from harness.cluster import findings
from harness.process import BUILD, wait_until
from harness.wire import Control


class LedgerWorker:
    """One rank that sends numbered rows for as long as `busy` is set, and then ends its task. Like
    the real worker, it reconnects, and forgets a message only once that is acknowledged."""

    def __init__(self, cluster, host, pool="default", gpu=None, padding=0, outcome="ok"):
        self.cluster, self.host, self.gpu, self.outcome = cluster, host, gpu, outcome
        self.join = {"worker": secrets.token_hex(8), "host": host, "pool": pool}
        self.padding = "x" * padding
        self.busy = True
        self.rows_sent = self.seq = self.acknowledged = 0
        self.unacknowledged = []
        self._task = self._run = None
        self._stopping = False
        self._thread = threading.Thread(target=self._live)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()

    def _live(self):
        while not self._stopping:
            self._task = None
            with contextlib.suppress(OSError), Control(self.cluster) as control:
                self._serve(control)
            time.sleep(0.01)

    def _serve(self, control):
        def send(message):
            control.send(json.dumps(message).encode() + b"\n")

        send({"type": "join", "backend": "cpu", "ranks": 1, "run": self._run} | self.join)
        for message in self.unacknowledged:
            send(message)
        received = b""
        while not self._stopping:
            if select.select([control.socket], [], [], 0.002)[0]:
                chunk = control.reader.read1()
                if not chunk:
                    return
                *lines, received = (received + chunk).split(b"\n")
                for line in lines:
                    self._hear(json.loads(line), send)
            if self._task and len(self.unacknowledged) < 500:
                self._work(send)

    def _hear(self, message, send):
        if message["type"] == "ack":
            self.acknowledged = message["seq"]
            self.unacknowledged = [m for m in self.unacknowledged if m["seq"] > message["seq"]]
        elif message["type"] == "task":
            self._task = message
            if self._run != message["run"]:
                self._run = message["run"]
                self._report(send, "inventory", data={"devices": [{"uuid": self.gpu}]})
        elif message["type"] == "stop":
            self._task = None
        elif message["type"] in ("beat", "poll"):
            send({"type": "beat", "ranks": []})

    def _report(self, send, kind, **fields):
        self.seq += 1
        place = {"run": self._run, "task": self._task["task"]}
        place["rank"] = self._task["ranks"][0]["rank"]
        self.unacknowledged.append({"type": kind, "seq": self.seq} | place | fields)
        send(self.unacknowledged[-1])

    def _work(self, send):
        self.rows_sent += 1
        last = not self.busy
        table = "collective" if last else "ledger"  # a step passes only with a row of its own table
        self._report(send, "row", table=table, data={"n": self.rows_sent, "pad": self.padding})
        if last:
            self._report(send, "end", status=self.outcome)
            self._task = None

    def check(self, rows):
        """Every row that it sent is among these, once, and in order."""
        stored = [row["data"]["n"] for row in rows if row["host"] == self.host]
        assert stored == list(range(1, self.rows_sent + 1)), (len(stored), self.rows_sent)


def submit(cluster, **fields):
    with Control(cluster) as control:
        reply = control.ask("submit", plan={"steps": [{"probe": "collective"}]}, **fields)
    assert reply["type"] == "reply", reply
    return reply["run"]


def wait_for_result(cluster, run):
    with Control(cluster) as control:
        result = control.ask("status", run=run, hold=80)["result"]
    assert result["state"] == "done", result
    return result


def counts_for_its_step(row):
    """A step's `rows` are its probe's. The other tables come or not, whatever the probe."""
    return row["final"] and row["table"] not in ("log", "counters", "transport")


def read_rows(cluster, run, **fields):
    rows, after = [], 0
    with Control(cluster) as control:
        while after is not None:
            reply = control.ask("rows", run=run, after=after, **fields)
            rows += reply["rows"]
            after = reply.get("next")
    return rows


def _kill_and_restart(cluster, chance):
    cluster.daemon.signal(signal.SIGKILL)
    cluster.daemon.wait()
    if chance.random() < 0.2:
        # Start-up and recovery are moments too. These kills come on top of the counted ones.
        flags = ["--listen", cluster.daemon.address, "--state", cluster.state]
        starting = cluster.spawn(BUILD / "pgstored", *flags)
        time.sleep(chance.uniform(0, 0.03))
        starting.signal(signal.SIGKILL)
        starting.wait()
    cluster.start_daemon()


def _check_real_run(cluster, waiting):
    """Returns how many rows it has. Each step keeps one whole attempt as final."""
    assert waiting.wait() == 0, waiting.stderr + waiting.stdout[-3000:]
    result = json.loads(waiting.stdout)
    assert not findings(result)
    assert all(entry.get("devices") for entry in result["inventory"])
    rows = read_rows(cluster, result["run"])
    assert len({(row["host"], row["seq"]) for row in rows}) == len(rows)
    final = [row for row in rows if counts_for_its_step(row)]
    assert Counter(row["step"] for row in final) == {s["name"]: s["rows"] for s in result["steps"]}
    return len(rows)


def survive_kills(cluster, kills, chance):
    """Kills the daemon at random moments, under two ledger workers in one pool and real workers
    with a waiting `pgctl run` in another. Returns the counts of ledger rows, real runs, and their
    rows."""
    sweep = {"probe": "collective", "max_bytes": 4096, "iters": 2, "samples": 3}
    plan = cluster.plan([{"probe": "mapping"}, sweep, sweep | {"name": "again"}])

    def start_real_run():
        waiting = cluster.start_pgctl("run", plan, "--json", "--expect", "node[1-2]")
        with Control(cluster) as control:
            wait_until(
                lambda: len(control.ask("runs", pool="default", limit=999)["runs"]) > len(runs)
            )
        return waiting

    cluster.start(2)
    runs = []
    with LedgerWorker(cluster, "a", "ledger") as a, LedgerWorker(cluster, "b", "ledger") as b:
        ledger_run = submit(cluster, pool="ledger", expect=2)
        for _ in range(kills):
            if not runs or not runs[-1].running:
                runs.append(start_real_run())
            time.sleep(chance.uniform(0, 1) ** 2)
            _kill_and_restart(cluster, chance)
        a.busy = b.busy = False
        assert not findings(wait_for_result(cluster, ledger_run))
        rows = read_rows(cluster, ledger_run)
        a.check(rows)
        b.check(rows)
    return len(rows), len(runs), sum(_check_real_run(cluster, waiting) for waiting in runs)
