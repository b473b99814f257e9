"""Workers with a real daemon: their processes, their launchers and rehearsed faults."""

import csv
import os
import shutil

import pytest
from harness import BUILD, findings, read_csv, step, wait_until
from harness.pytorch import TORCH_PYTHON
from harness.standins import build_unready_driver, counting_from

SWEEP = {"probe": "collective", "min_bytes": "4K", "max_bytes": "4K"}


def table(cluster, name):
    return read_csv(cluster.folder / "out" / f"{name}.csv")


def test_a_worker_may_start_before_the_daemon_and_its_key(cluster):
    cluster.start_daemon().stop()
    cluster.key_file.unlink()
    worker = cluster.start_worker("node1", "--once", ranks=2)
    worker.expect("no key in .* yet")
    cluster.start_daemon()
    assert cluster.run("mapping", "--expect", "2").status == 0
    assert worker.wait() == 0


def test_ranks_last_while_their_environment_does_and_no_longer_than_the_run(cluster):
    cluster.start(1, ranks=2)
    steps = [{"name": name, "probe": "mapping"} for name in "abc"]
    steps[2]["env"] = {"NCCL_ALGO": "Ring"}
    assert cluster.run(steps).status == 0

    def pids(name):
        rows = cluster.pgctl("results", "--step", name, "--format", "csv").stdout.splitlines()
        return {row["pid"] for row in csv.DictReader(rows)}

    assert len(pids("a")) == 2
    assert pids("a") == pids("b")
    assert not pids("a") & pids("c")
    wait_until(
        lambda: not cluster.workers["node1"].descendants("pgworker-rank"), "the ranks to exit"
    )


def test_a_cuda_worker_without_a_gpu_fails_the_run(cluster):
    for flags in ([], ["--ranks", "2"]):
        outcome = cluster.run("check", "--local", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
        assert outcome.status == 1, outcome
        assert "cuda" in findings(outcome.json)[0]["evidence"].lower()


def has_cuda(cluster):
    return "cuda" in cluster.call(BUILD / "pgworker", "--version").stdout.split("backends:")[1]


def start_counting_worker(cluster, answer=None):
    cluster.start_daemon()
    count = cluster.folder / "count"
    if answer:
        count.write_text(answer + "\n")
    cluster.spawn(BUILD / "pgworker", "--name", "node1", env=counting_from(cluster, count))
    return count


def wait_for_state(cluster, state, ranks):
    def reached():
        return [(w["state"], w["ranks"]) for w in cluster.status()["workers"]] == [(state, ranks)]

    wait_until(reached, f"a worker that is {state}", timeout=60)


def test_a_worker_joins_before_its_driver_answers_and_a_run_waits_for_it(cluster):
    count = start_counting_worker(cluster)
    wait_for_state(cluster, "starting", 0)
    hurried = cluster.run("mapping", "--expect", "node1", "--wait", "100ms").json
    assert [(f["kind"], f["cause"]) for f in findings(hurried)] == [("absent", "starting")]

    pgctl = cluster.start_pgctl("run", "mapping")
    wait_until(lambda: "count their GPUs" in (cluster.status()["reason"] or ""), "the run to wait")
    count.write_text('{"device_count": 2}\n')
    pgctl.wait()
    assert (cluster.status()["world_size"], findings(cluster.status(), "absent")) == (2, [])


def test_a_launched_run_waits_for_the_count(cluster):
    daemon = cluster.start_daemon()
    count = cluster.folder / "count"
    flags = ["--local", "--server", daemon.address, "--pool", "default"]
    pgctl = cluster.start_pgctl("run", "mapping", *flags, env=counting_from(cluster, count))
    wait_for_state(cluster, "starting", 0)
    count.write_text('{"device_count": 2}\n')
    pgctl.wait()
    assert (cluster.status()["world_size"], findings(cluster.status(), "absent")) == (2, [])


@pytest.mark.parametrize("asked", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_worker_that_found_no_gpu_counts_again(cluster, asked):
    count = start_counting_worker(cluster, '{"error": "system not yet initialized"}')
    wait_for_state(cluster, "unusable", 0)
    count.write_text('{"device_count": 2}\n')
    if asked:
        assert cluster.run("mapping").json["world_size"] == 2
    wait_for_state(cluster, "idle", 2)


def test_a_limit_that_stops_the_count_is_the_job_s(cluster):
    cluster.start(1)
    cluster.spawn("prlimit", "--nofile=6", BUILD / "pgworker", "--name", "node2")
    [found] = findings(cluster.run("mapping", "--expect", "node[1-2]").json)
    assert (found["cause"], found["scope"], found["hosts"]) == ("limit", "job", ["node2"])


def test_a_driver_that_is_not_ready_points_at_fabric_manager(cluster):
    if not has_cuda(cluster):
        pytest.skip("built without CUDA")
    driver = build_unready_driver(cluster.folder / "driver")
    path = f"{driver.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    result = cluster.run("mapping", "--local", env={"LD_LIBRARY_PATH": path}).json
    [found] = findings(result)
    if "cannot load NCCL" in found["evidence"]:
        pytest.skip("no NCCL")
    assert (found["cause"], found["scope"]) == ("fabric_manager", "job")
    assert "nvidia-fabricmanager" in found["advice"]
    assert (result["exclude"], result["avoid"]) == ("", "")


def test_a_worker_built_without_cuda_is_told_so(cluster):
    if has_cuda(cluster):
        pytest.skip("built with CUDA")
    [found] = findings(cluster.run("mapping", "--local").json)
    assert found["cause"] == "not_built" and "nvidia-smi" not in found["advice"]


def test_ipv6(net_cluster):
    hosts = net_cluster.use_network(2)
    head = net_cluster.network.head
    for host in hosts:
        host.run("ip", "address", "del", f"{host.address}/16", "dev", "eth0")
    daemon = net_cluster.spawn(
        BUILD / "pgstored", "--listen", f"[{head.address6}]:0", "--state", net_cluster.state
    )
    net_cluster.env["PGSTORE_SERVER"] = daemon.expect(r"^listening on (\S+)\n")[1]
    for host in hosts:
        net_cluster.start_worker(host.name)
    plan = [{"probe": "preflight"}, {"probe": "mapping"}]
    assert net_cluster.run(plan, "--expect", "2", "--out", "out").json["findings"] == []
    called = {row["address"] for row in table(net_cluster, "preflight_paths")}
    assert called == {host.address6 for host in hosts}


def test_a_rehearsed_flip_reaches_every_member_and_can_be_limited_to_one_run(cluster):
    cluster.start(3, flags={"node2": ["--inject", "corrupt:runs=1"]})
    result = cluster.run("mapping", "--out", "out").json
    assert [found["kind"] for found in findings(result)] == ["corrupt"]
    assert result["injected"] == [{"host": "node2", "fault": "corrupt:runs=1"}]
    assert cluster.run("mapping").json["verdict"] == "pass"


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("crash", "dead"),
        pytest.param("skip", "behind", marks=pytest.mark.slow),
        ("mismatch", "mismatch"),
        ("mismatch:call=150,times=1", "mismatch"),
    ],
)
def test_a_rehearsed_fault_strikes_the_chosen_rank_and_probe(cluster, fault, kind):
    fault += f"{',' if ':' in fault else ':'}rank=3,probe=collective"
    cluster.start(2, ranks=2, flags={"node2": ["--inject", fault]})
    result = cluster.run([{"probe": "mapping"}, SWEEP | {"iters": 200}], "--timeout", "2s").json
    assert step(result, "mapping")["verdict"] == "pass"
    assert [(found["kind"], found["ranks"]) for found in findings(result)] == [(kind, [3])]


