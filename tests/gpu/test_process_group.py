"""The process-group layer and its probes, on 4 real NCCL ranks that share one GPU."""

import json
import re
import subprocess

import pytest
from harness import step
from harness.process_group import (
    check_break,
    check_cache,
    check_contracts,
    check_mapping,
    check_work,
    table,
)

MAPPING_AND_DUPLICATE = [{"probe": "duplicate-gpu"}, {"probe": "mapping"}]


def check_devices(out):
    query = ["nvidia-smi", "--query-gpu=uuid,pci.bus_id", "--format=csv,noheader"]
    listed = subprocess.check_output(query, text=True, timeout=60).lower()
    for row in check_mapping(out, 4):
        assert f"gpu-{row['physical_uuid']}, {row['physical_pci_bus_id']}" in listed.splitlines()
    refusals = table(out, "duplicate_gpu")
    assert len(refusals) == 4
    assert any(re.search("Duplicate GPU|same GPU", row["message"]) for row in refusals)


def check_passed(outcome):
    assert outcome.status == 0, outcome
    assert (outcome.json["backend"], outcome.json["world_size"]) == ("cuda", 4)
    assert step(outcome.json, "mapping")["verdict"] == "pass"


@pytest.mark.parametrize("started", ["locally", "separately"])
def test_mapping_duplicate_gpu_and_check(gpu_cluster, tmp_path, started):
    run = gpu_cluster.run_local
    if started == "separately":
        gpu_cluster.start(2, ranks=2)
        run = gpu_cluster.run

    outcome = run(MAPPING_AND_DUPLICATE, "--out", tmp_path / "out")
    check_passed(outcome)
    assert step(outcome.json, "duplicate-gpu")["verdict"] == "pass"
    check_devices(tmp_path / "out")
    check_passed(run("check"))


def check_trace(out):
    streams = table(out, "stream_summary")
    assert sorted(row["rank"] for row in streams) == ["0", "1", "2", "3"]
    for row in streams:
        assert (row["nccl_kernel_count"], row["sleep_kernel_count"]) == ("3", "1")
        assert row["streams_disjoint"] == "1"
        assert row["nccl_streams"] != row["current_sleep_streams"]
    calls = table(out, "cuda_api_summary")
    assert len(calls) == 5
    assert all(int(row["calls"]) > 0 for row in calls), calls

    events = json.loads((out / "trace.json").read_text())["traceEvents"]
    spins = [event for event in events if event["ph"] == "X" and "spin" in event["name"]]
    assert len({event["pid"] for event in spins}) == 4
    # They follow one barrier, so on a common clock they start close together.
    assert max(event["ts"] for event in spins) - min(event["ts"] for event in spins) < 2e6


def check_whole_plan(cluster, out, cycles):
    outcome = cluster.run_local(
        "process-group", "--out", out, "--set", f"work-wait.cycles={cycles}"
    )
    assert outcome.status == 0, outcome
    assert [entry["verdict"] for entry in outcome.json["steps"]] == ["pass"] * 4
    check_cache(out, 4)
    check_work(out, 4, cycles)
    check_contracts(out, 4)
    check_trace(out)


def test_the_whole_plan_in_time_slices(gpu_cluster, tmp_path):
    check_whole_plan(gpu_cluster, tmp_path / "out", cycles=1)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("no-input-fence", None),
        ("idle-wait", None),
        ("shared-cache", None),
        ("caller-stream", {"stream-trace": "ran on the caller's stream"}),
    ],
)
def test_a_broken_layer_is_caught(gpu_cluster, name, more):
    check_break(gpu_cluster, name, ranks=2, more=more)


def test_the_whole_plan_under_mps(mps_cluster, tmp_path):
    """Last, because MPS keeps the GPU until the module ends."""
    check_whole_plan(mps_cluster, tmp_path / "out", cycles=5)


def test_subgroups_work_with_a_communicator_id_in_nccls_file(gpu_cluster, tmp_path):
    settings = tmp_path / "nccl.conf"
    settings.write_text("NCCL_COMM_ID=127.0.0.1:1\nNCCL_BUFFSIZE=2097152\n")
    gpu_cluster.env |= {
        "NCCL_CONF_FILE": settings,
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "ENV",
        "NCCL_DEBUG_FILE": tmp_path / "log.%p",
    }
    halves = {"probe": "collective", "split": "MOD 2", "min_bytes": "4K", "max_bytes": "4K"}
    check_passed(gpu_cluster.run_local([{"probe": "mapping"}, halves]))
    log = "".join(path.read_text() for path in tmp_path.glob("log.*"))
    assert "NCCL_BUFFSIZE set by environment to 2097152" in log
    assert "NCCL_COMM_ID" not in log
