"""What the real driver tells of a healthy GPU. Nothing here provokes an Xid."""

import csv


def test_a_healthy_gpu_has_a_serial_a_state_and_a_load_but_no_finding(gpu_cluster):
    plan = [{"probe": "soak", "duration": "2s"}]
    result = gpu_cluster.run_local(plan, "--out", "out", ranks=2).json
    assert [f for f in result["findings"] if f.get("source") == "driver"] == []
    assert result["verdict"] == "pass"

    def rows(table):
        with (gpu_cluster.folder / "out" / f"{table}.csv").open() as file:
            return list(csv.DictReader(file))

    device = result["inventory"][0]["devices"][0]
    state = next(row for row in rows("gpu_states") if row["pci"] in device["pci"])
    assert (state["presence"], state["model"]) == ("present", device["name"])
    assert state["recovery_action"] in ("none", "")
    assert state["serial"] == device.get("serial", "")
    assert state["serial"] or "GeForce" in device["name"]
    load = rows("gpu_loads")[-1]
    assert int(load["samples"]) >= 2
    assert 0 < float(load["sm_clock"]) <= float(load["max_sm_clock"])
    assert float(load["power"]) > 0
    assert float(load["temperature"]) > 0
