"""The site's settings for workers: the shell's variables, --setup and --env."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import BUILD, alive, findings, step, wait_until
from harness.slurm import has_slurm, start_slurm
from harness.sshd import SSHD, start_sshd

ENDLESS = {"probe": "soak", "duration": "1h", "bytes": "4K"}
CPU = ["--backend", "cpu", "--listen", "127.0.0.1"]
ODD = 'it\'s "odd"  $HOME `id` \\n \\c %s é;\n\tsecond Kq83xLw0Zp71\n'
SECRET = "hf_Zq81xLp0Vb73mKd9"
# As ssh does, it passes on no environment, and starts in another folder.
LOGIN = 'while [ $# -gt 2 ]; do shift; done\ncd /; exec env -i PATH="$PATH" HOST=$1 sh -c "$2"\n'
SETUP = "export A=1\nexport PLAIN=Rt52nBv8Xc40\nsource site.sh; echo $FI_ODD $PLAIN"
SITE = """[ $# = 0 ] || exit 9
cat; echo loading site; sleep 0 & wait
set -eu -- other arguments
export NCCL_PROTO=FromSetup UCX_TLS=FromSetup
declare -x SITE_SAW=$NCCL_IB_HCA
ulimit -n 777
"""


def read(pid, name):
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def environment(pid):
    return dict(entry.split("=", 1) for entry in read(pid, "environ").split("\0") if entry)


def await_ranks(pids, count):
    def ranks():
        return [pid for pid in pids() if read(pid, "comm").startswith("pgworker-rank")]

    wait_until(lambda: len(ranks()) == count, "the ranks")
    return ranks()


def by_login(cluster, hosts):
    (cluster.folder / "login").write_text(LOGIN)
    return ["--hosts", hosts, "--ssh", f"sh {cluster.folder}/login"]


def check_settings_arrive(cluster, flags, pids=None, count=1, env=None):
    (cluster.folder / "site.sh").write_text(SITE)
    shell = {
        "NCCL_IB_HCA": "mlx5_FromShell",
        "NCCL_PROTO": "FromShell",
        "FI_ODD": ODD,
        "SHARP_COLL_LOG_LEVEL": "3",
        "NCCL_HOSTID": "head",
        "HF_TOKEN": SECRET,
    }
    flags += ["--setup", SETUP, "--env", "HF_TOKEN", "--out", "out"]
    flags += ["--env", "UCX_TLS=FromOption", "--env", f"TYPED={ODD[::-1]}"]
    pgctl = cluster.start_pgctl("run", cluster.plan([ENDLESS]), *flags, env=shell | (env or {}))
    pids = pids or pgctl.descendants
    expected = shell | {"NCCL_PROTO": "FromSetup", "UCX_TLS": "FromOption", "TYPED": ODD[::-1]}
    expected |= {
        "SITE_SAW": "mlx5_FromShell",
        "NCCL_HOSTID": "head" if "--local" in flags else None,
    }
    for rank in await_ranks(pids, count):
        found = environment(rank)
        assert {name: found.get(name) for name in expected} == expected
        assert not [name for name in found if "PGSTORE_LAUNCH" in name or "pgstore_" in name]
        assert " 777 " in read(rank, "limits")
    lines = "".join(read(pid, "cmdline") for pid in pids() if pid != pgctl.pid)
    for value in ("FromShell", "FromOption", "Kq83xLw0Zp71", SECRET, "site.sh"):
        assert value not in lines
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait() == 3
    saved = "".join(path.read_text() for path in cluster.folder.glob("out/**/*.*"))
    assert "loading site" in saved
    for value in ("Kq83xLw0Zp71", "17pZ0wLx38qK", "di` EMOH", "Rt52nBv8Xc40", SECRET):
        assert value not in saved + pgctl.stdout + pgctl.stderr


@pytest.mark.parametrize("way", ["local", "ssh", "launcher"])
def test_settings_reach_the_ranks_intact_and_on_no_command_line(cluster, way):
    flags = {"local": ["--local"], "launcher": ["--launcher", "env"]}.get(way)
    programs = cluster.folder / "bin"  # with no pdsh
    programs.mkdir()
    for name in ("sh", "bash", "env", "cat", "sleep", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    flags = flags or by_login(cluster, "a")
    check_settings_arrive(
        cluster, [*flags, *CPU], env={"PATH": str(programs)} if way == "ssh" else {}
    )


@pytest.mark.skipif(not SSHD, reason="no sshd")
@pytest.mark.parametrize("program", ["pdsh", "mpirun"])
def test_so_they_do_on_other_hosts(net_cluster, program):
    if not shutil.which(program):
        pytest.skip(f"no {program}")
    ssh = start_sshd(net_cluster, net_cluster.use_network(2))
    mpirun = (
        f"mpirun --allow-run-as-root --mca plm_rsh_agent '{ssh}' --mca plm_rsh_no_tree_spawn 1 "
        "--mca rtc ^hwloc --bind-to none -H node1,node2"
    )
    flags = ["--hosts", "node[1-2]", "--ssh", ssh] if program == "pdsh" else ["--launcher", mpirun]
    flags += ["--backend", "cpu", "--listen", net_cluster.network.head.address]
    check_settings_arrive(net_cluster, flags, net_cluster.network.pids, 2)


def test_a_launcher_s_own_variable_wins_over_the_shell_s(cluster):
    flags = ["--launcher", "NCCL_ALGO=Tree env -u NCCL_PROTO", *CPU]
    shell = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "LL"}
    [worker] = cluster.run("mapping", *flags, env=shell).json["inventory"]
    assert worker["settings"].items() >= {"NCCL_ALGO": "Tree", "NCCL_PROTO": "LL"}.items()


def test_a_setup_that_fails_or_hangs_is_the_cause_with_its_words(cluster):
    setup = """case $HOST in
    fails) source missing.sh;;
    strict) set -e; echo no licence; false; echo never;;
    exits) exit 0;;
    hangs) printf mounting; sh -c 'echo $$ >hung; exec sleep 1000';;
    esac"""
    flags = by_login(cluster, "good,fails,strict,exits,hangs")
    result = cluster.run("mapping", *flags, *CPU, "--setup", setup, "--wait", "10s").json
    [absent] = findings(result)
    assert (absent["kind"], absent["cause"], absent["scope"]) == ("absent", "setup", "job")
    assert (result["tested"], result["exclude"]) == ("good", "")
    reasons = absent["launch_errors"]
    assert "missing.sh: No such file" in reasons["fails"]
    assert reasons["strict"] == "--setup exited with status 1: no licence"
    assert reasons["exits"] == "--setup exited with status 0 instead of returning"
    assert reasons["hangs"] == "--setup did not end within 8 s: mounting"
    assert not alive(int((cluster.folder / "hung").read_text()))


@pytest.mark.parametrize("way", [["--local"], ["--launcher", "env"]])
def test_so_it_is_where_no_worker_comes(cluster, way):
    outcome = cluster.run("mapping", *way, *CPU, "--setup", "echo no such module; false")
    [absent] = findings(outcome.json)
    assert absent["cause"] == "setup" and "status 1: no such module" in absent["evidence"], outcome
    assert (outcome.status, outcome.json["avoid"]) == (1, "")
    assert "If the run is saved" in absent["advice"]  # which it is not with --no-save


@pytest.mark.slow
@pytest.mark.skipif(not has_slurm(), reason="no Slurm")
def test_so_it_is_on_one_node_of_srun_s(net_cluster):
    start_slurm(net_cluster, net_cluster.use_network(2))
    setup = "export NCCL_ALGO=Tree; [ $SLURMD_NODENAME = node1 ] || { echo not mounted; false; }"
    flags = ["--launcher", "srun -N2 --label", "--setup", setup, "--backend", "cpu"]
    flags += ["--listen", net_cluster.network.head.address]
    result = net_cluster.run("mapping", *flags, env={"NCCL_HOSTID": "head"}).json
    [absent] = findings(result, "absent")
    assert absent["launch_errors"] == {"node2": "--setup exited with status 1: not mounted"}
    assert (absent["cause"], result["tested"], result["avoid"]) == ("setup", "node1", "node2")
    settings = result["inventory"][0]["settings"]
    assert settings["NCCL_ALGO"] == "Tree" and "NCCL_HOSTID" not in settings


def test_a_setup_ends_with_pgctl(cluster):
    setup = "sh -c 'echo $$ >hung.new; mv hung.new hung; exec sleep 1000'"
    pgctl = cluster.start_pgctl("run", "--local", *CPU, "--setup", setup)
    wait_until((cluster.folder / "hung").exists, "the setup")
    pgctl.signal(signal.SIGKILL)
    wait_until(lambda: not alive(int((cluster.folder / "hung").read_text())), "its end", 20)


def test_env_outlasts_clean_env_and_gives_way_to_a_step_s_own(cluster):
    plan = cluster.plan([ENDLESS | {"clean_env": True, "env": {"NCCL_ALGO": "Ring"}}])
    given = {"NCCL_ALGO": "Tree", "NCCL_PROTO": "LL", "NCCL_TUNER_PLUGIN": "site"}
    flags = [f"--env={name}={value}" for name, value in given.items()]
    pgctl = cluster.start_pgctl("run", plan, "--local", *CPU, *flags, env={"NCCL_BUFFSIZE": 4096})
    found = environment(await_ranks(pgctl.descendants, 1)[0])
    assert found.items() >= (given | {"NCCL_ALGO": "Ring"}).items() and "NCCL_BUFFSIZE" not in found


def test_standing_workers_take_tuning_variables_and_nothing_else(cluster):
    cluster.start_daemon()
    worker = cluster.start_worker("a")
    shell = {"NCCL_PROTO": "LL", "NCCL_BUFFSIZE": 4096}
    plan = cluster.plan([{"probe": "mapping", "env": {"NCCL_ALGO": "Ring"}}, ENDLESS])
    flags = ["--env", "NCCL_ALGO=Tree", "--env", "NCCL_PROTO", "--expect", "a"]
    pgctl = cluster.start_pgctl("run", plan, *flags, env=shell)
    pgctl.expect(r"soak \(step")
    wait_until(
        lambda: any(environment(pid).get("NCCL_ALGO") == "Tree" for pid in worker.descendants())
    )
    result = cluster.status()
    assert step(result, "mapping")["env"] == {"NCCL_ALGO": "Ring", "NCCL_PROTO": "LL"}
    assert step(result, "soak")["env"] == {"NCCL_ALGO": "Tree", "NCCL_PROTO": "LL"}
    assert pgctl.stderr.count("add --env NCCL_BUFFSIZE\n") == 1

    for flag in ("--env=LD_PRELOAD=x.so", "--env=NCCL_NET_PLUGIN=x", "--setup=true"):
        refused = cluster.pgctl("run", flag)
        assert refused.status == 2 and "standing" in refused.stderr and "--hosts" in refused.stderr
    loading = {"env": {"NCCL_NET_PLUGIN": "x"}, "steps": [{"probe": "mapping"}]}
    assert "tuning variables only" in cluster.pgctl("run", cluster.plan(loading)).stderr


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("UNSET_HERE", "no such variable"),
        ("A B=1", "NAME=VALUE"),
        ("NCCL_HOSTID=x", "all hosts for one"),
        ("BIG=" + "x" * 110000, "source FILE"),
    ],
    ids=["unset", "name", "identity", "size"],
)
def test_bad_variables_are_refused(cluster, word, cause):
    outcome = cluster.pgctl("run", *by_login(cluster, "a"), *CPU, "--env", word)
    assert outcome.status == 2 and cause in outcome.stderr, outcome


def test_a_watched_job_on_hosts_gets_them_too(cluster):
    command = ["--", "sh", "-c", 'printf %s "$FI_ODD|$A|$B|$NCCL_HOSTID|$NCCL_PROFILER_PLUGIN"']
    flags = [*by_login(cluster, "a"), "--listen", "127.0.0.1", "--env", "B=2"]
    shell = {"FI_ODD": ODD, "NCCL_HOSTID": "x", "NCCL_PROFILER_PLUGIN": "pgstore"}
    outcome = cluster.pgctl("watch", *flags, "--setup", "export A=1 B=1", *command, env=shell)
    assert outcome.stdout == f"{ODD}|1|2||{BUILD}/libnccl-profiler-pgstore.so", outcome
    failed = cluster.pgctl("watch", *flags, "--setup", "false", *command)
    assert (failed.status, failed.stdout) == (1, "") and "cannot set up a" in failed.stderr, failed
    assert cluster.pgctl("watch", "--env", "B=2", *command).status == 2


def test_what_would_quietly_set_less_than_was_meant_is_told(cluster):
    for flags, status, says in [
        (("--setup", "true", "--setup", "true"), 2, "only once"),
        (("--env", "NCCL_ALGO=Tree,NCCL_PROTO=LL"), 2, "once for each variable"),
        (("--setup", "/bin/true"), 0, "source FILE"),
    ]:
        outcome = cluster.run_local("preflight", *flags, ranks=1)
        assert outcome.status == status and says in outcome.stderr, outcome


def test_ucx_variables_are_recorded(cluster):
    result = cluster.run_local("preflight", ranks=1, env={"UCX_TLS": "rc"}).json
    assert result["inventory"][0]["settings"]["UCX_TLS"] == "rc"
