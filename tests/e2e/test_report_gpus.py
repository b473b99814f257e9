"""How the steps that test each GPU are shown and compared."""

import json
import re

from harness.made_up import MODEL, made_up_gpus

HOSTS = [f"gpu{number:04}" for number in range(2100)]
SLOW = {"state": "slow", "relative": 0.66, "throttling": "thermal slowdown"}


def show(cluster, result, command="report", *flags):
    (cluster.folder / "gpus.json").write_text(json.dumps(result))
    outcome = cluster.pgctl(command, "gpus.json", *flags, env={"COLUMNS": None})
    assert outcome.status == 0, outcome
    return outcome


def page_of(cluster, result):
    return show(cluster, result).stdout.split("</style>")[1].split("<h2>Steps")[0]


def rows_of(page):
    rows = re.findall("<tr>(<td>gpu.*)</tr>", page)
    return [" ".join(re.sub("<[^>]*>", " ", row).split()) for row in rows]


def test_each_of_a_few_gpus_has_a_row_and_a_bar(cluster):
    faults = {("memory", 2): SLOW, ("memory", 5): {"state": "wrong"}}
    page = page_of(cluster, made_up_gpus(HOSTS[:1], faults=faults, probes=["memory"]))
    assert "1 wrong, 1 slow, 6 ok; median 3010 GB/s, 67% of the hardware" in page
    assert rows_of(page)[2] == "gpu0000 2 1987 66% slow 1686 690 62 Gen5 x16 thermal slowdown"
    bars = re.findall(r"<rect class=(\w+) y=2 width=([\d.]+).*?d='M(\d+)", page)
    assert [bar[0] for bar in bars] == ["h0", "h0", "h3", "h0", "h0", "wrong", "h0", "h0"]
    assert float(bars[2][1]) / float(bars[2][2]) == 0.66


def test_what_was_not_judged_looks_neither_sound_nor_guilty(cluster):
    page = page_of(cluster, made_up_gpus(HOSTS[:1], ranks=1, probes=["memory"]))
    assert rows_of(page) == ["gpu0000 0 2950 unjudged 1666 690 60 Gen5 x16"] and "<rect" not in page
    noisy = {("memory", 1): {"state": "unjudged", "relative": 0.4}}
    page = page_of(cluster, made_up_gpus(HOSTS[:1], 2, noisy, ["memory"]))
    assert re.findall(r"<rect class=(\w+)", page) == ["h0", "unjudged"]


def test_one_slow_gpu_of_16384_is_ringed_and_listed(cluster):
    page = page_of(cluster, made_up_gpus(HOSTS[:2048], 8, {("memory", 9021): SLOW}, ["memory"]))
    assert re.findall("class=ring[^>]*><title>([^:]*)", page) == ["gpu1127 rank 9021"]
    assert rows_of(page)[0].startswith("gpu1127 9021 1987 66% slow")
    cells = {
        paint: sum(map(int, re.findall(r"v(\d+)", path))) // 3
        for paint, path in re.findall(r"class='cells (\w+)'.* d='(.*)'", page)
    }
    assert cells == {"h0": 16383, "h3": 1}
    assert "The worst 3 of 16384" in page and len(page) < 50_000


def test_a_shared_cell_shows_the_worst_and_the_unlisted_are_counted(cluster):
    faults = {("memory", rank): SLOW for rank in range(1, 41, 2)}
    page = page_of(cluster, made_up_gpus(HOSTS, 1, faults, ["memory"]))
    assert page.count("class=ring") == 20 and "Each cell is the worst of up to 2" in page
    assert len(rows_of(page)) == 16 and "4 more are slow or wrong" in page


def test_a_bad_link_is_a_cross_and_hosts_left_out_are_counted(cluster):
    result = made_up_gpus(HOSTS[:20], 4, {("peer", 41): SLOW}, ["copies"])
    page = page_of(cluster, result).split("class=matrices")[1]
    cross = re.findall(r"class=h3 x=(\d+) y=(\d+)[^>]*><title>gpu0010", page.split("<details>")[0])
    assert len(cross) == 6 and all("71" in cell for cell in cross)
    assert page.count("<svg") == 16 and "only 16 of 20 hosts" in page
    listed = show(cluster, result, "results", "--table", "peer_bandwidth", "--format", "csv")
    assert "only 16 of 20 hosts" in listed.stderr


