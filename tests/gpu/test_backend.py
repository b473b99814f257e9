"""The cuda backend on its own: NCCL's collectives, and our all-reduce kernels."""

import os
import re
import shutil
import subprocess

import pytest
from harness import BUILD, mps


def check(program, *arguments, env=None, prefix=()):
    command = [*prefix, BUILD / "tests/gpu" / program, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="class")
def concurrent():
    with mps() as variables:
        yield variables


class TestUnderMps:
    @pytest.mark.parametrize("ranks", [2, 3, 4, 8])
    def test_kernels_agree_with_float64_and_replay_in_graphs(self, concurrent, ranks):
        check("kernel_check", ranks, "reference", "graph", env=concurrent)

    @pytest.mark.parametrize("ranks", [4, 8])
    def test_kernels_survive_100000_calls_with_delayed_ranks(self, concurrent, ranks):
        check("kernel_check", ranks, "stress", env=concurrent)

    def test_kernels_time_out_and_can_be_aborted(self, concurrent):
        check("kernel_check", 3, "give-up", env=concurrent)

    def test_every_collective_type_and_reduction(self, concurrent):
        done = check("nccl_check", 4, env=concurrent)
        assert "via NET/Socket on lo\n" in done.stdout
        assert "NCCL WARN" in done.stderr
        assert "NCCL INFO" not in done.stdout + done.stderr

    def test_odd_world_and_the_users_own_log(self, concurrent, tmp_path):
        wishes = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{tmp_path}/%p.log"}
        done = check("nccl_check", 3, env=concurrent | wishes)
        assert "via NET/Socket on lo\n" in done.stdout
        logs = [path.read_text() for path in tmp_path.glob("*.log")]
        assert len(logs) == 3
        assert all("Init COMPLETE" in log for log in logs)
        # Only subsystem NET has this line, from which a plug-in's devices get their names.
        named = r"NET/Socket : GPU Direct RDMA \w+ for HCA 0 'lo'"
        assert all(re.search(named, log) for log in logs)


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
def test_kernels_are_clean_under_memcheck():
    memcheck = ["compute-sanitizer", "--tool", "memcheck", "--target-processes", "all"]
    done = check("kernel_check", 3, "brief", prefix=[*memcheck, "--error-exitcode", "9"])
    assert "brief passed" in done.stdout
    assert "ERROR SUMMARY: 0 errors" in done.stdout
