"""Saving a run costs neither a file of the user's nor the run that was saved before."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, wait_until
from harness.faults import ENDLESS_SOAK
from harness.standins import crashing_in

SWEEP = [{"probe": "collective", "min_bytes": "1K", "max_bytes": "2K", "iters": 2, "samples": 2}]
TRACED = [{"probe": "mapping"}, {"probe": "stream-trace"}]
NAMES = ["result.json", "rows.jsonl", "manifest.txt", "summary.md", "report.html", "mapping.csv"]
NAMES += ["wrong.csv", "trace.json", "logs", "logs/launch.log", "logs/rank-0.log"]
NAMES += ["logs/rank-4711.log"]
RECORD = ".pgstore-files.json"
OBSTACLES = {
    "file": lambda path, precious: path.write_text("mine"),
    "link": lambda path, precious: path.symlink_to(precious),
    "folder link": lambda path, precious: path.symlink_to(precious.parent / "home"),
    "dangling link": lambda path, precious: path.symlink_to("nothing"),
    "fifo": lambda path, precious: os.mkfifo(path),
    "folder": lambda path, precious: path.mkdir(),
}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def hidden(folder):
    return [path.name for path in folder.glob(".*")]


def saved_run(folder):
    return json.loads((folder / "result.json").read_text())["run"]


@pytest.fixture
def out(cluster):
    """A folder that holds a run of `mapping` on the daemon's two workers."""
    cluster.start(2)
    assert cluster.run("mapping", "--out", "accepted").status == 0
    return cluster.folder / "accepted"


@pytest.fixture
def small_disk(cluster):
    disk = cluster.folder / "disk"
    disk.mkdir()
    # The mount lives in a namespace of its own, which others see through its holder's root.
    script = f"mount -t tmpfs -o size=256k none {disk} && echo mounted && exec sleep 600"
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not permitted")
    holder = cluster.spawn("unshare", "--mount", "sh", "-c", script)
    holder.expect("mounted")
    return Path(f"/proc/{holder.pid}/root{disk}")


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(1 << 20))


@pytest.mark.parametrize(
    ("name", "kind"),
    [case for case in itertools.product(NAMES, OBSTACLES) if case != ("logs", "folder")],
)
def test_a_taken_name_is_refused_before_anything_starts(cluster, name, kind):
    path, precious = cluster.folder / "out" / name, cluster.folder / "precious"
    path.parent.mkdir(parents=True)
    precious.write_text("mine")
    OBSTACLES[kind](path, precious)
    before = contents(cluster.folder / "out")
    outcome = cluster.run(TRACED, "--launcher", "touch started;", "--out", "out")
    assert outcome.status == 2 and f"out/{name} is " in outcome.stderr, outcome
    assert contents(cluster.folder / "out") == before
    assert not (cluster.folder / "started").exists()


def test_other_files_are_left_alone_and_no_hard_link_is_written_through(cluster, out):
    mine = ["notes.csv", "trace.json", "result.json.old", "logs/train.log", "logs/launch.log"]
    for name in mine:
        (out / name).write_text("mine")
    os.link(out / "summary.md", cluster.folder / "kept.md")
    kept = (out / "summary.md").read_text()
    (cluster.folder / "link").symlink_to(out)
    outcome = cluster.run(SWEEP, "--out", "link")
    assert outcome.status == 0 and saved_run(out) == outcome.json["run"], outcome
    assert [(out / name).read_text() for name in mine] == ["mine"] * len(mine)
    assert (cluster.folder / "kept.md").read_text() == kept != (out / "summary.md").read_text()
    assert not (out / "mapping.csv").exists() and hidden(out) == [RECORD]


@pytest.mark.parametrize("name", ["summary.md", "mapping.csv", "wrong.csv", "logs/rank-2.log"])
def test_a_result_does_not_vouch_for_a_file_that_its_run_did_not_write(cluster, out, name):
    (out / name).write_text("mine")
    before = contents(out)
    outcome = cluster.run("mapping", "--out", out)
    assert outcome.status == 2 and name in outcome.stderr and contents(out) == before, outcome


def assert_refused(cluster, folder, name):
    before = contents(folder)
    outcome = cluster.run_local("mapping", "--out", folder, ranks=2)
    assert outcome.status == 2 and name in outcome.stderr and contents(folder) == before, outcome


def test_a_file_that_was_changed_is_the_users(cluster):
    out = cluster.folder / "out"
    assert cluster.run_local("mapping", "--out", out, ranks=2).status == 0
    for name, saved in contents(out).items():
        if name != RECORD:
            for changed in (saved + b"\n", saved[:-1] + b" "):
                (out / name).write_bytes(changed)
                assert_refused(cluster, out, name)
            (out / name).write_bytes(saved)
    table = (out / "mapping.csv").read_text().replace("\n", ",mine\n")
    (out / "mapping.csv").write_text(table)
    assert cluster.run_local(SWEEP, "--out", out, ranks=2).status == 0
    assert (out / "mapping.csv").read_text() == table and not (out / "mapping_summary.csv").exists()


