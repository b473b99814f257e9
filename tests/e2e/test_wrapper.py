"""`pgworker -- COMMAND` leaves the command alone, whatever becomes of the watching."""

import contextlib
import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, SANITIZED, alive, wait_until
from harness.jobs import PLUGIN, Job
from harness.recorder import Recorder

PGWORKER = BUILD / "pgworker"
OURS = {"NCCL_PROFILER_PLUGIN", "PGSTORE_WATCH_SOCKET", "PGSTORE_WRAPPED"}
OURS |= {"NCCL_DEBUG", "NCCL_DEBUG_FILE"}

# Real-time signals queue, so one that came twice is counted twice. SIGUSR2 ends it.
COUNT_SIGNALS = """
import signal
wanted = {signal.SIGINT, signal.SIGRTMIN, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwaitinfo(wanted).si_signo) != signal.SIGUSR2:
    print("got", number, flush=True)
while signal.sigtimedwait(wanted, 0.3):
    print("got another", flush=True)
"""


def shell(script, *flags):
    return [PGWORKER, *flags, "--", "sh", "-c", script]


def python(script):
    return [PGWORKER, "--", sys.executable, "-S", "-c", script]


def until(path):
    return f"echo ready $$; until [ -e {path} ]; do sleep 0.05; done"


def watcher_of(wrapper):
    return wait_until(lambda: wrapper.descendants("pgworker-jobs"), "the watcher")[0]


def variables(outcome):
    return dict(line.split("=", 1) for line in outcome.stdout.split("\0") if line)


def test_streams_and_status_are_the_commands(cluster, recorder):
    outcome = cluster.call(*shell("cat; echo bad >&2; exit 7"), stdin="one\ntwo")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (7, "one\ntwo", "bad\n")
    assert not list((cluster.folder / "tmp").iterdir())


def test_it_dies_by_the_commands_signal(cluster, recorder):
    assert cluster.call(*shell("kill -USR1 $$")).status == -signal.SIGUSR1


