"""One pgworker against a scripted daemon: what it reports, and what becomes of its ranks."""

import contextlib
import operator
import os
import resource
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import BUILD, alive, wait_until
from harness.scripted import ScriptedDaemon
from harness.standins import counting_from


@pytest.fixture
def daemon(cluster):
    with contextlib.closing(ScriptedDaemon(cluster)) as made:
        yield made


def environment_of(state):
    variables = Path(f"/proc/{state['pid']}/environ").read_text().split("\0")
    return dict(variable.split("=", 1) for variable in variables if variable)


def numbered(session):
    return [message for message in session.heard if "seq" in message]


def test_a_death_is_reported_with_its_signal_and_the_rank_is_replaced(cluster, daemon):
    cluster.start_worker("node1", ranks=2)
    session = daemon.welcome()
    session.assign(1, ranks=2)
    survivor, victim = session.waiting_ranks(1)
    os.kill(victim["pid"], signal.SIGKILL)

    end = session.hear("end")
    assert (end["rank"], end["status"], end["reason"]) == (11, "died", "ended with SIGKILL")
    assert end["code"] == "killed"
    assert (end["state"]["phase"], end["state"]["activity"]) == (
        "connecting to the store",
        "starting",
    )
    assert alive(survivor["pid"])

    session.tell("stop", run="r1", task=1)
    session.assign(2, ranks=2)
    assert not {survivor["pid"], victim["pid"]} & {s["pid"] for s in session.waiting_ranks(2)}
    assert not alive(survivor["pid"])
    assert [message for message in session.heard if message["type"] == "end"] == [end]


def test_a_death_between_tasks_is_reported_at_the_next(cluster, daemon):
    worker = cluster.start_worker("node1")
    session = daemon.welcome()
    session.assign(1, probe="preflight")
    daemon.serve_store()
    os.kill(session.hear("end", lambda end: end["status"] == "ok")["state"]["pid"], signal.SIGKILL)
    worker.expect("outside a task")
    session.assign(2)
    end = session.hear("end")
    assert (end["status"], end["reason"]) == ("died", "ended with SIGKILL before this task")


def test_the_inventory_is_sent_once_and_before_the_first_success(cluster, daemon):
    cluster.start_worker("node1")
    session = daemon.welcome()
    for task in (1, 2):
        session.assign(task, probe="preflight")
        daemon.serve_store()
        assert session.hear("end")["status"] == "ok"
    kinds = [message["type"] for message in numbered(session) if message["type"] != "row"]
    assert kinds == ["inventory", "end", "end"]


def test_a_stopped_rank_is_frozen_and_a_waiting_one_is_not(cluster, daemon):
    cluster.start_worker("node1", ranks=2)
    session = daemon.welcome()
    session.assign(1, ranks=2)
    stopped = session.waiting_ranks(1)[1]["pid"]
    os.kill(stopped, signal.SIGSTOP)
    beat = session.hear("beat", lambda beat: any(state["frozen"] for state in beat["ranks"]))
    assert [state["frozen"] for state in beat["ranks"]] == [False, True]
    assert not beat["ranks"][1]["beating"]

    os.kill(stopped, signal.SIGCONT)
    session.hear("beat", lambda beat: beat["ranks"][1]["beating"] > beat["ranks"][1]["frozen"])


def test_what_a_rank_prints_is_stored_and_its_first_warning_is_evidence(cluster, daemon):
    cluster.start_worker("node1")
    session = daemon.welcome()
    session.assign(1)
    (state,) = session.waiting_ranks(1)
    printed = "h:1:1 [0] a.cc:1 NCCL WARN the cause\nh:1:1 [0] a.cc:2 NCCL WARN the fallout\n"
    Path(f"/proc/{state['pid']}/fd/2").write_text(printed)

    row = session.hear("row", lambda row: "fallout" in row["data"].get("text", ""))
    assert (row["table"], row["rank"], row["data"]["text"]) == ("log", 10, printed)
    (state,) = session.hear("beat")["ranks"]
    assert state["warnings"] == ["the cause", "the fallout"]


def soak(**params):
    usual = {"op": "all_reduce", "type": "float", "reduction": "sum", "kernel": "nccl"}
    return {"probe": "soak", "params": usual | {"bytes": 4096, "iterations": 3} | params}


def run_task(daemon, session, task, ranks=1, **fields):
    session.assign(task, ranks, **fields)
    daemon.share_store(ranks)
    return [session.hear("end") for _ in range(ranks)]


