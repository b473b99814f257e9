"""What a watcher reports of a job, under a wrapper and beside a standing worker."""

import contextlib
import fcntl
import os
import pwd
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, alive, wait_until
from harness.jobs import PLUGIN, PLUGIN_VARIABLES, Fault, Job
from harness.process import proc_file
from harness.standins import on_old_kernel

PGWORKER = BUILD / "pgworker"
IDLE = "while :; do sleep 0.1; done"


def wrap(cluster, *command, **options):
    return cluster.spawn(PGWORKER, "--job", "j", "--", *command, **options)


def wrap_python(cluster, script, **env):
    return wrap(cluster, sys.executable, "-S", "-c", script, env={"RANK": 0} | env)


def at_work(ranks, count=2):
    return all(ranks[rank]["communicators"][0]["collectives"] for rank in range(count))


def test_a_job_is_reported_from_start_to_end(cluster, recorder):
    job = Job(cluster, shape="grid")
    wrapper = wrap(cluster, *job.command())
    pids = job.wait_until_running(wrapper)
    ranks = recorder.ranks(lambda r: all(r[i]["communicators"][-1]["quickest"] for i in range(4)))
    assert [ranks[rank]["pid"] for rank in range(4)] == pids
    assert len({use["name"] for rank in ranks.values() for use in rank["communicators"]}) >= 4
    job.finish()
    assert wrapper.wait() == 0 and "pgworker" not in wrapper.stderr
    last = recorder.report(lambda report: report.get("ended"))
    assert [rank["life"] for rank in last["ranks"]] == ["exited"] * 4 and last["exit_status"] == 0
    assert {rank["id"] for rank in last["ranks"]} == {rank["id"] for rank in ranks.values()}


def test_orders_are_followed_until_the_daemon_is_lost(cluster, recorder):
    wrap(cluster, *Job(cluster, ranks=2).command())
    rank = recorder.ranks(at_work)[1]
    wanted = [{"id": rank["id"], "communicator": rank["communicators"][0]["name"]}]
    recorder.tell("order", job="j", trace=wanted)
    for _ in range(2):
        ranks = recorder.ranks(lambda r: r[1]["communicators"][0]["trace"], fresh=True)
    assert "trace" not in ranks[0]["communicators"][0]
    recorder.hang_up()
    wait_until(lambda: len(recorder.of_type("watcher")) == 2, "it to connect again")
    assert "trace" not in recorder.ranks(at_work, fresh=True)[1]["communicators"][0]
    assert len({greeting["watcher"] for greeting in recorder.of_type("watcher")}) == 1


@pytest.mark.parametrize("old_kernel", [False, True])
def test_stops_and_deaths_are_seen_in_order(cluster, recorder, old_kernel):
    job = Job(cluster, ranks=2)
    env = on_old_kernel(cluster) if old_kernel else {}
    pids = job.wait_until_running(wrap(cluster, *job.command(), env=env))
    os.kill(pids[1], signal.SIGSTOP)
    ranks = recorder.ranks(
        lambda r: r[1]["life"] == "stopped" and r[0]["groups"] and r[1]["groups"]
    )
    assert ranks[1]["process"] == "is stopped by a signal"
    os.kill(pids[1], signal.SIGKILL)
    recorder.ranks(lambda r: r[1]["life"] == "killed")
    os.kill(pids[0], signal.SIGKILL)
    ranks = recorder.ranks(lambda r: r[0]["life"] == "killed")
    assert ranks[1]["gone_for"] > ranks[0].get("gone_for", 0) and ranks[1]["groups"]


@pytest.mark.parametrize("log", [{}, {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "log.%h.%p"}])
def test_a_rank_that_has_not_reached_nccl_keeps_its_id(cluster, recorder, log):
    job = Job(cluster, ranks=2, faults=[Fault(1, "no-init")])
    wrap(cluster, *job.command(), env=log | {"RANK": 1})  # the launcher's own is the host's number
    before = recorder.ranks(lambda r: r[0]["joining"] and r[1]["groups"] == [])
    assert (before[0]["joining"]["size"], before[0]["joining"]["rank"]) == (2, 0)
    assert "joining" not in before[1] and len(recorder.report(fresh=True)["ranks"]) == 2
    job.release()
    after = recorder.ranks(lambda r: at_work(r) and "joining" not in r[0])
    assert [after[rank]["id"] for rank in (0, 1)] == [before[rank]["id"] for rank in (0, 1)]