def test_burn_charts_what_was_measured_against_time(cluster):
    result = made_up_gpus(HOSTS[:3], faults={("bf16", 21): SLOW}, probes=["burn"])
    for figure in result["steps"][0]["figures"]:
        figure.pop("power", None)
        if figure.get("elapsed") == 150:
            del figure["sm_clock"]
    page = page_of(cluster, result)
    charts = dict(re.findall(r"class=chart><figcaption>(\S+)(.*?)</figure>", page, re.DOTALL))
    assert list(charts) == ["Compute", "Memory", "All-reduce", "Clock", "Temperature"]
    assert "<i class=c0></i>gpu0002 rank 21 (slow)" in page and "only 16 of 24 GPUs" in page
    assert re.findall(r"middle>([^<]*)", charts["Clock"])[::5] == ["10 min", "0 s"]
    line = re.search("class='line c0' d='([^']*)", charts["Clock"])[1]
    heights = [242 - float(y) for y in re.findall(r" ([\d.]+)", line)]
    assert (line.count("M"), len(heights), round(heights[-1] / heights[0], 2)) == (2, 39, 0.66)


def test_figures_of_any_shape_are_only_drawn(cluster):
    for leaf in ("<img src=x>'", "", None, -1, 0, 1e300, 1e-300, [[]]):
        result = made_up_gpus(HOSTS[:3], faults={("bf16", 1): SLOW}, probes=["copies", "burn"])
        for step in result["steps"]:
            for index, figure in enumerate(step["figures"]):
                fields = sorted(set(figure) - {"table"})
                figure[fields[index % len(fields)]] = leaf
        page = page_of(cluster, result)
        assert "class=matrices" in page and "class=chart>" in page and "class=ring" in page
        assert not re.search(r"<img|\b(nan|inf)\b", page)


def test_the_terminal_has_one_short_table_for_all_the_steps(cluster):
    result = made_up_gpus(HOSTS[:4])
    lines = show(cluster, result, "status").stdout.split(f"GPUs: {MODEL}\n")[1].splitlines()
    assert len(lines) == 12 and max(map(len, lines)) <= 80
    assert lines[1].split() == "compute bf16 32 660 646.80 TFLOP/s 0.67 0".split()
    result["steps"][1]["figures"][0] |= {"model": "cpu", "slowest": 0.000013}
    text = show(cluster, result, "status").stdout
    assert re.search(r"GPUs: cpu\n.*\n +memory +memory +32 +3010 +1.3e-05 ", text)


def test_one_slower_test_of_the_gpus_is_a_regression(cluster):
    for backend, share, status in (("cuda", 0.95, 0), ("cuda", 0.8, 1)):
        result = made_up_gpus(HOSTS[:1]) | {"backend": backend}
        (cluster.folder / "a.json").write_text(json.dumps(result))
        result["steps"][0]["figures"][0]["speed"] *= share
        (cluster.folder / "b.json").write_text(json.dumps(result))
        outcome = cluster.pgctl("compare", "a.json", "b.json")
        assert outcome.status == status, outcome
        assert re.search(rf"bf16 {MODEL} +660 +{660 * share:.0f} +TFLOP/s", outcome.stdout)


def test_the_page_draws_what_a_real_run_measured(cluster):
    cluster.start(1, ranks=2)
    result = cluster.run([{"probe": "copies"}, {"probe": "burn", "duration": "300ms"}]).json
    page = page_of(cluster, result)
    assert "rank 0 from 1" in page and "rank 1 from 0" in page
    assert len(re.findall("<td class=test[^>]*>(?:to_device|bf16) ", page)) == 2
    assert re.search(r"Compute <small>.*?class='line c1' d='M", page, re.DOTALL)
    assert "has only" not in page and "more points" not in page