def test_a_slow_start_is_connecting_and_no_part_of_a_calls_time(cluster, daemon):
    cluster.start_worker("node1", "--inject", "slow-start=3s", ranks=2)
    session = daemon.welcome()
    session.assign(1, 2, **soak())
    daemon.share_store(2)
    state = session.state(lambda state: state["activity"] == "connecting")
    assert not state["connected"]
    assert "call_time" not in state
    for end in [session.hear("end") for _ in range(2)]:
        state = end["state"]
        assert (end["status"], state["connected"], state["call_bytes"]) == ("ok", True, 4096)
        assert 0 < state["call_time"] < 3 <= state["setup_time"]
        assert "code" not in end
    assert run_task(daemon, session, 2, 2, **soak())[0]["state"]["setup_time"] < 3


def test_a_task_can_ask_for_new_processes(cluster, daemon):
    cluster.start_worker("node1")
    session = daemon.welcome()
    first = run_task(daemon, session, 1, **soak())[0]["state"]
    session.assign(2, **soak())
    (state,) = session.waiting_ranks(2)
    assert (state["pid"], state["connected"], "call_time" in state) == (first["pid"], True, False)
    daemon.share_store(1)
    session.hear("end")
    session.assign(3, fresh=True, **soak())
    (state,) = session.waiting_ranks(3)
    assert state["pid"] != first["pid"]
    assert not state["connected"]


def test_a_rank_waits_for_its_peers_as_long_as_its_patience(cluster, daemon):
    cluster.start_worker("node1")
    session = daemon.welcome()
    (end,) = run_task(daemon, session, 1, size=2, patience=2, **soak())
    assert (end["status"], end["code"], end["state"]["activity"]) == ("error", "timeout", "waiting")


def test_a_crash_and_the_peer_that_it_leaves_have_their_codes(cluster, daemon):
    cluster.start_worker("node1", "--inject", "crash:call=2", ranks=2)
    ends = run_task(daemon, daemon.welcome(), 1, 2, **soak())
    assert {end["rank"]: end["code"] for end in ends} == {10: "crashed", 11: "peer"}


@pytest.mark.parametrize("limit", ["1:1", "1:100"])
def test_running_out_of_cpu_time_is_a_limit(cluster, daemon, limit):
    cluster.start_worker("node1", prefix=["prlimit", f"--cpu={limit}", "--core=0"])
    (end,) = run_task(daemon, daemon.welcome(), 1, **soak(bytes=1 << 20, iterations=10**9))
    assert (end["status"], end["code"]) == ("died", "limit")


def test_a_rank_that_cannot_start_for_want_of_descriptors_is_a_limit(cluster, daemon):
    cluster.start_worker("node1", ranks=16, prefix=["prlimit", "--nofile=24:24"])
    session = daemon.welcome()
    session.assign(1, 16)
    session.hear("end", lambda end: end["rank"] == 25)
    assert {message["code"] for message in session.heard if message["type"] == "end"} == {"limit"}


@pytest.mark.parametrize("spare", range(1, 7))
def test_running_out_of_descriptors_in_a_task_is_a_limit(cluster, daemon, spare):
    cluster.start_worker("node1", ranks=4)
    session = daemon.welcome()
    session.assign(1, 4, **soak(op="alltoall"))
    pid = session.waiting_ranks(1)[0]["pid"]
    limit = len(os.listdir(f"/proc/{pid}/fd")) + spare
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
    daemon.share_store(4)
    assert session.hear("end", lambda end: end["rank"] == 10)["code"] == "limit"


def test_traffic_rises_within_a_slow_call_and_stops_with_its_link(net_cluster):
    hosts = net_cluster.use_network(2)
    with contextlib.closing(ScriptedDaemon(net_cluster)) as daemon:
        sessions = []
        for host in hosts:
            net_cluster.network.throttle(host, "5mbit")
            net_cluster.start_worker(host.name)
            sessions.append(daemon.welcome())
        for i, session in enumerate(sessions):
            place = {"local": 0, "rank": i, "task_rank": i, "rail": 0}
            usual = {"run": "r1", "task": 1, "space": "s", "timeout": 300, "size": 2}
            session.tell("task", ranks=[place], **usual | soak(bytes=64 << 20))
        daemon.share_store(2)

        def after(earlier, condition):
            return sessions[0].state(lambda state: condition(state.get("traffic", 0), earlier))

        first = state = after(1 << 20, operator.gt)
        for _ in range(5):
            state = after(state["traffic"], operator.gt)
        assert (state["progress"], state["activity"]) == (first["progress"], "working")

        net_cluster.network.cut(*hosts)
        since = {}

        def has_stood_still(traffic, seconds):
            return time.monotonic() - since.setdefault(traffic, time.monotonic()) > seconds

        assert after(2, has_stood_still)["progress"] == first["progress"]


