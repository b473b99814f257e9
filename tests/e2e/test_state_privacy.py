"""The state folder is its owner's alone, and the daemon takes over no file that is not its own."""

import os
import signal
import sqlite3
import stat
from contextlib import closing

import pytest
from harness import BUILD, ROOT
from harness.standins import after
from harness.wire import Control

OURS = ["lock", "pgstore.db", "pgstore.db-shm", "pgstore.db-wal"]
PRIVATE = dict.fromkeys(OURS, 0o600)
OTHER = 4321

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def modes(folder):
    return {path.name: mode(path) for path in folder.iterdir() if path.name in OURS}


def snapshot(*folders):
    paths = [path for folder in folders for path in (folder, *folder.iterdir())]
    return {path: (mode(path), path.is_file() and path.read_bytes()) for path in paths}


def make_folder(cluster, folder_mode=0o755):
    cluster.state.mkdir()
    cluster.state.chmod(folder_mode)
    return cluster.state


def refusal(cluster, *also_unchanged):
    before = snapshot(cluster.state, *also_unchanged)
    outcome = cluster.call(BUILD / "pgstored", "--listen", "127.0.0.1:0", "--state", cluster.state)
    assert (outcome.status, outcome.stdout) == (2, ""), outcome
    assert snapshot(cluster.state, *also_unchanged) == before
    return outcome.stderr


@pytest.mark.parametrize("umask", [0o000, 0o022, 0o277])
def test_files_are_private_in_an_open_folder(cluster, umask):
    folder = make_folder(cluster)
    cluster.start_daemon(umask=umask)
    assert (modes(folder), mode(folder)) == (PRIVATE, 0o755)


@pytest.mark.parametrize("left", [0o644, 0o660], ids=["by 0.1.0", "by fsGroup"])
def test_open_files_of_a_killed_daemon_are_closed_and_kept(cluster, left):
    folder = make_folder(cluster)
    with closing(sqlite3.connect(folder / "pgstore.db")) as database:
        database.executescript((ROOT / "tests/e2e/fixtures/format1.sql").read_text())
    cluster.start_daemon().signal(signal.SIGKILL)
    cluster.daemon.wait()
    (folder / "lock").write_text("12345\n")
    for name in OURS:
        (folder / name).chmod(left)
    cluster.start_daemon()
    assert modes(folder) == PRIVATE
    with Control(cluster) as control:
        assert len(control.ask("runs")["runs"]) == 2


def test_a_database_that_is_still_all_in_its_log_is_ours(cluster):
    cluster.start_daemon().signal(signal.SIGKILL)
    cluster.daemon.wait()
    assert b"pgst" not in (cluster.state / "pgstore.db").read_bytes()
    cluster.start_daemon()


@pytest.mark.parametrize("folder_mode", [0o777, 0o775])
def test_a_folder_that_others_can_write_is_closed_unless_it_holds_other_things(
    cluster, folder_mode
):
    folder = make_folder(cluster, folder_mode)
    (folder / "notes").write_text("mine")
    assert f"others can write in the state folder {folder}" in refusal(cluster)
    (folder / "notes").unlink()
    cluster.start_daemon()
    assert (modes(folder), mode(folder)) == (PRIVATE, 0o755)


def test_a_folder_like_tmp_serves_as_it_is(cluster):
    folder = make_folder(cluster, 0o1777)
    cluster.start_daemon()
    assert (modes(folder), mode(folder)) == (PRIVATE, 0o1777)


def test_the_folder_may_be_a_link_as_under_systemd(cluster):
    (cluster.folder / "private").mkdir(0o700)
    cluster.state.symlink_to("private")
    cluster.start_daemon()
    assert modes(cluster.folder / "private") == PRIVATE


@as_root
@pytest.mark.parametrize(
    ("volume_mode", "user"),
    [(0o777, 0), (0o777, OTHER), (0o2775, OTHER)],
    ids=["emptyDir", "emptyDir and runAsUser", "fsGroup"],
)
def test_a_kubernetes_volume_serves_as_it_is(net_cluster, volume_mode, user):
    cluster = net_cluster
    volume = make_folder(cluster, volume_mode)
    (volume / "lost+found").mkdir()
    os.chown(volume, 0, OTHER)
    # Under /mnt, since that user may not be able to reach the test's folder.
    pod = after(
        "mount -t tmpfs -o mode=755 none /mnt; mkdir /mnt/state\n"
        f"mount --bind {volume} /mnt/state; install -m 755 {BUILD / 'pgstored'} /mnt"
    )
    pod += ["setpriv", f"--reuid={user}", f"--regid={OTHER}", "--clear-groups", "/mnt/pgstored"]
    flags = ["--listen", "127.0.0.1:0", "--state", "/mnt/state", "--key-file", "-"]
    cluster.spawn(*pod, *flags, stdin=cluster.key_file.read_text()).expect("^listening on")
    assert (modes(volume), mode(volume)) == (PRIVATE, volume_mode)


@as_root
def test_another_users_folder_is_refused(cluster):
    os.chown(make_folder(cluster), OTHER, OTHER)
    assert f"belongs to user {OTHER}" in refusal(cluster)


def owned_by_another(path, target):
    path.touch()
    os.chown(path, OTHER, OTHER)


@pytest.mark.parametrize("name", [*OURS, "pgstore.db-journal"])
@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (lambda path, target: path.symlink_to(target), "is a symbolic link"),
        (lambda path, target: path.symlink_to(f"{target}.new"), "is a symbolic link"),
        (lambda path, target: os.link(target, path), "is a hard link"),
        (lambda path, target: os.mkfifo(path), "is not a plain file"),
        pytest.param(owned_by_another, "belongs to another user", marks=as_root),
    ],
    ids=["link", "dangling link", "hard link", "fifo", "another's"],
)
def test_what_has_one_of_our_names_must_be_a_plain_file_of_ours(cluster, name, plant, complaint):
    folder, home = make_folder(cluster, 0o1777), cluster.folder / "home"
    (home / "precious").touch(0o644)
    plant(folder / name, home / "precious")
    assert f"{folder / name} {complaint}" in refusal(cluster, home)


@pytest.mark.parametrize("name", ["lock", "pgstore.db"])
@pytest.mark.parametrize("text", ["x", "my notes\n", "1\n2\n", "a line\n" * 1000], ids=len)
def test_a_users_own_file_is_left_as_it_is(cluster, name, text):
    path = make_folder(cluster) / name
    path.write_text(text)
    said = refusal(cluster)
    assert str(path) in said
    assert "was left as it is" in said


def test_so_is_a_users_own_database(cluster):
    with closing(sqlite3.connect(make_folder(cluster) / "pgstore.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE mine (x)")
    assert "not a pgstore database" in refusal(cluster)


def test_a_lock_that_could_be_anyones_is_not_written(cluster):
    lock = make_folder(cluster) / "lock"
    lock.write_text("77\n")
    cluster.start_daemon()
    assert lock.read_text() == "77\n"
