"""`pgctl compare` on made-up results: which steps it holds against each other, and what it says."""

import json
import re

from harness.made_up import made_up_gpus, made_up_result, made_up_step, sweep

HOSTS = [f"gpu{number:02}" for number in range(1, 13)]


def compare(cluster, a, b, *flags):
    (cluster.folder / "a.json").write_text(json.dumps(a | {"run": "20270103T101500Z-aaaa"}))
    (cluster.folder / "b.json").write_text(json.dumps(b))
    return cluster.pgctl("compare", "a.json", "b.json", *flags)


def judged(cluster, a, b):
    outcome = compare(cluster, a, b, "--json")
    assert outcome.status == {"pass": 0, "fail": 1, "inconclusive": 3}[outcome.json["verdict"]]
    return outcome.json


def sweeps(*steps, **fields):
    """Each step is a name, a speed and its parameters."""
    plan = {"steps": [{"name": name, "probe": "collective"} | given for name, _, given in steps]}
    done = [made_up_step(name, "collective", sweep(speed)) for name, speed, _ in steps]
    return made_up_result(HOSTS[:4], plan=plan, steps=done, **fields)


def with_pairs(hosts, busbw, noise=0.02, pairs=24, more=(), **fields):
    result = made_up_result(hosts, **fields)
    coverage = {"table": "pair_coverage", "between": "hosts", "pairs_tested": pairs}
    for figure in result["steps"][1]["figures"]:
        figure["busbw"] = busbw
    result["steps"][1]["figures"] += [coverage | {"busbw": busbw, "noise": noise}, *more]
    return result


def test_unlike_steps_are_neither_slower_nor_no_slower(cluster):
    for speed in (0.3, 1):
        for given, difference in [
            ({"split": "MOD 2"}, "split: none, then MOD 2"),
            ({"env": {"NCCL_ALGO": "Tree"}}, "NCCL_ALGO: unset, then Tree"),
        ]:
            found = judged(cluster, sweeps(("s", 1, {})), sweeps(("s", speed, given)))
            assert (found["verdict"], found["figures"]) == ("inconclusive", [])
            assert difference in found["left_out"][0]["reason"] and difference in found["reason"]


def test_steps_are_matched_by_what_they_test(cluster):
    tree = {"env": {"NCCL_ALGO": "Tree"}}
    a = sweeps(("one", 1, {}), ("two", 0.5, tree), ("old", 1, {"split": "host"}))
    found = judged(cluster, a, sweeps(("one", 0.5, tree), ("two", 1, {"iters": 100})))
    assert found["verdict"] == "pass"
    assert [s["step"] + s["baseline_step"] for s in found["steps"]] == ["onetwo", "twoone"]
    assert found["left_out"] == [{"step": "old", "reason": "only the earlier run has it"}]

    twins = sweeps(("fast", 1, {}), ("slow", 0.5, {}))
    assert judged(cluster, twins, sweeps(("slow", 0.5, {})))["verdict"] == "pass"


def test_a_variable_of_the_whole_run_is_a_setting(cluster):
    b = sweeps(("s", 0.5, {}))
    b["plan"]["env"] = b["steps"][0]["env"] = {"NCCL_ALGO": "Tree"}
    found = judged(cluster, sweeps(("s", 1, {})), b)
    assert found["verdict"] == "fail"
    assert found["settings"] == [{"name": "NCCL_ALGO", "before": None, "after": "Tree"}]
    assert "NCCL_ALGO: unset, then Tree" in found["findings"][0]["evidence"]


def test_the_settings_that_differ_are_shown(cluster):
    a, b = made_up_result(HOSTS[:4]), made_up_result(HOSTS[:4])
    for result, digits, transport in ((a, "1a2b3c4d", "NET/IB"), (b, "99887766", "NET/Socket")):
        group = {"table": "collective_groups", "group": 0, "transport": transport}
        result["steps"][0]["figures"].append(group)
        for worker in result["inventory"]:
            worker["settings"] = {"NCCL_PLUGIN_KEY": f"<hidden:{digits}>", "NCCL_HOSTID": digits}
    b["inventory"][1]["driver"] = "590.2"
    b["inventory"][2]["settings"]["NCCL_PROTO"] = "LL\x1b[2J"
    assert judged(cluster, a, b)["settings"] == [
        {"name": "driver", "before": "580.1", "after": "590.2", "hosts": "gpu02"},
        {"name": "NCCL_PROTO", "before": None, "after": "LL\x1b[2J", "hosts": "gpu03"},
        {"name": "transport", "before": "NET/IB", "after": "NET/Socket"},
    ]
    text = compare(cluster, a, b).stdout
    assert re.search(r"driver +580.1, then 590.2 on gpu02", text) and "\x1b" not in text
    assert re.search(r"A\s+loss\s+of\s+13%\s+would", text)


