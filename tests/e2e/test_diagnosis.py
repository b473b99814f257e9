"""Real faults in real processes: each must end in the right name, and in no other."""

import signal

import pytest
from harness import findings, one_host, step
from harness.faults import (
    LONG_SOAK,
    SHORT_SOAK,
    accused,
    await_soak,
    beyond_noise,
    failed,
    host_lists,
    on_all,
    outcome_of,
    rank_processes,
    start,
)
from harness.process import kill

slow = pytest.mark.slow

# A hang costs this much, so it is short; a busy machine must still get through a healthy call.
TIMEOUT = ("--timeout", "4s")


def kill_worker(worker):
    worker.signal(signal.SIGKILL)


def kill_rank(worker):
    kill(rank_processes(worker)[0])


def stop_rank(worker):
    kill(rank_processes(worker)[0], signal.SIGSTOP)


def stop_host(worker):
    for pid in [worker.pid, *worker.descendants()]:
        kill(pid, signal.SIGSTOP)


def test_a_host_that_never_starts_is_absent(net_cluster):
    net_cluster.use_network(8)
    net_cluster.start(7)
    result = failed(net_cluster.run("mapping", "--expect", "node[1-8]", "--wait", "1s"))
    assert accused(result) == [("absent", ["node8"])]


@pytest.mark.parametrize(
    ("strike", "kind", "hosts", "number"),
    [
        (kill_worker, "dead", 8, 3),
        pytest.param(kill_rank, "dead", 3, 1, marks=slow),
        pytest.param(stop_rank, "frozen", 8, 8, marks=slow),
        pytest.param(stop_host, "silent", 8, 5, marks=slow),
    ],
)
def test_a_stricken_host_is_named_and_the_rest_go_on(net_cluster, strike, kind, hosts, number):
    start(net_cluster, hosts)
    name = f"node{number}"
    run = await_soak(net_cluster, [LONG_SOAK, {"probe": "mapping"}])
    strike(net_cluster.workers[name])
    result = failed(outcome_of(run))

    assert accused(result) == [(kind, [name])]
    finding = findings(result)[0]
    assert finding["ranks"] == [number - 1]
    assert finding["waiting"] == {3: "0-1,3-7", 1: "1-2", 8: "0-6", 5: "0-3,5-7"}[number]
    assert host_lists(result) == ("", name), "once is no proof"
    assert step(result, "mapping")["verdict"] == "pass"
    assert step(result, "mapping")["rows"] == hosts - 1


@pytest.mark.parametrize(
    ("fault", "kind", "hosts", "ranks", "rank"),
    [
        ("skip:call=3", "behind", 8, 1, 1),
        pytest.param("skip:call=40,local=1", "behind", 3, 2, 3, marks=slow),
        pytest.param("skip", "behind", 2, 1, 1, marks=slow),
        ("mismatch:call=5", "mismatch", 4, 1, 1),
        pytest.param("mismatch:call=40,local=1", "mismatch", 2, 2, 3, marks=slow),
        ("crash:call=7,local=1", "dead", 3, 2, 3),
    ],
)
def test_a_rank_that_strays_is_named(net_cluster, fault, kind, hosts, ranks, rank):
    start(net_cluster, hosts, ranks, {"node2": fault})
    result = failed(net_cluster.run([{"probe": "collective", "max_bytes": "4K"}], *TIMEOUT))
    assert accused(result) == [(kind, ["node2"])]
    assert findings(result)[0]["ranks"] == [rank]
    assert step(result, "collective")["figures"], "the healthy hosts were not measured"


@slow
@pytest.mark.parametrize(("hosts", "named"), [(4, ["node1"]), (2, [])])
def test_a_mismatch_between_two_is_put_to_the_others(net_cluster, hosts, named):
    start(net_cluster, hosts, inject={"node1": "mismatch"})
    result = failed(net_cluster.run("mapping", *TIMEOUT))
    assert accused(result) == [("mismatch", named)]


