"""`pgctl watch` starts the user's job as if it were not there, whatever becomes of the daemon."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import socket
import sys

import pytest
from harness import BUILD, alive, findings, wait_until
from harness.jobs import Fault, Job
from harness.process import kill
from harness.slurm import has_slurm, start_slurm
from harness.sshd import SSHD, start_sshd

# Like ssh, it starts in another folder, and hands its last argument to a shell.
LOGIN = """while [ $# -gt 2 ]; do shift; done
cd / && HOST=$1 exec sh -c "$2"
"""
ODD_WORDS = ["a b", "", "it's", '"$HOME" `id` \\n', "two\nlines\n", "--job", "--", "100%h", "*!"]
DESCRIBE = """import json, os, sys
json.dump({"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(),
           "stdin": sys.stdin.read()}, sys.stdout)
sys.stderr.write("its own error\\n")
sys.exit(7)
"""
UNTIL_GO = ["sh", "-c", "echo started $$; until [ -e go ]; do sleep 0.05; done; echo ended; exit 5"]
# Signals are taken one by one, so that none is lost, until SIGUSR2.
COUNT_SIGNALS = """import signal, sys
all = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, all)
print("ready", flush=True)
while (number := signal.sigwait(all)) != signal.SIGUSR2:
    print("got", number.name, flush=True)
