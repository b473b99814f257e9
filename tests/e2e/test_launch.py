"""Workers started by --local, --hosts, --launcher and plain pdsh, and that none is left behind."""

import json
import os
import re
import shutil
import signal
from datetime import datetime
from pathlib import Path

import pytest
from harness import BUILD, alive, findings, wait_until
from harness.sshd import SSHD, start_sshd

ENDLESS = [{"probe": "soak", "duration": "1h", "bytes": "4K"}]
TORCH_PYTHON = os.environ.get("PGSTORE_TORCH_PYTHON")
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
# The shell says which of two it is, as Open MPI would.
TWO_TASKS = """#!/bin/sh
for rank in $RANKS; do
    OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=2 \\
        OMPI_COMM_WORLD_LOCAL_RANK=$rank OMPI_COMM_WORLD_LOCAL_SIZE=2 "$@" &
done
wait
"""

needs_sshd = pytest.mark.skipif(not SSHD, reason="no sshd")
needs_pdsh = pytest.mark.skipif(not shutil.which("pdsh"), reason="no pdsh")


def read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes().decode(errors="replace")
    except OSError:
        return ""


def count_ranks(pids):
    return sum(read(pid, "comm").startswith("pgworker-rank") for pid in pids)


def without_pdsh(cluster):
    """A PATH with ssh alone."""
    folder = cluster.folder / "bin"
    folder.mkdir()
    (folder / "ssh").symlink_to(shutil.which("ssh"))
    return ["env", f"PATH={folder}"]


@pytest.mark.parametrize("number", SIGNALS)
def test_a_local_run_leaves_nothing_behind(cluster, number):
    pgctl = cluster.start_pgctl("run", cluster.plan(ENDLESS), "--local", *cluster.worker_flags(2))
    wait_until(lambda: count_ranks(pgctl.descendants()) == 2, "the ranks")
    family = pgctl.descendants()
    os.killpg(pgctl.pid, number)
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(alive, family)), "the processes to end")
        return
    assert pgctl.wait() == 3 and "INCONCLUSIVE" in pgctl.stdout
    assert not any(map(alive, family))
    assert not list((cluster.folder / "tmp").iterdir())
    assert len(list(cluster.folder.glob("pgstore-results/*/result.json"))) == 1


@pytest.mark.parametrize("shared_daemon", [False, True])
def test_two_jobs_at_once_keep_apart(cluster, shared_daemon):
    server = ["--server", cluster.start_daemon().address] if shared_daemon else []
    first = cluster.start_pgctl(
        "run", cluster.plan(ENDLESS), "--local", "--json", *cluster.worker_flags(2), *server
    )
    wait_until(lambda: count_ranks(first.descendants()) == 2, "the first job")
    second = cluster.run_local("mapping", *server, ranks=3)
    assert second.status == 0 and second.json["world_size"] == 3, second
    assert first.running
    first.signal(signal.SIGINT)
    assert first.wait() == 3
    assert (json.loads(first.stdout)["world_size"], findings(json.loads(first.stdout))) == (2, [])
    if shared_daemon:
        assert len(cluster.pgctl("runs", "--json").json) == 2


def test_a_local_run_inside_a_launcher_s_task_waits_for_no_other_task(cluster):
    slurm = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 4, "SLURM_LOCALID": 0}
    outcome = cluster.run_local("mapping", env=slurm, ranks=2)
    assert outcome.status == 0 and outcome.json["world_size"] == 2, outcome


def test_a_port_that_is_taken_is_named(cluster):
    taken = cluster.start_daemon().address
    outcome = cluster.run_local("mapping", "--listen", taken)
    assert outcome.status == 2 and taken in outcome.stderr and "--listen" in outcome.stderr, outcome


def test_a_launcher_is_waited_for_until_all_its_workers_join(cluster):
    script = cluster.folder / "two tasks"
    script.write_text(TWO_TASKS)
    flags = ["--backend", "cpu", "--listen", "127.0.0.1"]
    whole = cluster.run("mapping", "--launcher", f"RANKS='0 1' sh '{script}'", *flags)
    assert whole.status == 0 and whole.json["world_size"] == 2, whole

    flags += ["--wait", "2s"]
    short = cluster.run("mapping", "--launcher", f"RANKS=0 sh '{script}'", *flags)
    assert short.status == 1 and short.json["exclude"] == "", short
    assert re.search(r"only 1 of 2 .* within [\d.]+ s", findings(short.json)[0]["evidence"])


