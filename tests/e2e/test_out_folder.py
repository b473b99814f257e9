"""What --out holds."""

import json

from harness import read_csv

SMALL = {"probe": "collective", "min_bytes": "1K", "max_bytes": "4K", "iters": 3, "samples": 3}
ALWAYS = {"result.json", "rows.jsonl", "manifest.txt", "summary.md", "report.html", "logs"}


def names(folder):
    """But for counters.csv, which any program on the machine can cause by a TCP retransmit."""
    return {path.name for path in folder.glob("[!.]*")} - {"counters.csv"}


def test_a_folder_has_the_whole_run_and_needs_no_daemon(cluster):
    out = cluster.folder / "deep/out"
    outcome = cluster.run_local("mapping", "--out", out)
    assert outcome.status == 0, outcome
    assert names(out) == ALWAYS | {"mapping.csv", "mapping_summary.csv"}
    assert names(out / "logs") == {"launch.log", *(f"rank-{rank}.log" for rank in range(4))}
    assert json.loads((out / "result.json").read_text()) == outcome.json
    assert [(row["rank"], row["pair_sum"]) for row in read_csv(out / "mapping.csv")] == list(
        zip("0123", "3377", strict=True)
    )
    manifest = (out / "manifest.txt").read_text()
    for part in (f"run={outcome.json['run']}\n", "backend=cpu\n", "[step mapping]\noutcome=pass\n"):
        assert part in manifest
    assert "**pass**" in (out / "summary.md").read_text()

    assert (
        cluster.pgctl("results", out, "--format", "csv").stdout == (out / "mapping.csv").read_text()
    )
    assert cluster.pgctl("report", out).stdout == (out / "report.html").read_text()
    assert cluster.pgctl("status", out, "--check").status == 0


def test_the_brief_collectives_of_check_leave_the_plain_names_to_all_reduce(cluster):
    out = cluster.folder / "out"
    outcome = cluster.run_local("check", "--out", out, "--set", "alltoall.split=DIV 2", ranks=3)
    assert outcome.status == 0, outcome
    assert {row["op"] for row in read_csv(out / "collective.csv")} == {"all_reduce"}
    for op in ("all_gather", "reduce_scatter", "alltoall", "sendrecv"):
        lines = read_csv(out / f"{op}.collective_summary.csv")
        assert {(line["op"], line["wrong"]) for line in lines} == {(op, "0")}
    assert [row["ranks"] for row in read_csv(out / "alltoall.collective_groups.csv")] == [
        "0-1",
        "2",
    ]


def test_a_launched_run_is_saved_without_being_asked(cluster):
    outcome = cluster.run_local("mapping", ranks=1)
    folder = f"./pgstore-results/{outcome.json['run']}"
    assert f"saved in {folder}" in outcome.stderr
    assert ALWAYS <= names(cluster.folder / folder)
    assert cluster.status(outcome.json["run"]) == outcome.json
    assert outcome.json["run"] in cluster.pgctl("runs", "pgstore-results").stdout


def test_a_launched_run_is_saved_even_where_no_folder_can_be_made(cluster):
    (cluster.folder / "pgstore-results").touch()
    outcome = cluster.run_local("mapping", ranks=1)
    [folder] = (cluster.folder / "tmp").iterdir()
    assert outcome.status == 0 and f"saved in {folder}" in outcome.stderr
    assert ALWAYS <= names(folder)


def test_steps_that_share_a_table_get_a_file_each(cluster):
    plan = [SMALL | {"name": "sum"}, SMALL | {"name": "gather", "op": "all_gather"}]
    plan[1]["env"] = {"NCCL_ALGO": "Ring"}
    assert cluster.run_local(plan, "--out", "out", ranks=2).status == 0
    out = cluster.folder / "out"
    for name, op in (("sum", "all_reduce"), ("gather", "all_gather")):
        rows = read_csv(out / f"{name}.collective_summary.csv")
        assert [(row["op"], row["bytes"]) for row in rows] == [
            (op, str(2**n)) for n in (10, 11, 12)
        ]
    assert "env.NCCL_ALGO=Ring\n" in (out / "manifest.txt").read_text()


def test_a_failed_run_replaces_the_last_one_and_spares_other_files(cluster):
    out = cluster.folder / "out"
    assert cluster.run_local("mapping", "--out", out).status == 0
    (out / "notes.csv").write_text("mine")
    outcome = cluster.run_local([SMALL], "--out", out, "--inject", "corrupt:rank=1", ranks=3)
    assert outcome.status == 1, outcome
    assert ALWAYS | {"notes.csv", "wrong.csv"} <= names(out)
    assert not {"mapping.csv", "rank-3.log"} & (names(out) | names(out / "logs"))
    assert all(int(row["wrong"]) > 0 for row in read_csv(out / "wrong.csv"))
    assert "fail: corrupt" in (out / "summary.md").read_text()
    assert "corrupt:rank=1" in (out / "manifest.txt").read_text()


def test_what_a_rank_prints_stays_text_in_every_file(cluster):
    hostile = {"NCCL_SOCKET_IFNAME": "<b>\x1b[2J|x"}
    flags = ["--local", *cluster.worker_flags(2), "--out", "out"]
    outcome = cluster.pgctl("run", "mapping", *flags, env=hostile)
    assert outcome.status == 1 and "<b>" in outcome.stdout, outcome
    out = cluster.folder / "out"
    files = {path.name: path.read_text() for path in out.rglob("*") if path.is_file()}
    assert "\x1b" not in "".join([outcome.stdout, outcome.stderr, *files.values()])
    assert "<b>\\x1b[2J|x" in files["rank-0.log"] + files["rank-1.log"]
    assert "&#60;b&#62;" in files["report.html"] and "<b>" not in files["report.html"]
    assert "\\<b\\>" in files["summary.md"] and "<b>" not in files["summary.md"]
