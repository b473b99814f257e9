"""pgctl's commands against a daemon: what they print, and how they exit."""

import csv
import json
import re
import shlex
import signal

import pytest
from harness import BUILD, findings, step, wait_until
from harness.faults import ENDLESS_SOAK

SWEEP = [{"probe": "collective", "min_bytes": "1K", "max_bytes": "8K", "iters": 3, "samples": 3}]


def start_run(cluster, plan, *flags):
    """Returns pgctl and the run's id, once the run is under way."""
    pgctl = cluster.start_pgctl("run", cluster.plan(plan), "--json", *flags)
    run = pgctl.expect(r"^pgctl: run (\S+)\n")[1]
    wait_until(lambda: cluster.status(run)["state"] != "waiting", "the run to start")
    return pgctl, run


def test_one_run_seen_through_every_command(cluster):
    cluster.start(2, ranks=2)
    assert cluster.status()["state"] == "idle"
    assert cluster.pgctl("status", "--check").status == 3
    assert cluster.pgctl("results").status == 3

    ran = cluster.pgctl("run", "mapping")
    assert ran.status == 0, ran
    assert "PASS  mapping on 4 cpu ranks: no findings" in ran.stdout
    assert "\x1b" not in ran.stdout + ran.stderr
    assert not (cluster.folder / "pgstore-results").exists()

    status = cluster.pgctl("status", "--check", "--watch")
    assert status.status == 0 and status.stdout.startswith("PASS"), status
    assert re.search(r"node\[1-2\] +4 +idle", status.stdout)

    printed = cluster.pgctl("results", "--step", "mapping", "--format", "csv").stdout
    rows = {row["rank"]: row for row in csv.DictReader(printed.splitlines())}
    assert [rows[rank]["parity_sum"] for rank in "0123"] == ["4", "6", "4", "6"]
    lines = cluster.pgctl("results", "--table", "mapping", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["data"]["world_sum"] for line in lines] == [10] * 4
    assert "mapping: mapping_summary" in cluster.pgctl("results").stdout
    assert "<h1>mapping on 4 cpu ranks</h1>" in cluster.pgctl("report").stdout

    run = cluster.status()["run"]
    assert "had already ended: pass" in cluster.pgctl("cancel", run).stderr
    assert re.search(rf"{run} +mapping +pass +cpu +4", cluster.pgctl("runs").stdout)
    for arguments, complaint in [
        (["results", "--step", "maping"], 'did you mean "mapping"'),
        (["results", "--table", "mapping_sumary"], 'did you mean "mapping_summary"'),
        (["status", "20200101T000000Z-0000"], "20200101T000000Z-0000"),
        (["cancel", "20200101T000000Z-0000"], "20200101T000000Z-0000"),
    ]:
        refused = cluster.pgctl(*arguments)
        assert refused.status == 2 and complaint in refused.stderr, refused


def test_a_pass_is_brief_and_its_last_line_leads_to_the_tables(cluster):
    cluster.start(1, ranks=2)
    plan = cluster.plan([{"probe": "mapping"}, *SWEEP])
    for flags in ([], ["--out", "my out"]):
        lines = cluster.pgctl("run", plan, *flags).stdout.splitlines()
        assert lines[0].startswith("PASS  ") and len(lines) <= 5, lines
        label, program, *arguments = shlex.split(lines[-1])
        assert (label, program) == ("Details", "pgctl")
        assert "collective: speed by size" in cluster.pgctl(*arguments).stdout
    assert "collective: speed by size" in cluster.pgctl("run", plan, "-v").stdout


def test_history_of_a_host_and_pruning(cluster):
    cluster.start(2)
    cluster.start_worker("node3", "--inject", "crash")
    cluster.wait_for_workers(3)
    good = cluster.run("mapping", "--expect", "node[1-2]").json["run"]
    failed = cluster.run(SWEEP)
    assert failed.status == 1 and cluster.pgctl("status", "--check").status == 1
    bad = failed.json["run"]

    def history(*flags):
        return [run["run"] for run in cluster.pgctl("runs", "--json", *flags).json]

    assert history() == history("--host", "node1") == [bad, good]
    assert history("--host", "node3") == history("--limit", "1") == [bad]
    assert "dead node3" in cluster.pgctl("runs", "--host", "node3").stdout
    assert "dead" not in cluster.pgctl("runs", "--host", "node1").stdout
    assert history("--gpu", "GPU-none") == []

    assert cluster.pgctl("prune", "--older-than", "1d").stdout == "removed 0 runs\n"
    assert cluster.pgctl("prune", "--keep", "1").stdout == "removed 1 run\n"
    assert history() == [bad]