def test_runs_of_different_sizes_compare_what_does_not_depend_on_it(cluster):
    whole = with_pairs(HOSTS, 45)
    for busbw, verdict in ((45, "pass"), (30, "fail")):
        found = judged(cluster, whole, with_pairs(HOSTS[:11], busbw, figures=sweep(0.5)))
        assert (found["verdict"], found["compared"]) == (verdict, 1)
        assert "96 ranks on 12 hosts, then 88 on 11" in found["left_out"][0]["reason"]
    assert judged(cluster, whole, with_pairs(HOSTS[:4], 20, ranks=2))["compared"] == 0
    uneven = with_pairs(HOSTS, 20, more=[{"table": "tier_bandwidth", "tier": 1, "ratio": 0.5}])
    assert judged(cluster, with_pairs(HOSTS[:2], 45), uneven)["compared"] == 0

    found = judged(cluster, made_up_gpus(HOSTS[:4]), made_up_gpus(HOSTS[:1], ranks=4))
    tests = {figure["figure"].split()[0] for figure in found["figures"]}
    assert found["verdict"] == "pass"
    assert tests == {"bf16", "fp32", "fp8", "memory", "to_device", "to_host"}


def test_a_loss_under_much_noise_does_not_pass(cluster):
    a = with_pairs(HOSTS, 0.009496, 0.12, backend="cpu")
    found = judged(cluster, a, with_pairs(HOSTS, 0.006581, 0.19, 23, backend="cpu"))
    assert found["verdict"] == "inconclusive" and "seems up to 31% slower" in found["reason"]
    found = judged(cluster, with_pairs(HOSTS, 45, 0.12), with_pairs(HOSTS, 31, 0.19))
    assert found["verdict"] == "fail"
    outcome = compare(cluster, with_pairs(HOSTS, 45, 0.4, 3), with_pairs(HOSTS, 45, 0.4, 3))
    assert outcome.status == 3 and "no slower" not in outcome.stdout


def test_slower_parts_are_named_though_the_median_is_not_slower(cluster):
    a = made_up_gpus(HOSTS[:4])
    b = made_up_gpus(HOSTS[:4], faults={("bf16", 11): {"relative": 0.7}}, probes=["compute"])
    b |= {"findings": [], "verdict": "pass"}
    found = judged(cluster, a, b)
    assert found["verdict"] == "inconclusive" and "GPU 3 of gpu02 lost" in found["reason"]
    assert [(p["host"], p["gpu"], p["test"]) for p in found["parts"]] == [("gpu02", 3, "bf16")]
    b["findings"] = [{"kind": "slow_gpu", "severity": "fail", "scope": "host", "hosts": ["gpu02"]}]
    outcome = compare(cluster, a, b)
    assert outcome.status == 1 and re.search(r"GPU 3 of gpu02 +bf16", outcome.stdout)

    b = with_pairs(HOSTS, 45)
    for figure in b["steps"][1]["figures"]:
        if "gpu05" in figure.values():
            figure["busbw"] = 20
    assert [part["host"] for part in judged(cluster, with_pairs(HOSTS, 45), b)["parts"]] == [
        "gpu05"
    ]


def test_a_real_run_on_fewer_hosts_is_judged_by_the_rest(cluster):
    plan = [{"probe": "collective", "max_bytes": 64}, {"probe": "pairs", "duration": "10ms"}]
    cluster.start(3)
    accepted = cluster.run(plan).json
    for figure in accepted["steps"][1]["figures"]:
        figure |= {key: 1e-9 for key in ("busbw", "speed") if key in figure}
    (cluster.folder / "slow.json").write_text(json.dumps(accepted))
    outcome = cluster.run(plan, "--expect", "node[1-2]", "--baseline", "slow.json")
    (note,) = [f for f in outcome.json["findings"] if f["cause"] == "not_compared"]
    assert outcome.status == 0 and "collective (it depends on the size" in note["evidence"]


def test_a_real_run_with_a_variable_is_compared_with_one_without(cluster):
    plan = [{"probe": "collective", "max_bytes": 64}]
    cluster.run_local(plan, "--out", "a", ranks=2)
    cluster.run_local(plan, "--out", "b", "--env", "NCCL_ALGO=Tree", ranks=2)
    found = cluster.pgctl("compare", "a", "b", "--json").json
    assert (found["compared"], found["left_out"]) == (4, [])
    assert found["settings"] == [{"name": "NCCL_ALGO", "before": None, "after": "Tree"}]
