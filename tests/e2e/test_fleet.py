"""Each host's state across runs: `pgctl hosts`, the metrics, the alerts and the fleet page."""

import itertools
import json
import re
import shlex
import shutil
import signal
import sqlite3
import urllib.request
from contextlib import closing

import pytest
from harness import BUILD, ROOT, findings, wait_until
from harness.hostile import HOSTILE, Page
from harness.machines import use_standin_nvml
from harness.preflight import AS_CUDA
from harness.standins import crashing_in

FIXTURES = ROOT / "tests/e2e/fixtures"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool")


def hosts(cluster, *arguments):
    outcome = cluster.pgctl("hosts", "--json", *arguments)
    assert outcome.status == 0, outcome
    return {host["host"]: host for host in outcome.json["hosts"]}


def states(cluster, *arguments):
    return {name: host["state"] for name, host in hosts(cluster, *arguments).items()}


def start_daemon(cluster):
    daemon = cluster.start_daemon("--http", "127.0.0.1:0")
    cluster.url = "http://" + daemon.expect(r"^http on (\S+)\n")[1]


def fetch(cluster, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"{cluster.url}/{path}", timeout=60).read().decode()


def start_worker(cluster, number, *flags, **env):
    name = f"node{number}"
    if name in cluster.workers:
        old = {w["worker"] for w in cluster.status()["workers"] if w["host"] == name}
        cluster.workers[name].stop()
    else:
        old = set()
    cluster.start_worker(name, *flags, ranks=2, env={"STANDIN_HOST": number} | env)

    def joined():
        workers = [w for w in cluster.status()["workers"] if w["host"] == name]
        return [w for w in workers if w["worker"] not in old and w["state"] == "idle"]

    wait_until(joined, name)


@pytest.fixture
def sick(cluster):
    """Three hosts, of which a check has found the second to have a GPU with ECC errors."""
    use_standin_nvml(cluster)
    start_daemon(cluster)
    start_worker(cluster, 1)
    start_worker(cluster, 2, STANDIN_ECC=1)
    start_worker(cluster, 3)
    cluster.failure = cluster.run([AS_CUDA]).json
    assert cluster.failure["exclude"] == "node2"
    return cluster


def test_a_failure_outlasts_other_runs_drills_pruning_and_restarts(sick):
    before = hosts(sick)["node2"]
    assert (before["state"], before["since"]) == ("failed", sick.failure["ended"])
    assert before["tested"] == sick.failure["ended"] and "ECC" in before["reason"]

    assert sick.pgctl("hosts", "--list", "failed").stdout == "node2\n"
    assert sick.pgctl("hosts", "node1", "node[2-3]", "--list", "healthy").stdout == "node[1,3]\n"

    assert sick.run([AS_CUDA], "--expect", "node[1,3]").status == 0
    start_worker(sick, 2, "--inject", "crash")
    drill = sick.run([AS_CUDA, {"probe": "mapping"}], "--timeout", "10s").json
    assert drill["verdict"] == "fail"
    assert "fail (drill)" in sick.pgctl("runs", "--host", "node2").stdout
    assert "pgstore_host_findings" not in fetch(sick, f"metrics?run={drill['run']}")
    sick.start_worker("other", "--pool", "other")
    assert sick.run("mapping", "--pool", "other", "--expect", "other").status == 0
    assert sick.pgctl("prune", "--keep", "1").status == 0
    sick.daemon.signal(signal.SIGKILL)
    sick.daemon.wait()
    start_daemon(sick)

    assert hosts(sick)["node2"] == before
    metrics = fetch(sick, "metrics")
    assert re.findall(r"^pgstore_host_excluded(.*)", metrics, re.M) == ['{host="node2"} 1']
    assert 'pgstore_host_state{host="node1",state="healthy"} 1' in metrics
    assert re.search(r'pgstore_part_findings\{part_kind="gpu",part="node2/gpu\d"', metrics)

    start_worker(sick, 2)
    assert sick.run("mapping", "--expect", "node2").status == 0
    assert states(sick, "node2") == {"node2": "failed"}
    repaired = sick.run([AS_CUDA], "--expect", "node2").json
    after = hosts(sick)["node2"]
    assert (after["state"], after["since"]) == ("healthy", repaired["ended"])
    assert "pgstore_host_excluded" not in fetch(sick, "metrics")


