"""Faults of a GPU itself, which both backends' tests trace."""

from harness.cluster import findings

# From the fault to its cause, and the check that catches it.
WRONG = {
    "wrong-product": ("product", "repeat"),
    "always-wrong": ("product", "checksum"),
    "bad-word": ("memory", "pattern"),
}


def start_four_workers(cluster, percentage):
    """Under MPS the third, whose rank is 2, gets that share of the multiprocessors."""
    cluster.start_daemon()
    for number in range(1, 5):
        limit = percentage if number == 3 and percentage < 100 else None
        cluster.start_worker(f"node{number}", env={"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": limit})
    cluster.wait_for_workers(4)


def assert_traced(outcome, rank, cause, check):
    assert outcome.status == 1, outcome
    (finding,) = findings(outcome.json)
    named = (finding["kind"], finding["ranks"], finding["cause"], finding["failed_check"])
    assert named == ("corrupt", [rank], cause, check)
    assert finding["confirmed"]
    if check in ("repeat", "pattern"):
        flipped = int(finding["expected_bits"], 16) ^ int(finding["actual_bits"], 16)
        assert flipped.bit_count() == 1
