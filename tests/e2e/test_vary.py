"""pgctl bench --vary on the cpu backend, where --inject makes the settings differ."""

import csv
import json
import signal

import pytest
from harness import findings, wait_until
from harness.benchmarks import figures, rows
from harness.vary import conf_lines, outcome_of, setting, states

BRIEF = ("-b", "1K", "-e", "4K", "-n", "2")


def bench(cluster, *flags, status=0):
    outcome = cluster.pgctl("bench", "all_reduce", *flags)
    assert outcome.status == status, outcome
    return outcome


def start(cluster, *faults, env=None):
    """A host for each fault."""
    cluster.start_daemon()
    for number, fault in enumerate(faults, 1):
        cluster.start_worker(f"node{number}", *(("--inject", fault) if fault else ()), env=env)
    cluster.wait_for_workers(len(faults))


def test_the_winner_in_every_form(cluster):
    start(cluster, "delay=20ms:with=NCCL_ALGO=Tree", None, env={"NCCL_ALGO": "Tree"})
    out = cluster.folder / "out"
    vary = ("--vary", "NCCL_ALGO=Ring,Tree", "--vary", "NCCL_SOCKET_IFNAME=lo,[<b>,none]")
    text = bench(cluster, *BRIEF, *vary, "--out", out).stdout

    lines = ["NCCL_ALGO=Ring", "NCCL_SOCKET_IFNAME=lo"]
    assert text.splitlines()[-3:] == ["# For nccl.conf", *lines]
    assert max(map(len, text.splitlines())) <= 80
    result = json.loads((out / "result.json").read_text())
    assert (result["verdict"], conf_lines(result)) == ("pass", lines)
    assert list(states(result).values())[1:3] == ["winner", "refused"]
    assert "NCCL_ALGO=Ring,Tree" in result["command"]

    sizes = list(csv.DictReader((out / "vary_sizes.csv").read_text().splitlines()))
    assert [(row["number"], row["bytes"]) for row in sizes] == [
        (number, size) for number in "013" for size in ("1024", "2048", "4096")
    ]
    page = (out / "report.html").read_text()
    assert "Gain over the default" in page and "&#60;b&#62;,none" in page and "<b>," not in page

    trials = [row for row in figures(result, "vary_trials") if row["ended"] == "finished"]
    pids = [row["pid"] for row in rows(cluster, "collective_members")]
    assert len(set(pids)) == len(pids) == 2 * len(trials)
    assert {row["wrong"] for row in rows(cluster, "collective")} == {0}
    orders = {
        tuple(row["setting"] for row in trials if (row["phase"], row.get("pass")) == ("survey", n))
        for n in range(1, 5)
    }
    assert len(orders) > 1 and {len(set(order)) for order in orders} == {3}
    assert "\n".join(lines) in cluster.pgctl("status", out).stdout
    assert cluster.pgctl("compare", out, out).status == 3


def test_settings_that_hang_crash_or_corrupt_are_rows(cluster):
    start(cluster, "skip:with=NCCL_PROTO=A", "crash:with=NCCL_PROTO=B", "corrupt:with=NCCL_PROTO=C")
    flags = ("--vary", "NCCL_PROTO=A,B,C,D", "--passes", "2", "-T", "4", "--json")
    result = bench(cluster, *BRIEF, *flags, status=1).json
    assert list(states(result).values())[:4] == ["measured", "hung", "failed", "corrupt"]
    assert setting(result, "NCCL_PROTO=D")["passes"] >= 2
    found = sorted((each["kind"], each["severity"], each["hosts"]) for each in findings(result))
    assert found == [("corrupt", "fail", []), ("stalled", "warn", []), ("stalled", "warn", [])]
    assert (result["exclude"], result["avoid"]) == ("", "")


def test_wrong_data_with_the_default_is_traced_to_its_host(cluster):
    start(cluster, None, "corrupt")
    plan = [{"probe": "vary", "variables": {"NCCL_PROTO": ["LL"]}, "max_bytes": "2K", "iters": 2}]
    outcome = cluster.run(plan)
    assert (outcome.status, outcome.json["exclude"]) == (1, "node2"), outcome
    assert [each["kind"] for each in findings(outcome.json)] == ["corrupt"]
    assert outcome_of(outcome.json) == "undecided"


def test_a_restarted_daemon_does_the_step_again(cluster):
    start(cluster, "delay=10ms", None)
    flags = ("--vary", "NCCL_PROTO=LL", "--passes", "3", "--json")
    client = cluster.start_pgctl("bench", "all_reduce", *BRIEF, *flags)
    wait_until(lambda: cluster.status().get("progress", {}).get("round", 0) >= 1, "a second trial")
    cluster.daemon.signal(signal.SIGKILL)
    cluster.daemon.wait()
    cluster.start_daemon()
    assert client.wait(120) == 0, client.stderr
    assert setting(json.loads(client.stdout), "NCCL_PROTO=LL")["passes"] in (3, 6)


NINE = "1,2,3,4,5,6,7,8,9"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("NCCL_ALGO", "as in NCCL_ALGO=Ring,Tree"),
        ("NCCL_ALG=Ring", 'did you mean "NCCL_ALGO"'),
        ("LD_PRELOAD=a.so", "tuning variables only"),
        ("NCCL_ALGO=", "empty value"),
        ("NCCL_ALGO=Ring,,Tree", "empty value"),
        ("NCCL_ALGO=Ring,Ring", "Ring twice"),
        ("NCCL_ALGO=Ring --vary NCCL_ALGO=Tree", "varied twice"),
        ("NCCL_ALGO=Ring,NCCL_PROTO=LL", "each variable by itself"),
        ("NCCL_PROTO=[LL,Simple", "stands in brackets"),
        ("NCCL_PROTO=LL\\,Simple", "stands in brackets"),
        (f"NCCL_MIN_CTAS={NINE} --vary NCCL_MAX_CTAS={NINE}", "81 combinations"),
        ("NCCL_ALGO=Ring --set vary.env.NCCL_ALGO=Tree", "both varied and set"),
        ("NCCL_ALGO=Ring --env NCCL_ALGO=Tree", "both varied and set"),
        ("NCCL_ALGO=Ring -c 0", "-c (--check): 0 is below"),
        ("NCCL_ALGO=Ring -N 2", "does not go with --vary"),
        ("NCCL_ALGO=Ring -J a.json", "does not go with --vary"),
        ("NCCL_ALGO=Ring -d all", 'unknown value "all"'),
        ("NCCL_ALGO=Ring -i 4K", "up to 64 sizes"),
    ],
)
def test_bad_input_is_refused_before_the_run(cluster, flags, complaint):
    assert complaint in bench(cluster, "--vary", *flags.split(), status=2).stderr
