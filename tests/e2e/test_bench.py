"""pgctl bench and the probe behind it, on the cpu backend."""

import json
import re
import signal

import pytest
from harness import Cluster, findings, wait_until
from harness.benchmarks import COLLECTIVES, figures, read_table, rows

BRIEF = ("-n", "2", "--samples", "3")


@pytest.fixture(scope="module")
def six_ranks(tmp_path_factory):
    """Three hosts of two ranks: no power of two, so shares come out uneven."""
    with Cluster(tmp_path_factory.mktemp("bench")) as cluster:
        cluster.start(3, ranks=2)
        yield cluster


def bench(cluster, *arguments, status=0, **options):
    outcome = cluster.pgctl("bench", *arguments, **options)
    assert outcome.status == status, outcome
    return outcome


@pytest.fixture(scope="module")
def sweep(six_ranks):
    """One ordinary sweep: its text, its -J document, its result and its ranks' rows."""
    path = six_ranks.folder / "sweep.json"
    flags = ("-b", "1K", "-e", "1M", "-f", "32", "-g", "1", "-c", "1", "-n", "4", "-w", "2")
    secret = {"SECRET_TOKEN": "hunter2"}
    text = bench(six_ranks, "all_reduce", *flags, "-G", "0", "-J", path, env=secret).stdout
    return text, path.read_text(), six_ranks.status(), rows(six_ranks, "collective")


@pytest.mark.parametrize("op", COLLECTIVES)
def test_counts_and_bandwidths_follow_nccl_tests(six_ranks, op):
    text = bench(six_ranks, op, "-b", "40", "-e", "400000", "-f", "100", "-r", "4", *BRIEF).stdout
    lines = read_table(text)

    if op in ("all_reduce", "broadcast", "reduce", "sendrecv"):
        sizes = [(40, 10), (4000, 1000), (400000, 100000)]
        factor = 2 * 5 / 6 if op == "all_reduce" else 1
    else:
        sizes, factor = [(0, 0), (3936, 164), (399936, 16664)], 5 / 6
    assert [(line.size, line.count) for line in lines] == sizes
    assert lines[0].root == (4 if op in ("broadcast", "reduce", "gather", "scatter") else -1)
    assert lines[0].redop == ("sum" if "reduce" in op or op == "sendrecv" else "none")
    for line in lines:
        assert line.out_of_place.wrong == 0
        assert line.in_place.wrong == (None if op in ("alltoall", "sendrecv") else 0)
    last = figures(six_ranks.status(), "collective_summary")[-1]
    assert last["algbw"] == pytest.approx(last["bytes"] / last["time"] / 1e3, rel=1e-4)
    assert last["busbw"] == pytest.approx(last["algbw"] * factor, rel=1e-4)
    assert lines[-1].out_of_place.time == pytest.approx(last["time"], abs=0.51)


def test_superbench_reads_the_table(sweep):
    """It finds columns by name, counted from the right, between two marker lines."""
    lines = sweep[0].splitlines()
    start = max(i for i, line in enumerate(lines) if "out-of-place" in line)
    end = max(i for i, line in enumerate(lines) if "Out of bounds values" in line)
    body = lines[start + 1 : end]
    names = next(line for line in body if "time" in line and "busbw" in line)[1:].split()
    table = [line.split() for line in body if re.match(r"\s*\d", line)]

    def column(name):
        return [float(fields[names.index(name) - len(names)]) for fields in table]

    summary = figures(sweep[2], "collective_summary")
    assert column("size") == [1024, 32768, 1048576]
    assert column("time") == pytest.approx([line["time"] for line in summary], abs=0.51)
    for name in ("algbw", "busbw"):
        assert column(name) == pytest.approx([line[name] for line in summary], abs=0.0051)


def test_the_health_checkers_read_the_footer(sweep):
    text, _, result, _ = sweep
    summary = figures(result, "collective_summary")
    cells = [line[name] for line in summary for name in ("busbw", "in_place_busbw")]
    mean = pytest.approx(sum(cells) / len(cells), rel=1e-4)
    lines = text.splitlines()

    # Google's scanner
    table = [f for f in map(str.split, lines) if len(f) == 13 and f[2] == "float"]
    assert [(fields[0], fields[12]) for fields in table] == [(str(32**n), "0") for n in (2, 3, 4)]
    assert re.search(r"# Avg bus bandwidth\s*:\s*\d+", text)
    # Azure's node check
    (line,) = [line for line in lines if "bandwidth" in line]
    assert float(line.split()[5]) == mean
    assert "FAILED" not in text
    # Meta's GCM
    assert float(re.search(r"[\d.]+", line)[0]) == mean
    # DCGM
    assert "# Out of bounds values : 0 OK" in lines
    assert line.startswith("# Avg bus bandwidth    : ")


