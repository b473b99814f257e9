"""Launched runs that leave no files, and pruning the folders of those that do."""

import json
import signal

import pytest
from harness import wait_until
from harness.faults import ENDLESS_SOAK
from harness.process import kill


def leftovers(cluster):
    """Whatever is in TMPDIR or the results folder, and any link in the cache."""
    links = [path for path in cluster.folder.glob("home/.cache/**/*") if path.is_symlink()]
    return [*cluster.folder.glob("tmp/*"), *cluster.folder.glob("pgstore-results"), *links]


def test_a_run_of_no_save_leaves_nothing(cluster):
    outcome = cluster.run_local("mapping", "--no-save", ranks=2)
    assert (outcome.status, outcome.json["verdict"]) == (0, "pass"), outcome
    flags = ["--local", "--no-save", "-e", "8", "-J", "bench.json", *cluster.worker_flags(2)]
    bench = cluster.pgctl("bench", "all_reduce", "-b", "8", *flags)
    assert bench.status == 0 and json.loads((cluster.folder / "bench.json").read_text()), bench
    assert leftovers(cluster) == []
    for flags in (["--local", "--out", "out"], ["--server", "127.0.0.1:1"]):
        refused = cluster.pgctl("run", "--no-save", *flags)
        assert refused.status == 2 and "--no-save" in refused.stderr, refused


@pytest.mark.parametrize("keeper_too", [False, True])
def test_nor_does_it_when_pgctl_is_killed(cluster, keeper_too):
    flags = ["--local", "--no-save", *cluster.worker_flags(2)]
    pgctl = cluster.start_pgctl("run", cluster.plan([ENDLESS_SOAK]), *flags)
    pgctl.expect(r"soak \(step")
    if keeper_too:
        [keeper] = pgctl.descendants("sh")
        kill(keeper)
    pgctl.signal(signal.SIGKILL)
    pgctl.wait()
    if keeper_too:
        assert leftovers(cluster)
        assert cluster.run_local("mapping", "--no-save", ranks=1).status == 0
    wait_until(lambda: not leftovers(cluster), "the state to go")


def test_prune_removes_only_the_old_runs_own_unchanged_files(cluster):
    results = cluster.folder / "pgstore-results"
    runs = [cluster.run_local("mapping", ranks=1).json["run"] for _ in range(5)]
    plain, annotated, unrecorded, misleading, latest = (results / run for run in runs)
    (annotated / "logs/notes.txt").write_text("mine")
    (annotated / "summary.md").write_text("edited")
    (unrecorded / ".pgstore-files.json").unlink()
    outside = cluster.folder / "outside.md"
    outside.write_bytes((misleading / "summary.md").read_bytes())
    record = json.loads((misleading / ".pgstore-files.json").read_text())
    record["files"]["../../outside.md"] = record["files"]["summary.md"]
    (misleading / ".pgstore-files.json").write_text(json.dumps(record))
    (results / "link").symlink_to(latest)
    whole = {folder: sorted(folder.rglob("*")) for folder in (unrecorded, latest)}

    assert cluster.pgctl("prune", results, "--older-than", "1d").stdout == "removed 0 runs\n"
    outcome = cluster.pgctl("prune", results, "--keep", "1")
    assert (outcome.status, outcome.stdout) == (0, "removed 3 runs\n"), outcome
    assert f"{unrecorded} stays" in outcome.stderr and f"removed run {runs[0]}" in outcome.stderr
    assert not plain.exists() and not misleading.exists() and outside.exists()
    assert {path.name for path in annotated.rglob("*")} == {"logs", "notes.txt", "summary.md"}
    assert whole == {folder: sorted(folder.rglob("*")) for folder in whole}

    assert cluster.pgctl("prune", results, "--older-than", "0s").stdout == "removed 1 run\n"
    assert not latest.exists() and (results / "link").is_symlink()
    assert cluster.pgctl("prune", "missing", "--keep", "1").status == 2
