"""Types every command in the sh blocks of the README and the task pages, unedited and in order.

Each page has a list of cases below, one for each of its commands. A case knows its command by how
it starts, sets the scene if need be, has it typed on the example site, and checks what it did.
"""

import json
import os
import re
import shlex
import signal
import tarfile
from collections import defaultdict
from dataclasses import dataclass

import pytest
from harness import BUILD, ROOT, Outcome, findings, markdown, wait_until
from harness.example_site import ALL_HOSTS, FULL_RATE, LOW_RATE, ExampleSite
from harness.jobs import Fault
from harness.slurm import has_slurm, submit, wait_for_jobs
from harness.sshd import SSHD

# For developers, and not for operators.
OTHER_PAGES = {"docs/accuracy.md", "docs/architecture.md", "docs/performance.md"}

# The commands that are not typed, by how they start, and why.
NOT_TYPED = {
    "tools/check": "it runs this test",
    "tools/quickstart": "test_install.py runs it in a clone",
    "tools/package": "test_packages.py tests what it builds",
    "sudo apt install": "it would change this machine; test_packages.py gives dpkg another root",
    "sudo dnf install": "there is no dnf; test_packages.py runs the RPM's files",
    "sudo meson install": "it would change this machine; test_install.py gives it another root",
    "docker run": "there is no container engine or GPU; test_packages.py uses a bare root",
    "sudo systemctl enable": "test_systemd.py runs the units; here a case starts the program",
}

CASES = defaultdict(list)


def case(page, start):
    def add(check):
        CASES[page].append((start, check))
        return check

    return add


def elsewhere(page, *starts):
    """For commands in NOT_TYPED that nothing has to stand in for."""
    CASES[page] += [(start, lambda *_: None) for start in starts]


@dataclass
class Command:
    site: ExampleSite
    page: str
    text: str
    typed: bool = False

    def start(self):
        self.typed = True
        return self.site.start_command(self.text)

    def run(self, *statuses):
        process = self.start()
        outcome = Outcome(process.wait(180), process.stdout, process.stderr)
        assert outcome.status in (statuses or (0,)), f"{self.text}\n{outcome}"
        return outcome

    def settings(self, name):
        """The variables of the page's block that sets this one."""
        (block,) = (text for text in markdown.blocks(ROOT / self.page) if f"{name}=" in text)
        return dict(word.split("=", 1) for word in shlex.split(block))


def result_of(site, run):
    return json.loads(site.output("pgctl", "status", run, "--json"))


def is_about_speed(finding):
    return finding["kind"].startswith("slow_") or finding["kind"] == "regression"


def check_passes(site, command, hosts=ALL_HOSTS):
    """Returns the run's result. On a busy machine, a run may rightly find something slow."""
    outcome = command.run(0, 1, 3)
    result = result_of(site, re.search(r"Details +pgctl status (\S+)", outcome.stdout)[1])
    failures = [finding for finding in findings(result) if finding["severity"] == "fail"]
    assert all(map(is_about_speed, failures)), outcome
    too_noisy = "--baseline" in command.text and findings(result, "unjudged")
    assert outcome.status == int(bool(failures)) or (outcome.status == 3 and too_noisy), outcome
    assert not hosts or re.search(rf"Tested +{re.escape(hosts)},", outcome.stdout), outcome
    return result


def check_lasts_an_hour(site, command, probe):
    """It is cancelled with Ctrl-C once its step is under way. Returns the saved result."""
    process = command.start()
    run = process.expect(r"pgctl status (\S+) --watch")[1]

    def under_way():
        steps = result_of(site, run)["steps"]
        return any(step["probe"] == probe and step["state"] == "running" for step in steps)

    wait_until(under_way, f"step {probe}", interval=0.2)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 3, process.stderr
    result = result_of(site, re.search(r"saved in (\S+)", process.stderr)[1])
    (step,) = (step for step in result["plan"]["steps"] if step["probe"] == probe)
    assert step["duration"] in (3600, "1h") and result["world_size"] == 4
    return result


