"""pgctl says which run it shows, what it removed, and what it left out."""

import csv
import html
import json
import re
from urllib.request import ProxyHandler, build_opener

import pytest

TINY = ["bench", "all_reduce", "-b8", "-e16", "-f2", "-n1", "-w0"]


def reported(cluster, *flags):
    outcome = cluster.pgctl("report", "--out", "page.html", *flags)
    assert outcome.status == 0, outcome
    run = re.search(r"wrote page.html: run (\S+),", outcome.stderr)[1]
    assert run in (cluster.folder / "page.html").read_text()
    return run


def test_a_report_is_of_the_latest_run_launched_or_not(cluster):
    launched = cluster.run_local("mapping", ranks=2).json["run"]
    assert reported(cluster) == launched
    assert (
        launched in cluster.pgctl("results").stdout and launched in cluster.pgctl("status").stdout
    )
    assert cluster.pgctl("status", "--check").status == 3

    cluster.start(2)
    assert reported(cluster) == launched
    pooled = cluster.run("mapping").json["run"]
    assert reported(cluster) == pooled
    launched = cluster.run_local("mapping", "--out", "far/away", ranks=2).json["run"]
    assert reported(cluster) == launched
    assert reported(cluster, "--server", cluster.daemon.address) == pooled
    assert reported(cluster, "--pool", "default") == pooled


def test_the_plan_in_a_report_can_be_pasted_and_run(cluster):
    port = cluster.start_daemon("--http", "127.0.0.1:0").expect(r"^http on \S+:(\d+)")[1]
    cluster.start(2)
    sweep = {"probe": "collective", "max_bytes": "1K", "iters": 2, "env": {"NCCL_ALGO": "Ring"}}
    plan = {"description": '<a> & "b"\t\\ \u202e\u009b é', "steps": [{"probe": "mapping"}, sweep]}
    first = cluster.run(plan, "--out", "out").json
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/") as response:
        live = response.read().decode()
    for page in (live, (cluster.folder / "out/report.html").read_text()):
        pasted = html.unescape(re.search(r"<pre id=plan>(.*?)</pre>", page, re.DOTALL)[1])
        (cluster.folder / "pasted.json").write_text(pasted)
        again = cluster.run("./pasted.json")
        assert again.status == 0 and again.json["plan"] == first["plan"], again


def test_json_escapes_what_would_steer_a_terminal(cluster):
    text = "\x7f\u009b\u202e\u2066 é€"
    outcome = cluster.run_local({"description": text, "steps": [{"probe": "mapping"}]}, ranks=1)
    assert outcome.json["plan"]["description"] == text
    assert "\\u007f\\u009b\\u202e\\u2066 é€" in outcome.stdout


def test_prune_needs_a_unit_and_names_what_it_removed(cluster):
    cluster.start(2)
    old, new = (cluster.run("mapping").json["run"] for _ in range(2))
    for bare in ("30", "0", "1e-3", " 0.5 "):
        outcome = cluster.pgctl("prune", "--older-than", bare)
        assert outcome.status == 2 and "needs a unit" in outcome.stderr, outcome
    for unclear in ("6M", "6m", "0 m", "1h30m"):
        outcome = cluster.pgctl("prune", "--older-than", unclear)
        assert outcome.status == 2 and "write min" in outcome.stderr, outcome
    for clear in ("2w", "60min", "3600000ms"):
        assert cluster.pgctl("prune", "--older-than", clear).stdout == "removed 0 runs\n"
    assert "--limit" in cluster.pgctl("runs", "--limit", "1").stderr
    assert not cluster.pgctl("runs").stderr
    outcome = cluster.pgctl("prune", "--keep", "1")
    assert old in outcome.stderr and new not in outcome.stderr