def test_an_operator_clears_a_host_with_a_reason_that_stays_text(sick):
    for flags, says in [
        (("node2", "--clear", " "), "give a reason"),
        (("--clear", "fixed"), "name the hosts"),
        (("node[2,9]", "--clear", "fixed"), "no host node9"),
    ]:
        refused = sick.pgctl("hosts", *flags)
        assert refused.status == 2 and says in refused.stderr, refused
    assert states(sick)["node2"] == "failed"

    assert sick.pgctl("hosts", "node2", "--clear", HOSTILE).status == 0
    assert sick.pgctl("hosts", "node3", "--forget", "sold").status == 0
    sick.daemon.signal(signal.SIGKILL)
    sick.daemon.wait()
    assert "\x1b" not in sick.daemon.stderr
    start_daemon(sick)

    assert states(sick) == {"node1": "healthy", "node2": "unknown"}
    assert hosts(sick)["node2"]["cleared"]["reason"] == HOSTILE
    for arguments in ((), ("node2",), ("--verbose",)):
        shown = sick.pgctl("hosts", *arguments).stdout
        assert "onerror" in shown and "\x1b" not in shown
    for path in ("fleet", "fleet?host=node2"):
        page = Page(fetch(sick, path))
        assert "onerror" in page.text and "img" not in page.tags
    strange = sick.pgctl("hosts", "node01")
    assert "never tested" in strange.stdout and "node1" in strange.stderr


def test_the_fleet_page_leads_to_each_host_and_to_every_earlier_run(sick):
    later = [sick.run("preflight", "--expect", "node1").json["run"] for _ in range(31)]
    path, runs = "fleet", []
    while path:
        page = fetch(sick, path)
        runs += re.findall(r"href='\./\?run=([^']+)'", page)
        link = re.search(r"href='([^'#]+)#runs'>Earlier", page)
        path = link and link[1].replace("&amp;", "&")
    assert runs == [*reversed(later), sick.failure["run"]]

    assert "href='fleet?host=node2'" in page
    page = fetch(sick, "fleet?host=node2")
    assert set(re.findall(r"run=([^']+)'", page)) == {sick.failure["run"]}
    assert "ECC" in fetch(sick, f"?run={sick.failure['run']}")
    assert "<a href=fleet>" in fetch(sick, "")
    assert json.loads(fetch(sick, "hosts.json")) == sick.pgctl("hosts", "--json").json


def test_the_nightly_command_gives_every_part_a_trend(cluster):
    start_daemon(cluster)
    cluster.start(3, ranks=2)
    unit = (ROOT / "configs/pgstore-nightly.service").read_text()
    command = re.search("^ExecStart=(.*)", unit, re.M)[1]
    steps = [{"probe": "pairs", "duration": "20ms"}, {"probe": "compute", "types": "bf16"}]
    command = command.replace("$PGSTORE_CHECK", str(cluster.plan(steps)))
    program, *arguments = shlex.split(command.replace("/etc/pgstore/", ""))
    assert cluster.call(BUILD / program.removeprefix("/usr/bin/"), *arguments).status in (0, 1)

    trends = hosts(cluster, "node2")["node2"]["trends"]
    assert [(trend["part"], trend["test"], trend["days"]) for trend in trends] == [
        ("node2", "network", 1),
        ("node2/gpu0", "bf16", 1),
        ("node2/gpu1", "bf16", 1),
    ]
    figures = [figure for step in cluster.status()["steps"] for figure in step["figures"]]
    pairs = [f["busbw"] for f in figures if "node2" in (f.get("host_a"), f.get("host_b"))]
    gpus = [f["speed"] for f in figures if f.get("host") == "node2"]
    assert [trend["speed"] for trend in trends] == [max(pairs), *gpus]
    assert 'pgstore_host_busbw_bytes_per_second{host="node2"}' in fetch(cluster, "metrics")