def state_of(site, host):
    (entry,) = json.loads(site.output("pgctl", "hosts", host, "--json"))["hosts"]
    return entry["state"]


def accept(site, plan):
    site.cluster.call("pgctl", "run", plan, "--hosts", ALL_HOSTS, "--out", "accepted")
    return site.folder / "accepted"


def first_run(site):
    return json.loads(site.output("pgctl", "runs", "--json"))[-1]["run"]


def make_gpu03_fail(site, flags=("pairs", "--hosts", ALL_HOSTS, "--server", "head")):
    """Its link is slow for one run, or for as many as it takes on a noisy machine."""

    def has_failed():
        outcome = site.cluster.call("pgctl", "run", *flags)
        assert outcome.status != 2, outcome
        return state_of(site, "gpu03") == "failed"

    site.set_rate("gpu03", LOW_RATE)
    wait_until(has_failed, "a finding against gpu03")
    site.set_rate("gpu03", FULL_RATE)


def log_of_batch_job(site, command):
    job = command.run().stdout.split()[-1]
    wait_for_jobs(site.cluster)
    log = (site.folder / f"slurm-{job}.out").read_text()
    assert "JobState=COMPLETED" in site.output("scontrol", "show", "job", job), log
    return log


def write_script(site, command):
    command.run()
    assert (site.folder / command.text.split()[2]).read_text().startswith("#!/bin/bash\n#SBATCH")


def watch_on_one_host(site, command):
    site.write_training(steps=20)
    assert re.search(r"^PASS  job \S+ on 4 ranks", command.run().stderr, re.MULTILINE)


README = "README.md"
elsewhere(README, "tools/quickstart", "tools/check")
case(README, "pgctl run --hosts")(check_passes)


@case(README, "pgctl run node --local")
def check_this_host(site, command):
    assert "compute" in [step["name"] for step in check_passes(site, command, None)["steps"]]


case(README, "pgctl watch")(watch_on_one_host)


INSTALL = "docs/install.md"
elsewhere(INSTALL, "tools/package")


@case(INSTALL, "tar -xf")
def unpack_the_tarball(site, command):
    """It holds the programs under test, and has the name that tools/package would give it."""
    top = f"pgstore-{site.output('pgctl', '--version').split()[1]}"
    with tarfile.open(site.folder / f"{top}-linux-x86_64.tar.gz", "w:gz", compresslevel=0) as tar:
        for program in ("pgctl", "pgstored", "pgworker"):
            tar.add(BUILD / program, f"{top}/bin/{program}")
    command.run()
    assert (site.folder / top / "bin/pgctl").exists()


@case(INSTALL, "export PATH=")
def put_it_on_the_path(site, command):
    command.run()
    found = Command(site, INSTALL, "command -v pgctl").run().stdout
    assert found.startswith(f"{site.folder}/pgstore-")


@case(INSTALL, "pgctl --version")
def see_the_version(site, command):
    assert command.run().stdout == site.output(BUILD / "pgctl", "--version")


@case(INSTALL, "pgctl run --local --backend cpu")
def check_without_a_gpu(site, command):
    assert check_passes(site, command, None)["world_size"] == 2


elsewhere(INSTALL, "sudo apt install", "sudo dnf install", "docker run", "sudo meson install")


ACCEPTANCE = "docs/acceptance.md"


@case(ACCEPTANCE, "pgctl run --hosts gpu01")
def check_one_host(site, command):
    check_passes(site, command, "gpu01")


case(ACCEPTANCE, f"pgctl run --hosts '{ALL_HOSTS}' --out accepted")(check_passes)


@case(ACCEPTANCE, "pgctl run locate")
def time_every_pair(site, command):
    check_passes(site, command)
    assert len((site.folder / "locate/pair_bandwidth.csv").read_text().splitlines()) == 1 + 6