def test_the_store_names_the_keys_that_it_removed(cluster):
    cluster.start_daemon("--torch-listen", "127.0.0.1:0")
    for key in ("a1", "a2", "a3", "b"):
        assert cluster.pgctl("store", "set", key, "x").status == 0
    assert "removed /b from" in cluster.pgctl("store", "delete", "b").stderr
    outcome = cluster.pgctl("store", "clear", "a", "--limit", "2")
    assert re.findall(r"removed /(\S+) from", outcome.stderr) == ["a1", "a2"]
    assert "1 more" in outcome.stderr and outcome.stdout == "Removed 3 keys.\n"


def test_a_timeout_of_zero_is_not_taken_silently(cluster):
    outcome = cluster.run_local("mapping", "--timeout", "0")
    assert outcome.status == 2 and "--timeout: must be above 0" in outcome.stderr, outcome
    outcome = cluster.pgctl(*TINY, "-T0", "--local", *cluster.worker_flags(2))
    assert outcome.status == 0 and "does not turn it off" in outcome.stderr, outcome


def test_runs_of_one_rank_can_be_compared(cluster):
    cluster.pgctl(
        "bench", "all_reduce", "-b1M", "-e1M", "--local", *cluster.worker_flags(), "--out=a"
    )
    assert cluster.pgctl("compare", "a", "a").status == 0
    result = cluster.status("a")
    for figure in result["steps"][0]["figures"]:
        if "algbw" in figure:
            figure |= {"algbw": figure["algbw"] / 100, "spread": 0.01}
    (cluster.folder / "slow.json").write_text(json.dumps(result))
    outcome = cluster.pgctl("compare", "slow.json", "slow.json")
    assert outcome.status == 0, outcome
    assert cluster.pgctl("compare", "a", "slow.json").status == 1


@pytest.mark.parametrize(
    ("cycles", "ranks", "env", "said"),
    [
        pytest.param(8200, 1, {}, "has only 16384 of its 16400 lines", marks=pytest.mark.slow),
        (1030, 2, {"NCCL_TESTS_SPLIT": "MOD 2"}, "has only 4096 of its 4120 lines"),
    ],
)
def test_figures_that_are_left_out_are_announced(cluster, cycles, ranks, env, said):
    flags = ["-N", str(cycles), "--local", *cluster.worker_flags(ranks), "--out", "out"]
    outcome = cluster.pgctl(*TINY, *flags, env=env)
    assert outcome.status == 0 and said in outcome.stderr, outcome.stderr
    assert said in cluster.pgctl("results", "out", "--format", "csv").stderr
    assert said in (cluster.folder / "out/report.html").read_text()
    assert len((cluster.folder / "out/collective.csv").read_text().splitlines()) > 2 * cycles


def test_the_last_case_of_wrong_data_says_that_others_are_not_listed(cluster):
    sweep = [{"probe": "collective", "min_bytes": "1K", "max_bytes": "64K", "iters": 2}]
    outcome = cluster.run_local(sweep, "--out", "out", "--inject", "corrupt:rank=1", ranks=2)
    assert outcome.status == 1, outcome
    rows = csv.DictReader((cluster.folder / "out/wrong.csv").read_text().splitlines())
    notes = [row["note"] for row in rows if row["rank"] == "0"]
    assert notes[:7] == [""] * 7 and "only counted" in notes[7]


def test_settings_that_differ_only_in_what_is_cut_are_told_apart(cluster):
    cluster.start_daemon()
    for number, last in enumerate(("Ring", "Ring", "Tree"), 1):
        cluster.start_worker(f"node{number}", env={"NCCL_ALGO": "Ring," * 300 + last})
    result = cluster.run("preflight", "--expect", "3").json
    [finding] = [f for f in result["findings"] if "NCCL_ALGO" in f["evidence"]]
    assert finding["hosts"] == ["node3"]
    assert "[480 bytes left out; hash " in result["inventory"][0]["settings"]["NCCL_ALGO"]


def test_preflight_says_that_there_are_too_many_settings(cluster):
    many = {f"NCCL_SETTING_{number}": 1 for number in range(300)}
    findings = cluster.run_local("preflight", ranks=1, env=many).json["findings"]
    assert sum("than the 256 that are recorded" in f["evidence"] for f in findings) == 1