def launch_script(cluster, text):
    script = cluster.folder / "wrapper"
    script.write_text(text + "\nwait\n")
    return ["--launcher", f"sh {script}", "--backend", "cpu", "--listen", "127.0.0.1"]


def test_a_launcher_that_gives_no_size_is_not_cut_short_at_its_first_worker(cluster):
    flags = launch_script(cluster, '"$@" --name a & sleep 0.5; "$@" --name b &')
    for expect in ([], ["--expect", "2"]):
        outcome = cluster.run("mapping", *flags, *expect)
        assert (outcome.status, outcome.json["tested"]) == (0, "a,b"), outcome
        assert ("give --expect" in outcome.stderr) == (not expect)


@pytest.mark.slow
def test_a_launcher_s_worker_that_comes_too_late_spoils_the_pass(cluster):
    os.mkfifo(cluster.folder / "go")
    flags = launch_script(cluster, '"$@" --name a & read -r _ <go; "$@" --name b &')
    pgctl = cluster.start_pgctl("run", "soak", "--set", "soak.duration=4s", "--json", *flags)
    pgctl.expect(r"soak \(step")
    (cluster.folder / "go").write_text("\n")
    assert pgctl.wait() == 3
    result = json.loads(pgctl.stdout)
    assert "too late" in result["reason"] and result["untested"] == "b"
    assert [(f["kind"], f["cause"], f["hosts"]) for f in findings(result)] == [
        ("absent", "late", ["b"])
    ]


@pytest.mark.slow
def test_workers_that_keep_arriving_are_waited_for_beyond_a_minute(cluster):
    task = 'PMI_RANK={0} PMI_SIZE=3 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 "$@" --name n{0} &'
    flags = launch_script(cluster, "\nsleep 32\n".join(task.format(rank) for rank in range(3)))
    outcome = cluster.run("mapping", *flags, timeout=200)
    assert (outcome.status, outcome.json["tested"]) == (0, "n[0-2]"), outcome


def test_the_wait_for_workers_is_part_of_the_run(cluster):
    result = cluster.run(
        "mapping", *launch_script(cluster, 'sleep 2; "$@" &'), "--expect", "1"
    ).json
    started, ended = (datetime.fromisoformat(result[key][:19]) for key in ("started", "ended"))
    assert (ended - started).total_seconds() >= 2


def test_a_count_that_is_met_does_not_hide_a_host_that_was_not_started(cluster):
    login = cluster.folder / "login"
    login.write_text(
        "while [ $# -gt 2 ]; do shift; done\n"
        '[ "$1" = a ] || { echo no route; exit 255; }\n'
        'exec sh -c "$2"\n'
    )
    flags = ["--ssh", f"sh {login}", "--backend", "cpu", "--expect", "1"]
    flags += ["--server", cluster.start_daemon().address]
    assert cluster.run("mapping", "--hosts", "a", *flags).status == 0
    outcome = cluster.run("mapping", "--hosts", "a,b", *flags)
    assert (outcome.status, outcome.json["reason"]) == (3, "b could not be started: no route")
    assert (outcome.json["untested"], findings(outcome.json)[0]["kind"]) == ("b", "absent")
    stored = cluster.status(outcome.json["run"])
    stored.pop("workers", None)
    assert stored == outcome.json


FAULTY_LOGIN = """while [ $# -gt 2 ]; do shift; done
case $1 in
keyless) echo "me@$1: Permission denied (publickey)."; exit 255;;
nologin) echo "This account is currently not available."; exit 1;;
typo) echo "ssh: Could not resolve hostname $1: Name or service not known"; exit 255;;
down) echo "ssh: connect to host $1 port 22: No route to host"; exit 255;;
bare) exec sh -c no-such-pgworker;;
esac
exec sh -c "$2"
"""


def test_each_cause_of_a_failed_start_has_its_own_finding(cluster):
    login = cluster.folder / "login"
    login.write_text(FAULTY_LOGIN)
    flags = ["--ssh", f"sh {login}", "--backend", "cpu", "--listen", "127.0.0.1"]
    outcome = cluster.run("mapping", "--hosts", "good,keyless,nologin,typo,down,bare", *flags)
    found = {finding["cause"]: finding for finding in findings(outcome.json)}
    assert {cause: (f["scope"], f["hosts"]) for cause, f in found.items()} == {
        "login": ("job", ["keyless", "nologin"]),
        "name": ("job", ["typo"]),
        "not_installed": ("job", ["bare"]),
        "unreachable": ("host", ["down"]),
    }
    assert len({finding["advice"] for finding in findings(outcome.json)}) == 4
    assert "publickey" in found["login"]["launch_errors"]["keyless"]
    assert (outcome.status, outcome.json["exclude"]) == (1, "")
    assert outcome.json["avoid"] == outcome.json["untested"] == "bare,down,keyless,nologin,typo"

    nobody = cluster.run("mapping", "--hosts", "keyless,down", *flags).json
    assert (nobody["verdict"], nobody["exclude"], nobody["avoid"]) == ("fail", "", "")


