"""A launched run outlives its private daemon, and its rows outlive pgctl."""

import os
import re
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from harness import BUILD, alive, step, wait_until
from harness.process import proc_file


def plan(duration):
    return [{"probe": "mapping"}, {"probe": "soak", "duration": duration, "bytes": "4K"}]


def command_of(pid):
    return proc_file(pid, "cmdline").replace("\0", " ")


def child(pgctl, word, other_than=None):
    def find():
        found = (pid for pid in pgctl.descendants() if word in command_of(pid))
        return next((pid for pid in found if pid != other_than), None)

    return wait_until(find, word, interval=0.005)


def states(cluster):
    return list((cluster.folder / "tmp").iterdir())


def start_soaking(cluster, duration, *flags):
    """Returns once the second step is in the private daemon's database."""
    workers = ["--local", *cluster.worker_flags(2)]
    pgctl = cluster.start_pgctl("run", cluster.plan(plan(duration)), *workers, *flags)
    run = pgctl.expect(r"^pgctl: run (\S+)\n")[1]
    [state] = states(cluster)

    def soaking():
        with closing(sqlite3.connect(f"file:{state}/pgstore.db?mode=ro", uri=True)) as database:
            return database.execute("SELECT 1 FROM tasks WHERE step = 'soak'").fetchone()

    wait_until(soaking, "the second step")
    return pgctl, run


def assert_saved_so_far(cluster, folder):
    result = cluster.status(folder)
    assert (result["verdict"], result["reason"]) == ("inconclusive", "cancelled"), result
    assert step(result, "mapping")["verdict"] == "pass" and result["avoid"] == ""
    assert len((cluster.folder / folder / "mapping.csv").read_text().splitlines()) == 3
    assert not states(cluster)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_the_run_goes_on_when_its_daemon_is_lost(cluster, number):
    pgctl, run = start_soaking(cluster, "3s", "--out", "out")
    daemon = child(pgctl, "pgstored")
    os.kill(daemon, number)
    assert pgctl.wait() == 0 and "starting another" in pgctl.stderr
    result = cluster.status("out")
    assert result["run"] == run and [s["verdict"] for s in result["steps"]] == ["pass", "pass"]
    assert not alive(daemon) and not states(cluster)


def test_ctrl_c_saves_the_run_of_a_stopped_daemon(cluster):
    pgctl, _ = start_soaking(cluster, "1h", "--out", "out")
    os.kill(child(pgctl, "pgstored"), signal.SIGSTOP)
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait() == 3 and "no reply within" not in pgctl.stderr
    assert_saved_so_far(cluster, "out")


def test_a_daemon_that_keeps_dying_leaves_its_state_and_the_way_to_save_it(cluster):
    pgctl, _ = start_soaking(cluster, "1h")
    daemon = None
    for _ in range(6):
        daemon = child(pgctl, "pgstored", other_than=daemon)
        os.kill(daemon, signal.SIGKILL)
    assert pgctl.wait() == 3
    words = re.search(r"to save them: pgctl (.*)\n", pgctl.stderr)[1].split()
    assert cluster.pgctl(*words).status == 0
    assert_saved_so_far(cluster, "DIR")


def test_rows_that_no_place_takes_are_kept(cluster):
    pgctl, _ = start_soaking(cluster, "1h")
    [state] = states(cluster)
    (cluster.folder / "pgstore-results").touch()
    # From now on pgctl alone can write only small files.
    assert cluster.call("prlimit", "--pid", str(pgctl.pid), "--fsize=2048").status == 0
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait() == 3 and f"pgctl recover {state}" in pgctl.stderr
    assert cluster.pgctl("recover", state, "--out", "out").status == 0
    assert_saved_so_far(cluster, "out")


def test_after_kill_9_the_run_is_saved_and_nothing_is_left(cluster):
    pgctl, run = start_soaking(cluster, "1h")
    family = pgctl.descendants()
    os.killpg(pgctl.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, family)), "the processes to end")
    assert_saved_so_far(cluster, f"pgstore-results/{run}")


def test_a_state_without_a_run_is_just_removed(cluster):
    pgctl = cluster.start_pgctl("run", "--launcher", "sleep 600;")
    child(pgctl, "sleep")
    family = pgctl.descendants()
    pgctl.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(alive, family)), "the processes to end")
    assert not states(cluster) and not (cluster.folder / "pgstore-results").exists()


