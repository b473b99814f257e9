"""What the tests of diagnosis share."""

from harness.cluster import Outcome, findings
from harness.process import wait_until

# Long enough to cause a fault while it runs. It runs again, on the healthy hosts, afterwards.
LONG_SOAK = {"probe": "soak", "bytes": "16K", "duration": "4s"}
SHORT_SOAK = {"probe": "soak", "bytes": "16K", "iterations": 5}
ENDLESS_SOAK = {"probe": "soak", "bytes": "4K", "duration": "1h"}


def beyond_noise(result):
    """The findings, less the warning that timings were too uneven to judge. On a busy machine, a
    `pairs` step may rightly give that in any run."""

    def is_noise(finding):
        return finding["kind"] == "unjudged" and finding["cause"] in ("noise", "pattern")

    return [finding for finding in findings(result) if not is_noise(finding)]


def accused(result):
    return [(finding["kind"], finding["hosts"]) for finding in beyond_noise(result)]


def host_lists(result):
    return result["exclude"], result["avoid"]


def failed(outcome):
    assert outcome.status == 1, outcome
    return outcome.json


def start(cluster, hosts, ranks=1, inject=None):
    """Workers in namespaces, whose hosts it returns. `inject` maps host names to faults."""
    made = cluster.use_network(hosts)
    flags = {name: ("--inject", fault) for name, fault in (inject or {}).items()}
    cluster.start(hosts, ranks, flags)
    return made


def on_all(hosts, fault):
    return {f"node{number + 1}": fault for number in range(hosts)}


def rank_processes(worker):
    return worker.descendants("pgworker-rank")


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