@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_is_inconclusive_and_frees_its_workers(cluster, how):
    cluster.start(2)
    pgctl, run = start_run(cluster, [ENDLESS_SOAK])
    watcher = cluster.start_pgctl("status", "--watch", "--check")
    watcher.expect(r"soak \(step 1 of 1\)\n")
    if how == "cancel":
        assert cluster.pgctl("cancel", run).status == 0
    else:
        pgctl.signal(how)
    assert pgctl.wait() == 3 and watcher.wait() == 3
    assert json.loads(pgctl.stdout)["verdict"] == "inconclusive"
    assert watcher.stdout.startswith("INCONCLUSIVE")
    assert cluster.run("mapping").status == 0


def test_a_waiting_run_carries_on_across_a_restart_of_the_daemon(cluster):
    cluster.start(1)
    pgctl = cluster.start_pgctl("run", "mapping", "--json", "--expect", "node[1-2]", "--out", "out")
    run = pgctl.expect(r"^pgctl: run (\S+)\n")[1]
    cluster.daemon.signal(signal.SIGKILL)
    cluster.daemon.wait()
    pgctl.expect("trying again")
    cluster.start_daemon()
    cluster.start_worker("node2")
    assert pgctl.wait() == 0, pgctl.stderr
    assert json.loads(pgctl.stdout)["run"] == run
    assert len((cluster.folder / "out/mapping.csv").read_text().splitlines()) == 3


def test_a_daemon_that_stays_away_is_inconclusive(cluster):
    cluster.start_daemon()
    pgctl = cluster.start_pgctl("run", "--json", "--expect", "4", "--reconnect", "300ms")
    run = pgctl.expect(r"^pgctl: run (\S+)\n")[1]
    cluster.daemon.signal(signal.SIGKILL)
    assert pgctl.wait() == 3
    assert run in json.loads(pgctl.stdout)["reason"]
    for command in ("run", "status"):
        outcome = cluster.pgctl(command, "--json")
        assert outcome.status == 3 and cluster.daemon.address in outcome.json["reason"], outcome


def test_an_interrupted_wait_for_the_daemon_says_so(cluster):
    cluster.start_daemon()
    pgctl = cluster.start_pgctl("run", "--json", "--expect", "4")
    run = pgctl.expect(r"^pgctl: run (\S+)\n")[1]
    cluster.daemon.signal(signal.SIGKILL)
    pgctl.expect("trying again")
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait() == 3
    reason = json.loads(pgctl.stdout)["reason"]
    assert run in reason and "interrupted while waiting for the daemon" in reason


def test_a_wait_of_zero_is_not_the_default(cluster):
    cluster.start(1)
    outcome = cluster.run("mapping", "--expect", "2", "--wait", "0")
    assert "within 0 s" in findings(outcome.json)[0]["evidence"], outcome


def test_a_baseline_that_cannot_be_compared_is_no_pass(cluster):
    cluster.start(2)
    assert cluster.run("mapping", "--out", "base").status == 0
    outcome = cluster.run("mapping", "--baseline", "base")
    assert outcome.status == 3 and "share no measurement" in outcome.json["reason"], outcome


def test_strict_counts_a_skip(cluster):
    cluster.start(2)
    plan = [{"probe": "mapping"}, {"probe": "duplicate-gpu"}]
    assert cluster.run(plan).status == 0
    strict = cluster.run(plan, "--strict")
    assert strict.status == 1 and step(strict.json, "duplicate-gpu")["verdict"] == "skipped"