def test_the_heading_names_the_backend_and_every_rank(sweep):
    text = sweep[0]
    assert "backend=cpu" in text.splitlines()[0]
    assert "minBytes 1024 maxBytes 1048576 step: 32(factor) warmup iters: 2 iters: 4 " in text
    ranks = re.findall(r"^#  Rank +(\d+) Group  0 Pid +\d+ on +(\S+) device", text, re.MULTILINE)
    assert ranks == [(str(rank), f"node{rank // 2 + 1}") for rank in range(6)]
    assert all(line[0] == "#" or len(line.split()) == 13 for line in text.splitlines() if line)


def test_the_json_file_is_nccl_tests_with_more(sweep):
    document = json.loads(sweep[1])
    assert "hunter2" not in sweep[1]
    assert document["version"] == 3
    assert document["out_of_bounds"] == {"count": 0, "okay": "true"}
    assert [device["rank"] for device in document["config"]["devices"]] == list(range(6))
    assert [result["size"] for result in document["results"]] == [1024, 32768, 1048576]
    for result in document["results"]:
        own = [row["time"] for row in document["rank_results"] if row["line"] == result["line"]]
        assert len(own) == 6
        assert result["out_of_place"]["time"] == pytest.approx(sum(own) / 6, rel=1e-4)
        assert result["in_place"]["nwrong"] == 0
        latency = result["latency"]
        assert 0 < latency["p50_us"] <= latency["p99_us"] <= latency["max_us"]
    (group,) = document["groups"]
    assert group["create"] > 0 and group["first_use"] > 0
    assert group["transport"] and group["interface"] == "lo"


def test_rows_and_figures_have_only_columns_of_the_catalog(six_ranks, sweep):
    described = six_ranks.pgctl("probes", "collective").stdout
    for record in [*sweep[2]["steps"][0]["figures"], *sweep[3]]:
        assert [name for name in record if name != "table" and name not in described] == []


def test_an_existing_json_file_is_kept(six_ranks):
    path = six_ranks.folder / "kept.json"
    path.write_text("mine")
    outcome = bench(six_ranks, "reduce_perf", "-b", "64", "-e", "64", "-J", path, "--json", *BRIEF)
    assert outcome.json["verdict"] == "pass"
    assert path.read_text() == "mine"
    assert json.loads(path.with_suffix(".json.0").read_text())["run"] == outcome.json["run"]


@pytest.mark.parametrize(
    ("number", "choose"), [("0", lambda times: times[0]), ("2", min), ("3", max)]
)
def test_average_chooses_among_the_ranks(six_ranks, number, choose):
    flags = ("-b", "4K", "-e", "4K", "-a", number, "--json", *BRIEF)
    (line,) = figures(bench(six_ranks, "broadcast", *flags).json, "collective_summary")
    own = sorted(rows(six_ranks, "collective"), key=lambda row: row["rank"])
    assert line["time"] == choose([row["time"] for row in own])


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("--minbytes=1K --maxbytes 3K --stepbytes 1K --iters 1", [1024, 2048, 3072]),
        ("-b 0 -e 16 -f 4 -w 0", [0, 0, 4, 16]),
        ("-b1k -e2k -f2 -N 2 -t 1 -T 60", [1024, 2048, 1024, 2048]),
        ("-b 1K -e 1K -m 3 -z 1 -c 2", [1024]),
        ("-b 1K -e 1K -z 2 -T 0", [1024]),
        ("-b 1K -e 1K -z 3 -m 2", [1024]),
    ],
)
def test_flags(six_ranks, flags, sizes):
    lines = read_table(bench(six_ranks, "all_reduce", *BRIEF, *flags.split()).stdout)
    assert [(line.size, line.out_of_place.wrong) for line in lines] == [(size, 0) for size in sizes]