@slow
def test_pairs_tell_a_mismatch_from_a_broken_path(net_cluster):
    made = start(net_cluster, 6, inject={"node1": "mismatch"})
    net_cluster.network.cut(made[2], made[5])
    result = failed(net_cluster.run("locate", *TIMEOUT))
    assert accused(result) == [("mismatch", ["node1"]), ("broken_path", ["node3", "node6"])]
    assert "made no progress" in beyond_noise(result)[1]["evidence"], "it quotes the other fault"
    assert result["exclude"] == ""
    assert result["avoid"] in ("node3", "node6")


@slow
@pytest.mark.parametrize(("hosts", "a", "b"), [(8, 3, 4), (5, 0, 4)])
def test_a_path_cut_mid_run_is_named_and_neither_end_excluded(net_cluster, hosts, a, b):
    made = start(net_cluster, hosts)
    run = await_soak(net_cluster, [LONG_SOAK], *TIMEOUT)
    net_cluster.network.cut(made[a], made[b])
    result = failed(outcome_of(run))
    assert accused(result) == [("broken_path", [made[a].name, made[b].name])]
    assert findings(result)[0]["scope"] == "path"
    assert result["exclude"] == ""


@slow
def test_both_ends_of_a_broken_path_are_still_timed(net_cluster):
    made = start(net_cluster, 5)
    net_cluster.network.cut(made[0], made[1])
    net_cluster.network.throttle(made[1], "40mbit")
    result = failed(
        net_cluster.run([SHORT_SOAK, {"probe": "pairs"}, {"probe": "mapping"}], *TIMEOUT)
    )
    assert accused(result) == [("broken_path", ["node1", "node2"]), ("slow_host", ["node2"])]
    assert result["exclude"] == "node2"
    assert step(result, "mapping")["rows"] == 4


@slow
def test_a_host_cut_off_from_its_peers_is_broken(net_cluster):
    made = start(net_cluster, 5)
    for other in made[1:]:
        net_cluster.network.cut(made[0], other)
    result = failed(net_cluster.run([SHORT_SOAK], *TIMEOUT))
    assert accused(result) == [("broken_host", ["node1"])]
    assert result["exclude"] == "node1"


@slow
def test_two_hosts_that_cannot_talk_are_undecidable(net_cluster):
    a, b = start(net_cluster, 2)
    net_cluster.network.cut(a, b)
    result = failed(net_cluster.run([SHORT_SOAK], "--timeout", "2s"))
    assert accused(result) == [("broken_path", ["node1", "node2"])]
    assert "undecidable" in findings(result)[0]["evidence"]
    assert result["exclude"] == ""


@slow
@pytest.mark.parametrize(
    ("hosts", "ranks", "variable", "hint"),
    [(4, 1, "NCCL_P2P_DISABLE", "ACS"), (1, 2, "NCCL_SHM_DISABLE", "/dev/shm")],
)
def test_the_setting_that_cures_a_hang_is_named(net_cluster, hosts, ranks, variable, hint):
    start(net_cluster, hosts, ranks, on_all(hosts, f"hang-unless={variable}"))
    result = failed(net_cluster.run([SHORT_SOAK, {"probe": "mapping"}], "--timeout", "3s"))
    assert accused(result) == [("config", [])]
    assert findings(result)[0]["cure"] == f"{variable}=1"
    assert hint in findings(result)[0]["advice"]
    assert result["exclude"] == ""
    assert step(result, "mapping")["verdict"] == "pass"


@slow
def test_a_slow_path_and_then_a_slow_host(net_cluster):
    made = start(net_cluster, 5)
    network = net_cluster.network
    network.throttle(made[1], "40mbit", towards=made[4])
    result = failed(net_cluster.run("locate"))
    assert accused(result) == [("slow_path", ["node2", "node5"])]
    assert result["exclude"] == ""
    matrix = [f for f in step(result, "pairs")["figures"] if f["table"] == "pair_bandwidth"]
    assert len(matrix) == 10
    slowest = min(matrix, key=lambda figure: figure["busbw"])
    assert (slowest["host_a"], slowest["host_b"]) == ("node2", "node5")

    network.unthrottle(made[1])
    network.throttle(made[2], "40mbit")
    result = failed(net_cluster.run("pairs"))
    assert accused(result) == [("slow_host", ["node3"])]
    assert result["exclude"] == "node3"