def test_without_a_record_a_log_must_be_the_runs(cluster):
    out = cluster.folder / "out"
    assert cluster.run_local("mapping", "--out", out, ranks=2).status == 0
    (out / RECORD).unlink()
    saved = contents(out)
    rank_log = saved["logs/rank-1.log"] + b"epoch 1\n"
    for name, mine in (("logs/rank-1.log", rank_log), ("logs/launch.log", b"epoch 1\n")):
        (out / name).write_bytes(mine)
        assert_refused(cluster, out, name)
        (out / name).write_bytes(saved[name])
    for name in ("logs/rank-1.log", "logs/launch.log"):
        forwarded = cluster.folder / Path(name).stem
        (forwarded / "logs").mkdir(parents=True)
        for copied in ("result.json", name):
            shutil.copy(out / copied, forwarded / copied)
        assert_refused(cluster, forwarded, name)


@pytest.mark.parametrize(
    "command",
    [
        "rm -r new && cp -r out new",
        "rm -r new && mkdir new && cp -r out/* new",
        "rm -r new/* && cp -r out/* new",
        "rm -r new/*",
        "$0 report new --out new/report.html",
    ],
)
def test_a_copied_or_emptied_folder_can_be_used_again(cluster, command):
    for name in ("out", "new"):
        assert cluster.run_local("mapping", "--out", name, ranks=2).status == 0
    assert cluster.call("sh", "-c", command, BUILD / "pgctl").status == 0
    outcome = cluster.run_local(SWEEP, "--out", "new", ranks=2)
    assert outcome.status == 0 and not (cluster.folder / "new/mapping.csv").exists(), outcome


def test_a_name_taken_during_the_run_sends_it_elsewhere(cluster, out):
    pgctl = cluster.start_pgctl("run", "mapping", "--expect", "3", "--out", "new")
    run = pgctl.expect(r"run (\S+)\n")[1]
    second = cluster.run("mapping", "--out", "new")
    assert second.status == 2 and "another pgctl" in second.stderr, second
    (cluster.folder / "new/summary.md").write_text("mine")
    cluster.start_worker("node3")
    assert pgctl.wait() == 3 and f"saved in ./pgstore-results/{run}" in pgctl.stderr
    assert contents(cluster.folder / "new") == {"summary.md": b"mine"}
    assert cluster.pgctl("status", f"pgstore-results/{run}", "--check").status == 0


@pytest.mark.parametrize(
    "flags", [["--hosts", "gpu[1-"], ["--server", "127.0.0.1:1"], ["--expect", "typo", "--wait=0"]]
)
def test_a_mistake_changes_nothing(cluster, out, flags):
    before = contents(out)
    assert cluster.run("mapping", "--out", out, *flags).status != 0
    assert contents(out) == before


def test_a_cancelled_run_is_saved_beside_a_complete_one(cluster, out):
    before = contents(out)
    pgctl = cluster.start_pgctl("run", cluster.plan([ENDLESS_SOAK]), "--out", out)
    wait_until(lambda: cluster.status()["state"] == "running")
    pgctl.signal(signal.SIGINT)
    assert pgctl.wait() == 3 and contents(out) == before
    [folder] = cluster.folder.glob("pgstore-results/*")
    assert f"saved in ./pgstore-results/{folder.name}" in pgctl.stderr
    assert cluster.status(folder)["reason"] == "cancelled"


def test_a_baseline_is_not_replaced_by_the_run_that_it_judges(cluster, out):
    assert cluster.run(SWEEP, "--out", out).status == 0
    (cluster.folder / "link").symlink_to(out)
    (cluster.folder / "base.json").symlink_to(out / "result.json")
    before = contents(out)
    for name in (out, "accepted/", "link", "accepted/result.json", "base.json", saved_run(out)):
        outcome = cluster.run(SWEEP, "--baseline", name, "--out", "./accepted")
        assert outcome.status == 2 and "that it judges" in outcome.stderr, outcome
    assert contents(out) == before
    copy = shutil.copytree(out, cluster.folder / "copy")
    assert cluster.run(SWEEP, "--baseline", out, "--out", copy).json["run"] == saved_run(copy)


def test_a_run_that_the_first_release_set_aside_opens_and_is_replaced(cluster, out):
    old = shutil.copytree(ROOT / "tests/e2e/fixtures/0.1.0/out", cluster.folder / "old")
    run = saved_run(old)
    (old / "result.json").rename(old / "result.json.old")
    assert cluster.status(old)["run"] == run and run in cluster.pgctl("runs", old).stdout
    assert cluster.run(SWEEP, "--out", old).status == 0
    assert not {"result.json.old", "mapping.csv"} & set(contents(old))