def test_unchecked_lines_say_so(six_ranks):
    text = bench(six_ranks, "all_reduce", "-b", "8", "-e", "8", "-c", "0", *BRIEF).stdout
    (line,) = read_table(text)
    assert (line.out_of_place.wrong, line.in_place.wrong) == (None, None)


def test_every_type_reduction_and_root(six_ranks):
    once = ("-b", "1000", "-e", "1000", "-n", "1", "-w", "0", "--samples", "0")
    lines = read_table(bench(six_ranks, "reduce_scatter", *once, "-d", "all", "-o", "all").stdout)
    assert len({(line.type, line.redop) for line in lines}) == 12 * 5
    lines += (rooted := read_table(bench(six_ranks, "gather", *once, "-r", "all").stdout))
    assert [line.root for line in rooted] == list(range(6))
    assert {(line.out_of_place.wrong, line.in_place.wrong) for line in lines} == {(0, 0)}


@pytest.mark.parametrize(
    ("flags", "env", "groups"),
    [
        (["--split", "host"], {}, ["0-1", "2-3", "4-5"]),
        (["--split", "rail"], {"NCCL_TESTS_SPLIT_MASK": "4"}, ["0,2,4", "1,3,5"]),
        ([], {"NCCL_TESTS_SPLIT": "DIV 5"}, ["0-4", "5"]),
        ([], {"NCCL_TESTS_SPLIT": "DIV 5", "NCCL_TESTS_SPLIT_MASK": "0x2"}, ["0-1,4-5", "2-3"]),
    ],
)
def test_groups_run_side_by_side(six_ranks, flags, env, groups):
    sizes = ("-b", "64K", "-e", "64K", "--json", *BRIEF)
    result = bench(six_ranks, "all_gather", *sizes, *flags, env=env).json
    found = figures(result, "collective_groups")
    assert [group["ranks"] for group in found] == groups
    own = rows(six_ranks, "collective")
    for group, line in zip(found, figures(result, "collective_group_sizes"), strict=True):
        times = [row["time"] for row in own if row["group"] == group["group"]]
        assert line["time"] == pytest.approx(sum(times) / group["size"], rel=1e-4)
        assert line["busbw"] == pytest.approx(line["algbw"] * (1 - 1 / group["size"]), rel=1e-4)
        assert line["wrong"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("allreduce", 'did you mean "all_reduce"'),
        ("hypercube", 'unknown collective "hypercube"'),
        ("all_reduce -p 1", "-p (--parallel_init): pgctl bench lacks"),
        ("all_reduce --unalign 1", "-u (--unalign): pgctl bench lacks"),
        ("all_reduce --minbyte 8", 'did you mean "--minbytes"'),
        ("all_reduce -g 8", "--ranks"),
        ("all_reduce -d flaot", 'did you mean "float"'),
        ("all_reduce -o mulsum", '-o (--op): unknown value "mulsum"'),
        ("all_reduce -b 64M", "min_bytes (64 MiB) is above max_bytes (32 MiB)"),
        ("all_reduce -b 1 -e 1G -i 1", "give a step_factor"),
        ("all_reduce -b lots", "-b (--minbytes)"),
        ("all_reduce -n 0", "-n (--iters)"),
        ("all_reduce -z 4", "-z (--blocking)"),
        ("all_reduce -z 1 -G 2", "blocking cannot be combined"),
        ("all_reduce --split MOD0", "divides by zero"),
        ("all_reduce --split hosts", 'did you mean "host"'),
        ("all_reduce -J missing/out.json", "cannot write missing/out.json"),
    ],
)
def test_bad_usage_is_refused_by_name(cluster, arguments, message):
    outcome = bench(cluster, *arguments.split(), status=2)
    assert message in outcome.stderr
    assert outcome.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("all_reduce -G 2", "the cpu backend has no graphs"),
        ("all_reduce -R 1", "cannot register"),
        ("broadcast -r 6", "no root 6 in a group of 6"),
    ],
)
def test_what_cannot_apply_is_no_pass(six_ranks, arguments, reason):
    outcome = bench(six_ranks, *arguments.split(), status=3)
    assert reason in outcome.stderr
    assert "OK" not in outcome.stdout