@pytest.mark.parametrize(
    "failure",
    [
        'echo "srun: error: n[2-3]: tasks 1-2: Exited with exit code 127" >&2',
        # As on hosts where pgworker is neither at its path nor on PATH.
        'script=$(printf %s "$3" | sed "s|^worker=[^;]*|worker=/missing|"); shift 3\n'
        'for n in n2 n3; do SLURMD_NODENAME=$n PATH=/missing /bin/sh -c "$script" "$@"; done',
    ],
    ids=["srun says so", "the shell says so"],
)
def test_a_launcher_s_hosts_that_lack_pgworker_are_told_so_at_once(cluster, failure):
    first = 'PMI_RANK=0 PMI_SIZE=3 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 "$@" --name n1 &\n'
    flags = launch_script(cluster, first + failure)
    result = cluster.run("mapping", *flags, "--expect", "n[1-3]", "--wait", "1h").json
    assert [(f["cause"], f["scope"]) for f in findings(result)] == [("not_installed", "job")]
    assert (result["tested"], result["exclude"], result["avoid"]) == ("n1", "", "n[2-3]")


def interrupt_when_running(pgctl, number, processes, ranks):
    """Returns once every one of processes() that pgctl brought about is gone."""
    wait_until(lambda: count_ranks(processes()) == ranks, "the ranks")
    started = [pid for pid in processes() if re.match("pgw|mpirun|orted|prted", read(pid, "comm"))]
    started += pgctl.descendants()
    os.killpg(pgctl.pid, number)
    pgctl.wait()
    wait_until(lambda: not any(map(alive, started)), "the processes to end", timeout=30)


def test_a_launcher_that_passes_no_signal_on_leaves_nothing_behind(cluster):
    launcher = """sh -c '"$@" & wait' sh"""
    flags = ["--launcher", launcher, "--backend", "cpu", "--listen", "127.0.0.1"]
    pgctl = cluster.start_pgctl("run", cluster.plan(ENDLESS), *flags)
    interrupt_when_running(pgctl, signal.SIGKILL, pgctl.descendants, 1)


def test_a_launcher_that_fails_is_quoted(cluster):
    launcher = "sh -c 'echo no such partition >&2; exit 1'"
    outcome = cluster.run("mapping", "--launcher", launcher, "--listen", "127.0.0.1")
    assert outcome.status == 3 and "no such partition" in outcome.json["reason"], outcome


@needs_pdsh
def test_workers_that_pdsh_starts_in_namespaces_complete_check(net_cluster):
    hosts = net_cluster.use_network(3)
    net_cluster.start_daemon()
    namespace = hosts[0].namespace.removesuffix("1")
    pdsh = net_cluster.spawn(
        *("pdsh", "-S", "-R", "exec", "-w", "[1-3]", "ip", "netns", "exec", f"{namespace}%h"),
        *(BUILD / "pgworker", "--name", "node%h", "--once", *net_cluster.worker_flags(1)),
    )
    outcome = net_cluster.run("check", "--expect", "node[1-3]")
    assert outcome.status == 0 and outcome.json["tested"] == "node[1-3]", outcome
    assert {step["state"] for step in outcome.json["steps"]} == {"done"}
    assert pdsh.wait() == 0


