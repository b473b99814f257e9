"""Unmodified PyTorch and JAX jobs under `pgctl watch`. With -s it prints each time to detection.

Most of a case is starting up and waiting, so the cases of one test run three at a time. Ranks that
are killed or stopped share the GPU in time slices, and the others run under MPS.
"""

import importlib.util
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from harness import BUILD, Cluster, findings, wait_until
from harness.process import kill
from harness.training import RANKS, RELEASES, torchrun, watch

CULPRIT = 2
ENDLESS = "--steps=1000000"


@dataclass(frozen=True)
class Case:
    program: str
    fault: str = ""
    expected: str = ""  # a finding's kind, or a straggler's cause
    release: str | None = None
    within: float = 10

    def __str__(self):
        return "-".join(filter(None, (self.program, self.fault, self.release)))


ON_EVERY_RELEASE = [
    ("ddp", "stuck", "stuck"),
    ("ddp", "sleep", "behind"),
    ("ddp", "kill", "dead"),
    ("grid", "stop", "frozen"),
    ("two_groups", "other-call", "mismatch"),
    ("two_groups", "other-order", "deadlock"),
]
HANGS = [
    Case("jax_data", "sleep", "behind"),
    Case("ddp", "stuck", "stuck"),
    Case("ddp", "kill", "dead"),
    Case("fsdp", "sleep", "behind"),
    Case("grid", "stop", "frozen"),
    Case("pipeline", "sleep", "behind"),
    Case("graph", "sleep", "behind"),
    Case("two_groups", "other-call", "mismatch"),
    Case("two_groups", "other-order", "deadlock"),
    # The others have yet to start CUDA and NCCL when the fault begins.
    Case("ddp", "no-init", "behind", within=25),
    *(Case(*hang, release) for release in RELEASES for hang in ON_EVERY_RELEASE),
]
HEALTHY = [
    Case("ddp", "sleep", within=5),
    *map(Case, ("jax_data", "ddp", "fsdp", "grid", "pipeline", "graph")),
]
LATE = [Case("ddp", "host-late", "host", within=15), Case("ddp", "gpu-late", "gpu", within=15)]


def cases(listed):
    def marks(case):
        needed = "jax" if case.program.startswith("jax") else "torch"
        return [] if importlib.util.find_spec(needed) else pytest.mark.skip(reason=f"no {needed}")

    return pytest.mark.parametrize(
        "case", [pytest.param(c, marks=marks(c)) for c in listed], ids=str
    )


@pytest.fixture(scope="module")
def started():
    """The future of each test that has been started ahead of its turn."""
    with ThreadPoolExecutor(3) as pool:
        yield pool, {}


@pytest.fixture
def together(request, started, tmp_path_factory):
    """Calls scenario(cluster, case) for every selected case of this test, and returns its own."""
    pool, futures = started

    def in_own_cluster(scenario, case, folder, variables):
        with Cluster(folder, backend="cuda") as cluster:
            cluster.env |= variables
            try:
                return scenario(cluster, case)
            except (AssertionError, TimeoutError) as error:
                raise AssertionError(f"{error}\n{cluster.logs()}") from error

    def run(scenario, variables=None):
        for item in request.session.items:
            alike = getattr(item, "function", None) is request.function
            if alike and item not in futures and not item.get_closest_marker("skip"):
                arguments = (item.callspec.params["case"], tmp_path_factory.mktemp("job"))
                futures[item] = pool.submit(in_own_cluster, scenario, *arguments, variables or {})
        return futures[request.node].result()

    return run


def start(cluster, case, job_flags, watch_flags=()):
    fault = [f"--fault={case.fault}", f"--rank={CULPRIT}"] if case.fault else []
    command = torchrun(case.program, *fault, *job_flags, release=case.release)
    if case.release and case.expected in ("stuck", "deadlock"):
        command = ["env", "PGSTORE_WATCH_EVENTS=kernels", *command]  # not the default before 2.28
    return watch(cluster, "job", command, *watch_flags)


def time_until(cluster, job, case, shows):
    """Returns the seconds from the fault to the first status for which `shows` holds."""
    began = float(job.expect(rf"^rank {CULPRIT}: {case.fault} at (\S+)\n")[1])

    def shown():
        outcome = cluster.pgctl("status", "job", "--json")
        return outcome.stdout and shows(outcome.json)

    wait_until(shown, f"a sign of {case}", timeout=case.within + 10, interval=0.2)
    return time.time() - began


