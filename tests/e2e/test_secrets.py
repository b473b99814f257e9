"""Credentials planted by every route reach no file, terminal or page."""

import hashlib
import json
import re
import sqlite3
import urllib.request
from contextlib import closing

import pytest
from harness import findings, wait_until
from harness.standins import build_nccl

HASH = r"<hidden:[0-9a-f]{8}>"
PLAN = [{"probe": "preflight"}, {"probe": "mapping"}]

# Every secret has SEKRET in it.
INHERITED = {
    "HF_TOKEN": "hf_SEKRET1",
    "NCCL_OTEL_HEADERS": "Authorization=Bearer SEKRET2",
    "NCCL_PROFILER_DSN": "user:SEKRET3@db:5432",
    "NCCL_ALERTS": "https://hooks.invalid/SEKRET4",
    "NCCL_TOPO_FILE": "https://user:SEKRET5@files.invalid/topo.xml",
    "https_proxy": "http://user:SEKRET6@proxy.invalid",
    "GREETING": "first SEKRET7\nsecond: SEKRET8 = x\nthird SEKRET9",
    "STANDIN_TOKEN": "hf_SEKRET1",
}
TYPED = """env A='x SEKRET10' b="SEKRET11" SSHPASS=SEKRET12"""
TALK = """
export OWN='SEKRET13 and
then SEKRET14 too' PATH
env
bash -c 'declare -x'
(set -x; env 'TRACED=a SEKRET15' true)
echo "sending Authorization: Bearer SEKRET16"
echo "the key is $PGSTORE_LAUNCH_KEY" | tee key-line
"""
LAST_WORDS = 'echo "error: refused $HF_TOKEN $SSHPASS LAST=SEKRET17"; exit 255\n'
ENDINGS = {
    ("--launcher", True): 'exec "$@"\n',
    ("--launcher", False): LAST_WORDS,
    ("--ssh", True): 'while [ $# -gt 2 ]; do shift; done; exec sh -c "$2"\n',
    ("--ssh", False): 'while [ $# -gt 2 ]; do shift; done; [ $1 = a ] && exec sh -c "$2"\n'
    + LAST_WORDS,
}


@pytest.fixture(scope="module")
def nccl(tmp_path_factory):
    return build_nccl(tmp_path_factory.mktemp("nccl"), 22809)


@pytest.fixture(autouse=True)
def small_environment(cluster):
    """These tests print it, and a failure would show what the developer's holds."""
    needed = ("PATH", "HOME", "TMPDIR", "LD_", "XDG_", "PGSTORE_", "ASAN_", "UBSAN_", "GCOV_")
    cluster.env = {name: value for name, value in cluster.env.items() if name.startswith(needed)}


def assert_nowhere(cluster, *secrets, planted=()):
    """The folder has the results, the daemon's state and every process's output."""
    planted = {cluster.key_file, *(cluster.folder / name for name in planted)}
    for path in set(cluster.folder.rglob("*")) - planted:
        if path.is_file():
            for secret in ("SEKRET", cluster.key_file.read_text().strip(), *secrets):
                found = re.search(b".{0,80}" + re.escape(secret.encode()), path.read_bytes())
                assert not found, f"{path}: {found[0]}"


def start_with_http(cluster):
    """Returns a function that saves what HTTP says, where assert_nowhere looks."""
    port = cluster.start_daemon("--http", "127.0.0.1:0").expect(r"^http on \S+:(\d+)")[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def save(run):
        for number, path in enumerate(("/", "/result.json", "/metrics")):
            with opener.open(f"http://127.0.0.1:{port}{path}?run={run}", timeout=60) as reply:
                (cluster.folder / f"http{number}").write_bytes(reply.read())

    return save


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("option", "starts"), ENDINGS)
def test_a_talkative_launcher_gives_nothing_away(cluster, nccl, option, starts, shared):
    (cluster.folder / "script").write_text(TALK + ENDINGS[option, starts])
    save_http = start_with_http(cluster) if shared else None
    flags = ["--server", cluster.daemon.address] if shared else ["--listen", "127.0.0.1"]
    flags += ["--hosts", "a,b"] if option == "--ssh" else []
    flags += [option, f"{TYPED} sh script", "--backend", "cpu", "--nccl", nccl, "--out", "out"]
    outcome = cluster.run(PLAN, *flags, env=INHERITED)

    assert (outcome.status == 0) == starts, outcome
    if not starts:
        assert re.search(f"refused {HASH} {HASH} LAST={HASH}", outcome.stderr), outcome
    if outcome.json["run"]:
        assert re.search(f"SSHPASS={HASH} sh script", outcome.json["command"])
        log = (cluster.folder / "out/logs/launch.log").read_text()
        assert re.search(f"HF_TOKEN={HASH}\n", log) and f"HOME={cluster.env['HOME']}\n" in log
        if shared:
            save_http(outcome.json["run"])
    key = (cluster.folder / "key-line").read_text().split()[3:]
    assert key or option == "--ssh"
    assert_nowhere(cluster, *key, planted=["script", "key-line"])