def test_a_fallback_is_stated(six_ranks):
    flags = ("-b", "1K", "-e", "1K", "--kernel", "one-shot", *BRIEF)
    text = bench(six_ranks, "all_reduce", *flags).stdout
    assert "# Kernel: cpu, because this backend has no peer memory\n" in text


def test_min_bw_fails_the_footer_and_the_run(six_ranks):
    flags = ("all_reduce", "-b", "1K", "-e", "1K", *BRIEF)
    slow = bench(six_ranks, *flags, env={"NCCL_TESTS_MIN_BW": "1000"}, status=1)
    assert re.search(r"^# Avg bus bandwidth    : [\d.]+ FAILED$", slow.stdout, re.MULTILINE)
    assert "900 GB/s" in findings(six_ranks.status(), "regression")[0]["evidence"]
    fast = bench(six_ranks, *flags, env={"NCCL_TESTS_MIN_BW": "1e-9"})
    assert re.search(r"^# Avg bus bandwidth    : [\d.]+ OK$", fast.stdout, re.MULTILINE)


def test_a_floor_is_a_regression_that_accuses_nobody(six_ranks):
    sweep = {"probe": "collective", "min_bytes": "1K", "max_bytes": "4K", "iters": 2, "samples": 0}
    floors = [
        sweep | {"name": "low", "min_busbw": 1e-9},
        sweep | {"name": "high", "min_busbw": 900},
    ]
    outcome = six_ranks.run(floors)
    result = outcome.json
    assert outcome.status == 1
    assert [step["verdict"] for step in result["steps"]] == ["pass", "fail"]
    assert [line["bytes"] for line in figures(result, "collective_summary")] == [
        1024,
        2048,
        4096,
    ] * 2
    (finding,) = findings(result)
    assert (finding["kind"], finding["hosts"], result["exclude"]) == ("regression", [], "")


def test_a_budget_cuts_the_sweep_alike_on_all_ranks(six_ranks):
    sweep = {"min_bytes": "4K", "max_bytes": "1G", "step_factor": 8, "budget": "1ms"}
    assert six_ranks.run([{"probe": "collective", **sweep}]).status == 0
    made = sorted((row["bytes"], row["iters"]) for row in rows(six_ranks, "collective"))
    assert made == [(size, 2) for size in (4096, 32768, 262144) for _ in range(6)]


def test_an_endless_sweep_prints_as_it_goes_and_never_says_ok(cluster):
    cluster.start(2)
    running = cluster.start_pgctl("bench", "all_reduce", "-b", "1M", "-e", "1M", "-N", "0")
    wait_until(lambda: running.stdout.count("1048576  ") >= 3, "three lines")
    running.signal(signal.SIGINT)
    assert running.wait() == 3
    assert "Out of bounds" not in running.stdout


def test_the_survivors_of_a_crash_get_a_table_but_no_ok(cluster):
    cluster.start(3, flags={"node2": ["--inject", "crash:call=5"]})
    outcome = bench(cluster, "all_reduce", "-b", "1K", "-e", "1K", "-J", "out.json", status=1)
    assert [line.size for line in read_table(outcome.stdout)] == [1024]
    assert "OK" not in outcome.stdout and "bandwidth" not in outcome.stdout
    assert "node2" in outcome.stderr
    document = json.loads((cluster.folder / "out.json").read_text())
    assert document["out_of_bounds"]["okay"] == "false"
    assert document["errors"][0].startswith("dead: ")


@pytest.fixture(scope="module")
def corrupting(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("corrupting")) as cluster:
        cluster.start(3, flags={"node2": ["--inject", "corrupt:probe=collective"]})
        yield cluster


@pytest.mark.parametrize("op", COLLECTIVES)
def test_one_planted_wrong_element_is_caught(corrupting, op):
    flags = ("-b", "48K", "-e", "48K", "-r", "1", "-n", "1", "--samples", "0")
    outcome = bench(corrupting, op, *flags, status=1)
    line = read_table(outcome.stdout)[0]
    receivers = 3 if op in ("all_reduce", "all_gather", "broadcast") else 1
    assert line.out_of_place.wrong == receivers
    assert line.in_place.wrong == (None if op in ("alltoall", "sendrecv") else receivers)
    assert re.search(r"^# Out of bounds values : [12] FAILED$", outcome.stdout, re.MULTILINE)
    assert findings(corrupting.status(), "corrupt")