sys.exit(9)
"""
WAYS = ["local", "launcher", "hosts"]


def way_flags(cluster, way, hosts="node1"):
    (cluster.folder / "login").write_text(LOGIN)
    return {
        "local": [],
        "launcher": ["--launcher", "FROM_PREFIX='a b' nice", "--listen", "127.0.0.1"],
        "hosts": ["--hosts", hosts, "--ssh", "sh login", "--listen", "127.0.0.1"],
    }[way]


def start_until_go(cluster, *flags, **options):
    pgctl = cluster.start_pgctl("watch", *flags, "--", *UNTIL_GO, **options)
    pgctl.job_pid = int(pgctl.expect(r"^started (\d+)\n")[1])
    return pgctl


def finish(cluster, pgctl):
    (cluster.folder / "go").touch()
    assert pgctl.wait() == 5 and pgctl.stdout.endswith("ended\n"), pgctl.stderr


def saved(cluster, folder="pgstore-results/*"):
    [path] = cluster.folder.glob(f"{folder}/result.json")
    return json.loads(path.read_text())


@pytest.mark.parametrize("way", WAYS)
def test_the_job_has_its_arguments_environment_streams_and_status(cluster, way):
    env = {"RANK": "3", "SLURM_JOB_ID": "4711", "worker": "mine", "key": "mine too"}
    if way != "hosts":
        env["BASH_FUNC_module%%"] = "() {  echo 'it is'\n}"
    command = [sys.executable, "-c", DESCRIBE, *ODD_WORDS]
    outcome = cluster.pgctl("watch", *way_flags(cluster, way), "--", *command, env=env, stdin="in")
    assert outcome.status == 7 and "its own error\n" in outcome.stderr, outcome
    seen = outcome.json
    assert (seen["argv"], seen["cwd"]) == (ODD_WORDS, str(cluster.folder))
    assert seen["stdin"] == ("" if way == "hosts" else "in")
    assert env.items() <= seen["env"].items() and "NCCL_PROFILER_PLUGIN" in seen["env"]
    assert seen["env"]["NCCL_ALLGATHERV_ENABLE"] == "0"
    assert not [name for name in seen["env"] if "PGSTORE_LAUNCH" in name]
    assert way != "launcher" or seen["env"]["FROM_PREFIX"] == "a b"
    result = saved(cluster)
    assert (result["job"], result["state"], result["watch"]["exit_status"]) == ("4711", "done", 7)
    assert not list((cluster.folder / "tmp").iterdir())


@pytest.mark.parametrize("way", ["local", "launcher"])
def test_a_terminal_stays_one_and_its_interrupt_comes_once(cluster, way):
    ours, theirs = pty.openpty()
    reads = (
        "import os; print([os.isatty(fd) for fd in range(3)], input(), file=open('seen', 'w'))\n"
    )
    script = reads + "import sys; sys.stdout = open('signals', 'w')\n" + COUNT_SIGNALS
    command = [BUILD / "pgctl", "watch", *way_flags(cluster, way), "--", sys.executable, "-c"]
    # A session's leader gets the first terminal that it opens.
    on_terminal = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(theirs)]
    try:
        pgctl = cluster.spawn(*on_terminal, *command, script)
        os.write(ours, b"typed\n")
        signals = cluster.folder / "signals"
        wait_until(lambda: signals.exists() and signals.read_text(), "the job")
        os.write(ours, b"\x03")
        wait_until(lambda: "SIGINT" in signals.read_text(), "the interrupt")
        pgctl.signal(signal.SIGUSR2)
        assert pgctl.wait() == 9
    finally:
        os.close(ours)
        os.close(theirs)
    assert (cluster.folder / "seen").read_text() == "[True, True, True] typed\n"
    assert signals.read_text() == "ready\ngot SIGINT\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("way", WAYS)
def test_each_signal_reaches_the_job_once_and_the_run_is_saved(cluster, way, send):
    command = [sys.executable, "-c", COUNT_SIGNALS]
    pgctl = cluster.start_pgctl("watch", *way_flags(cluster, way), "--out", "out", "--", *command)
    pgctl.expect("^ready")
    names = ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"]
    for name in names:
        send(pgctl.pid, signal.Signals[name])
        pgctl.expect(f"^got {name}")
    pgctl.signal(signal.SIGUSR2)
    assert pgctl.wait() == 9
    assert re.findall(r"got (\w+)", pgctl.stdout) == names
    assert saved(cluster, "out")["watch"]["exit_status"] == 9


def test_statuses_are_as_a_shell_gives_them(cluster):
    assert cluster.pgctl("watch", "--", "true").status == 0
    assert cluster.pgctl("watch", "--", "sh", "-c", "kill -9 $$").status == 137
    missing = cluster.pgctl("watch", "--", "no-such-program")
    assert missing.status == 127 and "no-such-program" in missing.stderr, missing
    failed = cluster.pgctl(
        "watch", "--launcher", "sh -c 'exit 42'", "--listen=127.0.0.1", "--", "x"
    )
    assert failed.status == 42, failed


def test_the_first_host_to_fail_gives_the_status(cluster):
    script = """case $HOST in
    b) echo $$ >pid; exit 4;;
    a) until [ -e go ]; do sleep 0.05; done; exit 6;;
    esac"""
    flags = way_flags(cluster, "hosts", "a,b,c")
    pgctl = cluster.start_pgctl("watch", *flags, "--", "sh", "-c", script)
    wait_until((cluster.folder / "pid").exists, "the second host")
    wait_until(lambda: len(pgctl.descendants("pgworker")) == 1, "two hosts to end")
    (cluster.folder / "go").touch()
    assert pgctl.wait() == 4 and "b was the first to fail" in pgctl.stderr


@pytest.mark.parametrize(
    ("name", "trap", "status"),
    [("SIGINT", ":", 130), ("SIGTERM", "trap 'exit 3' TERM", 3), ("SIGUSR1", ":", 138)],
)
def test_no_host_is_named_for_a_signal_that_pgctl_passed_on(cluster, name, trap, status):
    script = f"{trap}; echo ready; while :; do sleep 0.05; done"
    flags = way_flags(cluster, "hosts", "a,b")
    pgctl = cluster.start_pgctl("watch", *flags, "--", "sh", "-c", script)
    wait_until(lambda: pgctl.stdout.count("ready") == 2, "both hosts")
    pgctl.signal(signal.Signals[name])
    assert pgctl.wait() == status and "first to fail" not in pgctl.stderr, pgctl.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--on-hang", "explode"], "--on-hang"),
        (["--job", "a/b"], "--job"),
        (["--local", "--hosts", "a"], "only one"),
        (["--hosts", "a["], "--hosts"),
        (["--listen", "a:b"], "--listen"),
        (["--server", "a:b"], "--server"),
        (["--topology", "missing"], "--topology"),
        (["--out", "key/below"], "--out"),
        (["--out", "."], "ranks.csv"),
        (["stray"], "stray"),
    ],
)
def test_bad_usage_starts_nothing(cluster, flags, complaint):
    (cluster.folder / "ranks.csv").write_text("the user's own")
    outcome = cluster.pgctl("watch", *flags, "--", "echo", "ran")
    assert (outcome.status, outcome.stdout) == (2, "") and complaint in outcome.stderr, outcome


@pytest.mark.parametrize("daemon", ["private", "private, no cache", "shared"])
def test_the_printed_command_follows_the_job_whose_name_is_taken_meanwhile(cluster, daemon):
    flags = ["--job", "my train.py", "--out", "my train.py"]
    if daemon == "shared":
        flags += ["--server", cluster.start_daemon().address, "--pool", "mine"]
    env = {"HOME": None} if "no cache" in daemon else {}
    pgctl = start_until_go(cluster, *flags, env=env)
    words = shlex.split(pgctl.expect(r"to follow it: pgctl (.*)\n")[1])
    elsewhere = {"TMPDIR": str(cluster.folder / "home")}
    status = cluster.pgctl(*(word for word in words if word != "--watch"), "--json", env=elsewhere)
    assert status.json["job"] == "my train.py" and status.json["state"] != "done", status
    if not env:
        second = cluster.pgctl("watch", *flags[:2], *flags[4:], "--", "echo", "ran")
        assert (second.status, second.stdout) == (2, "") and "already" in second.stderr, second
    follower = cluster.start_pgctl(*words, "--json", env=elsewhere)
    wait_until(lambda: follower.stderr, "the follower")
    finish(cluster, pgctl)
    assert follower.wait() == 0 and json.loads(follower.stdout)["state"] == "done"
    assert saved(cluster, "my train.py")["run"] == status.json["run"]


def test_a_saved_job_is_found_by_its_name_and_its_folder_is_used_again(cluster):
    for name in ("first", "second"):
        outcome = cluster.pgctl("watch", "--quiet", "--job", name, "--out", "out", "--", "true")
        assert outcome.status == 0 and "to follow" not in outcome.stderr, outcome
        assert cluster.status(name)["run"] == saved(cluster, "out")["run"]
        (cluster.folder / "out/.pgstore-files.json").unlink()  # as in a copy of its files
    assert cluster.pgctl("status", "first").status == 3


def test_two_jobs_of_one_slurm_job_get_two_names(cluster):
    jobs = [start_until_go(cluster, env={"SLURM_JOB_ID": 12}) for _ in range(2)]
    names = [job.expect(r"watching job (\S+);")[1] for job in jobs]
    assert names[0] == "12" and re.fullmatch(r"12-\d+", names[1])
    for job in jobs:
        finish(cluster, job)


@pytest.mark.parametrize("trouble", ["closed", "silent", "wrong key", "port taken", "no TMPDIR"])
def test_the_job_runs_without_a_daemon(cluster, trouble):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        flags = {
            "closed": ["--server", "127.0.0.1:1"],
            "silent": ["--server", address],
            "port taken": ["--listen", address],
        }.get(trouble, [])
        if trouble == "wrong key":
            flags = ["--server", cluster.start_daemon().address]
            cluster.key_file.write_text(os.urandom(32).hex())
        env = {"TMPDIR": "/nonexistent"} if trouble == "no TMPDIR" else {}
        command = ["sh", "-c", "echo ran $PGSTORE_LAUNCH_KEY; exit 5"]
        outcome = cluster.pgctl("watch", *flags, "--", *command, env=env)
    assert (outcome.status, outcome.stdout) == (5, "ran\n"), outcome
    assert len(re.findall("^pgctl: .*unwatched", outcome.stderr, re.MULTILINE)) == 1, outcome
    assert not list((cluster.folder / "tmp").iterdir())


def test_a_server_that_comes_late_and_is_restarted_gets_the_job(cluster):
    cluster.start_daemon().stop()
    pgctl = start_until_go(cluster, "--server", cluster.daemon.address, "--job", "late")
    cluster.start_daemon()
    run = pgctl.expect(r"has the job as run (\S+)\n")[1]
    cluster.daemon.stop()
    pgctl.expect("the job goes on")
    cluster.start_daemon()
    finish(cluster, pgctl)
    assert saved(cluster)["run"] == cluster.status("late")["run"] == run


def test_a_cancelled_run_leaves_the_job_running_and_is_the_one_saved(cluster):
    pgctl = start_until_go(cluster, "--server", cluster.start_daemon().address, "--job", "mine")
    run = cluster.status("mine")["run"]
    assert cluster.pgctl("cancel", "mine").status == 0
    cluster.daemon.stop()
    cluster.start_daemon()
    pgctl.expect("the daemon answers,")
    finish(cluster, pgctl)
    assert (saved(cluster)["run"], saved(cluster)["reason"]) == (run, "cancelled")


def test_a_private_daemon_is_restarted_and_then_given_up(cluster):
    pgctl = start_until_go(cluster, "--job", "sturdy")
    run = cluster.status("sturdy")["run"]
    for restarts in range(1, 7):
        [daemon] = pgctl.descendants("pgstored")
        kill(daemon)
        if restarts < 6:
            wait_until(lambda gone=daemon: not alive(gone), "the daemon's end")
            wait_until(lambda: run in cluster.pgctl("status", "sturdy", "--json").stdout, "another")
    pgctl.expect("goes on unwatched")
    finish(cluster, pgctl)
    assert "pgctl recover" in pgctl.stderr
    assert cluster.pgctl("recover").status == 0 and saved(cluster)["run"] == run


@pytest.mark.parametrize("way", WAYS)
def test_the_job_outlives_pgctl_and_the_daemon_does_not(cluster, way):
    pgctl = start_until_go(cluster, *way_flags(cluster, way))
    family = pgctl.descendants()
    try:
        pgctl.signal(signal.SIGKILL)
        pgctl.wait()
        wait_until(lambda: "recovered run" in pgctl.stderr, "the run to be saved")
        assert alive(pgctl.job_pid)
    finally:
        (cluster.folder / "go").touch()
    wait_until(lambda: not any(map(alive, family)), "the processes to end")
    assert pgctl.stdout.endswith("ended\n") and saved(cluster)["state"] == "done"


@pytest.mark.parametrize("way", WAYS)
def test_a_host_without_pgworker_runs_the_command(cluster, way):
    alone = cluster.folder / "bin"
    alone.mkdir()
    for program in ("pgctl", "pgstored"):
        shutil.copy(BUILD / program, alone)
    (alone / "pgworker").write_text("#!/bin/sh\nexit 127\n")
    (alone / "pgworker").chmod(0o755)
    command = [sys.executable, "-c", DESCRIBE, *ODD_WORDS]
    outcome = cluster.call(alone / "pgctl", "watch", *way_flags(cluster, way), "--", *command)
    assert outcome.status == 7 and outcome.json["argv"] == ODD_WORDS, outcome
    assert not [name for name in outcome.json["env"] if "PGSTORE_LAUNCH" in name]
    [warning] = re.findall("^pgctl: warning: .*", outcome.stderr, re.MULTILINE)
    assert "unwatched" in warning and "pgworker" in warning


@pytest.mark.slow
def test_a_wait_and_its_finding_are_told_once_and_withdrawn(cluster):
    job = Job(cluster, faults=[Fault(2, "sleep")])
    pgctl = cluster.start_pgctl("watch", "--hang-after", "3s", "--", *job.command())
    job.wait_until_running(pgctl)
    job.strike(pgctl)
    pgctl.expect(r"^pgctl: waiting for rank 2")
    job.release()
    pgctl.expect(r"^pgctl: withdrawn: fail behind")
    job.finish()
    assert pgctl.wait() == 0 and not findings(saved(cluster))
    assert pgctl.stderr.count("pgctl: waiting") == pgctl.stderr.count("FAIL  behind") == 1
    assert "\r" not in pgctl.stderr


@pytest.mark.parametrize("way", ["hosts", "a launcher that loses statuses"])
def test_a_hung_job_is_stopped_on_all_hosts_and_fails(cluster, way):
    job = Job(cluster, hosts=2, faults=[Fault(3, "sleep", step=5)])
    (cluster.folder / "two").write_text('for n in 0 1; do HOST=node$n "$@" & done; wait\n')
    flags = ["--launcher", "sh two", "--listen", "127.0.0.1"]
    flags = way_flags(cluster, way, "node[0-1]") if way == "hosts" else flags
    command = ["sh", "-c", 'NODE_RANK=${HOST#node} exec "$@"', "sh", *job.command()]
    outcome = cluster.pgctl("watch", *flags, "--hang-after=2s", "--on-hang=stop", "--", *command)
    assert outcome.status == 1 and "FAIL  behind" in outcome.stderr, outcome
    [found] = findings(saved(cluster))
    assert (found["kind"], found["ranks"]) == ("behind", [3])
    assert way != "hosts" or found["hosts"] == ["node1"]


@pytest.mark.skipif(not SSHD, reason="no sshd")
def test_real_ssh_carries_the_words_and_an_interrupt(net_cluster):
    ssh = start_sshd(net_cluster, net_cluster.use_network(2))
    script = "import os, sys; os.write(1, f'{sys.argv[1:]} {os.getcwd()}\\n'.encode())\n"
    script += "import time; time.sleep(600)"
    flags = ["--hosts", "node[1-2]", "--ssh", ssh, "--job", "far"]
    # This shell passes no signal on.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", script, *ODD_WORDS]
    pgctl = net_cluster.start_pgctl("watch", *flags, "--", *command)
    wait_until(lambda: pgctl.stdout == f"{ODD_WORDS} {net_cluster.folder}\n" * 2, "both hosts")
    os.killpg(pgctl.pid, signal.SIGINT)
    assert pgctl.wait() == 130 and pgctl.stderr.count("KeyboardInterrupt") == 2, pgctl.stderr
    assert saved(net_cluster)["watch"]["exit_status"] == 130


@pytest.mark.slow
@pytest.mark.skipif(not has_slurm(), reason="no Slurm")
def test_real_srun_starts_the_wrappers(net_cluster):
    start_slurm(net_cluster, net_cluster.use_network(2))
    flags = ["--launcher", "srun -N2", "--listen", net_cluster.network.head.address]
    script = 'echo "$SLURM_PROCID $1 ${NCCL_PROFILER_PLUGIN:+watched}$PGSTORE_LAUNCH_KEY"; exit 3'
    outcome = net_cluster.pgctl("watch", *flags, "--", "sh", "-c", script, "sh", "a  'b'")
    assert outcome.status == 3, outcome
    assert sorted(outcome.stdout.splitlines()) == [f"{rank} a  'b' watched" for rank in range(2)]
    assert saved(net_cluster)["watch"]["exit_status"] == 3
