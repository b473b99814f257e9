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
