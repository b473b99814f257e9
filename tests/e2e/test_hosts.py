"""Host files and host names, from the command line to the workers, the result and history."""

import shutil

import pytest
from harness import findings, wait_until

# As ssh: notes whom the real one would log in as, and then runs the command here.
SSH = """#!/bin/sh
{ssh} -F /dev/null -G "$@" 2>/dev/null | {grep} -E '^(hostname|user|port) ' >"login.$$"
while [ $# -gt 2 ]; do shift; done
exec /bin/sh -c "$2"
"""


def start_workers(cluster, *names):
    cluster.start_daemon()
    for name in names:
        cluster.start_worker(name)
    cluster.wait_for_workers(len(names))


def logins(cluster):
    settings = [
        dict(line.split() for line in path.read_text().splitlines())
        for path in cluster.folder.glob("login.*")
    ]
    return {login["hostname"]: (login["user"], int(login["port"])) for login in settings}


@pytest.mark.skipif(not shutil.which("ssh"), reason="no ssh")
@pytest.mark.parametrize("pdsh", [True, False])
def test_each_host_is_started_once_as_its_user_on_its_port(cluster, pdsh):
    if pdsh and not shutil.which("pdsh"):
        pytest.skip("no pdsh")
    folder = cluster.folder / "bin"
    folder.mkdir()
    (folder / "ssh").write_text(SSH.format(ssh=shutil.which("ssh"), grep=shutil.which("grep")))
    (folder / "ssh").chmod(0o755)
    (cluster.folder / "all").write_text("ann@a slots=2\nbo@b slots = 1 port=2222\n#include rack\n")
    (cluster.folder / "rack").write_text("c:1 ifhn=c-ib\nA\nd\n-D\n")
    outcome = cluster.run(
        *("mapping", "--hosts", "^all", "--expect", "@all", "--backend", "cpu"),
        *("--ssh", f"X='an ssh here' {folder}/ssh -l root -p 23"),
        *("--server", cluster.start_daemon().address),
        env={} if pdsh else {"PATH": folder},
    )
    assert outcome.status == 0, outcome
    assert (outcome.json["tested"], outcome.json["world_size"]) == ("a,b,c", 4)
    assert logins(cluster) == {"a": ("ann", 23), "b": ("bo", 2222), "c": ("root", 23)}


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--hosts", "a:1,b:2222"], "write 'b port=2222'"),
        (["--hosts", "hosts.txt"], "write @hosts.txt"),
        (["--expect", "hosts.txt"], "write @hosts.txt"),
        (["--expect", "@hosts.txt"], "hosts.txt: line 2: cannot read rack"),
    ],
)
def test_a_list_that_would_be_misread_starts_nothing(cluster, flags, advice):
    (cluster.folder / "hosts.txt").write_text("a\n#include rack\n")
    outcome = cluster.pgctl("run", "mapping", "--ssh", "touch started;:", *flags)
    assert outcome.status == 2 and advice in outcome.stderr, outcome
    assert not (cluster.folder / "started").exists()


def test_slots_may_count_cores_where_they_set_no_ranks(cluster):
    start_workers(cluster, "a")
    (cluster.folder / "cores").write_text("a slots=384\n")
    assert cluster.run("mapping", "--expect", "@cores").status == 0
    login = """sh -c 'while [ $# -gt 2 ]; do shift; done; exec sh -c "$2"' login"""
    flags = ["--hosts", "@cores", "--ssh", login, "--server", cluster.daemon.address]
    outcome = cluster.run("mapping", *flags, *cluster.worker_flags(2))
    assert (outcome.status, outcome.json["world_size"]) == (0, 2), outcome


def test_expected_hosts_match_in_any_case_and_by_short_or_long_name(cluster):
    start_workers(cluster, "gpu01.cluster.example", "gpu02", "gpu03", "gpu04")
    outcome = cluster.run("mapping", "--expect", "gpu01,GPU02,gpu03.cluster.example")
    assert outcome.status == 0 and findings(outcome.json) == [], outcome
    assert outcome.json["tested"] == "gpu01.cluster.example,gpu[02-03]"


def test_an_absent_host_s_near_miss_or_ambiguity_is_named(cluster):
    start_workers(cluster, "a.east", "a.west", "gpu1", "gpu03", "head")
    doubts = "a could be a.east or a.west; the pool has "
    flags = ["--expect", "a,gpu[01-02],head"]
    waiting = cluster.start_pgctl("run", "mapping", *flags, "--wait", "1h")
    wait_until(lambda: "gpu1 for gpu01" in (cluster.status().get("reason") or ""), "the reason")
    assert cluster.pgctl("cancel", cluster.status()["run"]).status == 0
    waiting.wait()

    result = cluster.run("mapping", *flags, "--wait", "0").json
    [absent] = findings(result)
    assert (result["tested"], result["exclude"]) == ("head", "")
    assert absent["hosts"] == ["a", "gpu01", "gpu02"]
    evidence = absent["evidence"].replace("a.west or a.east", "a.east or a.west")
    assert evidence.endswith(doubts + "gpu1 for gpu01")

    [absent] = findings(cluster.run("mapping", "--expect", "127.0.0.1", "--wait", "0").json)
    assert "the worker at 127.0.0.1 is named " in absent["evidence"]


def test_a_failed_start_is_one_finding_however_the_host_is_expected(cluster):
    login = """sh -c 'echo Permission denied; exit 255' login"""
    flags = ["--hosts", "n1.example", "--ssh", login, "--expect", "N1", "--listen", "127.0.0.1"]
    result = cluster.run("mapping", *flags).json
    assert [(f["cause"], f["hosts"], f["severity"]) for f in findings(result)] == [
        ("login", ["n1.example"], "fail")
    ]


@pytest.mark.parametrize("place", [[], ["saved"]], ids=["daemon", "folders"])
def test_history_finds_hosts_by_the_same_rule(cluster, place):
    start_workers(cluster, "n1.example", "n2", "m1.east", "m1.west")
    (cluster.folder / "saved").mkdir()
    names = []
    for number, expect in enumerate(["n1,n2", "n2,N3", "m1.east,m1.west", "m1.wset"]):
        flags = ["--expect", expect, "--wait", "0", "--out", f"saved/{number}"]
        names.append(cluster.run("mapping", *flags).json["run"])

    def record(hosts, *flags):
        outcome = cluster.pgctl("runs", *place, "--host", hosts, "--json", *flags)
        assert outcome.status == 0, outcome
        return [(names.index(r["run"]), r["host"], len(findings(r))) for r in outcome.json]

    assert record("N1") == [(0, "n1.example", 0)]
    assert record("n2.example") == [(1, "n2", 0), (0, "n2", 0)]
    assert record("n[1-3]") == [(1, "N3,n2", 1), (0, "n1.example,n2", 0)]
    assert record("n[1-3]", "--limit", "1") == [(1, "N3,n2", 1)]
    assert record("M1.west") == [(2, "m1.west", 0)]
    assert record("n1.other") == record("n2", "--pool", "other") == []

    assert [found[:2] for found in record("m1")] == [(3, "m1.wset"), (2, "m1.east,m1.west")]
    assert "n2 for n02" in cluster.pgctl("runs", *place, "--host", "n02").stderr
    assert cluster.pgctl("runs", *place, "--host", "n4").stderr.endswith("no run found\n")
