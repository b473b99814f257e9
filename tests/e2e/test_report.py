"""The terminal, the page, the metrics and comparisons, also at sizes that need made-up results."""

import html
import json
import re
import shutil
import urllib.request

import pytest
from harness import BUILD
from harness.hostile import HOSTILE, Page, poisoned
from harness.made_up import made_up_fabric, made_up_result, made_up_step, save, sweep

HOSTS = [f"gpu{number:03}" for number in range(1, 513)]
CHROMIUM = shutil.which("chromium")


def troubled(hosts):
    finding = {"kind": "silent", "severity": "fail", "hosts": [hosts[2]], "ranks": [16, 17]}
    finding |= {"evidence": "no heartbeat for 5 s " * 9, "advice": "look at it", "step": "pairs"}
    endpoints = [{"host": hosts[2], "uuid": f"GPU-2-{n}"} for n in (0, 1)]
    finding |= {"waiting": "0-15", "endpoints": endpoints, "confirmed": True}
    workers = [{"host": host, "ranks": 8, "state": "running", "phase": "pairs"} for host in hosts]
    workers[2]["state"] = "silent"
    fields = {"findings": [finding], "workers": workers, "command": "pgctl run --local"}
    return made_up_result(hosts, verdict="fail", exclude=hosts[2], **fields)


def span(rank, **data):
    data = {"kind": "kernel", "name": "ncclKernel", "lane": "stream 7", "start_us": 5} | data
    row = {"step": "trace", "table": "trace", "final": True, "rank": rank}
    return row | {"data": {"rank": rank, "duration_us": 40} | data}


def with_trace(result):
    result["steps"].append({"name": "trace", "probe": "stream-trace"})
    return result


def on_a_terminal(cluster, *arguments, env=None):
    command = f"stty cols 80 rows 24; {BUILD / 'pgctl'} {' '.join(arguments)}"
    variables = {"TERM": "xterm", "NO_COLOR": None, "SHELL": "/bin/sh"} | (env or {})
    return cluster.call("script", "-qec", command, "/dev/null", env=variables).stdout


def test_the_chart_draws_the_prediction_above_a_slow_sweep(cluster):
    figures = [figure | {"predicted_busbw": 351} for figure in sweep(speed=0.1)]
    save(cluster.folder / "slow", made_up_result(HOSTS[:2], figures))
    save(cluster.folder / "plain", made_up_result(HOSTS[:2]))
    page = cluster.pgctl("report", "slow").stdout
    level = re.search(r"stroke-dasharray='6 4' d='M\d+ ([\d.]+)H", page)
    dots = re.findall(r"cy=([\d.]+) r=2.5><title>[^<]*GB/s", page)
    assert 0 < float(level[1]) < min(map(float, dots)) and "predicted ring" in page
    assert "predicted ring" not in cluster.pgctl("report", "plain").stdout


def test_the_chart_draws_a_floor_above_a_slow_sweep(cluster):
    result = made_up_result(HOSTS[:2], sweep(speed=0.1))
    result["plan"]["steps"] = [{"name": "collective", "min_busbw": 300}]
    page = page_of(cluster, "slow", result)
    [level] = re.findall(r"stroke-dasharray='6 4' d='M\d+ ([\d.]+)H", page)
    dots = re.findall(r"cy=([\d.]+) r=2.5><title>[^<]*GB/s", page)
    assert 0 < float(level) < min(map(float, dots)) and "floor for the best size" in page


