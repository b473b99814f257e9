"""Requests and replies too large for one turn of the daemon: each is refused, or comes in parts."""

import contextlib
import json
import random
import socket

from harness import BUILD, SANITIZED
from harness.ledger import LedgerWorker, submit, wait_for_result
from harness.wire import Control, Op, Store, request, start_torch_daemon

MIB = 1 << 20
PLAN = {"steps": [{"probe": "mapping"}]}


def many_hosts(count, stem="n"):
    return [f"{stem}{n}x{n}" for n in range(count)]


def test_a_line_of_too_many_values_is_refused_before_it_costs_memory(cluster):
    cluster.start_daemon()
    with Control(cluster) as control:
        control.send(b'{"type":"status","x":[' + b"0," * (15 * MIB) + b"0]}\n")
        assert "values, and the limit is 524288" in json.loads(control.reader.readline())["error"]
    assert SANITIZED or cluster.daemon.peak_memory < 128 * MIB
    with Control(cluster) as control:
        assert control.ask("status", x=[0] * 500_000)["type"] == "reply"


def test_waiting_runs_cannot_take_all_memory(cluster):
    cluster.start_daemon()
    padded = {"plan": PLAN, "padding": "x" * 30 * MIB}
    with Control(cluster) as control:
        replies = [control.ask("submit", **padded) for _ in range(9)]
        assert [reply["type"] for reply in replies] == ["reply"] * 8 + ["error"]
        assert "limit of 256 MiB" in replies[-1]["error"]
        control.ask("cancel")
        assert control.ask("submit", **padded)["type"] == "reply"


def test_runs_that_wait_for_many_hosts_hold_up_no_later_one(cluster):
    cluster.start(1)
    with Control(cluster) as control:
        for _ in range(3):
            control.ask("submit", plan=PLAN, pool="other", expect=many_hosts(20_000))
    assert cluster.run("mapping").status == 0


def test_a_long_history_comes_whole_and_in_order(cluster):
    cluster.start_daemon()
    hosts = many_hosts(3000, "n" * 200)
    with Control(cluster) as control:
        runs = [control.ask("submit", plan=PLAN, expect=hosts, wait=0)["run"] for _ in range(5)]
        wait_for_result(cluster, runs[-1])
        assert "next" in control.ask("runs")
    for flags, count in ([], 5), (["--limit", "4"], 4), (["--host", hosts[7]], 5):
        listed = cluster.pgctl("runs", "--json", *flags).json
        assert [run["run"] for run in listed] == runs[::-1][:count]


def test_a_long_value_comes_whole(cluster):
    (port,) = start_torch_daemon(cluster)
    pieces = [random.Random(n).randbytes(4 * MIB).hex().encode() for n in range(3)]
    with Store(port) as client:
        for piece in pieces:
            client.tell(Op.APPEND, "/long", piece)
        client.sync()
        whole = cluster.pgctl("store", "get", "long").stdout.encode() == b"".join(pieces)
    assert whole


def fill(client, batches):
    for batch in range(batches):
        pairs = (part for n in range(100_000) for part in (f"/old/{batch}/{n}", ""))
        client.tell(Op.MULTI_SET, 100_000, *pairs)
    client.sync()


def test_the_next_job_sees_none_of_a_large_job_s_keys(cluster):
    (port,) = start_torch_daemon(cluster)
    with Store(port) as old, Store(port, pid=2) as new:
        old.set("/torchelastic/x", "")
        fill(old, 6)
        old.socket.shutdown(socket.SHUT_WR)
        old.rest()
        new.set("/old/0/0", "mine")
        assert new.keys() == ["/old/0/0"] and new.get("/old/0/0") == b"mine"


def test_a_long_queue_is_deleted_whole(cluster):
    (port,) = start_torch_daemon(cluster)
    with Store(port) as client:
        client.send(request(Op.QUEUE_PUSH, "/queue", "item") * 400_000)
        client.sync()
        assert cluster.pgctl("store", "delete", "queue").status == 0
        client.tell(Op.QUEUE_LEN, "/queue")
        assert client.number() == 0


def test_a_table_with_a_figure_for_each_of_many_ranks_is_whole(cluster):
    cluster.start_daemon()
    steps = [{"probe": "collective", "name": name} for name in ("first", "second")]
    with Control(cluster) as control:
        run = control.ask("submit", plan={"steps": steps}, expect=2400)["run"]
    fleet = ["--port", cluster.daemon.port, "--hosts", 300, "--stores", 300]
    assert cluster.call(BUILD / "tests/bench/fleet_load", *fleet).status == 0
    result = wait_for_result(cluster, run)
    for step in result["steps"]:
        ranks = [f["rank"] for f in step["figures"] if f["table"] == "collective_ranks"]
        assert ranks == list(range(2400)) and step["figures"][0]["table"] == "collective_summary"
    assert [len(entry["devices"]) for entry in result["inventory"]] == [8] * 300


def test_a_large_space_is_cleared_whole_and_only_by_its_prefix(cluster):
    (port,) = start_torch_daemon(cluster)
    with Store(port) as client:
        client.set("/kept", "")
        fill(client, 3)
        assert cluster.pgctl("store", "clear", "old/").stdout == "Removed 300000 keys.\n"
        assert client.keys() == ["/kept"]


def test_host_names_have_a_limit_together(cluster):
    cluster.start_daemon()
    with Control(cluster) as control:
        reply = control.ask("submit", plan=PLAN, expect=many_hosts(20_000, "n" * 240))
    assert "over the limit of 4 MiB" in reply["error"]


def test_more_failed_hosts_than_reasons_are_kept_still_give_a_verdict(cluster):
    failed = "srun: error: n[1-5000]: tasks 1-5000: Exited with exit code 127"
    launcher = f"sh -c 'echo {failed} >&2; exec \"$@\"' sh"
    flags = ["--launcher", launcher, "--listen", "127.0.0.1", "--expect", "n[1-5000],good"]
    task = {"SLURMD_NODENAME": "good", "RANK": 0, "WORLD_SIZE": 5001, "LOCAL_RANK": 0}
    outcome = cluster.run("mapping", *flags, *cluster.worker_flags(), env=task)
    assert outcome.status == 1 and "reasons of the first 4096" in outcome.stderr, outcome
    assert (outcome.json["untested"], outcome.json["exclude"]) == ("n[1-5000]", "")


def test_a_result_beyond_the_limit_on_unread_replies_is_still_sent(cluster):
    cluster.start_daemon()
    with contextlib.ExitStack() as stack:
        for number in range(18):
            worker = LedgerWorker(cluster, f"n{number}", gpu="x" * (4 * MIB - 1000))
            worker.busy = False
            stack.enter_context(worker)
        result = wait_for_result(cluster, submit(cluster, expect=18))
    assert sum(len(entry["devices"][0]["uuid"]) for entry in result["inventory"]) > 64 * MIB