def test_a_kill_at_any_step_leaves_one_whole_run(cluster, out):
    earlier, plan, seen = saved_run(out), cluster.plan(SWEEP), []
    (out / "logs/mine").write_text("mine")
    crash = crashing_in(cluster, "victim")
    for step in itertools.count(1):
        folder = shutil.copytree(out, cluster.folder / f"victim{step}")
        outcome = cluster.run(plan, "--out", folder.name, env=crash | {"CRASH_AT": step})
        if outcome.status == 0:
            break
        assert outcome.status == -signal.SIGKILL, outcome
        run = cluster.status(folder)["run"]
        seen.append(run == earlier)
        assert cluster.status(folder / "result.json")["run"] == run
        assert [e["run"] for e in cluster.pgctl("runs", folder, "--json").json] == [run]
        rows = [cluster.pgctl("results", at, "--format", "jsonl").stdout for at in (folder, run)]
        assert rows[0] == rows[1] != ""
        if (folder / "result.json").exists() and saved_run(folder) == earlier:
            assert contents(out).items() <= contents(folder).items()

        # A run that gets no further than its options still tidies up.
        assert cluster.run("mapping", "--out", folder, "--hosts", "gpu[1-").status == 2
        assert saved_run(folder) == run and hidden(folder) == [RECORD]
        assert run in (folder / "summary.md").read_text() and (folder / "logs/mine").exists()
        assert (folder / "mapping.csv").exists() == (run == earlier)
        assert (folder / "collective.csv").exists() == (run != earlier)
    assert seen == sorted(seen, reverse=True) and seen.count(True) > 2 and seen.count(False) > 15


def test_a_full_disk_costs_neither_run(cluster, small_disk):
    out = small_disk / "out"
    assert cluster.run_local("mapping", "--out", out, ranks=2).status == 0
    before = contents(out)
    fill(small_disk)
    outcome = cluster.run_local("mapping", "--out", out, ranks=2)
    assert outcome.status == 3 and "No space left" in outcome.stderr, outcome
    assert contents(out) == before
    assert cluster.status(f"pgstore-results/{outcome.json['run']}") == outcome.json


def test_a_full_working_folder_falls_back_on_tmpdir(cluster, small_disk):
    (cluster.folder / "pgstore-results").symlink_to(small_disk)
    fill(small_disk)
    outcome = cluster.run_local("mapping", ranks=2)
    [folder] = (cluster.folder / "tmp").iterdir()
    assert outcome.status == 0 and saved_run(folder) == outcome.json["run"], outcome
    assert os.listdir(small_disk) == ["filler"]
    assert outcome.json["run"] in cluster.pgctl("report").stdout


def test_a_report_replaces_only_a_report(cluster, out):
    (out / "notes.html").write_text("<!DOCTYPE html>mine")
    (out / "link.html").symlink_to("report.html")
    (out / "dangling.html").symlink_to("nothing")
    before = contents(out)
    for name in ("result.json", "rows.jsonl", "notes.html", "link.html", "dangling.html", "logs"):
        outcome = cluster.pgctl("report", out, "--out", out / name)
        assert outcome.status == 2 and name in outcome.stderr, outcome
    assert contents(out) == before
    (out / "empty.html").touch()
    for name in ("report.html", "empty.html"):
        assert cluster.pgctl("report", out, "--out", out / name).status == 0
    page = cluster.pgctl("report", out, "--out", "/dev/stdout").stdout
    assert page == (out / "empty.html").read_text() == (out / "report.html").read_text()


def test_bench_json_replaces_nothing(cluster, out):
    (out / "dangling").symlink_to("nothing")
    before = contents(out)
    for name in ("result.json", "dangling"):
        assert cluster.pgctl("bench", "all_reduce", "-b8", "-e8", "-J", out / name).status == 0
    assert before.items() < contents(out).items() and not (out / "nothing").exists()


def test_a_report_stays_out_of_another_runs_folder(cluster, out):
    assert cluster.run("mapping", "--out", "other").status == 0
    before = contents(out)
    outcome = cluster.pgctl("report", "other", "--out", out / "report.html")
    assert outcome.status == 2 and saved_run(out) in outcome.stderr, outcome
    assert contents(out) == before
    assert cluster.pgctl("report", "other", "--out", out / "other.html").status == 0


def test_bench_json_may_go_in_a_new_out_folder(cluster, out):
    bench = ["bench", "all_reduce", "-b8", "-e8", "--out", "new"]
    assert cluster.pgctl(*bench, "-J", "typo/n.json").status == 2
    assert not (cluster.folder / "new").exists()
    assert cluster.pgctl(*bench, "-J", "./new/n.json").status == 0
    assert json.loads((cluster.folder / "new/n.json").read_text())["rank_results"]


def test_bench_json_is_whole_or_absent(cluster, out, small_disk):
    fill(small_disk)
    outcome = cluster.pgctl("bench", "all_reduce", "-b8", "-e8", "-J", small_disk / "j.json")
    assert outcome.status == 3 and "No space left" in outcome.stderr, outcome
    assert os.listdir(small_disk) == ["filler"]