@pytest.mark.parametrize("inject", [[], ["--inject", "crash:rank=1"]])
def test_nor_does_a_talkative_rank(cluster, nccl, inject):
    outcome = cluster.run_local(PLAN, "--nccl", nccl, "--out", "out", *inject, env=INHERITED)
    assert outcome.status == (1 if inject else 0), outcome
    log = (cluster.folder / "out/logs/rank-0.log").read_text()
    assert re.search(f"NCCL WARN cannot log in with {HASH}\n", log)
    settings = outcome.json["inventory"][0]["settings"]
    assert f"NCCL_PROFILER_DSN={settings['NCCL_PROFILER_DSN']}\n" in log
    assert re.fullmatch(f"https://{HASH}@files.invalid/topo.xml", settings["NCCL_TOPO_FILE"])
    assert_nowhere(cluster)


def test_the_file_of_bench_has_the_masked_arguments(cluster):
    flags = ["-b", "8", "-e", "8", "-J", "it's.json", "--backend", "cpu", "--listen", "127.0.0.1"]
    outcome = cluster.pgctl("bench", "all_reduce", *flags, "--launcher", TYPED, env=INHERITED)
    assert outcome.status == 0, outcome
    *arguments, launcher = json.loads((cluster.folder / "it's.json").read_text())["args"]
    assert arguments == ["pgctl", "bench", "all_reduce", *flags, "--launcher"]
    assert re.fullmatch(f"""env A='{HASH}' b="{HASH}" SSHPASS={HASH}""", launcher)
    assert_nowhere(cluster)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", "mapping.env.HF_TOKEN=SEKRET"],
        ["--set", "nowhere.env.anything=x SEKRET"],
        ["HF_TOKEN=x SEKRET"],
        ["--token=SEKRET"],
        ["-eHF_TOKEN=SEKRET"],
        ["--ranks", "HF_TOKEN=SEKRET"],
        ["--server", "http://user:SEKRET@127.0.0.1:1"],
    ],
)
def test_a_refusal_does_not_repeat_the_value(cluster, arguments):
    outcome = cluster.run("mapping", *arguments)
    assert outcome.status == 2 and outcome.json["reason"], outcome
    assert_nowhere(cluster)


def test_hosts_are_compared_by_hashes_that_last_one_run(cluster):
    cluster.start_daemon()
    for name, token in (("node1", "SEKRET1"), ("node2", "SEKRET2"), ("node3", "SEKRET1")):
        cluster.start_worker(name, env={"NCCL_A_TOKEN": token, "NCCL_B_TOKEN": "SEKRET1"})
    cluster.wait_for_workers(3)
    first, second = (cluster.run("preflight").json for _ in range(2))

    (found,) = findings(first)
    assert (found["cause"], found["hosts"]) == ("setting", ["node2"])
    assert re.match(f"NCCL_A_TOKEN is {HASH} on node2 .* against {HASH} on", found["evidence"])
    earlier, later = (
        {host["settings"]["NCCL_B_TOKEN"] for host in result["inventory"]}
        for result in (first, second)
    )
    assert len(earlier) == len(later) == 1 and earlier != later
    assert_nowhere(cluster)


def test_an_unknown_switch_that_is_off_equals_one_that_is_unset(cluster):
    cluster.start_daemon()
    for name, env in (("node1", {}), ("node2", {"NCCL_SHARP_DISABLE": "0"}), ("node3", {})):
        cluster.start_worker(name, env=env)
    cluster.wait_for_workers(3)
    assert not findings(cluster.run("preflight").json)


def test_what_one_host_prints_leaves_the_diagnosis_of_another(cluster):
    host = "x3005c0s13b0n0"
    refusal = f"root@{host}: Permission denied (publickey)."
    (cluster.folder / "script").write_text(f"""
while [ $# -gt 2 ]; do shift; done
[ $1 = a ] || {{ echo '{refusal}' >&2; exit 255; }}
echo 'cat: /h/token: Permission denied'; echo PEER={host}; exec sh -c "$2"
""")
    flags = ["--ssh", "sh script", "--backend", "cpu", "--listen", "127.0.0.1"]
    (found,) = findings(cluster.run("mapping", "--hosts", f"a,{host}", *flags).json)
    assert found["cause"] == "login" and refusal in found["evidence"]


def stored_request(cluster):
    with closing(sqlite3.connect(cluster.state / "pgstore.db")) as database:
        (request,) = database.execute("SELECT request FROM runs").fetchone() or [None]
    return request and json.loads(request)


