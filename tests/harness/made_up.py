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


GPU_TESTS = {
    "compute": {"bf16": 660, "fp32": 51, "fp8": 1310},
    "memory": {"memory": 3010},
    "copies": {"to_device": 55, "to_host": 53, "peer": 372, "all_reduce": 468},
    "burn": {"bf16": 610, "memory": 2950, "all_reduce": 330},
}
MODEL = "NVIDIA H100 80GB HBM3"


def made_up_gpu_test(probe, test, speed, gpus, faults):
    unit = "TFLOP/s" if test.startswith(("bf", "fp")) else "GB/s"
    figures = []
    for rank, host in gpus:
        relative = 0.98 + rank * 7919 % 41 / 1000
        figure = {"table": f"{probe}_gpus", "test": test, "rank": rank, "host": host}
        figure |= {"model": MODEL, "unit": unit, "state": "unjudged", "pcie": "Gen5 x16"}
        figure |= {"sm_clock": 1700 * relative, "power": 690, "temperature": 60 + rank % 9}
        fault = faults.get((test, rank), {})
        if len(gpus) > 1:
            figure |= {"peers": len(gpus), "peer_speed": speed, "relative": relative, "state": "ok"}
        figures.append(figure | {"speed": speed * fault.get("relative", relative)} | fault)
    summary = {"table": f"{probe}_summary", "test": test, "model": MODEL, "tested": len(gpus)}
    summary |= {"speed": speed, "slowest": min(figure["speed"] for figure in figures), "unit": unit}
    return [summary | {"of_peak": 0.67, "wrong": 0, "spread": 0.01}, *figures]


def made_up_burn_series(gpus, faults):
    """A slow GPU heats up, and falls behind half way."""
    points = []
    for rank, host in [*gpus, (None, None)]:
        late = faults.get(("bf16", rank), {}).get("relative", 1)
        own = 1 if rank is None else 0.98 + rank * 7919 % 41 / 1000
        for elapsed in range(15, 601, 15):
            pace = own * (late if elapsed > 300 else 1)
            point = {"table": "burn_series", "elapsed": elapsed, "compute": 610 * pace}
            point |= {"memory": 2950 * own, "busbw": 330, "sm_clock": 1700 * pace, "power": 690}
            point |= {"temperature": (68 - 30 * 0.99**elapsed) * own / late}
            points.append(point if rank is None else point | {"rank": rank, "host": host})
    return points


def made_up_gpus(hosts, ranks=8, faults=None, probes=tuple(GPU_TESTS)):
    """The steps that test each GPU. `faults` has fields of the figure of a (test, rank)."""
    faults = faults or {}
    gpus = [(rank, hosts[rank // ranks]) for rank in range(len(hosts) * ranks)]
    steps = []
    for probe in probes:
        figures = []
        for test, speed in GPU_TESTS[probe].items():
            if ranks > 1 or test not in ("peer", "all_reduce"):
                tested = gpus[::ranks] if test == "all_reduce" else gpus
                figures += made_up_gpu_test(probe, test, speed, tested, faults)
        if probe == "copies":
            for rank, host in gpus[: 16 * ranks]:
                first = rank - rank % ranks
                for peer in set(range(first, first + ranks)) - {rank}:
                    read = {"table": "peer_bandwidth", "host": host, "rank": rank, "peer": peer}
                    read |= {"relative": 1, "state": "ok"}
                    read |= faults.get(("peer", rank), {}) | faults.get(("peer", peer), {})
                    figures.append(read | {"speed": 372 * read["relative"]})
        if probe == "burn":
            worst = sorted(gpus, key=lambda gpu: ("bf16", gpu[0]) not in faults)
            figures += made_up_burn_series(worst[:16], faults)
        steps.append(made_up_step(probe, probe, figures))
    return made_up_result(hosts, ranks=ranks, steps=steps)


def made_up_job(ranks=4, late=None, periods=48, **fields):
    """A watched job, 8 ranks to a host. From half way on, all others wait for the `late` rank."""

    def waiting(rank, period):
        noise = (rank * 7919 + period * 31) % 3
        if late is None or period < periods // 2:
            return noise
        return 0 if rank == late else 12 + noise

    def communicator(name, members, share):
        figures = {"name": name, "size": len(members), "ranks": ",".join(map(str, members))}
        figures |= {"hosts": len({rank // 8 for rank in members}), "calls": 81200, "bytes": 3 << 40}
        return figures | {
            "in_calls": share,
            "op": "all_reduce",
            "op_bytes": 1 << 26,
            "busbw": 312.5,
        }

    groups = [communicator(f"dp-{n}", range(n, ranks, 8), 0.2) for n in range(8) if ranks > 8]
    groups += [
        communicator(f"tp-{n // 8}", range(n, min(n + 8, ranks)), 0.11) for n in range(0, ranks, 8)
    ]
    listed = [
        {"rank": rank, "host": f"gpu{rank // 8:04}", "pid": 4000 + rank % 8, "state": "running"}
        | {"calls": 162400, "waiting": waiting(rank, periods) / 100}
        | {"in_calls": 0.19 + waiting(rank, periods) / 100}
        | {"history": [waiting(rank, period) for period in range(periods)]}
        for rank in range(ranks)
    ]
    watch = {"user": "ada", "seconds": 10 * periods, "hang_after": 60, "history_period": 10}
    watch |= {"in_calls": 0.31, "waiting_share": 0.12, "calls_per_second": 338.3, "remarks": []}
    watch |= {"communicators": groups[:256], "communicator_total": len(groups), "ranks": listed}
    findings = []
    if late is not None:
        findings.append(
            {"kind": "straggler", "severity": "warn", "scope": "job", "step": "watch", "cost": 0.12}
            | {"cause": "host", "hosts": [f"gpu{late // 8:04}"], "ranks": [late]}
            | {"evidence": f"Rank {late} comes last.", "advice": "Look at its data loader."}
        )
    return {
        "format": 1,
        "run": "20270104T101500Z-77aa",
        "pool": "default",
        "job": "train",
        "command": "torchrun train.py",
        "state": "running",
        "world_size": ranks,
        "tested": f"gpu[0000-{(ranks - 1) // 8:04}]",
        "steps": [{"name": "watch", "probe": "watch", "state": "running"}],
        "findings": findings,
        "watch": watch,
    } | fields