@needs_promtool
def test_the_alert_rules_fire_as_they_should_and_use_metrics_that_exist(sick):
    shutil.copy(ROOT / "configs/alerts.yaml", sick.folder)
    shutil.copy(ROOT / "tests/e2e/alerts_test.yaml", sick.folder)
    for command in (("check", "rules", "alerts.yaml"), ("test", "rules", "alerts_test.yaml")):
        outcome = sick.call("promtool", *command)
        assert outcome.status == 0, outcome

    sick.daemon.stop()
    nights = ("--hosts", "8", "--gpus", "1", "--noise", "3", "--state", sick.state)
    assert sick.call(BUILD / "tests/bench/nights", *nights).status == 0
    slow_leaf = {"kind": "slow_fabric", "severity": "fail", "scope": "fabric", "affected": "gpu001"}
    with closing(sqlite3.connect(sick.state / "pgstore.db")) as database, database:
        database.execute(
            "REPLACE INTO fleet VALUES ('', ?)", [json.dumps([{"finding": slow_leaf}])]
        )
    start_daemon(sick)
    metrics = fetch(sick, "metrics")
    assert sick.call("promtool", "check", "metrics", stdin=metrics).status == 0
    used = set(re.findall(r"pgstore_\w+", (sick.folder / "alerts.yaml").read_text()))
    assert used <= set(re.findall(r"^pgstore_\w+", metrics, re.M))
    assert re.findall(r'^pgstore_part_drifting\{host="(\w+)"', metrics, re.M) == ["gpu005"]


def write_format_1(cluster):
    """The released fixture, whose finished run is a drill, and then that run for real."""
    shutil.rmtree(cluster.state, ignore_errors=True)
    cluster.state.mkdir()
    with closing(sqlite3.connect(cluster.state / "pgstore.db")) as database, database:
        database.executescript((FIXTURES / "0.1.0/state.sql").read_text())
        database.execute(
            "INSERT INTO runs (name, pool, started, done, exit_status, summary, result)"
            " SELECT 'real', pool, started, done, exit_status, json_set(summary, '$.run', 'real'),"
            " json_set(result, '$.run', 'real', '$.injected', json('[]')) FROM runs WHERE done"
        )
        return read_history(database)


def read_history(database):
    results = "SELECT name, result FROM runs WHERE done"
    return [database.execute(query).fetchall() for query in (results, "SELECT * FROM rows")]


def assert_migrated(cluster, history):
    cluster.start_daemon()
    found = hosts(cluster)
    assert {name: host["state"] for name, host in found.items()} == {
        "node1": "healthy",
        "node2": "failed",
        "node3": "healthy",
        "node4": "healthy",
        "node5": "unknown",
    }
    assert [(fault["run"], fault["times"]) for fault in found["node2"]["faults"]] == [("real", 1)]
    runs = cluster.pgctl("runs", "--pool", "finished", "--json").json
    assert [run.get("drill") for run in runs] == [None, True]
    with closing(sqlite3.connect(cluster.state / "pgstore.db")) as database:
        assert read_history(database) == history
        assert database.execute("PRAGMA user_version").fetchall() == [(2,)]
    cluster.daemon.stop()


def test_format_1_is_migrated_with_its_history(cluster):
    assert_migrated(cluster, write_format_1(cluster))


@pytest.mark.slow
def test_a_migration_that_is_killed_before_any_of_its_writes_is_made_again(cluster):
    crashing = crashing_in(cluster, "pgstore.db")
    for write in itertools.count(1):
        history = write_format_1(cluster)
        daemon = cluster.spawn(
            *(BUILD / "pgstored", "--listen", "127.0.0.1:0", "--state", cluster.state),
            env=crashing | {"CRASH_AT": write},
        )
        wait_until(lambda daemon=daemon: not daemon.running or "listening" in daemon.stdout)
        survived, upgrading = daemon.running, "upgrading the database" in daemon.stderr
        daemon.signal(signal.SIGKILL)
        daemon.wait()
        assert_migrated(cluster, history)
        if survived:
            break
    assert upgrading and write > 10


def test_a_finding_about_many_hosts_is_stored_briefly_with_each(cluster):
    cluster.start(1)
    absent = [f"gpu{number}x{number}y.{'d' * 50}" for number in range(200)]
    expected = ",".join(["node1", *absent])
    result = cluster.run("mapping", "--expect", expected, "--wait", "1s").json
    assert len(findings(result, "absent")[0]["evidence"]) > 4096
    (host,) = cluster.pgctl("hosts", absent[7], "--json").json["hosts"]
    assert "did not join" in json.dumps(host)
    assert len(json.dumps(host)) < 4096
