"""--hosts copies the worker to the hosts that lack this build, and leaves nothing there."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, alive, findings, wait_until
from harness.faults import ENDLESS_SOAK
from harness.process import kill, name_of
from harness.sshd import SSHD, start_sshd

PLUGIN = "libnccl-profiler-pgstore.so"
# A host has its own view of the files: no installation, and no place to write but its own TMPDIR.
# Its `profile` may change that.
HOST = """here=$(dirname "$0")
export HOST=$1 TMPDIR=$here/$1/tmp HOME=/nonexistent PATH=$here/$1/bin:/usr/bin:/bin
shell=sh
mount --bind "$here" "$here"
for place in /tmp /var/tmp /dev/shm; do
    mount --rbind $place $place && mount -o remount,bind,ro $place
done
mount -t tmpfs none "$here/../installed"
. "$here/$1/profile"
cd / && exec $shell -c "$2"
"""
LOGIN = 'while [ $# -gt 2 ]; do shift; done; exec unshare --mount sh "$PWD/hosts/enter" "$@"\n'
SHARED = 'umount "$here/../installed"'
SH_IS_BASH = 'mount --bind /bin/bash "$(realpath /bin/sh)"'  # as on RHEL
OTHER_BUILD = """
case $* in *--version) exec printf 'pgworker 0.1.0\\ncommit: 0\\nbackends: cpu\\n'; esac
touch "$TMPDIR/../used"; exec {worker} "$@"
"""
OTHER_MACHINE = "echo riscv64"
# Takes a little of the first file, and then waits to be let go on.
SLOW_HEAD = """[ "$1" = -c ] || exec /usr/bin/head "$@"
/usr/bin/head -c 10; touch "$TMPDIR/../copying"
until [ -e "$TMPDIR/../go" ]; do sleep 0.05; done
exec /usr/bin/head -c $(($2 - 10))
"""
needs_sshd = pytest.mark.skipif(not SSHD, reason="no sshd")


class Site:
    """pgstore as a package lays it out, and hosts that do not see it."""

    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder / "hosts"
        self.installed = cluster.folder / "installed"
        libraries = self.installed / "lib/pgstore"
        for folder in (self.folder, self.installed / "bin", libraries):
            folder.mkdir(parents=True)
        for name in ("pgctl", "pgstored", "pgworker", PLUGIN):
            shutil.copy(BUILD / name, self.installed / "bin")
        (libraries / "lib it's.so.1.2").write_bytes(os.urandom(100_000))
        (libraries / "lib it's.so.1").symlink_to("lib it's.so.1.2")
        (self.folder / "enter").write_text(HOST)
        (cluster.folder / "login").write_text(LOGIN)
        self.flags = ["--ssh", "sh login", "--listen", "127.0.0.1"]
        self.names = []

    def add(self, name, profile="", **programs):
        self.names.append(name)
        for part in ("tmp", "bin"):
            (self.folder / name / part).mkdir(parents=True)
        (self.folder / name / "profile").write_text(profile)
        for program, text in programs.items():
            (self.folder / name / "bin" / program).write_text(f"#!/bin/sh\n{text}\n")
            (self.folder / name / "bin" / program).chmod(0o755)
        return self.folder / name

    def use_sshd(self, count):
        name = "node$(echo $SSH_CONNECTION | cut -d ' ' -f 3 | cut -d . -f 4)"
        enter = f'exec unshare --mount sh {self.folder}/enter {name} "$SSH_ORIGINAL_COMMAND"'
        hosts = self.cluster.use_network(count)
        self.flags = ["--ssh", start_sshd(self.cluster, hosts, force_command=enter)]

    def command(self, verb, *words):
        hosts = ["--hosts", ",".join(self.names), *self.flags]
        hosts += ["--backend", "cpu", "--json"] if verb == "run" else []
        return [self.installed / "bin/pgctl", verb, *hosts, *words]

    def call(self, *words, **options):
        return self.cluster.call(*self.command(*words), **options)

    def start(self, *words):
        return self.cluster.spawn(*self.command(*words))

    def copies(self):
        return list(self.folder.glob("*/*/pgstore-worker-*"))


@pytest.fixture
def site(net_cluster):
    return Site(net_cluster)


def copied_to(stderr):
    return re.findall(r"pgctl: copied pgworker to (\S+), ", stderr)


def causes(outcome):
    return {found["cause"]: found for found in findings(outcome.json)}


@pytest.mark.parametrize("owner", [0, 12345])
def test_a_worker_in_tmp_is_not_run_if_another_user_made_its_folder(site, owner):
    site.add("node1")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        site.installed = shutil.copytree(site.installed, Path(folder) / "pgstore", symlinks=True)
        os.chown(folder, owner, owner)
        outcome = site.call("run", "mapping")
    assert outcome.status == 0, outcome
    assert copied_to(outcome.stderr) == (["node1"] if owner else [])


def test_a_worker_that_lacks_the_backend_does_not_replace_a_host_s(site):
    ours = site.installed / "bin/pgworker"
    ours.write_text("#!/bin/sh\nprintf 'pgworker 0.2.0\\ncommit: 1\\nbackends: cuda\\n'")
    host = site.add("node1", pgworker=OTHER_BUILD.format(worker=BUILD / "pgworker"))
    outcome = site.call("run", "mapping")
    assert outcome.status == 0 and (host / "used").exists(), outcome


@pytest.mark.slow
@needs_sshd
def test_a_job_that_signals_its_own_group_leaves_no_copy(site):
    site.use_sshd(1)
    site.add("node1")
    outcome = site.call("watch", "--", "sh", "-c", "trap '' USR1; kill -USR1 0; exit 7")
    assert outcome.status == 7 and not site.copies(), outcome


@pytest.mark.parametrize("pdsh", [True, False])
def test_only_the_hosts_without_this_build_get_a_copy(site, pdsh):
    if pdsh and not shutil.which("pdsh"):
        pytest.skip("no pdsh")
    worker = BUILD / "pgworker"
    site.add("bare", "printf 'Welcome'; printf 'no line end' >&2")
    site.add("broken", SH_IS_BASH, pgworker="exit 127")
    older = site.add("older", pgworker=OTHER_BUILD.format(worker=worker))
    site.add("path", pgworker=f'exec {worker} "$@"')
    site.add("shared", SHARED)
    site.add("setup")
    tools = site.cluster.folder / "tools"
    tools.mkdir()
    for name in ("sh", "unshare", "dirname"):
        (tools / name).symlink_to(shutil.which(name))
    setup = f"exec 7</dev/null; case $HOST in setup) PATH={BUILD};; bare) PATH=/missing;; esac"
    outcome = site.call("run", "mapping", "--setup", setup, env={} if pdsh else {"PATH": tools})
    assert (outcome.status, outcome.json["world_size"]) == (0, 6), outcome
    assert copied_to(outcome.stderr) == ["bare,broken,older"]
    assert not site.copies() and not (older / "used").exists()


def test_the_next_place_is_tried_and_each_failure_has_its_cause(site):
    spare = '; mkdir "$TMPDIR/../spare"; mount --bind "$TMPDIR/../spare" /var/tmp'
    site.add("noexec", 'mount -t tmpfs -o noexec none "$TMPDIR"' + spare)
    site.add("full", 'mount -t tmpfs -o size=300k none "$TMPDIR"' + f"{spare}; {SH_IS_BASH}")
    site.add("nowhere", 'mount -t tmpfs -o noexec none "$TMPDIR"')
    site.add("foreign", uname=OTHER_MACHINE)
    own = site.add(
        "own", uname=OTHER_MACHINE, pgworker=OTHER_BUILD.format(worker=BUILD / "pgworker")
    )
    site.add("old", 'mount --bind /dev/null "$(realpath /usr/lib/*/libhwloc.so.15)"')
    site.add("cut", head='[ "$1" = -c ] && exec /usr/bin/head -c 1000')
    outcome = site.call("run", "mapping")
    assert (outcome.json["tested"], outcome.json["exclude"]) == ("full,noexec,own", ""), outcome
    assert {cause: (f["scope"], f["hosts"]) for cause, f in causes(outcome).items()} == {
        "architecture": ("job", ["foreign"]),
        "copy": ("job", ["cut", "nowhere"]),
        "incompatible": ("job", ["old"]),
    }
    reasons = {h: why for f in findings(outcome.json) for h, why in f["launch_errors"].items()}
    assert "(noexec), /tmp (Read-only file system)" in reasons["nowhere"]
    assert "riscv64" in reasons["foreign"] and "cut off" in reasons["cut"]
    assert "libhwloc" in reasons["old"] and "tarball" in reasons["old"]
    assert "another build of pgworker on own" in outcome.stderr and (own / "used").exists()
    assert copied_to(outcome.stderr) == ["full,noexec"] and not site.copies()


@pytest.mark.slow
def test_a_copy_that_is_too_slow_is_not_the_host_s_fault(site):
    site.add("quick", SHARED)
    slow = site.add("slow", head=SLOW_HEAD)
    pgctl = site.start("run", "mapping", "--wait", "4s")
    pgctl.expect("slow could not be started: the copy of pgworker did not arrive in time")
    (slow / "go").touch()
    assert pgctl.wait() == 1 and '"no_join"' not in pgctl.stdout
    wait_until(lambda: not site.copies(), "the copy to go")


def test_a_watched_job_has_the_whole_copy_and_its_own_streams_and_status(site):
    site.add("bare")
    site.add("foreign", uname=OTHER_MACHINE)
    site.add("shared", SHARED)
    script = """echo "$HOST ${NCCL_PROFILER_PLUGIN:+watched} $PATH$(cat)$(env | grep -i ^pgstore_l)"
    [ $HOST = bare ] || exit 0
    copy=${NCCL_PROFILER_PLUGIN%/bin/*}
    stat -c %a "$copy" >"$TMPDIR/../mode"; cp -a "$copy" "$TMPDIR/../seen"
    printf '\\001pgstore send 0\\n50%%\\r' >&2; exit 7"""
    outcome = site.call("watch", "--", "sh", "-c", script)
    assert outcome.status == 7 and "\1pgstore send 0\n50%" in outcome.stderr, outcome
    assert sorted(outcome.stdout.splitlines()) == [
        f"{host} {watched} {site.folder}/{host}/bin:/usr/bin:/bin"
        for host, watched in (("bare", "watched"), ("foreign", ""), ("shared", "watched"))
    ]
    assert re.search("unwatched on foreign: .*riscv64", outcome.stderr)
    assert copied_to(outcome.stderr) == ["bare"] and not site.copies()
    assert (site.folder / "bare/mode").read_text() == "700\n"
    for name in ("bin/pgworker", f"bin/{PLUGIN}", "lib/pgstore/lib it's.so.1"):
        original, copy = site.installed / name, site.folder / "bare/seen" / name
        assert copy.read_bytes() == original.read_bytes()
        assert copy.is_symlink() == original.is_symlink()


@pytest.mark.slow
def test_a_signal_during_the_copy_starts_no_job(site):
    slow = site.add("slow", head=SLOW_HEAD)
    pgctl = site.start("watch", "--", "echo", "ran")
    wait_until((slow / "copying").exists, "the copy")
    pgctl.signal(signal.SIGINT)
    assert (pgctl.wait(), pgctl.stdout) == (130, "")
    (slow / "go").touch()
    wait_until(lambda: not site.copies(), "the copy to go")


def end(pgctl, how):
    if how == "dropped":
        for pid in pgctl.descendants("ssh"):
            kill(pid)
    else:
        os.killpg(pgctl.pid, signal.Signals[how])


@needs_sshd
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL", "dropped"])
def test_over_real_ssh_nothing_outlasts_a_run(site, how):
    site.use_sshd(2)
    site.add("node1", SH_IS_BASH)
    site.add("node2", f"echo Welcome; shell={shutil.which('tcsh') or 'bash'}")
    network = site.cluster.network
    before = set(network.pids())
    pgctl = site.start("run", site.cluster.plan([ENDLESS_SOAK]))
    wait_until(lambda: [*map(name_of, network.pids())].count("pgworker-rank") == 2, "the ranks")
    assert len(site.copies()) == 2 and copied_to(pgctl.stderr) == ["node[1-2]"]
    end(pgctl, how)
    pgctl.wait()
    wait_until(lambda: set(network.pids()) <= before, "the processes to end")
    assert not site.copies()


@needs_sshd
def test_over_real_ssh_a_connection_that_drops_during_the_copy_leaves_nothing(site):
    site.use_sshd(1)
    slow = site.add("node1", head=SLOW_HEAD)
    pgctl = site.start("run", "mapping")
    wait_until((slow / "copying").exists, "the copy")
    end(pgctl, "dropped")
    pgctl.expect("node1 could not be started: the copy of pgworker was cut off")
    (slow / "go").touch()
    wait_until(lambda: not site.copies(), "the copy to go")


@needs_sshd
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL", "dropped"])
@pytest.mark.parametrize(
    "profile", ["", pytest.param(SH_IS_BASH, marks=pytest.mark.slow)], ids=["sh", "bash"]
)
def test_over_real_ssh_the_copy_lasts_as_long_as_the_job(site, how, profile):
    site.use_sshd(1)
    host = site.add("node1", profile)
    script = """trap 'echo USR1' USR1; trap 'exit 5' INT; echo "started $$ $NCCL_PROFILER_PLUGIN"
    until [ -e "$TMPDIR/../go" ]; do sleep 0.05; done"""
    pgctl = site.start("watch", "--", "sh", "-c", script)
    _, job, plugin = pgctl.expect(r"^started .*\n")[0].split()
    pgctl.signal(signal.SIGUSR1)
    pgctl.expect("^USR1")
    end(pgctl, how)
    assert pgctl.wait() == {"SIGINT": 5, "SIGKILL": -9, "dropped": 137}[how], pgctl.stderr
    assert alive(int(job)) == Path(plugin).exists() == (how != "SIGINT")
    (host / "go").touch()
    wait_until(lambda: not site.copies(), "the copy to go")
