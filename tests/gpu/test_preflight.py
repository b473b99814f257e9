"""Preflight and the inventory, on the real driver."""

import csv
import hashlib
from pathlib import Path

from harness import findings

# The second one follows processes that had a context, and under MPS a server that still has.
AROUND_MAPPING = [{"probe": "preflight"}, {"probe": "mapping"}, {"probe": "preflight", "name": "b"}]


def assert_no_finding(cluster):
    cluster.start(2, ranks=2)
    result = cluster.run(AROUND_MAPPING).json
    assert (result["verdict"], findings(result)) == ("pass", [])


def test_our_own_ranks_are_not_another_job(gpu_cluster):
    assert_no_finding(gpu_cluster)


def test_nvml_and_cuda_describe_the_same_gpu(gpu_cluster):
    (inventory,) = gpu_cluster.run_local("preflight", "--out", "out", ranks=1).json["inventory"]
    with (gpu_cluster.folder / "out" / "preflight_gpus.csv").open() as file:
        (gpu,) = csv.DictReader(file)
    assert gpu["uuid"] == inventory["devices"][0]["uuid"]
    assert gpu["nvlinks"] != "", "NVML did not find the GPU"
    assert inventory["driver"][0].isdigit()
    library = Path(inventory["nccl"]["path"]).read_bytes()
    assert inventory["nccl"]["sha256"] == hashlib.sha256(library).hexdigest()


def test_the_wiring_is_sane_or_unknown(gpu_cluster):
    plan = [{"probe": "pairs"}, {"probe": "preflight"}]
    result = gpu_cluster.run_local(plan, "--out", "out", ranks=2).json
    assert (result["verdict"], findings(result)) == ("pass", [])
    with (gpu_cluster.folder / "out" / "preflight_gpus.csv").open() as file:
        gpu = next(csv.DictReader(file))
    wiring = result["inventory"][0]["devices"][0]["wiring"]
    assert wiring.keys() & {"pcie_rate", "nvlink_rate"}, "NVML did not find the GPU"
    assert 1 < wiring.get("pcie_rate", 63) < 130
    assert wiring.get("nvlink_rate", 0) <= 50 * int(gpu["nvlinks_up"])
    assert wiring.get("slot", 0) <= wiring.get("slot_count", 0)
    listed = Path("/sys/bus/pci/devices", gpu["pci"][4:], "config").exists()
    assert listed or not wiring.keys() & {"slot", "nic"}


def test_nor_is_the_mps_server(mps_cluster):
    assert_no_finding(mps_cluster)