def test_rows_are_sent_again_until_they_are_acknowledged(cluster, daemon):
    cluster.start_worker("node1")
    first = daemon.welcome()
    for task in (1, 2, 3):
        first.assign(task, probe="from-a-later-version")
        assert "no probe" in first.hear("end")["reason"]
    sent = numbered(first)
    first.tell("ack", seq=1)
    first.connection.shutdown(socket.SHUT_WR)

    second = daemon.welcome(run="r1")
    second.hear("end", lambda end: end["task"] == 3)
    assert second.heard[0]["worker"] == first.heard[0]["worker"]
    assert second.heard[0]["run"] == "r1"
    assert [message["seq"] for message in sent] == list(range(1, len(sent) + 1))
    assert numbered(second) == sent[1:]


@pytest.mark.parametrize("ending", ["release", "daemon lost", "SIGTERM", "SIGKILL"])
def test_no_rank_outlives_its_run_or_its_agent(cluster, daemon, ending):
    worker = cluster.start_worker("node1", ranks=2)
    session = daemon.welcome()
    session.assign(1, ranks=2)
    pids = [state["pid"] for state in session.waiting_ranks(1)]
    os.kill(pids[0], signal.SIGSTOP)
    if ending == "release":
        session.tell("release", run="r1", exit_status=3)
    elif ending == "daemon lost":
        session.close()
    else:
        worker.signal(getattr(signal, ending))
        worker.wait()
    wait_until(lambda: not any(map(alive, pids)), "the ranks to end")
    assert worker.running == (not ending.startswith("SIG"))


def test_the_environment_follows_the_task(cluster, daemon):
    settings = cluster.folder / "nccl.conf"
    settings.write_text("NCCL_BUFFSIZE=1\nNCCL_IB_HCA=mlx5\n")
    own = {"NCCL_ALGO": "Tree", "NCCL_PROTO": "LL", "NCCL_SOCKET_IFNAME": "lo"}
    network = {"NCCL_NET": "IB", "NCCL_NET_PLUGIN": "ofi", "NCCL_TOPO_FILE": "topology.xml"}
    own |= network | {"NCCL_CONF_FILE": str(settings)}
    cluster.start_worker("node1", env=own | {"NCCL_COMM_ID": "127.0.0.1:1", "OTHER": "kept"})
    session = daemon.welcome()

    def nccl_variables(task, **fields):
        session.assign(task, env={"NCCL_ALGO": "Ring"}, **fields)
        variables = environment_of(session.waiting_ranks(task)[0])
        assert variables["OTHER"] == "kept"
        assert cluster.key_file.read_text().strip() not in str(variables)
        return {name: value for name, value in variables.items() if name.startswith("NCCL_")}

    assert nccl_variables(1).items() >= (own | {"NCCL_ALGO": "Ring"}).items()
    assert "NCCL_COMM_ID" not in nccl_variables(2)
    assert nccl_variables(3, clean_env=True) == network | {
        "NCCL_ALGO": "Ring",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_HCA": "mlx5",
        "NCCL_CONF_FILE": "/dev/null",
    }


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "NCCL_NET_PLUGIN", "NCCL_DEBUG_FILE"])
def test_the_worker_itself_refuses_variables_that_plans_may_not_set(cluster, daemon, variable):
    cluster.start_worker("node1")
    session = daemon.welcome()
    session.assign(1, env={variable: "x"})
    end = session.hear("end")
    assert end["status"] == "error"
    assert variable in end["reason"]
    assert "pid" not in end["state"]


def test_a_daemon_without_the_key_gets_nothing(cluster, daemon):
    other_key = cluster.folder / "other"
    other_key.write_text("a key that the worker does not have")
    worker = cluster.start_worker("node1")
    session = daemon.accept(other_key)
    with contextlib.suppress(ConnectionError):
        session.assign(1)
        assert session.reader.read() == b""
    assert worker.wait() == 2
    assert "cannot prove that it has the key" in worker.stderr
    assert "begins" not in worker.stderr


def test_a_stranger_on_the_port_does_not_end_a_worker_that_had_joined(cluster, daemon):
    other_key = cluster.folder / "other"
    other_key.write_text("a key that the worker does not have")
    cluster.start_worker("node1")
    daemon.welcome().close()
    assert daemon.accept(other_key).reader.read() == b""
    assert daemon.welcome().heard[0]["host"] == "node1"


def test_once_exits_with_the_runs_status_when_its_rows_are_stored(cluster, daemon):
    worker = cluster.start_worker("node1", "--once")
    session = daemon.welcome()
    session.assign(1, probe="unknown")
    session.hear("end")
    session.tell("release", run="r1", exit_status=1)
    worker.expect("is over")
    assert worker.running
    session.tell("ack", seq=100)
    assert worker.wait() == 1


