"""The benchmarks on real NCCL, with four ranks under MPS.

Starting the ranks costs seconds, so each plan holds many steps.
"""

import csv

import pytest
from harness import findings, step
from harness.benchmarks import COLLECTIVES, figures, read_table, rows

BRIEF = {"probe": "collective", "iters": 2, "samples": 2}


def passing(cluster, plan, *flags):
    outcome = cluster.run_local(plan, *flags)
    assert outcome.status == 0, (findings(outcome.json), outcome.stderr)
    result = outcome.json
    assert [entry for entry in result["steps"] if entry["verdict"] != "pass"] == []
    return result


def lines(result, name):
    found = [f for f in step(result, name)["figures"] if f["table"] == "collective_summary"]
    assert found and {line["wrong"] for line in found} == {0}
    assert {line.get("in_place_wrong", 0) for line in found} == {0}
    return found


def test_every_collective(mps_cluster):
    sizes = {"min_bytes": 40, "max_bytes": 400000, "step_factor": 100, "root": 2}
    result = passing(mps_cluster, [BRIEF | sizes | {"name": op, "op": op} for op in COLLECTIVES])
    for op in COLLECTIVES:
        assert [line["kernel"] for line in lines(result, op)] == ["nccl"] * 3
    for group in figures(result, "collective_groups"):
        assert (group["transport"], group["interface"]) == ("NET/Socket", "lo")


def test_every_probe_says_what_nccl_used_and_shared_gpus_get_no_finding(mps_cluster):
    out = mps_cluster.folder / "out"
    steps = [
        {"probe": "mapping"},
        {"probe": "soak", "bytes": "4K", "iterations": 10},
        BRIEF | {"op": "alltoall", "min_bytes": "4K", "max_bytes": "4K"},
        {"probe": "pairs", "bytes": "64K", "duration": "10ms"},
    ]
    outcome = mps_cluster.run_local(steps, "--out", out)
    assert outcome.status == 0, outcome
    said = list(csv.DictReader((out / "transport.csv").read_text().splitlines()))
    assert {(row["step"], row["rank"]) for row in said} == {
        (entry["probe"], rank) for entry in steps for rank in "0123"
    }
    assert {(row["transport"], row["interface"], row["chosen_by"]) for row in said} == {
        ("NET/Socket", "lo", "NCCL_IB_DISABLE")
    }
    assert not [f for f in outcome.json["findings"] if f.get("cause") == "sockets"]


def test_types_reductions_graphs_and_registration(mps_cluster):
    one = BRIEF | {"min_bytes": 50000, "max_bytes": 50000}
    steps = [
        one | {"name": "all", "type": "all", "reduction": "all"},
        one | {"name": "graph", "graph_launches": 2, "agg_iters": 2},
        one | {"name": "local", "register": "local", "op": "all_gather", "blocking": "barrier"},
        one | {"name": "symmetric", "register": "symmetric"},
        one | {"name": "pairs", "split": "DIV 2", "op": "alltoall"},
    ]
    result = passing(mps_cluster, steps)
    assert len(lines(result, "all")) >= 10 * 5
    for entry in steps:
        lines(result, entry["name"])


def test_own_kernels_and_their_fallbacks(mps_cluster):
    sizes = {"min_bytes": 6, "max_bytes": "12M", "step_factor": 128, "type": "bfloat16"}
    steps = [
        BRIEF | sizes | {"name": "auto", "kernel": "auto", "min_bytes": "96K"},
        BRIEF | sizes | {"name": "one", "kernel": "one-shot", "graph_launches": 2},
        BRIEF | sizes | {"name": "two", "kernel": "two-shot", "type": "float", "split": "MOD 2"},
        BRIEF | {"name": "max", "kernel": "auto", "max_bytes": 16, "reduction": "max"},
        {"probe": "soak", "kernel": "auto", "bytes": "600K", "duration": "0.5s"},
    ]
    result = passing(mps_cluster, steps)
    assert [line["kernel"] for line in lines(result, "auto")] == ["one-shot", "nccl"]
    assert {line["kernel"] for line in lines(result, "one")} == {"one-shot"}
    assert {line["kernel"] for line in lines(result, "two")} == {"two-shot"}
    assert all(line["kernel"] == "nccl" and line["fallback"] for line in lines(result, "max"))
    (soak,) = figures(result, "soak_summary")
    assert (soak["kernel"], soak["wrong"]) == ("two-shot", 0)


def test_decode_shows_nccl_beside_each_kernel(mps_cluster):
    sizes = ("--set", "decode.sequence_lengths=50,512", "--set", "decode.shapes=2,3")
    result = passing(mps_cluster, "decode", *sizes, "--set", "decode.runs=3")
    shapes = figures(result, "allreduce_shapes")
    one, two = "one-shot allreduce", "two-shot allreduce"
    assert [line["algo type"] for line in shapes] == [two, one, "nccl", one]
    for line in shapes:
        assert line["wrong"] == 0
        assert line["gain"] == pytest.approx(line["nccl device (us)"] / line["device (us)"], 1e-4)


def test_a_planted_wrong_element_is_caught_on_the_device(mps_cluster):
    """On one rank, so that no time goes into tracing it."""
    mps_cluster.start(1, flags={"node1": ["--inject", "corrupt:probe=collective"]})
    outcome = mps_cluster.pgctl("bench", "all_gather", "-b", "1M", "-e", "1M", "-n", "1")
    assert outcome.status == 1, outcome
    (line,) = read_table(outcome.stdout)
    assert (line.out_of_place.wrong, line.in_place.wrong) == (1, 1)
    assert len(rows(mps_cluster, "wrong")) >= 2
