"""What the batch script hands to pgctl gate, and that command's usage. Neither needs Slurm."""

import os

import pytest
from harness import ROOT


def run_script(cluster, *command, **variables):
    """The arguments that a stand-in pgctl gets."""
    pgctl = cluster.folder / "standins" / "pgctl"
    pgctl.parent.mkdir(exist_ok=True)
    pgctl.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\nexit 3\n")
    pgctl.chmod(0o755)
    env = {"PATH": f"{pgctl.parent}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"} | variables
    outcome = cluster.call("bash", ROOT / "configs/pgstore-check.sbatch", *command, env=env)
    assert outcome.status == 3, outcome
    return outcome.stdout.split("\n")[:-1]


def test_every_line_of_the_check_is_passed_on(cluster):
    check = "soak\r\n  --strict\n--set *.x=1\n"
    assert run_script(cluster, "echo", "a b", PGSTORE_CHECK=check, SLURM_RESTART_COUNT="2") == [
        *("gate", "soak", "--strict", "--set", "*.x=1"),
        *("--out", "pgstore-results/job-7.2", "--", "echo", "a b"),
    ]


def test_an_earlier_job_of_that_number_keeps_its_folder(cluster):
    (cluster.folder / "pgstore-results/job-7.0").mkdir(parents=True)
    _, plan, _, out, _ = run_script(cluster)
    assert plan == "check" and out.startswith("pgstore-results/job-7.0.")


@pytest.mark.parametrize(
    ("arguments", "variables", "complaint"),
    [
        ("gate", {"SLURM_JOB_ID": None}, "SLURM_JOB_ID is not set"),
        ("gate", {"SLURM_STEP_NUM_TASKS": "8"}, "run it without srun"),
        ("gate", {"PGSTORE_REQUEUES": "many"}, "PGSTORE_REQUEUES"),
        ("gate --local", {}, "takes no --local"),
        ("watch --on-hang gate --check --requeues=many", {}, "--requeues: "),
        ("gate --avoid gpu[", {}, "--avoid"),
        ("gate --avoid gpu[ --avoid gpu1", {}, "--avoid"),
        ("watch --on-hang gate --check chekc", {}, "chekc"),
        ("watch --on-hang gate", {"SLURM_JOB_ID": None}, "SLURM_JOB_ID is not set"),
    ],
)
def test_bad_usage_starts_nothing(cluster, arguments, variables, complaint):
    env = {"SLURM_JOB_ID": "7"} | variables
    outcome = cluster.pgctl(*arguments.split(), "--", "echo", "started", env=env)
    assert (outcome.status, outcome.stdout) == (2, ""), outcome
    assert complaint in outcome.stderr
