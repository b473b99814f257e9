"""A real systemd as process 1 of its own namespaces. Its root is an overlay of this machine's, in
memory. It knows none of this machine's units, and has only a loopback interface."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from harness.process import kill, wait_until

# To try another version, name a folder that holds its usr/.
_OTHER_VERSION = os.environ.get("PGSTORE_SYSTEMD_TREE", "")

_BOOT = r"""
set -e
mkdir layers && mount -t tmpfs tmpfs layers && cd layers && mkdir upper work root
mount -t overlay overlay root -o lowerdir=/,upperdir=upper,workdir=work
cd root
[ -z "$1" ] || cp -a "$1/usr" .
for folder in dev run tmp etc/systemd/system; do mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir dev/shm dev/pts && chmod 1777 tmp dev/shm
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx dev
mount -t proc proc proc && mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys && mount -t cgroup2 cgroup2 sys/fs/cgroup
rm -rf etc/pgstore etc/default/pgstored etc/default/pgworker etc/default/pgstore-* \
    var/lib/pgstore var/lib/private/pgstore usr/local/lib/systemd ./lib/systemd/*-generators
mkdir -p run/systemd/system && cd run/systemd/system
for target in default sysinit basic multi-user timers; do
    printf '[Unit]\nDefaultDependencies=no\n' >$target.target
done
for service in pgstored pgworker pgstore-nightly pgstore-prepare; do
    mkdir $service.service.d
    printf '[Service]\nStandardOutput=append:/run/log.txt\n' >$service.service.d/log.conf
done
cd ../../..
mkdir old && pivot_root . old && umount -l old && mount --make-rshared /
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio env -i container=test \
    SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/systemd/system:/usr/local/lib/systemd/system \
    /lib/systemd/systemd --log-target=console
"""


class CannotBoot(Exception):
    pass


def _own_cgroup():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    top = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), None)
    if not top:
        raise CannotBoot("cgroup2 is not mounted")
    return Path(top + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


class Systemd:
    def __init__(self, cluster):
        if not Path("/lib/systemd/systemd").exists():
            raise CannotBoot("systemd is not installed")
        self.cluster, self.pid = cluster, None
        self._cgroup = _own_cgroup() / f"pgstore-test-{secrets.token_hex(4)}"
        try:
            self._cgroup.mkdir()
        except OSError as error:
            raise CannotBoot(f"cannot make a cgroup: {error}") from error
        self._unshare = cluster.spawn(
            *("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._cgroup),
            *("unshare", "--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup", "--kill-child"),
            *("sh", "-c", _BOOT, "sh", _OTHER_VERSION),
        )

    def wait_for_boot(self):
        def booted():
            if not self._unshare.running:
                raise CannotBoot(self._unshare.stderr)
            self.pid = next(iter(self._unshare.descendants("systemd")), None)
            return self.pid and self.call("systemctl is-system-running").stdout == "running\n"

        wait_until(booted, "systemd to boot")

    def path(self, inside):
        """Its links must not be absolute: from here, they would lead out."""
        return Path(f"/proc/{self.pid}/root") / str(inside).lstrip("/")

    def call(self, script, *arguments):
        enter = ("nsenter", "--target", str(self.pid), "--all", "--root", "--wd")
        clean = ("env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
        return self.cluster.call(*enter, *clean, "sh", "-ec", script, "sh", *arguments)

    def run(self, script, *arguments):
        outcome = self.call(script, *arguments)
        assert outcome.status == 0, f"{outcome}\n{self.log}"
        return outcome.stdout

    def copy(self, source, folder):
        self.path(folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self.path(folder))

    @property
    def log(self):
        """What the services have printed."""
        log = self.path("/run/log.txt")
        return log.read_text() if log.exists() else ""

    def close(self):
        kill(self._unshare.pid)
        self._unshare.wait()

        def removed():
            with contextlib.suppress(OSError):
                for folder, _, _ in os.walk(self._cgroup, topdown=False):
                    os.rmdir(folder)
            return not self._cgroup.exists()

        wait_until(removed, "the cgroup to empty")
