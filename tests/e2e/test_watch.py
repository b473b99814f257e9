"""Watched jobs from end to end: the real plug-in, wrapper and daemon, under a stand-in for NCCL."""

import os
import pwd
import shlex
import signal

import pytest
from harness import BUILD, alive, findings, wait_until
from harness.jobs import PLUGIN_VARIABLES, Fault, Job

SOON = ("--hang-after", "3s")


@pytest.fixture
def cluster(cluster):
    cluster.start_daemon()
    return cluster


def wrap(cluster, job, *flags):
    """One wrapper for each host, named node1 to nodeN."""
    return [
        cluster.spawn(
            *(BUILD / "pgworker", "--name", f"node{host + 1}", "--job", "train", *flags),
            *("--", *job.command(host)),
        )
        for host in range(job.hosts)
    ]


def start(cluster, job, *flags):
    wrappers = wrap(cluster, job, *flags)
    job.pids = job.wait_until_running(*wrappers)
    until(cluster, lambda r: r["world_size"] == job.ranks == len(r["watch"]["ranks"]), "all ranks")
    return wrappers


def until(cluster, condition, what, name="train"):
    def holds():
        outcome = cluster.pgctl("status", name, "--json")
        return outcome.status == 0 and condition(outcome.json) and outcome.json

    return wait_until(holds, what, interval=0.2)


def first_finding(cluster, name="train"):
    (finding,) = findings(until(cluster, findings, "a finding", name))
    return finding


def done(cluster, name="train"):
    return until(cluster, lambda result: result["state"] == "done", "the job's end", name)


@pytest.mark.parametrize(
    ("shape", "interface"), [("data", 3), ("grid", 4), ("pipeline", 5), ("two-groups", 5)]
)
def test_a_healthy_job_passes(cluster, shape, interface):
    job = Job(cluster, hosts=2, shape=shape, interface=interface)
    wrappers = start(cluster, job)
    until(cluster, lambda result: result["watch"]["calls_per_second"], "a rate of calls")
    job.finish()

    assert [wrapper.wait() for wrapper in wrappers] == [0, 0]
    result = done(cluster)
    assert (result["verdict"], findings(result), result["tested"]) == ("pass", [], "node[1-2]")
    assert [rank["pid"] for rank in result["watch"]["ranks"]] == job.pids
    assert all(rank["calls"] > 0 and rank["state"] == "exited" for rank in result["watch"]["ranks"])
    assert cluster.status(result["run"])["job"] == "train"


@pytest.mark.parametrize(
    ("shape", "interface", "fault", "kind", "named"),
    [
        ("grid", 3, "sleep", "behind", [2]),
        ("pipeline", 4, "sleep", "behind", [2]),
        ("grid", 5, "stuck", "stuck", [2]),
        ("pipeline", 3, "stuck", "stuck", [2]),
        ("grid", 4, "stop", "frozen", [2]),
        ("two-groups", 5, "other-order", "deadlock", [2]),
        ("data", 5, "stall", "stalled", [0, 1, 2, 3]),
    ],
)
def test_a_hang_names_the_end_of_the_chain(cluster, shape, interface, fault, kind, named):
    job = Job(cluster, hosts=2, shape=shape, interface=interface, faults=[Fault(2, fault)])
    job.strike(*start(cluster, job, *SOON))

    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"], finding["scope"]) == (kind, named, "job")
    result = cluster.status("train")
    assert (result["exclude"], result["avoid"]) == ("", "")


def test_a_hung_job_makes_its_host_suspect_until_a_check_passes(cluster):
    def states():
        return [(h["host"], h["state"]) for h in cluster.pgctl("hosts", "--json").json["hosts"]]

    job = Job(cluster, hosts=2, faults=[Fault(2, "stuck")])
    job.strike(*start(cluster, job, *SOON, "--on-hang", "stop"))
    done(cluster)
    assert states() == [("node1", "unknown"), ("node2", "suspect")]
    cluster.start(2)
    assert cluster.run("mapping").status == 0
    assert states() == [("node1", "healthy"), ("node2", "healthy")]


@pytest.mark.parametrize(
    ("fault", "kind", "says"),
    [
        ("kill", "dead", "ended first"),
        ("exit", "dead", "exited with status 1"),
        ("other-call", "mismatch", "made broadcast of"),
        ("out-of-step", "mismatch", "made broadcast of"),
    ],
)
def test_proof_needs_no_waiting(cluster, fault, kind, says):
    job = Job(cluster, hosts=2, faults=[Fault(2, fault)], end_on_failure=True)
    job.strike(*start(cluster, job, "--hang-after", "1h"))

    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"], finding["hosts"]) == (kind, [2], ["node2"])
    assert says in finding["evidence"]


def test_both_of_a_cycle_of_two_are_named(cluster):
    job = Job(cluster, ranks=2, shape="two-groups", faults=[Fault(1, "other-order")])
    job.strike(*start(cluster, job, *SOON))
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"]) == ("deadlock", [0, 1])


