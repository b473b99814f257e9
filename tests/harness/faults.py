"""What the tests of diagnosis share."""

from harness.cluster import Outcome, findings
from harness.process import wait_until

# Long enough to be struck while it runs. It runs again, on the healthy hosts, afterwards.
LONG_SOAK = {"probe": "soak", "bytes": "16K", "duration": "4s"}
SHORT_SOAK = {"probe": "soak", "bytes": "16K", "iterations": 5}


def accused(result):
    return [(finding["kind"], finding["hosts"]) for finding in findings(result)]


def rank_processes(worker):
    return worker.descendants()


def await_soak(cluster, steps, *flags):
    """Starts a plan whose first step is a soak, and returns once that has made some calls."""
    run = cluster.start_pgctl("run", cluster.plan(steps), "--json", *flags)

    def under_way():
        progress = cluster.status().get("progress") or {}
        return progress.get("fraction", 0) > 0

    wait_until(under_way, "the soak to begin")
    return run


def outcome_of(run):
    return Outcome(run.wait(180), run.stdout, run.stderr)