def test_the_next_launch_saves_what_a_killed_job_left_but_not_a_live_run(cluster):
    pgctl, run = start_soaking(cluster, "1h")
    assert cluster.run_local("mapping", ranks=2).status == 0
    assert "in use" in cluster.pgctl("recover", *states(cluster)).stderr
    family = pgctl.descendants()
    os.kill(child(pgctl, " recover "), signal.SIGKILL)
    pgctl.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(alive, family)), "the processes to end")
    assert len(states(cluster)) == 1
    assert f"recovered run {run}" in cluster.run_local("mapping", ranks=2).stderr
    assert_saved_so_far(cluster, f"pgstore-results/{run}")


def test_no_other_folder_is_recovered(cluster):
    cluster.start_daemon().stop()
    outcome = cluster.pgctl("recover", cluster.state)
    assert outcome.status == 2 and (cluster.state / "pgstore.db").exists(), outcome


def test_ctrl_c_does_not_wait_out_a_shared_daemon_that_is_stopped(cluster):
    cluster.start(2)
    pgctl = cluster.start_pgctl("run", cluster.plan(plan("1h")))
    pgctl.expect(r"^pgctl: run ")
    cluster.daemon.signal(signal.SIGSTOP)
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait() == 3 and "within 30 s" not in pgctl.stderr


def test_a_launcher_s_workers_rejoin_the_new_daemon(cluster):
    flags = [
        "--launcher",
        "env",
        "--expect",
        "2",
        "--listen",
        "127.0.0.1",
        *cluster.worker_flags(2),
    ]
    pgctl = cluster.start_pgctl("run", cluster.plan(plan("3s")), *flags)
    pgctl.expect(r"^pgctl: run ")
    os.kill(child(pgctl, "pgstored"), signal.SIGKILL)
    assert pgctl.wait() == 0 and "starting another" in pgctl.stderr


def beside_a_daemon_that(cluster, script):
    """Starts a launch whose private daemon is that Python script."""
    folder = cluster.folder / "bin"
    folder.mkdir()
    (folder / "pgstored").write_text(f"#!{sys.executable}\n{script}")
    (folder / "pgstored").chmod(0o755)
    (folder / "pgworker").symlink_to((BUILD / "pgworker").resolve())
    pgctl = shutil.copy(BUILD / "pgctl", folder)
    return cluster.spawn(pgctl, "run", "mapping", "--local", *cluster.worker_flags(1))


def test_ctrl_c_does_not_wait_for_a_daemon_to_start(cluster):
    pgctl = beside_a_daemon_that(cluster, "import time; open('began', 'w'); time.sleep(600)")
    wait_until((cluster.folder / "began").exists)
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait(20) == 3 and "interrupted while the private daemon" in pgctl.stderr
    assert not states(cluster)


def test_a_daemon_that_is_stopped_as_pgctl_connects_is_replaced_at_once(cluster):
    script = f"""import os, signal, socket, sys
if os.path.exists("stopped"):
    os.execv({str((BUILD / "pgstored").resolve())!r}, sys.argv)
open("stopped", "w")
server = socket.create_server(("127.0.0.1", 0))
print("listening on 127.0.0.1:%d" % server.getsockname()[1], flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""
    pgctl = beside_a_daemon_that(cluster, script)
    pgctl.expect("stopped by a signal; starting another")
    assert pgctl.wait() == 0, pgctl.stderr


def test_a_flooded_launch_log_keeps_only_its_ends_in_memory(cluster):
    (cluster.folder / "script").write_text('yes flood | head -c 100000000; exec "$@"')
    flags = ["--launcher", "sh script", "--backend", "cpu", "--listen", "127.0.0.1"]
    pgctl = cluster.start_pgctl("run", cluster.plan(plan("1h")), *flags)
    pgctl.expect(r"^pgctl: run \S+\n")
    descriptors = Path(f"/proc/{pgctl.pid}/fd").iterdir()
    log = next(fd for fd in descriptors if "launch.log" in os.readlink(fd))
    assert log.stat().st_size >= 100_000_000
    wait_until(lambda: log.stat().st_blocks * 512 < 40 << 20, "the middle to be freed")