def test_a_run_without_a_key_gets_one_that_outlasts_restarts_and_is_never_shown(cluster):
    cluster.start_daemon()
    cluster.start_pgctl("run", "preflight", "--expect", "1", "--wait", "1h")
    request = wait_until(lambda: stored_request(cluster), "the run")
    cluster.daemon.stop()
    del request["mask_key"]
    with closing(sqlite3.connect(cluster.state / "pgstore.db")) as database, database:
        database.execute("UPDATE runs SET request = ?", [json.dumps(request)])

    cluster.start_daemon()
    key = wait_until(lambda: stored_request(cluster).get("mask_key"), "a key")
    cluster.daemon.stop()
    save_http = start_with_http(cluster)
    cluster.start_worker("node1", env={"NCCL_X": "SEKRET"})
    wait_until(lambda: cluster.status()["state"] == "done", "the end of the run")
    status = cluster.status()
    expected = hashlib.blake2b(b"SEKRET", key=key.encode(), digest_size=16).hexdigest()[:8]
    assert status["inventory"][0]["settings"]["NCCL_X"] == f"<hidden:{expected}>"
    save_http(status["run"])
    assert_nowhere(cluster, key, planted=cluster.state.iterdir())


def test_a_flood_of_output_keeps_its_two_ends(cluster):
    script = "echo first; yes 'one line like the others' | head -n 400000; echo last; exec \"$@\""
    (cluster.folder / "script").write_text(script)
    flags = ["--launcher", "sh script", "--backend", "cpu", "--listen", "127.0.0.1"]
    assert cluster.run("mapping", *flags, "--out", "out").status == 0
    log = (cluster.folder / "out/logs/launch.log").read_text()
    left_out = int(re.search(r"others\n\[(\d+) bytes left out\]\none line", log)[1])
    assert "first\n" in log and "\nlast\n" in log and len(log) < (8 << 20) + 100
    assert log.count("one line like the others\n") + left_out / 25 == 400000


def test_a_report_of_a_run_that_recorded_its_command_as_typed(cluster):
    assert cluster.run_local("mapping", "--out", "old", ranks=1).status == 0
    path = cluster.folder / "old/result.json"
    command = "pgctl run --set a.iters=5 --launcher 'env T='\\''x SEKRET'\\'' srun'"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"command": command}))
    page = cluster.pgctl("report", "old").stdout
    assert "a.iters=5" in page and "srun" in page
    assert_nowhere(cluster, planted=["old/result.json"])


def test_lines_that_nccl_would_misread_are_named_and_accuse_nobody(cluster):
    conf = cluster.folder / "nccl.conf"
    conf.write_bytes(
        b"\xef\xbb\xbfNCCL_PROTO=LL\n# fine\nexport NCCL_X=SEKRET\nNCCL_ALGO=Ring\r\n"
        b"NCCL_IB_TIMEOUT=22 # longer\nNCCL_Y='SEKRET'\n"
    )
    cluster.env["NCCL_CONF_FILE"] = conf
    cluster.start(2)
    result = cluster.run("preflight", "--out", "out").json
    said = {
        int(re.match(rf"{conf}, line (\d+): ", found["evidence"])[1]): found
        for found in result["findings"]
    }
    severities = {line: found["severity"] for line, found in said.items()}
    assert severities == {1: "warn", 3: "warn", 4: "warn", 5: "note", 6: "warn"}
    assert re.search(rf"NCCL_X={HASH} has no effect.*export.*node\[1-2\]", said[3]["evidence"])
    assert "NCCL_ALGO=Ring\\x0d has a carriage return" in said[4]["evidence"]
    assert not any(found["hosts"] for found in said.values())
    assert result["exclude"] == result["avoid"] == ""
    assert_nowhere(cluster, planted=["nccl.conf"])


@pytest.mark.parametrize(("version", "status"), [(22809, 1), (23003, 0)])
def test_a_carriage_return_counts_only_for_an_nccl_that_keeps_it(cluster, version, status):
    (cluster.folder / "nccl.conf").write_bytes(b"NCCL_SOCKET_IFNAME=lo\r\n")
    library = build_nccl(cluster.folder / "lib", version)
    outcome = cluster.run_local("preflight", "--nccl", library, env={"NCCL_CONF_FILE": "nccl.conf"})
    assert (outcome.status, bool(outcome.json["findings"])) == (status, bool(status)), outcome
    assert not any("\r" in found["evidence"] for found in outcome.json["findings"])
    shown = outcome.json["inventory"][0]["settings"]["NCCL_SOCKET_IFNAME"]
    assert shown == ("lo\\x0d" if status else "lo")
