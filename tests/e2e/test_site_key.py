"""Without --key-file, the programs find the key where the systemd units keep it."""

import grp
import os
import secrets
import shutil

import pytest
from harness import BUILD

GROUP = grp.getgrnam("daemon")
# Root, for whom the test's folders are open, but bound by the modes of files that are not root's.
OUTSIDER = ("setpriv", "--bounding-set=-dac_override,-dac_read_search", "--clear-groups")
MEMBER = (*OUTSIDER[:2], f"--groups={GROUP.gr_gid}")


class Site:
    """What it starts sees `key` as /etc/pgstore/key."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.own_key = cluster.folder / "home/.config/pgstore/key"
        self.key = cluster.folder / "etc/pgstore/key"
        self.key.parent.mkdir(parents=True)
        for name in ("passwd", "group"):
            shutil.copy(f"/etc/{name}", cluster.folder / "etc")
        shutil.copy(cluster.key_file, self.key)
        os.chown(self.key, 1, GROUP.gr_gid)
        self.key.chmod(0o640)

    def prefix(self, who):
        mount = 'mount --bind etc /etc && exec env -u PGSTORE_KEY_FILE "$@"'
        return ["unshare", "--mount", "sh", "-c", mount, "sh", *who]

    def call(self, who, program, *arguments):
        return self.cluster.call(*self.prefix(who), BUILD / program, *arguments)


@pytest.fixture
def site(net_cluster):
    return Site(net_cluster)


def test_all_three_programs_take_it(site):
    site.cluster.start_daemon(prefix=site.prefix(MEMBER))
    site.cluster.start_worker("node1", prefix=site.prefix(MEMBER))
    site.cluster.wait_for_workers(1)
    assert site.call(MEMBER, "pgctl", "run", "mapping").status == 0
    assert not site.own_key.exists()


def test_the_users_own_key_comes_first_and_a_refusal_says_so(site):
    site.cluster.start_daemon()
    site.own_key.parent.mkdir(parents=True)
    site.own_key.touch(0o600)
    site.own_key.write_text(secrets.token_hex(32))
    refused = site.call(MEMBER, "pgctl", "status")
    assert refused.status == 2, refused
    assert f"your own key {site.own_key}, which is taken in place of /etc/" in refused.stderr
    assert site.call(MEMBER, "pgctl", "status", "--key-file", "/etc/pgstore/key").status == 0


@pytest.mark.parametrize("closed", ["file", "folder"])
def test_who_cannot_read_it_is_told_the_group(site, closed):
    site.cluster.start_daemon()
    if closed == "folder":
        os.chown(site.key.parent, 1, GROUP.gr_gid)
        site.key.parent.chmod(0o750)
    for command in (("pgctl", "status"), ("pgworker", "--backend", "cpu", "--once")):
        denied = site.call(OUTSIDER, *command)
        assert denied.status == 2, denied
        assert "/etc/pgstore/key: permission denied; join the group daemon" in denied.stderr


def test_a_key_that_no_group_can_read_names_the_unit_that_opens_it(site):
    site.key.chmod(0o600)
    denied = site.call(MEMBER, "pgctl", "status")
    assert denied.status == 2 and "systemctl start pgstore-prepare" in denied.stderr, denied


def test_who_cannot_read_it_can_still_have_a_daemon(site):
    site.cluster.start_daemon(prefix=site.prefix(OUTSIDER))
    assert site.call(OUTSIDER, "pgctl", "status").status == 0
    assert site.own_key.read_text() != site.key.read_text()


def test_it_is_refused_if_everyone_can_read_it(site):
    site.key.chmod(0o644)
    refused = site.call(OUTSIDER, "pgctl", "status")
    assert refused.status == 2 and "every user can read it" in refused.stderr, refused
