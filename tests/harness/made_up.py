"""Results that no test can afford to measure: large clusters, exact speeds, hostile text."""

import json


def sweep(speed=1.0, spread=0.01):
    """Figures of an all_reduce from 8 B to 1 GiB, at `speed` times an arbitrary pace."""
    figures = []
    for power in range(3, 31):
        time = (25 + 2**power / 180e3) / speed
        figures.append(
            {"table": "collective_summary", "op": "all_reduce", "type": "float", "redop": "sum"}
            | {"bytes": 2**power, "time": time, "algbw": 2**power / time / 1e3, "wrong": 0}
            | {"busbw": 2**power / time / 500, "p50": time + 9, "p99": 1.4 * time + 20}
            | {"spread": spread}
        )
    return figures


def made_up_step(name, probe, figures):
    return {"name": name, "probe": probe, "state": "done", "verdict": "pass", "figures": figures}


def made_up_result(hosts, figures=None, ranks=8, **fields):
    neighbours = zip(hosts, hosts[1:], strict=False)
    pairs = [
        {"table": "pair_bandwidth", "host_a": a, "host_b": b, "busbw": 45} for a, b in neighbours
    ]
    inventory = [
        {"host": host, "ranks": list(range(index * ranks, (index + 1) * ranks)), "driver": "580.1"}
        | {
            "devices": [
                {"ordinal": n, "name": "GPU", "uuid": f"GPU-{index}-{n}"} for n in range(ranks)
            ]
        }
        for index, host in enumerate(hosts)
    ]
    return {
        "format": 1,
        "run": "20270104T101500Z-3f2a",
        "state": "done",
        "verdict": "pass",
        "backend": "cuda",
        "world_size": len(hosts) * ranks,
        "exclude": "",
        "plan": {"name": "check"},
        "steps": [
            made_up_step("collective", "collective", figures or sweep()),
            made_up_step("pairs", "pairs", pairs),
        ],
        "findings": [],
        "inventory": inventory,
    } | fields


def save(folder, result, rows=()):
    """Makes an --out folder."""
    folder.mkdir()
    (folder / "result.json").write_text(json.dumps(result))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def made_up_fabric(leaves, hosts_per_leaf, leaves_per_spine, slow_leaf=1):
    """Hosts are dealt out to the leaves in turn, and one leaf's uplinks are slow."""
    hosts = [f"gpu{number:04}" for number in range(leaves * hosts_per_leaf)]
    result = made_up_result(hosts, ranks=1, verdict="fail")
    figures = result["steps"][1]["figures"] = []
    for a in range(len(hosts)):
        for b in {(a + 1) % len(hosts), (a + leaves) % len(hosts), (a * 7 + 5) % len(hosts)} - {a}:
            ends = {a % leaves, b % leaves}
            speed = 45 if len(ends) == 1 else 9 if slow_leaf in ends else 44
            pair = {"host_a": hosts[a], "host_b": hosts[b], "busbw": speed}
            figures.append({"table": "pair_bandwidth"} | pair)
    switches = [
        {"switch": f"leaf{leaf}", "tier": 0, "parent": f"spine{leaf // leaves_per_spine}"}
        | {"hosts": ",".join(hosts[leaf::leaves]), "inside": 45, "alone": 44}
        | {"across": 9 if leaf == slow_leaf else 44}
        for leaf in range(leaves)
    ]
    switches += [
        {"switch": f"spine{spine}", "tier": 1, "parent": "core", "across": 22}
        for spine in range(leaves // leaves_per_spine)
    ]
    switches.append({"switch": "core", "tier": 2})
    figures += [{"table": "switch_bandwidth"} | switch for switch in switches]
    for tier, speed in enumerate((45, 44, 22)):
        figures.append(
            {"table": "tier_bandwidth", "tier": tier, "busbw": speed, "ratio": speed / 45}
        )
    result["findings"] = [
        {"kind": "slow_fabric", "severity": "fail", "scope": "fabric", "hosts": [], "ranks": []}
        | {"parts": [{"kind": "switch", "name": f"leaf{slow_leaf}"}]}
        | {"affected": ",".join(hosts[slow_leaf::leaves]), "evidence": "Its uplinks are slow."}
    ]
    return result