def test_a_cured_hang_does_nothing_and_a_delay_is_measured(cluster):
    hang, delay = "hang-unless=NCCL_NVLS_ENABLE=0", "delay=5ms"
    cluster.start(2, flags={"node1": ["--inject", hang], "node2": ["--inject", delay]})
    cured = SWEEP | {"iters": 3, "env": {"NCCL_NVLS_ENABLE": "0"}}
    (figure, *_) = step(cluster.run([cured]).json, "collective")["figures"]
    assert figure["time"] >= 4000


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
@pytest.mark.parametrize(("workers", "ranks"), [(4, 1), (1, 4), (2, 2)])
def test_under_mpirun_inside_a_slurm_job(net_cluster, workers, ranks):
    net_cluster.use_network(0)
    net_cluster.start_daemon()
    outer = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1, "SLURM_LOCALID": 0}
    root = ["--allow-run-as-root"] if os.getuid() == 0 else []
    mpirun = [
        "mpirun",
        *root,
        "--oversubscribe",
        "--bind-to",
        "none",
        "-H",
        "localhost",
        "-n",
        workers,
    ]
    worker = [BUILD / "pgworker", "--once", "--backend", "cpu", "--ranks", ranks]
    launcher = net_cluster.spawn(*mpirun, *worker, env=outer)
    plan = [{"probe": "preflight"}, {"probe": "mapping"}]
    assert net_cluster.run(plan, "--expect", "4", "--out", "out").json["verdict"] == "pass"
    assert launcher.wait() == 0
    assert launcher.stderr.count("using Open MPI's variables") == workers
    rows = table(net_cluster, "preflight_ranks")
    numbers = sorted((int(r["rank"]), int(r["launcher_rank"]), int(r["local_rank"])) for r in rows)
    assert numbers == [(rank, rank // ranks, rank) for rank in range(4)]


@pytest.mark.slow
@pytest.mark.skipif(not TORCH_PYTHON or not shutil.which("mpirun"), reason="needs PyTorch and MPI")
def test_under_torchrun_inside_mpirun(net_cluster):
    net_cluster.use_network(0)
    net_cluster.start_daemon()
    mpirun = ["mpirun", "--allow-run-as-root", "-H", "localhost", "-n", 1]
    torchrun = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=3", "--no-python"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", "--master-port=29500"]
    launcher = net_cluster.spawn(*mpirun, *torchrun, BUILD / "pgworker", "--once", "--backend=cpu")
    outcome = net_cluster.run("mapping", "--expect", "3", "--wait", "150s", "--out", "out")
    assert (outcome.status, launcher.wait()) == (0, 0), outcome
    assert launcher.stderr.count("using torchrun's variables") == 3
    assert all(row["rank"] == row["local_rank"] for row in table(net_cluster, "mapping"))