def test_a_script_stands_for_its_rank_until_its_child_reaches_nccl(cluster, recorder):
    job = Job(cluster, ranks=2, faults=[Fault(0, "kill")])
    script = f'until [ -e go ]; do sleep 0.05; done; "$@"; {IDLE}'
    launcher = job.command()[: -len(job.rank_command())]
    wrapper = wrap(cluster, *launcher, "sh", "-c", script, "sh", *job.rank_command())
    before = recorder.ranks(lambda r: r[0] and r[1])
    (cluster.folder / "go").touch()
    pids = job.wait_until_running(wrapper)
    after = recorder.ranks(at_work)
    assert after[0]["id"] == before[0]["id"] and after[0]["pid"] == pids[0] != before[0]["pid"]
    job.strike()
    recorder.ranks(lambda r: r[0]["life"] == "killed" and r[0]["gone_for"] > 1.5e6)
    assert len(recorder.report(fresh=True)["ranks"]) == 2


def test_a_process_with_several_gpus_has_several_ranks(cluster, recorder):
    wrap(cluster, *Job(cluster, ranks=2, gpus_per_process=2).command())
    report = recorder.report(lambda r: sum(bool(k["communicators"]) for k in r["ranks"]) == 2)
    assert {rank["communicators"][0].get("rank", 0) for rank in report["ranks"]} == {0, 1}
    assert len({rank["id"] for rank in report["ranks"]}) == 2


@pytest.mark.parametrize(("version", "notice"), [("2.21.5", "2.21.5"), ("2.28.9", "without the")])
def test_nccl_without_the_plugin_is_said_to_be_unseen(cluster, recorder, version, notice):
    init = "ncclCommInitRank comm 0x5 rank 0 nranks 2 cudaDev 0 busId 2b000 commId 0xab - Init"
    lines = f"'NCCL version {version}+cuda12.4' '{init} START' '{init} COMPLETE'"
    script = f"printf 'h:1:1 [0] NCCL INFO %s\\n' {lines} >${{NCCL_DEBUG_FILE%/*}}/$$; {IDLE}"
    wrapper = wrap(cluster, "sh", "-c", script)
    report = recorder.report(lambda report: report.get("notices"))
    assert notice in report["notices"][0] and report["ranks"][0]["sight"] == "nothing"
    wrapper.expect(notice)


def test_a_main_thread_that_leaves_alone_is_no_death(cluster, recorder):
    script = "import ctypes, threading, time\n"
    script += "threading.Thread(target=time.sleep, args=[600]).start(); time.sleep(1)\n"
    wrap_python(cluster, script + "ctypes.CDLL(None).pthread_exit(0)")
    rank = recorder.ranks(lambda r: "lost its main thread" in r[0]["process"])[0]
    assert "life" not in rank


def test_writing_a_file_is_work_and_using_a_socket_is_not(cluster, recorder):
    script = """
import os, socket, time
a, b = socket.socketpair()
while not os.path.exists("go"):
    a.send(bytes(65536)); b.recv(65536); time.sleep(0.002)
with open("checkpoint", "wb", 0) as file:
    while True:
        file.seek(0); file.write(bytes(1 << 20)); time.sleep(0.02)
"""
    wrap_python(cluster, script)
    rank = recorder.ranks(lambda r: r[0]["still_for"] > 4.5e6 and "working" not in r[0])[0]
    assert "of a CPU" in rank["process"]
    (cluster.folder / "go").touch()
    recorder.ranks(lambda r: r[0]["working"], fresh=True)