def test_once_gives_up_on_a_run_that_went_on_without_it(cluster, daemon):
    worker = cluster.start_worker("node1", "--once")
    session = daemon.welcome()
    session.assign(1)
    session.waiting_ranks(1)
    session.close()
    daemon.welcome().tell("ack", seq=100)
    assert worker.wait() == 3


def test_waiting_is_bounded(cluster):
    lonely = cluster.start_worker("node1", "--wait", "200ms")
    assert lonely.wait() == 3
    assert "no daemon answered at 127.0.0.1:1 within 200 ms" in lonely.stderr

    with contextlib.closing(ScriptedDaemon(cluster)) as daemon:
        idle = cluster.start_worker("node2", "--once", "--wait", "1s")
        daemon.welcome()
        assert idle.wait() == 3
    assert "no run came" in idle.stderr


def test_the_key_can_come_on_standard_input(cluster, daemon):
    cluster.start_worker("node1", "--key-file", "-", stdin=cluster.key_file.read_text())
    daemon.welcome().close()
    assert daemon.welcome().heard[0]["type"] == "join"


def test_a_missing_key_file_is_an_error_once_there_is_a_daemon(cluster, daemon):
    worker = cluster.start_worker("node1", "--key-file", "misspelt")
    assert worker.wait() == 2
    assert "key file misspelt" in worker.stderr


def test_a_cuda_worker_without_a_gpu_says_so(cluster, daemon):
    cluster.spawn(BUILD / "pgworker", "--name", "node1", env={"CUDA_VISIBLE_DEVICES": ""})
    session = daemon.accept()
    join = session.hear("join")
    assert join["backend"] == "cuda"
    assert (session.hear("devices") if join.get("starting") else join)["error"]


@pytest.mark.parametrize(("seen", "ranks"), [(1, 2), (3, 3)])
def test_a_worker_takes_up_gpus_that_appear_and_drops_none(cluster, daemon, seen, ranks):
    count = cluster.folder / "count"
    cluster.spawn(BUILD / "pgworker", "--name", "node1", env=counting_from(cluster, count))
    session = daemon.welcome()
    count.write_text('{"device_count": 2}\n')
    assert session.hear("devices")["ranks"] == 2
    count.write_text(f'{{"device_count": {seen}}}\n')
    session.assign(1)
    session.hear("inventory")
    session.tell("release", run="r1", exit_status=0)
    session.tell("count")
    assert session.hear("devices")["ranks"] == ranks


def test_a_launchers_task_is_one_rank_with_the_launchers_numbers(cluster, daemon):
    slurm = {"SLURM_PROCID": 5, "SLURM_STEP_NUM_TASKS": 8, "SLURM_LOCALID": 1, "SLURM_NODEID": 1}
    slurm |= {"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURMD_NODENAME": "gpu02"}
    worker = cluster.spawn(BUILD / "pgworker", env=slurm)
    join = daemon.accept().hear("join")
    assert (join["host"], join["ranks"]) == ("gpu02", 1)
    assert join["launcher"] == {"name": "Slurm", "rank": 5, "size": 8, "local_rank": 1}
    assert "using Slurm's variables" in worker.stderr


def test_ranks_that_share_a_gpu_pose_as_separate_hosts(cluster, daemon):
    cluster.backend = "cuda"
    cluster.start_worker("node1", ranks=2, env={"NCCL_IB_DISABLE": "0"})
    session = daemon.welcome()
    session.assign(1, ranks=2)
    first, second = map(environment_of, session.waiting_ranks(1))
    assert first["NCCL_HOSTID"] != second["NCCL_HOSTID"]
    assert (first["NCCL_SOCKET_IFNAME"], first["NCCL_IB_DISABLE"]) == ("lo", "0")

    session.assign(2, ranks=2, probe="duplicate-gpu")
    assert "NCCL_HOSTID" not in environment_of(session.waiting_ranks(2)[0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rank", "2"], '"--ranks"'),
        (["--ranks", "0"], "--ranks"),
        (["--backend", "cdua"], '"cuda"'),
        (["--server", "127.0.0.1:99999"], "--server"),
        (["--name", "a b"], "--name"),
        (["--inject", "corupt"], '"corrupt"'),
        (["--ranks", "2", "--inject", "skip:local=2"], "ranks are 0 to 1"),
    ],
)
def test_bad_flags_are_explained(cluster, flags, message):
    outcome = cluster.call(BUILD / "pgworker", *flags)
    assert outcome.status == 2
    assert message in outcome.stderr
