"""Watched jobs on the terminal, on the page, in tables and in metrics."""

import csv
import io
import re
import shutil
import urllib.parse
import urllib.request

from harness.hostile import HOSTILE, Page, poisoned
from harness.made_up import made_up_job, made_up_result, save
from harness.wire import Control

WAITING = "waiting for rank 2 on gpu0000 in all_reduce 812, for 7 s"
STACK = "Thread 4002\n    wait (threading.py:320)\n    load (/" + "long/" * 30 + "data.py:88)\n"


def hung_job():
    job = made_up_job(4, late=2)
    job["watch"] |= {"waiting": WAITING, "awaited": [2], "remarks": ["Bubbles cost 7%."]}
    job["findings"].append(
        {"kind": "behind", "severity": "fail", "step": "watch", "hosts": ["gpu0000"], "ranks": [2]}
        | {"process": "sleeping in futex_wait", "xids": "Xid 79", "stack": STACK}
    )
    return job


def shown(cluster, *arguments):
    outcome = cluster.pgctl(*arguments)
    assert outcome.status == 0, outcome
    return outcome.stdout


def test_status_leads_with_whom_the_job_waits_for(cluster):
    save(cluster.folder / "hung", hung_job())
    text = shown(cluster, "status", "hung")
    lines = text.splitlines()
    assert lines[:2] == ["RUNNING  job train on 4 ranks: 1 failure, 1 warning", f"  {WAITING}"]
    parts = ["futex_wait", "Xid 79", "wait (threading.py:320)\n", "data.py:88)\n", "Cause: host"]
    parts += ["Cost: 12%", "Bubbles", "31% of the time in collectives", "tp-0", "_" * 10 + "+" * 10]
    places = [text.index(part) for part in parts]
    assert places == sorted(places) and max(map(len, lines)) <= 80
    assert not re.search(r"[Ss]tep|[Tt]ested|[Ww]orker|\[[#.]+\]", text)


def test_one_late_rank_among_thousands_stays_in_sight(cluster):
    save(cluster.folder / "large", made_up_job(16384, late=9001, periods=8, findings=[]))
    text = shown(cluster, "status", "large")
    assert re.search(r"over time\n +9001 +gpu1125 ", text) and len(text.splitlines()) < 50
    page = shown(cluster, "report", "large")
    cells = re.findall(r"<rect class=(h\d) x=(\d+) [^>]*><title>rank (\d+)", page)
    latest = [(shade, rank) for shade, x, rank in cells if x == cells[-1][1]]
    assert len(latest) == 64 and [cell for cell in latest if cell[0] != "h3"] == [("h0", "9001")]


def test_a_pool_lists_its_jobs_under_the_latest_check(cluster):
    quiet = {"run": "a", "job": "12345.0", "state": "running", "world_size": 64}
    held = {"run": "b", "job": "train", "state": "running", "world_size": 4, "waiting": WAITING}
    save(cluster.folder / "pool", made_up_result(["a", "b"], jobs=[quiet, held]))
    table = shown(cluster, "status", "pool").split("\nWatched jobs\n")[1]
    assert re.search(r"train +running +4 +waiting for rank 2.*12345\.0 +running +64", table, re.S)


def test_results_and_runs_show_a_job_and_nothing_compares_with_it(cluster):
    save(cluster.folder / "job", made_up_job(4, late=2))
    save(cluster.folder / "check", made_up_result(["a", "b"]))
    assert re.findall("watch: (.*)", shown(cluster, "results", "job")) == ["communicators", "ranks"]
    text = shown(cluster, "results", "job", "--table", "waiting", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len(rows) == 4 * 48
    assert [row["rank"] for row in rows if (row["elapsed"], row["waiting"]) == ("470", "0")] == [
        "2"
    ]
    listed = shown(cluster, "runs", ".", "--host", "gpu0000")
    assert re.search(r"train +running +4 +\./job +straggler gpu0000", listed)
    for arguments, status in [
        (("compare", "job", "check"), 3),
        (("compare", "check", "job"), 3),
        (("run", "--local", "--baseline", "job"), 2),
    ]:
        outcome = cluster.pgctl(*arguments)
        assert outcome.status == status and "is the watched job train" in outcome.stderr


def test_a_job_s_own_text_stays_text(cluster):
    job = poisoned(hung_job()) | {"state": "running"}
    job["findings"][1]["stack"] += "</pre><script>alert(1)</script>\r\x1b]0;title\x07"
    job["watch"]["ranks"][0]["host"] = "=cmd()"
    save(cluster.folder / "bad", job | {"jobs": [{"job": HOSTILE, "waiting": HOSTILE, "run": "b"}]})
    source = shown(cluster, "report", "bad")
    page = Page(source)
    assert not page.tags & {"img", "script"} and "onerror" not in page.attributes
    assert "</pre><script>alert(1)" in page.text and "job train<img src=x" in page.text
    table = shown(cluster, "results", "bad", "--table", "ranks", "--format", "csv")
    assert [row[1][:2] for row in csv.reader(io.StringIO(table))] == ["ho", "'=", "gp", "gp", "gp"]
    others = [shown(cluster, command, "bad") for command in ("status", "results", "runs")]
    for text in (source, table, *others):
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)


def test_the_daemon_serves_jobs_by_name_and_beside_the_latest_check(cluster):
    daemon = cluster.start_daemon("--http", "127.0.0.1:0")
    url = "http://" + daemon.expect(r"^http on (\S+)\n")[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path, run=None):
        query = "?run=" + urllib.parse.quote(run) if run else ""
        return opener.open(url + path + query, timeout=60).read().decode()

    def of_checks(metrics):
        return [line for line in metrics.splitlines() if "pgstore_job_" not in line]

    names = ["12345.0", '<img src=x> "ü" & 100%']
    (cluster.folder / names[1]).mkdir()  # a job may be named like a folder that holds no run
    cluster.start(1)
    idle = get("/metrics")
    with Control(cluster) as first, Control(cluster) as second:
        runs = [first.ask("watch", job=names[0])["run"]]
        runs.append(second.ask("watch", job=names[1], pool="other")["run"])
        assert of_checks(get("/metrics")) == idle.splitlines()
        check = cluster.run([{"probe": "mapping"}]).json["run"]
        metrics = get("/metrics")
        assert f'run_info{{run="{check}"' in metrics
        assert len(re.findall(r"^pgstore_job_info\{", metrics, re.M)) == 2
        if shutil.which("promtool"):
            assert cluster.call("promtool", "check", "metrics", stdin=metrics).status == 0
        for name, run in zip(names, runs, strict=True):
            alone = get("/metrics", name)
            assert run in alone and not of_checks(alone) and run in get("/result.json", name)
            assert f"job {name}" in Page(get("/", name)).text
            assert name in Page(get("/")).text and "img" not in Page(get("/")).tags
            listed = shown(cluster, "status").split("Watched jobs")[-1]
            assert (name in listed) == (name == names[0])
            assert shown(cluster, "status", name).startswith(f"WAITING  job {name}")
            assert run in shown(cluster, "results", name) and run in shown(cluster, "report", name)
            assert "the job itself goes on" in cluster.pgctl("cancel", name).stderr
            assert f'run="{run}"' not in get("/metrics")