def test_a_ticket_has_the_accused_host_s_hardware_counters_and_log(cluster):
    result = troubled(HOSTS[:4])
    result["findings"][0]["ranks"] = [16]
    result["inventory"] = [
        {
            "host": host,
            "devices": [{"uuid": "u", "serial": f"serial-of-{host}"}],
            "ports": [{"port": "mlx5_0:1", "firmware": f"firmware-of-{host}"}],
        }
        for host in HOSTS[:4] * 2
    ]

    def row(table, rank, step="pairs", **data):
        return {"table": table, "step": step, "rank": rank, "host": HOSTS[rank // 8], "data": data}

    rows = [row("log", 16, text=f"line {n}.") for n in range(1000)]
    rows += [row("log", 16, text="HF_TOKEN=hf_abcdefgh12345678 " + HOSTILE + "x" * 8000)]
    rows += [row("log", 16, "later", text="another step"), row("log", 0, text="a victim")]
    rows += [row("counters", rank, port=f"port{rank}", counter="link_downed") for rank in (0, 16)]
    rows += [row("gpu_states", 16, pci="a", pcie_replays=count) for count in (1111, 2222)]
    save(cluster.folder / "run", result, rows)
    page = Page(cluster.pgctl("report", "run").stdout)
    text = page.text[page.text.index("The hosts named") : page.text.index("Workers")]
    for part in ("serial-of-gpu003", "firmware-of-gpu003", "port16", "2222", "line 990."):
        assert text.count(part) == 1, part
    for part in ("gpu001", "port0", "1111", "line 980.", "hf_abcd", "another step", "a victim"):
        assert part not in text
    assert len(text) < 2000 and "img" not in page.tags


def test_a_report_is_titled_with_the_cluster_and_a_note(cluster):
    flags = ["mapping", "--local", *cluster.worker_flags(), "--out", "out", "--note"]
    ran = cluster.pgctl("run", *flags, "case <7>", env={"SLURM_CLUSTER_NAME": "alpha"})
    assert ran.status == 0, ran
    page = (cluster.folder / "out/report.html").read_text()
    assert "<h1>alpha: mapping on 1 cpu rank</h1>" in page and "<dd>case &#60;7&#62;" in page
    page = cluster.pgctl("report", "out", "--cluster", "beta", "--note", "after repair").stdout
    assert "<h1>beta: mapping" in page and "<dd>after repair" in page
    refused = cluster.pgctl("run", *flags, "x" * 1025)
    assert refused.status == 2 and "note is longer than 1024" in refused.stderr


def page_of(cluster, name, result):
    save(cluster.folder / name, result)
    outcome = cluster.pgctl("report", name)
    assert outcome.status == 0, outcome
    return outcome.stdout


def test_the_page_groups_hosts_by_leaf_and_draws_the_tiers(cluster):
    page = page_of(cluster, "small", made_up_fabric(4, 3, 2))
    rows = re.findall(r"text-anchor=end>gpu(\d+)<", page)
    assert [int(row) for row in rows] == [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]
    assert page.count("<path class=border") == 3
    assert re.findall(r"class='leaf accused'[^>]*>(\w+)", page) == ["leaf1"]
    assert re.findall(r"class='switch accused'[^>]*><title>(\w+)", page) == ["leaf1"]
    assert "leaf to leaf: 44 GB/s, 98%" in page and "through tier 2: 22 GB/s, 49%" in page

    plain = page_of(cluster, "plain", made_up_result(HOSTS[:12]))
    assert "class=tiers" not in plain and "class=border" not in plain


def test_one_slow_leaf_of_512_stays_visible(cluster):
    page = page_of(cluster, "large", made_up_fabric(512, 4, 32, slow_leaf=301))
    assert re.findall(r"class='h4'[^>]*><title>(\w+)", page) == ["leaf301"]
    assert re.findall(r"class='leaf accused'[^>]*>(\w+)", page) == ["leaf301"]
    assert page.count("<path class=border") == 15 and len(page) < 1 << 20


def test_switches_from_a_damaged_result_are_only_drawn(cluster):
    result = made_up_fabric(4, 3, 2)
    result["steps"][1]["figures"] += [
        {"table": "switch_bandwidth", "switch": "a", "tier": 1, "parent": "a", "across": -1},
        {"table": "switch_bandwidth", "switch": "b", "tier": 1 << 40, "hosts": "gpu["},
    ]
    page = Page(page_of(cluster, "damaged", poisoned(result)))
    assert "Bus bandwidth by switch" in page.text and "img" not in page.tags


def test_status_of_4096_ranks_fits_a_screen_worst_first(cluster):
    save(cluster.folder / "big", troubled(HOSTS))
    text = cluster.pgctl("status", "big", env={"COLUMNS": None}).stdout
    screen = "\n".join(text.splitlines()[:24])
    assert screen.startswith("FAIL  check on 4096 cuda ranks: 1 failure")
    assert re.search(r"gpu003 +8 +silent.*\n +gpu\[001-002,004-512\] +4088 +running", screen)
    assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text


def test_colour_only_on_a_terminal_that_wants_it(cluster):
    save(cluster.folder / "small", troubled(HOSTS[:4]))
    screen = on_a_terminal(cluster, "status", "small").splitlines()[-23:]
    assert any(line.startswith("\x1b[1;31mFAIL") for line in screen)
    for env in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        text = on_a_terminal(cluster, "status", "small", env=env)
        assert "FAIL  check" in text and "\x1b" not in text


def test_the_page_has_its_parts_in_order_and_stays_small(cluster):
    result = with_trace(troubled(HOSTS))
    result["steps"][1]["figures"][300]["busbw"] = 9
    save(cluster.folder / "big", result, [span(0), span(1)])
    assert cluster.pgctl("report", "big", "--out", "page.html").status == 0
    source = (cluster.folder / "page.html").read_text()
    page = Page(source)
    parts = ["4096 cuda ranks", "silent: gpu003", "Bus bandwidth", "Latency", "between hosts"]
    parts += ["rank 1, stream 7", "Inventory", "pgctl run --local"]
    assert [page.text.index(part) for part in parts] == sorted(page.text.index(p) for p in parts)
    assert re.search(r"<rect class=h4 [^>]*><title>gpu301 and gpu302", source)
    assert not page.attributes & {"src", "href"} and len(source) < 400_000


def test_hostile_text_stays_text(cluster):
    result = with_trace(poisoned(troubled(HOSTS[:4])))
    save(cluster.folder / "bad", result, [span(0, name=HOSTILE, lane=HOSTILE, kind=HOSTILE)])
    page = Page(cluster.pgctl("report", "bad").stdout)
    assert "img" not in page.tags and "onerror" not in page.attributes
    assert page.text.count("<img src=x") > 20
    for command in ("status bad", "results bad --wide", "results bad --wide --format csv"):
        outcome = cluster.pgctl(*command.split())
        assert outcome.status == 0 and "<img" in outcome.stdout, outcome
        assert not re.search("[\x1b\x9b]|^=", outcome.stdout, re.MULTILINE)


def test_a_result_of_any_shape_is_shown_or_refused(cluster):
    def replaced(value, leaf, depth):
        if depth == 0 or not isinstance(value, dict | list):
            return leaf
        if isinstance(value, list):
            return [replaced(item, leaf, depth - 1) for item in value[:3]]
        kept = {key: value[key] for key in ("format", "run", "table", "probe") if key in value}
        return {key: replaced(item, leaf, depth - 1) for key, item in value.items()} | kept

    result = troubled(HOSTS[:4]) | {"progress": {"step": "a", "fraction": 0.5, "step_index": 1}}
    for leaf in (None, "", -1, 1e300, [[]], {}):
        for depth in (2, 3, 9):
            (cluster.folder / "odd.json").write_text(json.dumps(replaced(result, leaf, depth)))
            for command in ("status", "report", "compare odd.json"):
                assert cluster.pgctl(*command.split(), "odd.json").status in (0, 3)
    (cluster.folder / "odd.json").write_text(json.dumps(result | {"format": 2}))
    assert "format 2" in cluster.pgctl("status", "odd.json").stderr


def test_a_part_s_record_across_saved_runs(cluster):
    saved = cluster.folder / "saved"
    saved.mkdir()
    absent = {"kind": "absent", "severity": "fail", "hosts": ["gpu003"], "ranks": []}
    save(saved / "x", troubled(HOSTS[:4]) | {"run": "first", "ended": "2027-01-01"})
    save(saved / "y", made_up_result(HOSTS[:2], run="third", ended="2027-01-03", findings=[absent]))
    save(saved / "z", made_up_result(HOSTS[:2], run="second", ended="2027-01-02"))

    def record(*flags):
        runs = cluster.pgctl("runs", saved, "--json", *flags).json
        return [(run["run"], *(finding["kind"] for finding in run["findings"])) for run in runs]

    assert record("--limit", "2") == [("third", "absent"), ("second",)]
    assert record("--host", "gpu003") == [("third", "absent"), ("first", "silent")]
    assert record("--host", "gpu004") == record("--gpu", "GPU-2-7") == [("first",)]
    assert record("--gpu", "gpu-2-1") == [("first", "silent")]


def shown(cluster, result):
    """The terminal's text and the page's, each with single spaces."""
    (cluster.folder / "shown.json").write_text(json.dumps(result))
    terminal = cluster.pgctl("status", "shown.json").stdout
    page = Page(cluster.pgctl("report", "shown.json").stdout.replace("<", " <")).text
    return [" ".join(text.split()) for text in (terminal, page)]


def test_avoid_is_shown_unless_it_repeats_exclude(cluster):
    result = troubled(HOSTS[:4])
    for text in shown(cluster, result | {"avoid": "gpu[003-004]"}):
        assert "Exclude gpu003 (drain it) Avoid gpu[003-004] (start the next job elsewhere)" in text
    for text in shown(cluster, result | {"exclude": "", "avoid": "gpu003"}):
        assert "Avoid gpu003 (start" in text and "drain" not in text
    for text in shown(cluster, result | {"avoid": "gpu003"}) + shown(cluster, result):
        assert "Exclude gpu003" in text and "Avoid" not in text


def test_the_list_of_runs_has_avoid(cluster):
    (cluster.folder / "saved").mkdir()
    save(
        cluster.folder / "saved/new", troubled(HOSTS[:4]) | {"avoid": "gpu[003-004]", "ended": "2"}
    )
    save(cluster.folder / "saved/old", troubled(HOSTS[:4]) | {"ended": "1"})
    runs = cluster.pgctl("runs", "saved", "--json").json
    assert [run["avoid"] for run in runs] == ["gpu[003-004]", "gpu003"]


def test_json_keeps_what_this_release_does_not_know(cluster):
    result = troubled(HOSTS[:4]) | {"later": {"field": 1}}
    result["steps"] = [{"name": "new", "verdict": "undreamt of", "later": 2}]
    assert cluster.pgctl("status", save(cluster.folder / "new", result), "--json").json == result


def test_a_step_says_what_it_would_have_seen(cluster):
    result = made_up_result(HOSTS[:4])
    assert all("sensitivity" not in text for text in shown(cluster, result))
    for sensitivity, words in ((0.07, "7% slower"), (0.071, "8% slower"), (0.001, "1% slower")):
        result["steps"][1]["sensitivity"] = sensitivity
        for text in shown(cluster, result):
            assert f"sensitivity collective pass pairs pass {words}" in text


def test_parts_of_the_fabric_are_named_with_the_hosts_behind_them(cluster):
    rail = {"kind": "slow_rail", "severity": "fail", "hosts": HOSTS[:2], "ranks": [1, 9]}
    rail |= {"parts": [{"kind": "rail", "name": "1"}]}
    switch = {"kind": "slow_fabric", "severity": "fail", "affected": "gpu[003-004]"}
    switch |= {"parts": [{"kind": "switch", "name": "leaf2"}]}
    for text in shown(cluster, made_up_result(HOSTS[:4], findings=[rail, switch])):
        assert re.search(r"slow_rail:? rail 1 on gpu\[001-002\] \(ranks 1,9\)", text)
        assert re.search(r"slow_fabric:? switch leaf2 Hosts affected:? gpu\[003-004\]", text)


def test_unjudged_reads_well_without_an_accused(cluster):
    unjudged = {"kind": "unjudged", "severity": "warn", "step": "pairs", "hosts": [], "ranks": []}
    unjudged |= {"evidence": "one pair has no peer", "advice": "Add a host."}
    terminal, page = shown(cluster, made_up_result(HOSTS[:2], verdict="warn", findings=[unjudged]))
    assert "WARN unjudged in step pairs one pair has no peer Advice: Add a host." in terminal
    assert "warn unjudged one pair has no peer Step pairs Advice Add a host." in page


def test_an_injected_fault_is_shown_once_where_it_can_strike(cluster):
    for fault, fields, words in [
        ("crash:rank=9", {}, "crash:rank=9 on gpu002"),
        ("corrupt:every=2, rank=0", {}, "corrupt:every=2, rank=0 on gpu001"),
        ("crash:local=1", {}, "crash:local=1 on gpu[001-003]"),
        ("hang-unless=rank=1", {}, "hang-unless=rank=1 on gpu[001-003]"),
        ("crash:rank=24", {}, "crash:rank=24 on no host"),
        ("crash:rank=9", {"inventory": []}, "crash:rank=9"),
    ]:
        injected = [{"host": host, "fault": fault} for host in HOSTS[:3] * 2]
        for text in shown(cluster, made_up_result(HOSTS[:4], injected=injected, **fields)):
            assert re.search("Injected (.*?) (Steps|collective)", text)[1] == words


def compare(cluster, figures, before=None, **fields):
    for name, result in (
        ("a", made_up_result(HOSTS[:4], before)),
        ("b", made_up_result(HOSTS[:4], figures, **fields)),
    ):
        (cluster.folder / f"{name}.json").write_text(json.dumps(result))
    return cluster.pgctl("compare", "a.json", "b.json", "--json")


def test_compare_tells_a_regression_from_noise(cluster):
    fast, slow = sweep(), sweep(0.7)
    for figures, status in [
        (fast, 0),
        (sweep(2), 0),
        (sweep(0.95), 0),
        (slow, 1),
        (sweep(0.7, spread=0.2), 3),
        (fast[:9] + slow[9:11] + fast[11:], 0),
        (fast[:9] + slow[9:12] + fast[12:], 1),
        (fast[:-1] + slow[-1:], 0),
        (fast[:-2] + slow[-2:], 1),
        (slow[-1:], 1),
        # Two steady figures among unsteady ones were lucky; one without a spread is no steadier.
        (sweep(spread=0.3)[:-2] + slow[-2:], 3),
        (sweep(0.4, spread=0.5), 3),
        (sweep(0.2, spread=0.5), 1),
    ]:
        outcome = compare(cluster, figures)
        assert (outcome.status, outcome.json["compared"]) == (status, len(figures)), outcome
    [finding] = compare(cluster, slow).json["findings"]
    assert (finding["kind"], finding["hosts"]) == ("regression", [])
    assert "28 of 28" in finding["evidence"] and "1.43 times" in finding["evidence"]
    assert re.search(
        r"1 GiB .* -30.0% +10% +slower", cluster.pgctl("compare", "a.json", "b.json").stdout
    )


def test_a_figure_without_a_spread_is_as_noisy_as_its_run(cluster):
    for spread, status in ((0.01, 1), (0.3, 3)):
        for name, speed in (("a", 1), ("b", 0.6)):
            lone = [{"table": "collective_summary", "bytes": 8, "busbw": speed}]
            result = made_up_result(HOSTS[:4], sweep(spread=spread))
            result["steps"].append(made_up_step("lone", "collective", lone))
            (cluster.folder / f"{name}.json").write_text(json.dumps(result))
        assert cluster.pgctl("compare", "a.json", "b.json").status == status


def test_compare_does_not_pass_a_run_that_was_cut_short(cluster):
    assert compare(cluster, sweep()[:3], verdict="pass").status == 0
    outcome = compare(cluster, sweep()[:3], verdict="inconclusive")
    assert outcome.status == 3 and "only 3 of the other's 28" in outcome.json["reason"], outcome


def test_compare_refuses_what_is_not_alike(cluster):
    for fields in ({"backend": "cpu"}, {"world_size": 16}, {"steps": []}):
        outcome = compare(cluster, sweep(), **fields)
        assert (outcome.status, outcome.json["verdict"]) == (3, "inconclusive")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
def test_the_page_in_a_browser(net_cluster):
    net_cluster.use_network(0)  # a browser calls home; from here it reaches nothing
    result = with_trace(poisoned(troubled(HOSTS[:4])))
    save(net_cluster.folder / "bad", result, [span(0, name=HOSTILE)])
    assert net_cluster.pgctl("report", "bad", "--out", "page.html").status == 0
    # Without its content policy, so that escaping alone is on trial, and with a script of ours.
    path = net_cluster.folder / "page.html"
    measure = """<script>document.body.dataset.facts = JSON.stringify({
        images: document.images.length,
        overflow: document.documentElement.scrollWidth > innerWidth,
        drawn: [...document.querySelectorAll('svg')].filter(s => s.getBBox().height > 9).length,
        points: document.querySelectorAll('svg circle').length})</script>"""
    path.write_text(re.sub("<meta http-equiv=Content-Sec.*", "", path.read_text()) + measure)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1100,900", "--dump-dom"]
    dom = net_cluster.call(CHROMIUM, *flags, path.as_uri()).stdout
    facts = json.loads(html.unescape(re.search('data-facts="([^"]*)"', dom)[1]))
    assert facts == {"images": 0, "overflow": False, "drawn": 4, "points": 4 * 28}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool")
def test_promtool_accepts_the_metrics(cluster):
    daemon = cluster.start_daemon("--http", "127.0.0.1:0")
    url = "http://" + daemon.expect(r"^http on (\S+)\n")[1]

    def scrape():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"{url}/metrics", timeout=60).read().decode()
        checked = cluster.call("promtool", "check", "metrics", stdin=text)
        assert checked.status == 0, checked
        return text

    assert 'pgstore_run_outcome{outcome="idle"} 1' in scrape()
    cluster.start(3)
    steps = [{"probe": "collective", "max_bytes": "1K"}, {"probe": "pairs", "duration": "20ms"}]
    steps += [{"probe": "soak", "iterations": 2, "bytes": "1K"}]
    steps += [{"probe": "decode", "runs": 2, "sequence_lengths": [1], "dim": 64}]
    cluster.run(steps, "--expect", "node[1-4]", "--wait", "100ms")
    text = scrape()
    assert 'pgstore_host_findings{host="node4",kind="absent",severity="fail"} 1' in text
    assert re.search(r'_busbw_bytes_per_second\{step="collective",.*bytes="1024".*\} [1-9]', text)
