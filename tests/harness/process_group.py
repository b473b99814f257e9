"""What the process-group probes owe on either backend, and the breaks that they must catch."""

import statistics

from harness.cluster import findings, read_csv, step
from harness.process import BUILD

BROKEN_WORKER = BUILD / "tests" / "broken" / "pgworker-broken"

# Each break of tests/broken/breaks.c, the probes that must notice it, and what they must say.
BREAKS = {
    "no-input-fence": {
        "work-wait": "ran ahead of its input",
        "contracts": "wait_stream blocking_0_barrier_0",
    },
    "idle-wait": {
        "work-wait": "work_wait_blocking must block the host",
        "contracts": "wait_stream blocking_0_barrier_0",
    },
    "shared-cache": {"comm-cache": "group standard did not create exactly one"},
    "caller-stream": {"contracts": "future cuda_aware_device_list"},
    "idle-future": {"contracts": "future cuda_aware_device_list"},
    "always-blocking": {"contracts": "wait_host_poll blocking_0_barrier_0"},
    "no-watchdog": {"contracts": "watchdog nonblocking_has_watchdog"},
}

_QUICK = {"work-wait": {"cycles": 1, "bytes": "4K", "sleep_cycles": 200_000_000}}


def table(folder, name):
    return read_csv(folder / f"{name}.csv")


def check_mapping(folder, size):
    rows = sorted(table(folder, "mapping"), key=lambda row: int(row["rank"]))
    assert [int(row["rank"]) for row in rows] == list(range(size))
    assert len({row["pid"] for row in rows}) == size
    for rank, row in enumerate(rows):
        groups = {
            "parity": [other for other in range(size) if other % 2 == rank % 2],
            "pair": [other for other in range(size) if other // 2 == rank // 2],
        }
        for name, members in groups.items():
            assert row[f"{name}_members"] == "-".join(map(str, members))
            assert int(row[f"{name}_group_rank"]) == members.index(rank)
            assert int(row[f"{name}_group_size"]) == len(members)
            assert float(row[f"{name}_sum"]) == sum(members) + len(members)
        assert float(row["world_sum"]) == size * (size + 1) / 2
        assert int(row["world_size"]) == size
    return rows


def check_cache(folder, size):
    rows = table(folder, "communicator_cache_runtime")
    assert len(rows) == 9 * size
    order = ["world", "standard", "high_priority"]
    for row in rows:
        first, position = row["cycle"] == "0", order.index(row["pg"])
        assert int(row["creations_before"]) == position + (not first)
        assert int(row["creations_after"]) == position + 1
        assert int(row["first_use"]) == first
        assert (int(row["stream_priority"]) < 0) == (row["pg"] == "high_priority")
    summary = [list(row.values())[:8] for row in table(folder, "communicator_cache_summary")]
    assert summary == [
        list(map(str, [name, int(name == "high_priority"), 3 * size, size, size, 1, 1, 0]))
        for name in order
    ]


def check_work(folder, size, cycles=5):
    rows = table(folder, "work_semantics_measurements")
    assert len(rows) == 8 * cycles * size
    order = [row["config"] for row in rows if row["rank"] == "0" and row["cycle"] == "0"]
    assert order[4:] == order[3::-1]

    summary = table(folder, "work_semantics_summary")
    assert len(summary) == 4
    for figure in summary:
        blocking = figure["config"] == "work_wait_blocking"
        fractions = {
            "completed_enqueue": 0,
            "completed_action": blocking,
            "future_done_enqueue": 1,
            "future_done_action": 1,
            "free_before_dependent": not blocking,
            "correct": 1,
        }
        assert {name: float(figure[f"{name}_fraction"]) for name in fractions} == fractions

        times = [float(row["action_host_us"]) for row in rows if row["config"] == figure["config"]]
        p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
        assert abs(float(figure["median_action_host_us"]) - statistics.median(times)) < 0.01
        assert abs(float(figure["p95_action_host_us"]) - p95) < 0.01


def check_contracts(folder, size):
    rows = table(folder, "contracts")
    assert list(rows[0]) == ["topic", "case", "expected", "observed", "pass"]
    assert len({(row["topic"], row["case"]) for row in rows}) == len(rows) == 24
    assert all(row["pass"] == "1" and row["expected"] == row["observed"] for row in rows)
    observations = table(folder, "contract_observations")
    keys = {
        int(row["rank"]): row["observed"] for row in observations if row["case"] == "p2p_pair_key"
    }
    assert keys == {rank: f"{rank & ~1}:{rank | 1}" for rank in range(size - size % 2)}


def check_break(cluster, name, ranks, more=None):
    """Runs the probes that must notice a break. `more` adds to those of BREAKS."""
    expected = BREAKS[name] | (more or {})
    cluster.start_daemon()
    cluster.start_worker("node1", ranks=ranks, program=BROKEN_WORKER, env={"PGSTORE_BREAK": name})
    plan = [{"probe": probe} | _QUICK.get(probe, {}) for probe in expected]
    outcome = cluster.run(plan, "--expect", "node1", "--timeout", "10s")

    assert outcome.status == 1, outcome
    result = outcome.json
    for probe, words in expected.items():
        assert step(result, probe)["verdict"] == "fail", outcome
        said = [each["evidence"] for each in findings(result, "contract") if each["step"] == probe]
        assert any(words in evidence for evidence in said), said
    assert {finding["kind"] for finding in findings(result)} == {"contract"}
    assert not any(finding["hosts"] for finding in findings(result))
    assert result["exclude"] == ""