def test_a_pause_is_a_fact_and_no_finding(cluster):
    job = Job(cluster, faults=[Fault(1, "sleep")])
    job.strike(*start(cluster, job))

    result = until(cluster, lambda result: result["watch"]["awaited"] == [1], "the wait")
    assert result["watch"]["waiting"].startswith("waiting for rank 1 on node1 in all_")
    assert result["findings"] == []
    assert "waiting for rank 1" in cluster.pgctl("status", "train").stdout
    job.release()
    until(cluster, lambda result: not result["watch"]["waiting"], "the wait's end")
    job.finish()
    assert done(cluster)["verdict"] == "pass"


def test_a_failure_is_withdrawn_if_the_job_moves(cluster):
    job = Job(cluster, faults=[Fault(1, "sleep")])
    (wrapper,) = start(cluster, job, *SOON)
    job.strike(wrapper)

    assert f"process {job.pids[1]} " in first_finding(cluster)["process"]
    job.release()
    until(cluster, lambda result: not findings(result), "the withdrawal")
    wait_until(lambda: "withdrawn: behind rank 1" in wrapper.stderr, "the wrapper to say so")
    job.finish()
    assert (wrapper.wait(), done(cluster)["verdict"]) == (0, "pass")


def test_on_hang_stop_keeps_the_evidence_and_ends_every_host(cluster):
    job = Job(cluster, hosts=2, shape="grid", faults=[Fault(3, "stop")])
    wrappers = start(cluster, job, *SOON, "--on-hang", "stop")
    job.strike(*wrappers)

    assert [wrapper.wait() for wrapper in wrappers] == [1, 1]
    wait_until(lambda: not any(map(alive, job.pids)), "the ranks to go")
    result = done(cluster)
    assert [(f["kind"], f["ranks"]) for f in findings(result)] == [("frozen", [3])]
    assert result["verdict"] == "fail"


def test_a_rank_that_never_initialises_is_named(cluster):
    job = Job(cluster, hosts=2, faults=[Fault(3, "no-init")])
    wrap(cluster, job, *SOON)
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"], finding["hosts"]) == ("behind", [3], ["node2"])
    assert "initialisation" in finding["evidence"]


def test_a_host_that_goes_down_is_silent(cluster):
    job = Job(cluster, hosts=2, shape="grid")
    wrappers = start(cluster, job, *SOON)
    for pid in (*wrappers[1].descendants("pgworker-jobs"), *job.pids[2:]):
        os.kill(pid, signal.SIGSTOP)
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"], finding["hosts"]) == ("silent", [2, 3], ["node2"])


def test_a_watcher_that_dies_under_a_moving_job_accuses_nobody(cluster):
    job = Job(cluster, hosts=2)
    wrappers = start(cluster, job, *SOON)
    os.kill(wrappers[1].descendants("pgworker-jobs")[0], signal.SIGKILL)

    result = until(cluster, lambda result: result["watch"]["remarks"], "a remark")
    assert "On node2: the watcher has stopped reporting" in result["watch"]["remarks"]
    assert findings(result) == []
    job.finish()
    assert [wrapper.wait() for wrapper in wrappers] == [0, 0]


def test_a_cancelled_job_accuses_nobody(cluster):
    job = Job(cluster, hosts=2)
    wrappers = start(cluster, job)
    for pid in (*(wrapper.pid for wrapper in wrappers), *job.pids):
        os.kill(pid, signal.SIGTERM)
    result = done(cluster)
    assert (result["verdict"], findings(result)) == ("inconclusive", [])


def test_one_process_with_several_gpus_has_the_ranks_of_its_communicator(cluster):
    job = Job(cluster, gpus_per_process=2, faults=[Fault(3, "stuck")])
    job.strike(*start(cluster, job, *SOON))
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"]) == ("stuck", [3])


def test_without_kernel_events_a_sleeping_rank_is_still_named(cluster):
    job = Job(cluster, shape="grid", events="calls", faults=[Fault(1, "sleep")])
    job.strike(*start(cluster, job, *SOON))
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"]) == ("behind", [1])


@pytest.mark.parametrize(
    ("shape", "interface", "fault", "kind"),
    [
        ("pipeline", 3, "sleep", "behind"),
        ("grid", 4, "stop", "frozen"),
        ("data", 4, "other-call", "mismatch"),
    ],
)
def test_nccl_before_2_28_is_watched_by_its_calls(cluster, shape, interface, fault, kind):
    job = Job(cluster, shape=shape, interface=interface, events="", faults=[Fault(2, fault)])
    (wrapper,) = start(cluster, job, *SOON)
    wrapper.expect(r"Only calls are seen.*older than 2\.28")
    job.strike(wrapper)
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"]) == (kind, [2])


