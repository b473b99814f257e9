"""Unmodified PyTorch on a --torch-listen port, beside PyTorch's own server."""

import re
import signal
from pathlib import Path

import pytest
from harness import wait_until
from harness.pytorch import TORCH_PYTHON, start_pytorch_server

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not TORCH_PYTHON, reason="PGSTORE_TORCH_PYTHON is not set"),
]

HERE = Path(__file__).parent
PORT = 29500
JOB = HERE / "torch_job.py"
SUMS = {2: ["0: 3 1", "1: 3 2"], 4: ["0: 10 4", "1: 10 6", "2: 10 4", "3: 10 6"]}


@pytest.fixture
def served(net_cluster):
    """In a namespace, since PyTorch listens on every interface and looks names up."""
    net_cluster.use_network(0)
    net_cluster.env |= {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(PORT),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    net_cluster.start_daemon("--torch-listen", f"127.0.0.1:{PORT}")
    assert net_cluster.pgctl("store", "set", "plain", "kept").status == 0
    return net_cluster


def listed(cluster, action):
    return cluster.pgctl("store", action, "--json").json[action]


def assert_only_the_plain_key_stays(cluster):
    wait_until(lambda: not listed(cluster, "clients"), "the job to leave")
    assert [key["key"] for key in listed(cluster, "keys")] == ["/plain"]


def start_rank(cluster, mode, rank, size):
    variables = {"RANK": rank, "WORLD_SIZE": size, "TORCHELASTIC_USE_AGENT_STORE": "True"}
    variables["TORCHELASTIC_RESTART_COUNT"] = 0
    return cluster.spawn(TORCH_PYTHON, JOB, mode, env=variables)


def assert_sums(processes, size):
    assert [process.wait(240) for process in processes] == [0] * len(processes)
    output = "".join(process.stdout for process in processes)
    assert sorted(re.findall(r"rank (\d: \d+ \d+)", output)) == SUMS[size]


def torchrun(cluster, *flags, mode="env", env=None):
    launcher = [TORCH_PYTHON, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    return cluster.spawn(*launcher, *flags, JOB, mode, env=env)


def test_every_operation_answers_as_pytorchs_server_does(served):
    served.pgctl("store", "clear")
    _, _, reference_port = start_pytorch_server(served)
    runs = [
        served.spawn(TORCH_PYTHON, HERE / "torch_operations.py", port)
        for port in (PORT, reference_port)
    ]
    assert [run.wait(240) for run in runs] == [0, 0]
    ours, theirs = (run.stdout.splitlines() for run in runs)
    assert len(ours) > 3000
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]][:5] == []


def test_a_gloo_job_with_subgroups_gets_the_same_sums_from_both_servers(served):
    assert_sums([start_rank(served, "env", rank, 4) for rank in range(4)], 4)
    assert_only_the_plain_key_stays(served)
    served.env["MASTER_PORT"] = start_pytorch_server(served)[2]
    assert_sums([start_rank(served, "env", rank, 4) for rank in range(4)], 4)


@pytest.mark.parametrize("mode", ["env", "store"])
def test_a_second_job_waits_for_its_late_rank_and_pgctl_says_so(served, mode):
    for _ in range(2):
        early = start_rank(served, mode, 0, 2)
        (wait,) = wait_until(lambda: listed(served, "waits"), "rank 0 to wait", 240, 0.3)
        assert wait["key"].endswith("/1") and wait["waiting"] == 1
        assert_sums([early, start_rank(served, mode, 1, 2)], 2)
    assert_only_the_plain_key_stays(served)


def test_a_restarted_job_ignores_a_rank_that_hangs_on(served):
    old = [start_rank(served, "env", rank, 3) for rank in range(2)]
    wait_until(lambda: sum(w["waiting"] for w in listed(served, "waits")) == 2, "two", 240, 0.3)
    old[1].signal(signal.SIGSTOP)
    old[0].stop()
    assert_sums([start_rank(served, "env", rank, 2) for rank in range(2)], 2)
    served.daemon.expect("its job lost a rank and has been started again")


def test_torchrun_works_twice_with_one_rendezvous_id(served):
    flags = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{PORT}"]
    flags += ["--rdzv-id=job", "--rdzv-conf=is_host=0"]
    for _ in range(2):
        assert_sums([torchrun(served, *flags) for _ in range(2)], 2)
    assert_only_the_plain_key_stays(served)


def test_static_torchrun_works_twice_and_restarts_its_workers(served):
    flags = ["--nproc-per-node=2", "--max-restarts=1"]
    flags += ["--master-addr=127.0.0.1", f"--master-port={PORT}"]
    variables = {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    for mode in ("env", "crash-once"):
        assert_sums([torchrun(served, *flags, mode=mode, env=variables)], 2)
    assert_only_the_plain_key_stays(served)


def test_blocking_pops_never_find_the_queue_empty(served):
    outcome = served.call(TORCH_PYTHON, HERE / "torch_queue.py", PORT, timeout=240)
    assert outcome.status == 0 and outcome.stdout == "4000 items, each once\n", outcome