def test_a_baseline_catches_a_run_that_is_slower_throughout(cluster):
    cluster.start(2)
    assert cluster.run(SWEEP, "--out", "base").status == 0
    path = cluster.folder / "base/result.json"
    measured = path.read_text()
    for factor, kinds in ((1e6, ["regression"]), (1e-6, [])):
        baseline = json.loads(measured)
        for figure in step(baseline, "collective")["figures"]:
            if figure["table"] == "collective_summary":
                figure["busbw"] *= factor
        path.write_text(json.dumps(baseline))
        outcome = cluster.run(SWEEP, "--baseline", "base")
        assert [finding["kind"] for finding in findings(outcome.json)] == kinds
        assert (outcome.status, outcome.json["exclude"]) == (len(kinds), "")
        assert step(outcome.json, "collective")["verdict"] == ("fail" if kinds else "pass")
        assert cluster.pgctl("compare", "base", outcome.json["run"]).status == len(kinds)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("statsu", 'did you mean "status"'),
        ("--server x status", "the command comes first"),
        ("run --locl", 'did you mean "--local"'),
        ("run maping", 'did you mean "mapping"'),
        ("run --set collective.itres=3", 'did you mean "iters"'),
        ("run --local --backend cdua", 'did you mean "cuda"'),
        ("run --local --backend cpu --inject crsh", 'did you mean "crash"'),
        ("run --local --backend cpu --inject crash --inject skip", "--inject: may be given only"),
        ("run --hosts 127.0.0.1 --hosts 127.0.0.2", "--hosts: may be given only once"),
        ("run --expect a --expect b", "--expect: may be given only once"),
        ("runs --host a --host b", "--host: may be given only once"),
        ("results --step a --step b", "--step: may be given only once"),
        ("run --local --hosts a", "only one of"),
        ("run --ranks 4", "add --local"),
        ("run --local --ranks 0", "--ranks"),
        ("run --expect gpu[1-", "--expect"),
        ("run --expect 0", "--expect"),
        ("run --hosts a;b", "--hosts"),
        ("run --timeout 1ms --set soak.bytes=4K", "--timeout: timeout"),
        ("run --wait soon", "--wait"),
        ("run --server 127.0.0.1:99999", "--server"),
        ("run --key-file missing", "missing"),
        ("run --baseline ./missing", "--baseline"),
        ("run --out key/inside", "--out"),
        ("run --launcher ./missing --listen 127.0.0.1", "./missing"),
        ("results --format cvs", 'did you mean "csv"'),
        ("results home", "result.json"),
        ("report key", "key"),
        ("compare home", "missing"),
        ("prune", "--keep"),
        ("probes colective", 'did you mean "collective"'),
    ],
)
def test_bad_input_is_named(cluster, arguments, complaint):
    outcome = cluster.pgctl(*arguments.split())
    assert outcome.status == 2 and complaint in outcome.stderr and not outcome.stdout, outcome
    if arguments.startswith("run "):
        assert complaint in cluster.pgctl(*arguments.split(), "--json").json["reason"]
    assert not list((cluster.folder / "tmp").iterdir())


def test_help_and_the_catalog_need_no_daemon(cluster):
    commands = re.findall(r"^  (\w+) ", cluster.pgctl("--help").stdout, re.MULTILINE)
    assert {"run", "status", "results", "report", "compare"} <= set(commands)
    for command in commands:
        assert cluster.pgctl("help", command).stdout.startswith(f"Usage: pgctl {command}")
    assert re.search(r"max_bytes +the last size", cluster.pgctl("probes", "collective").stdout)
    for plan in re.findall(r"^(\S+)", cluster.pgctl("plans").stdout, re.MULTILINE):
        printed = cluster.pgctl("plans", plan).json
        assert cluster.pgctl("plans", cluster.plan(printed)).json == printed
        whole = cluster.pgctl("plans", plan, "--defaults").json
        assert cluster.pgctl("plans", cluster.plan(printed), "--defaults").json == whole
        assert "clean_env" in whole["steps"][0] and "clean_env" not in printed["steps"][0]


def test_output_that_cannot_be_written_is_no_success(cluster):
    outcome = cluster.call("sh", "-c", '"$0" plans >/dev/full', BUILD / "pgctl")
    assert outcome.status == 3 and "No space left" in outcome.stderr
