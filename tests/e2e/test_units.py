"""The systemd units as files: what they ask of systemd, and where they look for the programs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import BUILD, ROOT
from harness.slurm import has_slurm, job_log, start_slurm, wait_for_jobs

CONFIGS = ROOT / "configs"
INSTALLER = CONFIGS / "pgstore-install-units"
UNITS = sorted(path.name for path in (*CONFIGS.glob("*.service"), *CONFIGS.glob("*.timer")))
OLDEST_SYSTEMD = 239  # RHEL 8's

# The first version whose source knows each. Most of the first row are older still.
SINCE = {
    219: """After CapabilityBoundingSet Description Documentation Environment EnvironmentFile
        ExecStart ExecStartPre Group LimitMEMLOCK LimitNOFILE NoNewPrivileges OnCalendar
        PrivateDevices PrivateTmp ProtectHome ProtectSystem RequiresMountsFor Restart
        RestartPreventExitStatus RestrictAddressFamilies RuntimeDirectory SuccessExitStatus
        SupplementaryGroups SyslogIdentifier SystemCallArchitectures SystemCallErrorNumber
        SystemCallFilter TimeoutStartSec Type UMask User WantedBy Wants""",
    229: "RandomizedDelaySec",
    230: "StartLimitIntervalSec",
    231: "MemoryDenyWriteExecute ReadWritePaths RestrictRealtime @privileged",
    232: "ProtectControlGroups ProtectKernelModules ProtectKernelTunables",
    233: "RestrictNamespaces",
    235: "LockPersonality RuntimeDirectoryPreserve StateDirectory StateDirectoryMode",
    236: "RemoveIPC",
    239: "@system-service",
    240: "STATE_DIRECTORY RUNTIME_DIRECTORY",
    242: "ProtectHostname RestrictSUIDSGID",
    244: "ProtectKernelLogs",
    245: "ProtectClock",
    247: "LoadCredential ProtectProc CREDENTIALS_DIRECTORY",
}

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")


def unpack(folder):
    """As the tarball is laid out."""
    (folder / "share/pgstore").mkdir(parents=True)
    for name in (*UNITS, INSTALLER.name, "pgstore-hook", "pgstore-check.sbatch"):
        shutil.copy(CONFIGS / name, folder / "share/pgstore")
    (folder / "bin").mkdir()
    for name in ("pgctl", "pgstored", "pgworker"):
        (folder / "bin" / name).symlink_to(BUILD / name)
    return folder / "share/pgstore"


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_uses_nothing_that_rhel_8_lacks(unit):
    text = re.sub("^#.*", "", (CONFIGS / unit).read_text(), flags=re.M)
    used = re.findall(r"^\w+(?==)|@[a-z-]+|[A-Z]+_DIRECTORY", text, re.M)
    since = {name: version for version, names in SINCE.items() for name in names.split()}
    assert "Description" in used
    assert [name for name in used if since.get(name, 999) > OLDEST_SYSTEMD] == []


def test_meson_installs_units_that_name_its_prefix_and_those_for_a_moved_copy():
    installed = json.loads((BUILD / "meson-info/intro-installed.json").read_text())
    sources = {Path(target): Path(source) for source, target in installed.items()}
    (daemon,) = (path for path in sources if path.match("bin/pgstored"))
    prefix = daemon.parents[1]
    unit = sources[prefix / "lib/systemd/system/pgstored.service"].read_text()
    assert str(daemon) in shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1])
    for name in (*UNITS, INSTALLER.name):
        assert sources[prefix / "share/pgstore" / name] == CONFIGS / name


@needs_systemd
@pytest.mark.parametrize("name", ["plain", "a b%n 100% é&$HOME", 'it\'s "a\\b"'])
def test_systemd_finds_the_programs_wherever_they_are_unpacked(cluster, name):
    share = unpack(cluster.folder / name)
    written = cluster.call(share / INSTALLER.name, "--write-to", "units")
    assert written.status == 0, written
    verify = ("systemd-analyze", "verify", "--man=no", "--recursive-errors=no")
    verified = cluster.call(*verify, *(f"units/{unit}" for unit in UNITS))
    assert (verified.status, verified.stderr) == (0, ""), verified
    assert "/usr/bin" not in (cluster.folder / "units/pgworker.service").read_text()


@needs_systemd
def test_systemd_rates_the_daemon_as_hardened(cluster):
    rate = ("systemd-analyze", "security", "--offline=yes", "--threshold=23")
    rated = cluster.call(*rate, CONFIGS / "pgstored.service")
    assert rated.status == 0, rated


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--bindir", "bin"], "needs a full path"),
        (["--bindir", "/opt/a\nUser=root"], "control character"),
        (["--bindir"], "needs a folder"),
        (["--remove"], "do not go together"),
        (["--write-to", "copy/share/pgstore"], "would overwrite the originals"),
        (["now"], "unknown argument: now"),
    ],
)
def test_the_installer_refuses_bad_arguments(cluster, arguments, complaint):
    share = unpack(cluster.folder / "copy")
    refused = cluster.call(share / INSTALLER.name, "--write-to", "units", *arguments)
    assert refused.status == 2 and complaint in refused.stderr, refused
    assert not (cluster.folder / "units").exists()


def test_the_hook_runs_its_own_pgctl_even_through_a_link(cluster):
    share = unpack(cluster.folder / "a b%")
    (cluster.folder / "epilog").symlink_to(share / "pgstore-hook")
    standins = cluster.folder / "standins"
    standins.mkdir()
    for name, script in (("logger", 'echo "$@"'), ("pgctl", "echo another pgctl")):
        (standins / name).write_text(f"#!/bin/sh\n{script}\n")
        (standins / name).chmod(0o755)
    settings = {"PATH": standins, "PGSTORE_HOOK": "--help", "PGSTORE_HOOK_SETTINGS": "/nonexistent"}
    assert "Usage: pgctl hook" in cluster.call(cluster.folder / "epilog", env=settings).stdout


@pytest.mark.slow
@pytest.mark.skipif(not has_slurm(), reason="no Slurm")
def test_the_batch_script_finds_its_pgctl_off_the_path(net_cluster):
    (host,) = net_cluster.use_network(1)
    start_slurm(net_cluster, [host])
    share = unpack(net_cluster.folder / "a b%")
    env = {"PATH": "/usr/bin:/bin", "PGSTORE_SERVER": None}
    env["PGSTORE_CHECK"] = f"mapping --backend cpu --listen {host.address}"
    submit = ("sbatch", "--parsable", "--output=job-%j.log", share / "pgstore-check.sbatch")
    job = net_cluster.call(*submit, "echo", "it ran", env=env).stdout.strip()
    wait_for_jobs(net_cluster)
    assert job_log(net_cluster, job).endswith("it ran\n")