@pytest.mark.parametrize(("command", "status"), [("/no/such/program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_be_run(cluster, recorder, command, status):
    outcome = cluster.call(PGWORKER, "--", command)
    assert outcome.status == status and f"cannot run {command}" in outcome.stderr


def test_the_command_inherits_what_it_would_have(cluster):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.close(0)

    def printed(*command):
        return cluster.call(*command, preexec_fn=prepare).stdout

    for command in (
        ["grep", "-hE", "^(Sig(Blk|Ign)|Umask|Max)", "/proc/self/status", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        assert printed(PGWORKER, "--", *command) == printed(*command) != ""
    plain, wrapped = (variables(cluster.call(*by, "env", "-0")) for by in ([], [PGWORKER, "--"]))
    assert {name for name in plain | wrapped if plain.get(name) != wrapped.get(name)} == OURS
    assert wrapped["NCCL_PROFILER_PLUGIN"] == str(PLUGIN)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--once", "--", "true"], "--once is for a worker that serves runs"),
        (["--backend=cpu", "--", "true"], "--backend is for a worker that serves runs"),
        (["--on-hang", "stop"], "--on-hang needs a command"),
        (["--job", "a/b", "--", "true"], "--job: a job's name may not"),
        (["--"], "a command must follow"),
    ],
)
def test_bad_usage(cluster, arguments, complaint):
    outcome = cluster.call(PGWORKER, *arguments)
    assert outcome.status == 2 and complaint in outcome.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(cluster, send):
    wrapper = cluster.spawn(*python(COUNT_SIGNALS))
    wrapper.expect("ready")
    watcher_of(wrapper)
    send(wrapper.pid, signal.SIGRTMIN)
    wrapper.expect("got")
    wrapper.signal(signal.SIGUSR2)
    assert wrapper.wait() == 0 and wrapper.stdout.count("got") == 1


def test_the_command_has_the_terminal(cluster, recorder):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *python(COUNT_SIGNALS)]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, env=cluster.env) as job:
        try:
            assert job.stdout.readline() == b"ready\n"
            recorder.report()
            os.write(keyboard, b"\x03")
            recorder.report(lambda report: report.get("signalled"))
        finally:
            job.send_signal(signal.SIGUSR2)
        assert job.stdout.read() == b"got 2\n"
    os.close(keyboard)
    os.close(terminal)


def test_it_stops_and_continues_with_the_command(cluster):
    # In a group of its own within this session, or the kernel would ignore SIGTSTP.
    command = shell("echo ready; exec sleep 600")
    options = {"env": cluster.env, "stdout": subprocess.PIPE, "preexec_fn": os.setpgrp}
    with subprocess.Popen(command, **options) as job:
        try:
            job.stdout.readline()
            job.send_signal(signal.SIGTSTP)
            wait_until(lambda: os.waitpid(job.pid, os.WUNTRACED | os.WNOHANG)[0], "it to stop")
        finally:
            job.send_signal(signal.SIGCONT)
            job.terminate()
    assert job.returncode == -signal.SIGTERM


def test_the_last_report_follows_a_signal_to_the_group(cluster, recorder):
    wrapper = cluster.spawn(*shell(until("never"), "--job", "mine", "--hang-after", "5s"))
    recorder.report()
    os.killpg(wrapper.pid, signal.SIGTERM)
    assert wrapper.wait() == -signal.SIGTERM
    last = recorder.report(lambda report: report.get("ended"))
    assert (last["job"], last["signalled"], last["exit_status"]) == ("mine", True, 143)
    assert last["hang_after"] == 5e6


@pytest.mark.parametrize("trouble", ["no daemon", "no key", "wrong key"])
def test_trouble_with_the_daemon_costs_one_line(cluster, trouble):
    if trouble == "no key":
        cluster.key_file.unlink()
    elif trouble == "wrong key":
        cluster.start_daemon()
        cluster.key_file.write_text("f" * 64)
    wrapper = cluster.spawn(*shell(f"{until('go')}; sleep 0.3; exit 5"))
    wrapper.expect("not watching")
    (cluster.folder / "go").touch()
    assert wrapper.wait() == 5 and len(wrapper.stderr.splitlines()) == 1


def test_a_daemon_that_never_answers_is_not_waited_for(cluster):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        server = f"127.0.0.1:{mute.getsockname()[1]}"
        assert cluster.call(*shell("exit 5", "--server", server), timeout=9).status == 5
    with contextlib.closing(Recorder(cluster, releases=False)):
        assert cluster.call(*shell("exit 5"), timeout=9).status == 5


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_outlives_its_watcher(cluster, recorder, number):
    job = Job(cluster, ranks=2)
    wrapper = cluster.spawn(PGWORKER, "--", *job.command())
    job.wait_until_running(wrapper)
    watcher = watcher_of(wrapper)
    assert os.readlink(f"/proc/{watcher}/fd/1").startswith("pipe:")
    os.kill(watcher, number)
    job.finish()
    assert wrapper.wait() == 0 and wrapper.stderr.count("no longer watched") == 1
    wait_until(lambda: not alive(watcher), "the watcher to go")


def test_a_watcher_that_is_stopped_for_a_moment_still_reports(cluster, recorder):
    wrapper = cluster.spawn(*shell(f"{until('go')}; exit 5"))
    command = int(wrapper.expect(r"ready (\d+)")[1])
    recorder.report()
    watcher = watcher_of(wrapper)
    os.kill(watcher, signal.SIGSTOP)
    (cluster.folder / "go").touch()
    wait_until(lambda: not Path(f"/proc/{command}").exists(), "its end", interval=0.005)
    os.kill(watcher, signal.SIGCONT)
    assert wrapper.wait() == 5 and wrapper.stderr == ""
    assert recorder.report(lambda report: report.get("ended"))["exit_status"] == 5


def test_the_job_outlives_its_wrapper_and_is_still_watched(cluster, recorder):
    wrapper = cluster.spawn(*shell(until("go")))
    try:
        command = int(wrapper.expect(r"ready (\d+)")[1])
        recorder.report()
        family = wrapper.descendants()
        wrapper.signal(signal.SIGKILL)
        wrapper.wait()
        assert "ended" not in recorder.report(fresh=True) and alive(command)
    finally:
        (cluster.folder / "go").touch()
    recorder.report(lambda report: report.get("ended"))
    wait_until(lambda: not any(map(alive, family)), "all to end")
    assert not list((cluster.folder / "tmp").iterdir())


@pytest.mark.parametrize("way", ["PGSTORE_LAUNCH_KEY", "OMPI_PGSTORE_LAUNCH_KEY", "stdin"])
def test_the_key_is_kept_from_the_command(cluster, recorder, way):
    key = cluster.key_file.read_text().strip()
    cluster.key_file.unlink()
    script = f"env; cat; {until('go')}"
    if way == "stdin":
        wrapper = cluster.spawn(*shell(script, "--key-file", "-"), stdin=f"{key}\nthe rest\n")
    else:
        wrapper = cluster.spawn(*shell(script), stdin="the rest\n", env={way: key})
    recorder.report()
    wrapper.expect("^the rest\nready")
    assert key not in wrapper.stdout


def test_the_report_hides_the_commands_secrets(cluster, recorder):
    slurm = {"SLURM_JOB_ID": 77, "SLURM_STEP_ID": 2, "SLURM_STEP_NUM_TASKS": 3}
    slurm |= {"SLURM_PROCID": 0, "SLURM_LOCALID": 0}
    cluster.spawn(*shell(until("go")), "train", "--token", "hunter2hunter2", env=slurm)
    report = recorder.report()
    assert (report["job"], report["wrappers"]) == ("77.2", 3)
    assert report["command"].startswith("sh -c") and "hunter2" not in report["command"]


@pytest.mark.parametrize("source", ["variable", "none", "nccl.conf", "library path", "network"])
def test_another_plugin_is_left_in_place(cluster, recorder, source):
    library = "libnccl-net-cloud.so" if source == "network" else "libnccl-profiler.so"
    (cluster.folder / library).write_bytes(b"\0ncclProfiler_v5\0")
    (cluster.folder / "conf").write_text("NCCL_PROFILER_PLUGIN=theirs\n")
    env = {
        "variable": {"NCCL_PROFILER_PLUGIN": "theirs"},
        "none": {"NCCL_PROFILER_PLUGIN": "none"},
        "nccl.conf": {"NCCL_CONF_FILE": cluster.folder / "conf"},
        "network": {"LD_LIBRARY_PATH": cluster.folder, "NCCL_NET_PLUGIN": "cloud"},
        "library path": {"LD_LIBRARY_PATH": cluster.folder},
    }[source]
    script = f"echo [$NCCL_PROFILER_PLUGIN]; {until('go')}"
    wrapper = cluster.spawn(*shell(script), env=env | {"RANK": 0})
    report = recorder.report(lambda report: report["ranks"])
    assert report["ranks"][0]["sight"] == "nothing" and "cannot be seen" in report["notices"][0]
    assert wrapper.expect(r"^\[(.*)\]$")[1] == env.get("NCCL_PROFILER_PLUGIN", "")
    wrapper.expect("warning: The job's calls cannot be seen")


LOG = r"""
printf 'h:1:1 [0] NCCL INFO NCCL version 2.28.9+cuda12.9\nh:1:1 [0] NCCL INFO chatter
\n[2027-01-01 00:00:00] h:1:1 [0] net.cc:7 NCCL WARN first\nsecond\nh:1:1 [0] NCCL INFO more
' > "${NCCL_DEBUG_FILE%/*}/$$"
"""
VERSION = "NCCL version 2.28.9+cuda12.9\n"
WARNING = "\n[2027-01-01 00:00:00] h:1:1 [0] net.cc:7 NCCL WARN first\nsecond\n"


@pytest.mark.parametrize(
    ("level", "printed"), [(None, ""), ("VERSION", VERSION), ("warn", VERSION + WARNING)]
)
def test_what_nccl_was_asked_to_print_is_printed(cluster, level, printed):
    assert cluster.call(*shell(LOG), env={"NCCL_DEBUG": level}).stdout == printed


def test_a_job_that_asks_for_nccls_log_itself_gets_it(cluster):
    wrapper = cluster.spawn(PGWORKER, "--", "env", "NCCL_DEBUG=INFO", "sh", "-c", LOG + until("go"))
    wrapper.expect("NCCL INFO chatter")


def test_a_network_plugin_without_a_profiler_is_no_obstacle(cluster):
    (cluster.folder / "libnccl-net.so").write_bytes(b"\0ncclNetPlugin_v9\0")
    outcome = cluster.call(PGWORKER, "--", "env", "-0", env={"LD_LIBRARY_PATH": cluster.folder})
    assert variables(outcome)["NCCL_PROFILER_PLUGIN"] == str(PLUGIN.resolve())


# As `os.environ[...] = ...` in a training script, which /proc does not show.
SETS_ITS_OWN_LEVEL = """
import ctypes, os, time
with open(os.environ["NCCL_DEBUG_FILE"].replace("%p", str(os.getpid())), "w") as log:
    log.write("h:1:1 [0] NCCL INFO chatter\\n")
os.environ["NCCL_DEBUG"] = "INFO"
plugin = ctypes.CDLL(os.environ["NCCL_PROFILER_PLUGIN"])
table = (ctypes.c_void_p * 6).in_dll(plugin, "ncclProfiler_v3")
init = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(table[1])
context, mask = ctypes.c_void_p(), ctypes.c_int()
init(ctypes.byref(context), ctypes.byref(mask))
time.sleep(600)
"""


@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized library")
def test_a_program_that_sets_the_level_for_itself_gets_its_log(cluster):
    wrapper = cluster.spawn(PGWORKER, "--", sys.executable, "-c", SETS_ITS_OWN_LEVEL)
    wrapper.expect("NCCL INFO chatter")


@pytest.mark.parametrize("env", [{"NCCL_DEBUG": "INFO"}, {"NCCL_DEBUG_FILE": "log"}])
def test_the_users_own_log_is_left_alone(cluster, env):
    found = variables(cluster.call(PGWORKER, "--", "env", "-0", env=env))
    assert {name: found[name] for name in found if name.startswith("NCCL_DEBUG")} == env


def test_the_log_stays_small(cluster):
    script = 'f="${NCCL_DEBUG_FILE%/*}/$$"; yes "h NCCL INFO $PWD" | head -c 8M >$f; echo $f; '
    wrapper = cluster.spawn(*shell(script + until("go")))
    log = Path(wrapper.expect(r"^(/.*)\nready")[1])
    assert log.parent.stat().st_mode & 0o777 == 0o700
    wait_until(lambda: log.stat().st_blocks * 512 < 3 << 20, "the log to be trimmed")


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_news_is_printed_as_text(cluster, recorder, quiet):
    wrapper = cluster.spawn(*shell(until("go"), "--job", "j", *quiet))
    recorder.report()
    recorder.tell("news", job="j", text="rank 2 \x1b[2Jis behind")
    recorder.tell("stop", job="j", text="nobody asked for this")
    recorder.report(fresh=True)
    recorder.report(fresh=True)
    (cluster.folder / "go").touch()
    assert wrapper.wait() == 0
    assert wrapper.stderr == ("" if quiet else "pgworker: rank 2 \\x1b[2Jis behind\n")


def test_stop_ends_all_that_the_command_started(cluster, recorder):
    stubborn = "setsid sh -c 'trap \"\" TERM; echo ready $$; kill -STOP $$; sleep 600' &"
    script = f"trap 'exit 0' TERM; {stubborn} wait"
    wrapper = cluster.spawn(*shell(script, "--job", "j", "--on-hang", "stop"))
    worker = int(wrapper.expect(r"ready (\d+)")[1])
    assert recorder.report()["stops"]
    family = wrapper.descendants()
    recorder.tell("stop", job="j", text="rank 2 is behind")
    assert wrapper.wait() == 1 and "stopping the job: rank 2 is behind" in wrapper.stderr
    wait_until(lambda: not any(map(alive, [worker, *family])), "all to end")
    assert "signalled" not in recorder.report(lambda report: report.get("ended"))