@pytest.mark.slow
@pytest.mark.parametrize(("cause", "tree"), [("host", False), ("gpu", False), ("gpu", True)])
def test_a_straggler_is_named_with_its_cause(cluster, cause, tree):
    late = Fault(1, f"{cause}-late", 1, step=0)
    job = Job(cluster, shape="grid", step=0.05, tree=tree, faults=[late])
    start(cluster, job)
    finding = first_finding(cluster)
    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("straggler", [1], cause)
    job.finish()
    result = done(cluster)
    assert (result["verdict"], result["exclude"], result["avoid"]) == ("warn", "", "")


def test_a_standing_worker_picks_jobs_up_and_still_runs_checks(cluster):
    cluster.start(1, ranks=2)
    check = cluster.run("mapping").json
    job = Job(cluster, run_id="night-7", faults=[Fault(0, "other-call")])
    launcher = cluster.spawn(*job.command(), env=PLUGIN_VARIABLES | {"PGSTORE_KEY_FILE": None})
    job.wait_until_running(launcher)
    job.strike(launcher)

    assert first_finding(cluster, "night-7")["ranks"] == [0]
    assert cluster.status("night-7")["watch"]["user"] == pwd.getpwuid(os.getuid()).pw_name
    latest = cluster.status()
    assert (latest["run"], [entry["job"] for entry in latest["jobs"]]) == (
        check["run"],
        ["night-7"],
    )
    assert cluster.run("mapping").json["verdict"] == "pass"


def test_a_restarted_daemon_goes_on_watching_and_keeps_what_was_proved(cluster):
    job = Job(cluster, faults=[Fault(2, "out-of-step")])
    (wrapper,) = start(cluster, job)
    job.strike(wrapper)
    finding, run = first_finding(cluster), cluster.status("train")["run"]
    wait_until(lambda: findings(cluster.pgctl("runs", "--json").json[0]), "the commit")

    cluster.daemon.signal(signal.SIGKILL)
    cluster.daemon.wait()
    cluster.start_daemon()
    until(cluster, lambda result: result["world_size"] == 4, "the ranks again")
    job.finish()
    result = done(cluster)
    assert (wrapper.wait(), result["run"], findings(result)) == (0, run, [finding])


def test_cancel_ends_the_watching_and_not_the_job(cluster):
    job = Job(cluster)
    (wrapper,) = start(cluster, job)
    assert cluster.pgctl("cancel", "train").status == 0
    result = done(cluster)
    assert (result["verdict"], result["reason"]) == ("inconclusive", "cancelled")
    assert all(map(alive, job.pids))
    job.finish()
    assert wrapper.wait() == 0
    assert len(cluster.pgctl("runs", "--json").json) == 1


def test_a_command_without_nccl_does_not_pass(cluster):
    assert cluster.call(BUILD / "pgworker", "--job", "train", "--", "sleep", "1").status == 0
    result = done(cluster)
    assert (result["verdict"], result["reason"]) == ("inconclusive", "no NCCL call was seen")


def test_a_death_is_kept_through_an_instant_restart_and_leaves_the_status_alone(cluster):
    first = Job(cluster, faults=[Fault(2, "exit", step=30)], end_on_failure=True)
    second = Job(cluster, steps=30)
    script = f"{shlex.join(map(str, first.command()))}; {shlex.join(map(str, second.command()))}"
    flags = ("--server", cluster.daemon.address, "--job", "train", "--on-hang", "stop")
    assert cluster.pgctl("watch", *flags, "--", "sh", "-c", script).status == 0
    assert [(f["kind"], f["ranks"]) for f in findings(done(cluster))] == [("dead", [2])]


def test_a_job_that_ends_between_two_reports_is_watched_on_every_host(cluster):
    wrappers = wrap(cluster, Job(cluster, hosts=4, steps=15))
    assert [wrapper.wait() for wrapper in wrappers] == [0] * 4
    result = done(cluster)
    assert (result["verdict"], len(result["watch"]["ranks"])) == ("pass", 4), result["reason"]


def test_a_job_that_passed_satisfies_no_gate(cluster):
    (wrapper,) = wrap(cluster, Job(cluster, steps=30))
    assert wrapper.wait() == 0
    assert done(cluster)["verdict"] == "pass"
    assert cluster.pgctl("status", "train", "--check").status == 0
    assert cluster.pgctl("status", "--check").status == 3


def test_the_list_of_runs_shows_a_healthy_job_as_running(cluster):
    start(cluster, Job(cluster))

    def listed():
        (run,) = cluster.pgctl("runs", "--json").json
        return (run["state"], run["world_size"]) == ("running", 4)

    wait_until(listed, "the list to follow")


def test_jobs_do_not_push_checks_out_in_pruning(cluster):
    cluster.start(1, ranks=2)
    check = cluster.run("mapping").json["run"]
    for name in ("older", "newer"):
        cluster.call(BUILD / "pgworker", "--job", name, "--", "sleep", "1")
        done(cluster, name)
    assert cluster.pgctl("prune", "--keep", "1").status == 0
    kept = [run.get("job", run["run"]) for run in cluster.pgctl("runs", "--json").json]
    assert kept == ["newer", check]