@case(ACCEPTANCE, "pgctl run soak")
def soak(site, command):
    check_lasts_an_hour(site, command, "soak")


@case(ACCEPTANCE, "pgctl run burn")
def burn(site, command):
    check_lasts_an_hour(site, command, "burn")


@case(ACCEPTANCE, "pgctl report accepted")
def write_the_report(site, command):
    command.run()
    report = (site.folder / "report.html").read_text()
    assert result_of(site, "accepted")["run"] in report and "Ticket 1234" in report


@case(ACCEPTANCE, f"pgctl run --hosts '{ALL_HOSTS}' --baseline accepted")
def check_against_the_baseline(site, command, hosts=ALL_HOSTS):
    assert any(step.get("by_baseline") for step in check_passes(site, command, hosts)["steps"])


SLURM = "docs/slurm.md"
case(SLURM, "cat > train.sbatch")(write_script)


@case(SLURM, "sbatch train.sbatch")
def gate_a_job_off_a_failed_gpu(site, command):
    gpus = site.fail_gpu("gpu03")
    site.write_program("prolog", f'for each in {gpus}; do echo "export $each"; done')
    site.start_slurm(f"TaskProlog={site.bin}/prolog")
    site.write_training(steps=5)
    log = log_of_batch_job(site, command)
    assert re.search(r"Exclude +gpu03", log) and log.count("rank 5: running") == 1, log


@case(SLURM, "scontrol reconfigure")
def install_the_hook(site, command):
    """With the page's lines, and its settings as they are once the hook may drain."""
    flags = command.settings("PGSTORE_HOOK")["PGSTORE_HOOK"].replace("--max-drained 0", "")
    flags = flags.replace("/shared/accepted", str(accept(site, "node")))
    passed_on = re.compile("SLURM_CONF|PGSTORE_KERNEL_LOG|.*SAN_OPTIONS")
    lines = [f"{k}='{v}'" for k, v in site.cluster.env.items() if passed_on.match(k)]
    lines += [
        site.fail_gpu("gpu03"),
        f'PGSTORE_HOOK="{flags} --state {site.folder}/hook-$SLURMD_NODENAME"',
    ]
    (site.folder / "hook-settings").write_text("\n".join(lines) + "\n")
    site.write_program("logger", f'echo "$*" >>{site.folder}/syslog')
    site.write_program(
        "hook",
        f"export PGSTORE_HOOK_SETTINGS={site.folder}/hook-settings PATH={site.bin}\n"
        f"exec {ROOT}/configs/pgstore-hook",
    )
    (conf,) = (text for text in markdown.blocks(ROOT / SLURM) if "HealthCheckProgram=" in text)
    with open(site.cluster.env["SLURM_CONF"], "a") as file:
        file.write(conf.replace("/usr/share/pgstore/pgstore-hook", str(site.bin / "hook")))
    command.run()
    assert re.search(r"Epilog\S* += \S+/hook", site.output("scontrol", "show", "config"))


@case(SLURM, "sinfo --list-reasons")
def see_why_a_node_was_drained(site, command):
    submit(site.cluster, "true", "--nodelist=gpu03")
    wait_until(lambda: "gpu03" in site.output("sinfo", "-htdrain", "-o%N"), "a drain", interval=0.3)
    assert re.search(r"^gpu03 pgstore: hardware .*ECC", command.run().stdout, re.MULTILINE)


NIGHTLY = "docs/nightly.md"


@case(NIGHTLY, "sudo systemctl enable --now pgstored")
def start_the_daemon(site, command):
    site.start_daemon(*command.settings("PGSTORED_FLAGS")["PGSTORED_FLAGS"].split())


@case(NIGHTLY, "sudo systemctl enable --now pgworker")
def start_the_workers(site, command):
    site.start_workers(command.settings("PGSTORE_SERVER"))