def test_a_stack_comes_when_it_is_asked_for(cluster, recorder):
    spy = cluster.folder / "py-spy"
    spy.write_text(
        '#!/bin/sh\necho "Process $4: python --token hunter2hunter2"\n'
        'echo "Thread $4 (idle): \\"MainThread\\""; echo "    $1$2$3 (hunter2hunter2/train.py:7)"\n'
    )
    spy.chmod(0o755)
    path = f"{cluster.folder}:{os.environ['PATH']}"
    wrap_python(cluster, "import time; time.sleep(600)", PATH=path, HF_TOKEN="hunter2hunter2")
    rank = recorder.ranks(lambda r: r[0]["process"])[0]
    assert "stack" not in rank
    recorder.tell("order", job="j", inspect=[rank["id"]])
    stack = recorder.ranks(lambda r: r[0]["stack"])[0]["stack"]
    assert f"Thread {rank['pid']}" in stack and "dump--nonblocking--pid" in stack
    assert "hunter2" not in stack


def test_only_the_xids_since_the_job_began_are_reported(cluster, recorder):
    log = cluster.folder / "kern.log"
    line = "kernel: NVRM: Xid (PCI:0000:2b:00): {}, pid=1, an error\n"
    log.write_text(line.format(48))
    wrap(cluster, "sleep", "600", env={"PGSTORE_KERNEL_LOG": log})

    def logged():
        with log.open("a") as file:
            file.write(line.format(79))
        return recorder.report(fresh=True).get("xids")

    assert [xid["xid"] for xid in wait_until(logged, "an Xid")] == [79]


def start_standing(cluster, name="node1"):
    worker = cluster.start_worker(name)
    worker.expect("watching the jobs that report to")
    return worker


def start_job(cluster, name, **env):
    job = Job(cluster, ranks=2, run_id=name)
    job.wait_until_running(cluster.spawn(*job.command(), env=PLUGIN_VARIABLES | env))
    return job


def test_a_standing_worker_watches_jobs_until_they_end(cluster, recorder):
    worker = start_standing(cluster)
    cluster.start_worker("node2").expect("jobs are not watched by this worker: cannot listen")
    first = start_job(cluster, "first")
    start_job(cluster, "../bad")
    report = recorder.report(lambda report: report["job"] == "first" and len(report["ranks"]) == 2)
    assert report["user"] == pwd.getpwuid(os.geteuid()).pw_name
    recorder.report(lambda report: report["job"].startswith("node1-"))
    first.finish()
    assert recorder.report(lambda report: report.get("ended"))["job"] == "first"
    family = worker.descendants()
    worker.signal(signal.SIGKILL)
    wait_until(lambda: recorder.of_type("leave") and not any(map(alive, family)), "it to leave")


def test_a_new_watcher_adopts_the_boards_that_were_meant_for_it(cluster, recorder):
    start_job(cluster, "elsewhere", PGSTORE_WATCH_SOCKET=f"{cluster.folder}/other")
    start_job(cluster, "wrapped", PGSTORE_WRAPPED=1)
    start_job(cluster, "early")
    worker = start_standing(cluster)
    before = recorder.ranks(at_work)
    os.kill(worker.descendants("pgworker-jobs")[0], signal.SIGKILL)
    wait_until(lambda: len(recorder.of_type("watcher")) == 2, "another watcher")
    assert recorder.ranks(at_work, fresh=True)[1]["id"] == before[1]["id"]
    assert len({greeting["watcher"] for greeting in recorder.of_type("watcher")}) == 1
    assert {report["job"] for report in recorder.of_type("job")} == {"early"}
    worker.stop()
    wait_until(lambda: len(recorder.of_type("leave")) == 2, "a leave for each watcher")


def test_a_stopped_watcher_still_leaves_with_its_worker(cluster, recorder):
    worker = start_standing(cluster)
    start_job(cluster, "first")
    recorder.ranks(at_work)
    watcher = worker.descendants("pgworker-jobs")[0]
    os.kill(watcher, signal.SIGSTOP)
    wait_until(lambda: "(stopped)" in proc_file(watcher, "status"), "it to stop")
    worker.signal(signal.SIGTERM)
    wait_until(lambda: recorder.of_type("leave") and not alive(watcher), "it to leave")
    wait_until(lambda: not worker.running, "the worker to go")