@slow
def test_a_slow_host_is_narrowed_to_its_gpu(net_cluster):
    start(net_cluster, 4, 2, {"node3": "delay=200ms:local=1"})
    result = failed(net_cluster.run("pairs"))
    assert accused(result) == [("slow_gpu", ["node3"])]
    assert findings(result, "slow_gpu")[0]["ranks"] == [5]


@slow
def test_a_rail_that_is_slow_everywhere_excludes_no_host(net_cluster):
    start(net_cluster, 3, 2, on_all(3, "delay=200ms:local=1"))
    result = failed(net_cluster.run("pairs"))
    assert [(f["kind"], f["ranks"]) for f in beyond_noise(result)] == [("slow_rail", [1, 3, 5])]
    assert result["exclude"] == ""


@pytest.mark.parametrize(
    ("hosts", "ranks", "fault", "rank"),
    [
        (4, 1, "corrupt:every=200", 0),
        pytest.param(1, 3, "corrupt:every=200,local=2", 2, marks=slow),
        pytest.param(2, 1, "corrupt:every=37", 0, marks=slow),
    ],
)
def test_a_flipped_bit_is_traced_to_its_source(net_cluster, hosts, ranks, fault, rank):
    start(net_cluster, hosts, ranks, {"node1": fault})
    result = failed(net_cluster.run([{"probe": "soak", "bytes": "4K", "iterations": 250}]))
    assert accused(result) == [("corrupt", ["node1"])]
    finding = findings(result)[0]
    assert finding["ranks"] == [rank]
    assert finding["iteration"] < 250
    assert finding["offset"] < 1024
    assert finding["expected_bits"] != finding["actual_bits"]


@slow
def test_check_finds_a_rare_flip_however_slow_the_calls(net_cluster):
    faults = {"node1": "corrupt:every=200,probe=soak", "node3": "delay=10ms:probe=soak"}
    start(net_cluster, 3, inject=faults)
    result = failed(net_cluster.run("check"))
    assert accused(result) == [("corrupt", ["node1"]), ("unjudged", [])]
    assert findings(result, "unjudged")[0]["step"] == "pairs", "only one pair is left"


@slow
def test_two_sources_of_wrong_data_are_not_each_others_victims(net_cluster):
    start(net_cluster, 4, inject={"node1": "corrupt", "node4": "corrupt:every=200"})
    result = failed(net_cluster.run([SHORT_SOAK]))
    assert accused(result) == [("corrupt", ["node1"]), ("corrupt", ["node4"])]
    assert [finding["waiting"] for finding in findings(result)] == ["1-2", "1-2"]
    assert findings(result)[1]["iteration"] > 100, "it quotes the other's wrong value"


@slow
def test_one_check_finds_every_fault(net_cluster):
    made = start(net_cluster, 8, inject={"node2": "crash", "node5": "corrupt"})
    net_cluster.network.throttle(made[6], "40mbit")
    result = failed(net_cluster.run("check", "--set", "collective.max_bytes=4K"))
    assert accused(result) == [
        ("dead", ["node2"]),
        ("corrupt", ["node5"]),
        ("slow_host", ["node7"]),
    ]
    assert result["exclude"] == "node[2,5,7]"


def test_pairs_state_their_coverage(net_cluster):
    start(net_cluster, 3)
    outcome = net_cluster.run("pairs")
    assert outcome.status == 0, outcome
    figures = step(outcome.json, "pairs")["figures"]
    assert (figures[0]["pairs_tested"], figures[0]["pairs_possible"]) == (3, 3)
    assert all(f["busbw"] > 0 for f in figures if f["table"] != "pairs_classes")


@slow
@pytest.mark.parametrize("kind", one_host.SIGNALS)
def test_a_worker_serves_on_after_a_signalled_rank(cluster, kind):
    one_host.signal_a_rank(cluster, kind)


@slow
@pytest.mark.parametrize("kind", one_host.INJECTED)
def test_a_worker_serves_on_after_a_rank_misbehaved(cluster, kind):
    one_host.mislead_a_rank(cluster, kind)