case(NIGHTLY, "pgctl run --expect")(check_passes)


@case(NIGHTLY, "sudo systemctl enable --now pgstore-nightly.timer")
def pass_a_night_in_which_gpu03_fails(site, command):
    flags = command.settings("PGSTORE_CHECK")["PGSTORE_CHECK"]
    make_gpu03_fail(site, flags.replace("/shared/accepted", first_run(site)).split())


@case(NIGHTLY, "pgctl hosts")
def see_the_fleet(site, command):
    assert re.search(r"^failed +gpu03\n +slow_host: ", command.run().stdout, re.MULTILINE)


@case(NIGHTLY, "pgctl hosts --list failed")
def list_the_failed(site, command):
    assert command.run().stdout == "gpu03\n"


@case(NIGHTLY, "pgctl hosts gpu03")
def see_what_clears_a_fault(site, command):
    assert re.search(r"slow_host gpu03\n.*To clear", command.run().stdout, re.DOTALL)


@case(NIGHTLY, "pgctl runs --host gpu03")
def see_a_hosts_record(site, command):
    record = command.run().stdout
    assert first_run(site) in record and "slow_host gpu03" in record


@case(NIGHTLY, "pgctl prune")
def keep_recent_runs(site, command):
    oldest = first_run(site)
    command.run()
    assert first_run(site) == oldest


JOBS = "docs/jobs.md"


def submit_a_job_that_hangs(site, *flags):
    site.write_training(faults=[Fault(2, "sleep", step=5)])
    watch = f"pgctl watch --launcher srun --hang-after 3s {shlex.join(flags)} -- python train.py"
    submit(site.cluster, watch, "--nodes=4", "--output=slurm-%j.out")


@case(JOBS, "grep")
def read_the_hung_jobs_log(site, command):
    site.start_daemon()
    site.start_slurm("FirstJobId=4242")
    submit_a_job_that_hangs(site)
    log = site.folder / "slurm-4242.out"
    wait_until(lambda: log.exists() and "Advice" in log.read_text(), "the hang", interval=0.3)
    shown = command.run().stdout
    assert re.search(r"pgctl status 4242 --watch\n.*FAIL  behind  gpu03 .*Advice", shown, re.DOTALL)
    assert "4242" not in site.output("pgctl", "runs"), "PGSTORE_SERVER alone is not enough"
    site.output("scancel", "4242")
    wait_for_jobs(site.cluster)


@case(JOBS, "pgctl runs")
def find_the_hung_job(site, command):
    submit_a_job_that_hangs(site, "--server", "head")
    wait_until(lambda: "behind" in site.output("pgctl", "runs"), "the hang", interval=0.3)
    assert re.search(r"4243 +running .* behind gpu03", command.run().stdout)


@case(JOBS, "pgctl status 4243")
def see_who_holds_it_up(site, command):
    assert "FAIL  behind  gpu03 (rank 2)" in command.run().stdout


@case(JOBS, "pgctl run preflight")
def look_at_the_hosts_beside_the_job(site, command):
    check_passes(site, command)
    assert site.output("squeue", "-ho%T") == "RUNNING\n"


@case(JOBS, "scancel 4243")
def end_the_job(site, command):
    command.run()
    wait_for_jobs(site.cluster)


case(JOBS, "pgctl run --hosts")(check_passes)
case(JOBS, "pgctl watch -- torchrun")(watch_on_one_host)
case(JOBS, "cat > watched.sbatch")(write_script)


@case(JOBS, "sbatch watched.sbatch")
def watch_under_slurm(site, command):
    site.write_training(steps=125)  # so that every host has reported before the first one ends
    assert "PASS  job 4244 on 4 ranks" in log_of_batch_job(site, command)


REPAIR = "docs/repair.md"