@needs_sshd
@pytest.mark.parametrize("way", [pytest.param("pdsh", marks=needs_pdsh), "ssh", "ipv6"])
def test_hosts_from_a_file_one_of_which_cannot_start(net_cluster, way):
    hosts = net_cluster.use_network(3)
    ssh = start_sshd(net_cluster, hosts[:2], {"node3": hosts[2].address}, ipv6=way == "ipv6")
    (net_cluster.folder / "hosts").write_text("# rack 1\r\nnode1 slots=2\r\n\r\nnode[2-3]:1\r\n")
    outcome = net_cluster.call(
        *(without_pdsh(net_cluster) if way == "ssh" else []),
        *(BUILD / "pgctl", "run", "mapping", "--hosts", "@hosts", "--ssh", ssh),
        *("--backend", "cpu", "--wait", "1h", "--json", "--out", "out"),
    )
    assert outcome.status == 1, outcome
    assert (outcome.json["tested"], outcome.json["world_size"]) == ("node[1-2]", 3)
    [absent] = findings(outcome.json)
    assert (absent["kind"], absent["hosts"]) == ("absent", ["node3"])
    assert "Connection refused" in absent["evidence"]
    assert (absent["cause"], absent["scope"]) == ("unreachable", "host")
    assert re.search("node3 could not be started: .*Connection refused", outcome.stderr)
    if way == "ipv6":
        assert "[fd77::1]" in (net_cluster.folder / "out/logs/launch.log").read_text()


@needs_sshd
@needs_pdsh
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("way", ["pdsh", "ssh"])
def test_remote_workers_end_with_pgctl_and_no_command_line_has_the_key(net_cluster, way, number):
    ssh = start_sshd(net_cluster, net_cluster.use_network(2))
    daemon = net_cluster.start_daemon()
    network = net_cluster.network
    before = set(network.pids())
    pgctl = net_cluster.spawn(
        *(without_pdsh(net_cluster) if way == "ssh" else []),
        *(BUILD / "pgctl", "run", net_cluster.plan(ENDLESS), "--hosts", "node[1-2]", "--ssh", ssh),
        *("--server", daemon.address, "--backend", "cpu"),
    )
    wait_until(lambda: count_ranks(network.pids()) == 2, "the ranks")
    assert any("pdsh" in read(pid, "comm") for pid in pgctl.descendants()) == (way == "pdsh")
    key = net_cluster.key_file.read_text().strip()
    assert not any(key in read(pid, "cmdline") for pid in network.pids())
    os.killpg(pgctl.pid, number)
    pgctl.wait()
    wait_until(lambda: set(network.pids()) <= before, "the processes to end", timeout=20)


@needs_sshd
@needs_pdsh
@pytest.mark.slow
def test_more_hosts_than_pdsh_starts_at_once(net_cluster):
    [host] = net_cluster.use_network(1)
    ssh = start_sshd(net_cluster, [host], {"gpu*": host.address})
    flags = ["--hosts", "gpu[01-40]", "--ssh", ssh, "--backend", "cpu", "--wait", "3m"]
    outcome = net_cluster.run("mapping", *flags, timeout=280)
    assert outcome.status == 0 and outcome.json["tested"] == "gpu[01-40]", outcome


@needs_sshd
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="no Open MPI")
def test_open_mpi_across_hosts(net_cluster):
    hosts = net_cluster.use_network(2)
    ssh = start_sshd(net_cluster, hosts)
    mpirun = (
        f"mpirun --allow-run-as-root --mca plm_rsh_agent '{ssh}' --mca plm_rsh_no_tree_spawn 1 "
        "--mca rtc ^hwloc --bind-to none --oversubscribe -H node1:2,node2:1 -np 3"
    )
    flags = ["--backend", "cpu", "--listen", net_cluster.network.head.address, "--out", "out"]
    outcome = net_cluster.run("mapping", "--launcher", mpirun, *flags)
    assert outcome.status == 0 and outcome.json["world_size"] == 3, outcome
    assert "mpi" in (net_cluster.folder / "out/logs/launch.log").read_text().lower()

    for number in (signal.SIGINT, signal.SIGKILL):
        plan = net_cluster.plan(ENDLESS)
        pgctl = net_cluster.start_pgctl("run", plan, "--launcher", mpirun, *flags)
        interrupt_when_running(pgctl, number, net_cluster.network.pids, 3)


@pytest.mark.slow
@pytest.mark.skipif(not TORCH_PYTHON, reason="no PyTorch")
def test_torchrun(net_cluster):
    net_cluster.use_network(0)
    torchrun = (
        f"{TORCH_PYTHON} -m torch.distributed.run --nproc-per-node 3 --no-python "
        "--master-addr 127.0.0.1 --local-addr 127.0.0.1"
    )
    flags = ["--backend", "cpu", "--listen", "127.0.0.1", "--out", "out"]
    outcome = net_cluster.run("mapping", "--launcher", torchrun, *flags)
    assert outcome.status == 0 and outcome.json["world_size"] == 3, outcome
    assert "torchrun's variables" in (net_cluster.folder / "out/logs/launch.log").read_text()