@pytest.mark.parametrize("flag", ["--no-watch", "--once"])
def test_some_workers_have_no_watcher(cluster, recorder, flag):
    worker = cluster.start_worker("node1", flag)
    worker.expect("joined")
    assert not worker.descendants()


def connect(cluster):
    caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    caller.connect(cluster.env["PGSTORE_WATCH_SOCKET"].replace("@", "\0"))
    return caller


def test_what_is_no_board_leaves_nothing_behind(cluster, recorder):
    worker = start_standing(cluster)
    held = Path(f"/proc/{worker.descendants('pgworker-jobs')[0]}/fd")
    with contextlib.ExitStack() as stack, open(os.devnull) as null:
        for _ in range(100):
            stack.enter_context(connect(cluster))
        for count in (1, 2, 200):
            with connect(cluster) as caller:
                socket.send_fds(caller, [b"x"], [null.fileno()] * count)
        wait_until(lambda: worker.stderr.count("what it sent is no board") == 3, "three refusals")
        wait_until(lambda: len(list(held.iterdir())) < 50, "the descriptors to be closed")
        start_job(cluster, "sound")
        recorder.ranks(at_work)


def test_a_board_of_another_release_is_a_notice(cluster, recorder):
    start_standing(cluster)
    with connect(cluster) as caller, open(os.memfd_create("pgstore-board", 3), "wb") as board:
        board.truncate(4096)
        fcntl.fcntl(board, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        socket.send_fds(caller, [b"x"], [board.fileno()])
    report = recorder.report()
    assert "another release" in report["notices"][0] and report["ranks"][0]["sight"] == "nothing"


@pytest.fixture
def as_nobody():
    """A folder that anyone may use, and how to run the stand-in's ranks as another user."""
    if os.geteuid() != 0:
        pytest.skip("changing the user needs root")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o777)
        plugin = shutil.copy(PLUGIN, folder)
        program = shutil.copy(BUILD / "tests/e2e/standin-job", folder)
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        flags = [f"--shared={folder / 'shared'}", "--gpus=2"]
        variables = ["env", "-u", "ASAN_OPTIONS", f"NCCL_PROFILER_PLUGIN={plugin}"]
        yield folder, [*user, *variables, "PGSTORE_JOB=same", program, *flags]


def test_two_users_jobs_of_one_name_stay_apart(cluster, recorder, as_nobody):
    folder, command = as_nobody
    cluster.env["PGSTORE_WATCH_SOCKET"] = str(folder / "socket")
    start_standing(cluster)
    start_job(cluster, "same")
    theirs = cluster.spawn(*command, env={"RANK": 0, "WORLD_SIZE": 1})
    report = recorder.report(lambda report: report["user"] == "nobody" and report["ranks"])
    assert report["job"] == "same" and {rank["pid"] for rank in report["ranks"]} == {theirs.pid}
    own = recorder.report(lambda report: report["user"] == "root", fresh=True)
    assert own["job"] == "same" and theirs.pid not in {rank["pid"] for rank in own["ranks"]}


def test_a_wrapper_takes_no_other_users_board(cluster, recorder):
    if os.geteuid() != 0:
        pytest.skip("changing the user needs root")
    wrapper = wrap(cluster, "sh", "-c", f"echo $PGSTORE_WATCH_SOCKET; {IDLE}")
    cluster.env["PGSTORE_WATCH_SOCKET"] = wrapper.expect(r"^(@\S+)\n")[1]
    script = """
import os, socket
os.setuid(65534)
caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
caller.connect(os.environ["PGSTORE_WATCH_SOCKET"].replace("@", "\\0"))
caller.settimeout(8)  # less than one of the wrapper's own user gets
assert caller.recv(1) == b""
"""
    assert cluster.call(sys.executable, "-S", "-c", script).status == 0
