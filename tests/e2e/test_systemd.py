"""The units under a real systemd, whose network is its own."""

import json
from pathlib import Path

import pytest
from harness import BUILD, ROOT, wait_until
from harness.systemd import CannotBoot, Systemd

pytestmark = pytest.mark.slow
RELEASED = Path(__file__).parent / "fixtures/0.1.0/units"


@pytest.fixture
def system(net_cluster):
    system = None
    try:
        system = Systemd(net_cluster)
        system.wait_for_boot()
        system.path("/etc/default/pgworker").write_text(
            'PGSTORE_SERVER=127.0.0.1\nPGWORKER_FLAGS="--backend cpu --ranks 2 --name node1"\n'
        )
        yield system
    except CannotBoot as reason:
        pytest.skip(f"systemd cannot boot here: {reason}")
    finally:
        if system:
            system.close()


def unpack(system, prefix):
    """As the tarball is laid out. Returns the installer."""
    for name in ("pgctl", "pgstored", "pgworker"):
        system.copy(BUILD / name, f"{prefix}/bin")
    for pattern in ("*.service", "*.timer", "pgstore-install-units"):
        for path in (ROOT / "configs").glob(pattern):
            system.copy(path, f"{prefix}/share/pgstore")
    return f"{prefix}/share/pgstore/pgstore-install-units"


def pgctl(system, prefix, arguments, user="root"):
    switch = f"setpriv --reuid={user} --regid={user} --init-groups"
    return system.call(f'{switch} "$1/bin/pgctl" {arguments} --server 127.0.0.1', prefix)


def wait_for_worker(system, prefix):
    def joined():
        status = pgctl(system, prefix, "status --json")
        return status.status == 0 and "idle" in [w["state"] for w in status.json["workers"]]

    try:
        wait_until(joined, "the worker", interval=0.2)
    except TimeoutError:
        pytest.fail(system.log + system.call("systemctl status 'pg*'").stdout)


@pytest.mark.parametrize("prefix", ["/opt/pg store%n 1", '/home/it\'s "$USER" a\\b'])
def test_a_tarball_serves_users_and_the_nightly_check(system, prefix):
    installer = unpack(system, prefix)
    modprobe = system.path("/usr/local/bin/nvidia-modprobe")
    modprobe.write_text('#!/bin/sh\necho "$(id -u) $*" >/dev/modprobe\nexit 1\n')
    modprobe.chmod(0o755)
    system.run('mkdir /tmp/nvidia-mps && "$1"', installer)
    system.run("systemctl enable --now pgstored pgworker pgstore-nightly.timer")
    wait_for_worker(system, prefix)
    assert system.run("stat -c '%U:%G %a' /etc/pgstore/key") == "root:pgstore 640\n"
    assert system.run("cat /dev/modprobe") == "0 -u -c 0\n"
    worker = system.run("systemctl show --value --property MainPID pgworker").strip()
    assert system.run(f"stat -c %U /proc/{worker}") == "pgstore-worker\n"
    system.run(f"test -d /proc/{worker}/root/tmp/nvidia-mps -a -S /run/pgstore-watch/socket")

    system.run("useradd --no-create-home --user-group tester")
    denied = pgctl(system, prefix, "status", "tester")
    assert denied.status == 2 and "join the group pgstore" in denied.stderr, denied
    system.run("usermod -aG pgstore tester")
    assert pgctl(system, prefix, "run mapping", "tester").status == 0

    plan = {"name": "nightly", "steps": [{"probe": "preflight"}, {"probe": "mapping"}]}
    system.path("/etc/pgstore/plan.json").write_text(json.dumps(plan))
    system.path("/etc/default/pgstore-nightly").write_text(
        'PGSTORE_SERVER=127.0.0.1\nPGSTORE_CHECK="/etc/pgstore/plan.json --expect node1"\n'
    )
    system.run("systemctl start pgstore-nightly")
    result = pgctl(system, prefix, "status --json").json
    assert (result["plan"]["name"], result["tested"]) == ("nightly", "node1")
    assert result["verdict"] in ("pass", "warn")

    system.run('"$1" --remove', installer)
    assert system.run("find /etc/systemd/system -name 'pg*'") == ""
    assert system.call("systemctl is-active pgstored pgworker").status != 0
    system.run("test -s /var/lib/pgstore/pgstore.db -a -s /etc/pgstore/key")


def test_the_released_units_state_and_key_serve_after_an_upgrade(system):
    """Nothing runs but what `meson install` does, while the old services are up."""
    if int(system.run("systemctl --version").split()[1]) < 247:
        pytest.skip("the released units need systemd 247")
    installer, units = unpack(system, "/usr/local"), "/usr/local/lib/systemd/system"
    for unit in RELEASED.iterdir():
        system.copy(unit, units)
    system.run("""
        install -d -m 700 /etc/pgstore
        head -c 32 /dev/urandom | base64 | install -m 600 /dev/stdin /etc/pgstore/key
        systemctl daemon-reload && systemctl enable --now pgstored pgworker
    """)
    key = system.run("cat /etc/pgstore/key")
    wait_for_worker(system, "/usr/local")
    before = pgctl(system, "/usr/local", "run mapping --json").json
    system.run("test -L /var/lib/pgstore")

    system.run(f'"$1" --write-to {units}', installer)
    system.run("systemctl daemon-reload && systemctl restart pgstored pgworker")
    wait_for_worker(system, "/usr/local")
    assert system.run("stat -c '%F %U %a' /var/lib/pgstore") == "directory pgstore 700\n"
    assert system.run("cat /etc/pgstore/key") == key
    after = pgctl(system, "/usr/local", f"status {before['run']} --json", "pgstore").json
    assert (after["run"], after["verdict"]) == (before["run"], "pass")
    assert pgctl(system, "/usr/local", "run mapping").status == 0


def test_the_installer_changes_nothing_that_is_the_administrators(system):
    for prefix, complaint in (("/var/tmp/a", "cannot see"), ("/opt/closed/a", "cannot run")):
        installer = unpack(system, prefix)
        refused = system.call('install -d -m 700 /opt/closed && "$1"', installer)
        assert refused.status == 2 and complaint in refused.stderr, refused

    installer = unpack(system, "/opt/pgstore")
    system.run("echo '# mine' >/etc/systemd/system/pgworker.service")
    refused = system.call('"$1"', installer)
    assert refused.status == 2 and "pgworker.service was not written" in refused.stderr, refused
    system.run('"$1" --remove', installer)
    assert system.run("cat /etc/systemd/system/pg*") == "# mine\n"

    system.run("ln -sf /dev/null /etc/systemd/system/pgworker.service")
    system.run("echo 0123456789abcdef | install -D -g daemon -m 640 /dev/stdin /etc/pgstore/key")
    system.run('"$1" && "$1"', installer)
    assert system.run("readlink /etc/systemd/system/pgworker.service") == "/dev/null\n"
    assert system.run("stat -c '%G %a' /etc/pgstore/key") == "daemon 640\n"
