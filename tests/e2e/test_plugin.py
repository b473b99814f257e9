"""The plug-in as a file, and in the stand-in job."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, SANITIZED, findings, wait_until
from harness.jobs import PLUGIN, PLUGIN_VARIABLES, Fault, Job

OLDEST_GLIBC = (2, 28)  # that of PyTorch's wheels


def listing(*command):
    return subprocess.check_output([*command, PLUGIN], text=True)


@pytest.mark.skipif(SANITIZED, reason="the sanitizers add symbols and libraries")
def test_it_exports_three_tables_and_needs_only_an_old_libc():
    exported = listing("nm", "-D", "--defined-only", "-P").splitlines()
    assert {line.split()[0] for line in exported} == {f"ncclProfiler_v{n}" for n in (3, 4, 5)}
    headers = listing("readelf", "-dlW")
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", headers))
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc.so.6", "libdl.so.2"}
    assert "NODELETE" in headers and " TLS " not in headers
    versions = re.findall(r"GLIBC_(\d+)\.(\d+)", listing("readelf", "-VW"))
    assert max((int(major), int(minor)) for major, minor in versions) <= OLDEST_GLIBC


@pytest.mark.parametrize(
    "options",
    [
        {"interface": 3, "shape": "pipeline"},
        {"interface": 4, "shape": "grid", "gpus_per_process": 2},
        {"interface": 5, "shape": "two-groups", "events": "calls"},
    ],
    ids=lambda options: f"v{options['interface']}",
)
def test_a_job_runs_to_its_end_without_a_watcher(cluster, options):
    job = Job(cluster, **options)
    launcher = cluster.spawn(*job.command(), env=PLUGIN_VARIABLES)
    for pid in job.wait_until_running(launcher):
        assert "/memfd:pgstore-board" in Path(f"/proc/{pid}/maps").read_text()
    job.finish()
    assert (launcher.wait(), launcher.stderr) == (0, "")
    assert launcher.stdout.count(": done") == job.ranks


def test_a_trees_leaf_is_not_taken_for_a_stuck_gpu(cluster):
    """Rank 3 reports the end of a call that rank 2 never made, and rank 1 waits for its next."""
    cluster.start_daemon()
    job = Job(cluster, shape="grid", tree=True, faults=[Fault(2, "sleep")])
    flags = ("--job", "tree", "--hang-after", "3s")
    wrapper = cluster.spawn(BUILD / "pgworker", *flags, "--", *job.command())
    job.wait_until_running(wrapper)
    job.strike(wrapper)

    def found():
        outcome = cluster.pgctl("status", "tree", "--json")
        return outcome.stdout and findings(outcome.json)

    named = [(finding["kind"], finding["ranks"]) for finding in wait_until(found, interval=0.3)]
    assert named == [("behind", [2])]
