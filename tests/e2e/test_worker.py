"""Workers with a real daemon: their processes, their launchers and rehearsed faults."""

import csv
import os
import shutil

import pytest
from harness import BUILD, findings, step, wait_until
from harness.pytorch import TORCH_PYTHON

SWEEP = {"probe": "collective", "min_bytes": "4K", "max_bytes": "4K"}


def table(cluster, name):
    with (cluster.folder / "out" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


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
    wait_until(lambda: not cluster.workers["node1"].descendants(), "the ranks to exit")


def test_a_cuda_worker_without_a_gpu_fails_the_run(cluster):
    for flags in ([], ["--ranks", "2"]):
        outcome = cluster.run("check", "--local", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
        assert outcome.status == 1, outcome
        assert "cuda" in findings(outcome.json)[0]["evidence"].lower()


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
    mpirun = ["mpirun", *root, "--oversubscribe", "-H", "localhost", "-n", workers]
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
