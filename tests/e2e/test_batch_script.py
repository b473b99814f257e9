"""What the batch script does after each kind of check, with stand-ins for pgctl and Slurm."""

import os

import pytest
from harness import ROOT

STANDINS = {
    "pgctl": """
        printf '%s\\n' "$@" >arguments
        for out; do :; done
        mkdir -p "$out"
        [ -z "$MANIFEST" ] || printf %s "$MANIFEST" >"$out/manifest.txt"
        exit "$STATUS"
    """,
    "scontrol": 'echo "scontrol $*"',
    "squeue": 'echo "$EARLIER"',
}
STARTED = ["the job ran"]


def requeued(hosts):
    return [
        "scontrol requeuehold 7",
        f"scontrol update JobId=7 ExcNodeList={hosts}",
        "scontrol release 7",
    ]


def run_job(cluster, status, avoid, **variables):
    """The script's exit status and what it did. If `avoid` is None, pgctl saves nothing."""
    programs = cluster.folder / "standins"
    programs.mkdir(exist_ok=True)
    for name, script in STANDINS.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    env = {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": "4",
        "SLURM_JOB_NODELIST": "gpu[1-4]",
        "SLURM_RESTART_COUNT": None,
        "STATUS": str(status),
        "MANIFEST": "" if avoid is None else f"exclude=\navoid={avoid}\ncommand=pgctl avoid=x\n",
        "EARLIER": "",
    }
    script = ROOT / "configs/pgstore-check.sbatch"
    outcome = cluster.call("bash", script, "echo", *STARTED, env=env | variables)
    return outcome.status, outcome.stdout.splitlines()


@pytest.mark.parametrize("status", [0, 1, 3])
def test_hosts_to_avoid_requeue_the_job(cluster, status):
    assert run_job(cluster, status, "gpu[2-3]") == (0, requeued("gpu[2-3]"))
    again = run_job(cluster, status, "gpu2", SLURM_RESTART_COUNT="2", EARLIER="gpu9")
    assert again == (0, requeued("gpu9,gpu2"))


@pytest.mark.parametrize("status", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("avoid", "variables"),
    [
        ("", {}),
        (None, {}),
        ("gpu2", {"SLURM_RESTART_COUNT": "3"}),
        ("gpu2", {"PGSTORE_REQUEUES": "0"}),
    ],
)
def test_without_a_requeue_only_a_pass_starts_the_job(cluster, status, avoid, variables):
    assert run_job(cluster, status, avoid, **variables) == (status, [] if status else STARTED)


@pytest.mark.parametrize("status", [0, 1, 2, 3])
def test_an_earlier_run_s_manifest_is_not_used(cluster, status):
    assert run_job(cluster, 1, "gpu2") == (0, requeued("gpu2"))
    assert run_job(cluster, status, None) == (status, [] if status else STARTED)
    assert "avoid=gpu2" in (cluster.folder / "pgstore-results/job-7.0/manifest.txt").read_text()


def test_every_line_of_the_check_is_passed_on(cluster):
    run_job(cluster, 0, "", PGSTORE_CHECK="soak\r\n  --strict\n--set *.x=1\n")
    arguments = (cluster.folder / "arguments").read_bytes().decode().split("\n")
    assert arguments[:6] == ["run", "soak", "--strict", "--set", "*.x=1", "--launcher"]