@case(REPAIR, "pgctl hosts gpu03")
def see_what_failed(site, command):
    accept(site, "check")
    site.start_daemon()
    make_gpu03_fail(site)
    see_what_clears_a_fault(site, command)


@case(REPAIR, "pgctl run node --hosts gpu03")
def check_it_alone(site, command):
    check_against_the_baseline(site, command, "gpu03")
    assert state_of(site, "gpu03") == "failed"


@case(REPAIR, "pgctl run --hosts gpu03,gpu01,gpu02")
def check_it_with_partners(site, command):
    def is_cleared():
        """A run that was too noisy clears nothing, and the page says to repeat it."""
        check_passes(site, command, "gpu[01-03]")
        return state_of(site, "gpu03") == "healthy"

    wait_until(is_cleared, "a run that clears gpu03")


@case(REPAIR, "pgctl hosts gpu03")
def see_that_it_is_healthy(site, command):
    assert command.run().stdout.startswith("healthy  gpu03")


@case(REPAIR, "scontrol update")
def resume_it(site, command):
    site.start_slurm()
    site.output("scontrol", "update", "NodeName=gpu03", "State=DRAIN", "Reason=pgstore: slow_host")
    command.run()
    assert site.output("sinfo", "-htdrain", "-o%N").strip() == ""


@case(REPAIR, "pgctl hosts gpu03 --clear")
def clear_it_by_hand(site, command):
    make_gpu03_fail(site)
    command.run()
    assert state_of(site, "gpu03") == "unknown"


@case(REPAIR, "pgctl hosts gpu04 --forget")
def forget_a_host(site, command):
    assert "gpu04" in site.output("pgctl", "hosts", "--verbose")
    command.run()
    assert "gpu04" not in site.output("pgctl", "hosts", "--verbose")


TUNING = "docs/tuning.md"


@case(TUNING, "pgctl bench all_reduce")
def compare_settings(site, command):
    table = command.run().stdout
    assert re.search(r"4  NCCL_ALGO=Tree NCCL_PROTO=Simple .*By size.*256 KiB", table, re.DOTALL)


@case(TUNING, "pgctl run soak")
def soak_with_a_setting(site, command):
    assert check_lasts_an_hour(site, command, "soak")["plan"]["env"] == {"NCCL_PROTO": "LL128"}


case(TUNING, f"pgctl run --hosts '{ALL_HOSTS}' --out before")(check_passes)
case(TUNING, f"pgctl run --hosts '{ALL_HOSTS}' --out after")(check_passes)


@case(TUNING, "pgctl compare before after")
def compare_two_runs(site, command):
    outcome = command.run(0, 1, 3)
    verdict = {0: "PASS", 1: "FAIL", 3: "INCONCLUSIVE"}[outcome.status]
    assert re.search(rf"NCCL_ALGO.*Ring.*^{verdict}  ", outcome.stdout, re.DOTALL | re.MULTILINE)


def operators_pages():
    pages = {str(page.relative_to(ROOT)) for page in (ROOT / README, *ROOT.glob("docs/*.md"))}
    return sorted(pages - OTHER_PAGES)


@pytest.mark.parametrize("page", operators_pages())
def test_every_command_has_its_case(page):
    commands, starts = markdown.commands(ROOT / page), [start for start, _ in CASES.get(page, [])]
    known = [text[: len(start)] for text, start in zip(commands, starts, strict=False)]
    assert known + commands[len(starts) :] == starts


@pytest.mark.slow
@pytest.mark.skipif(not (has_slurm() and SSHD), reason="no Slurm or no sshd")
@pytest.mark.parametrize("page", list(CASES))
def test_the_commands_work_as_typed(net_cluster, page):
    site = ExampleSite(net_cluster)
    for text, (_, check) in zip(markdown.commands(ROOT / page), CASES[page], strict=True):
        command = Command(site, page, text)
        check(site, command)
        assert command.typed != text.startswith(tuple(NOT_TYPED)), text