def hang(cluster, case):
    job = start(cluster, case, [ENDLESS], ["--hang-after=5s"])
    seconds = time_until(cluster, job, case, findings)
    result = cluster.status("job")
    for pid in job.descendants():
        if re.search(rf"training as pid {pid}\n", job.stdout):
            kill(pid)
    return seconds, result


@cases(HANGS)
def test_the_rank_behind_a_hang_is_named_alone(together, case):
    seconds, result = together(hang)
    print(f"\n{case}: named after {seconds:.1f} s: {findings(result)[0]['evidence']}")
    named = [(finding["kind"], finding["ranks"]) for finding in findings(result)]
    assert named == [(case.expected, [CULPRIT])], findings(result)
    assert seconds < case.within
    if case.fault == "sleep" and shutil.which("py-spy"):
        assert "_strike" in findings(result)[0]["stack"]


def run_to_its_end(cluster, case):
    """For long enough to be judged for lateness too."""
    length = ["--steps=8000"] if case.program == "jax_data" else ["--steps=300", "--compute=0.025"]
    if case.fault:
        job = start(cluster, case, [*length, "--seconds=20"])
        seconds = time_until(cluster, job, case, lambda s: s["watch"]["awaited"] == [CULPRIT])
    else:
        job, seconds = start(cluster, case, length, ["--hang-after=30s"]), None
    assert job.wait(180) == 0
    assert job.stdout.count(": done\n") == RANKS
    return seconds, cluster.status("job")


@cases(HEALTHY)
def test_a_healthy_job_ends_with_no_finding(mps_cluster, case):
    """One at a time: jobs that share the machine really do slow each other's transfers."""
    seconds, result = run_to_its_end(mps_cluster, case)
    print(f"\n{case}: {result['watch']['remarks']}")
    assert (result["verdict"], result["findings"]) == ("pass", []), str(result["findings"])
    assert [rank["rank"] for rank in result["watch"]["ranks"] if rank["calls"]] == [*range(RANKS)]
    if case.fault:
        print(f"\n{case}: a pause of 20 s showed after {seconds:.1f} s")
        assert seconds < case.within


@cases([Case("ddp"), Case("grid")])
def test_a_healthy_job_that_shares_its_gpu_in_time_slices_has_no_straggler(together, case):
    def scenario(cluster, case):
        job = start(cluster, case, ["--steps=60"])
        assert job.wait(180) == 0
        return cluster.status("job")

    result = together(scenario)
    print(f"\n{case}: {result['watch']['seconds']:.0f} s, {result['watch']['remarks']}")
    assert (result["verdict"], result["findings"]) == ("pass", [])


@cases(LATE)
@pytest.mark.parametrize("algorithm", ["ring", "tree"])
def test_a_rank_that_makes_steps_a_tenth_longer_is_named_with_its_cause(
    mps_cluster, case, algorithm
):
    """Its ranks are not killed, since they share a context."""
    mps_cluster.env["NCCL_ALGO"] = f"allreduce:{algorithm}"
    job = start(mps_cluster, case, ["--compute=0.03", "--at=60", "--steps=560", "--share=0.1"])
    seconds = time_until(mps_cluster, job, case, findings)
    (finding,) = findings(mps_cluster.status("job"))
    print(f"\n{case}: named after {seconds:.1f} s: {finding['evidence']}")
    assert (finding["kind"], finding["ranks"]) == ("straggler", [CULPRIT])
    assert finding["cause"] == case.expected
    assert seconds < case.within
    assert job.wait() == 0


def test_our_own_benchmark_can_be_the_job(cluster):
    bench = (BUILD / "pgctl", "bench", "all_reduce", "--local", "--ranks=4", "--share-gpu")
    job = watch(cluster, "job", [*bench, "-b", "8", "-e", "64", "-f", "8", "-n", "5", "-w", "1"])
    assert job.wait() == 0
    result = cluster.status("job")
    assert (result["verdict"], result["world_size"], result["findings"]) == ("pass", 4, [])
