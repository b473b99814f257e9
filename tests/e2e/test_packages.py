"""The tarball, the .deb and the RPM, built in a clone that is deleted before any of them runs."""

import hashlib
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import ROOT, markdown, output

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PROGRAMS = ("pgctl", "pgstored", "pgworker")
CHECK = ("run", "check", "--local", "--backend", "cpu", "--ranks", "2", "--json")
GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread)|ld-linux[\w-]*)\.so\.\d")
NOBODY = "12345:12345"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    clone = folder / "clone"
    output("git", "clone", "--quiet", ROOT.as_uri(), clone)
    files = output(clone / "tools/package", timeout=1700).split()
    tarball, deb, rpm = (Path(shutil.move(file, folder)) for file in files)

    glibc = folder / "glibc"
    glibc.mkdir()
    for library in clone.glob("build/toolchain/conda/*-linux-gnu/sysroot/lib64/*"):
        if GLIBC.fullmatch(library.name):
            shutil.copy(library, glibc)
    shutil.rmtree(clone)
    output("tar", "-xf", tarball, "-C", folder)
    (tree,) = (path for path in folder.glob("pgstore-*") if path.is_dir())
    return SimpleNamespace(tree=tree, deb=deb, rpm=rpm, glibc=glibc, clone=clone)


def binaries(prefix):
    return sorted([*prefix.glob("bin/pg*"), *prefix.glob("lib/**/*.so*")])


def digests(prefix):
    return {
        path.relative_to(prefix): hashlib.sha256(path.read_bytes()).digest()
        for path in binaries(prefix)
    }


@pytest.fixture
def bare_root(net_cluster, built):
    """glibc 2.28, and the empty folders that a container engine would fill."""
    root = net_cluster.folder / "root"
    shutil.copytree(built.glibc, root / "lib64")
    (root / "lib").symlink_to("lib64")
    for name in ("dev", "proc", "tmp"):
        (root / name).mkdir()
    (root / "tmp").chmod(0o1777)
    assert b"release version 2.28" in (root / "lib64/libc.so.6").read_bytes()
    return root


def call_in(cluster, root, *command):
    """As a user without a name, with a read-only root and no environment."""
    script = """
        set -e
        root=$1 && shift
        mount --bind -o ro "$root" "$root"
        mount -t proc proc "$root/proc"
        mount -t tmpfs tmpfs "$root/tmp"
        mount -t tmpfs tmpfs "$root/dev"
        cp -a /dev/null /dev/urandom "$root/dev"
        ip link set lo up
        env -i "$(command -v chroot)" --userspec=$0 "$root" "$@"
    """
    unshare = ("unshare", "--mount", "--net", "--pid", "--kill-child")
    return cluster.call(*unshare, "sh", "-c", script, NOBODY, root, *command)


def assert_passed(checked):
    assert checked.status == 0, checked
    assert (checked.json["state"], checked.json["world_size"]) == ("done", 2)
    assert "cannot run" not in checked.stderr


def test_nothing_needs_more_than_glibc_2_28(built):
    bundled = {path.name for path in built.tree.glob("lib/pgstore/*")}
    names = {path.name for path in binaries(built.tree)}
    assert names == {*PROGRAMS, "libnccl-profiler-pgstore.so", *bundled}
    for path in binaries(built.tree):
        headers = output("objdump", "--private-headers", path)
        for version in re.findall(r"\b0x\w+ 0x\w+ \d+ (\S+)", headers):
            number = re.fullmatch(r"GLIBC_2\.(\d+)[.\d]*", version)
            assert number and int(number[1]) <= 28, (path, version)
        assert "GLIBC_2." in headers
        for library in re.findall(r"NEEDED +(\S+)", headers):
            assert GLIBC.fullmatch(library) or library in bundled, (path, library)
        for folders in re.findall(r"R(?:UN)?PATH +(\S+)", headers):
            assert all(folder.startswith("$ORIGIN/") for folder in folders.split(":")), path


def test_the_worker_exports_no_library_of_its_own_to_nccl_s_plug_ins(built):
    exported = output("nm", "--dynamic", "--defined-only", built.tree / "bin/pgworker")
    assert not re.search(r" (hwloc_|SHA256|OPENSSL|CRYPTO|cuda|udev_)", exported)


def test_the_worker_loads_nothing_from_where_it_was_built(built):
    strings = (built.tree / "bin/pgworker").read_bytes().split(b"\0")
    assert not [text for text in strings if text.startswith(os.fsencode(built.clone))]


def test_the_programs_give_their_commit_and_backends(built):
    commit = output("git", "-C", ROOT, "rev-parse", "HEAD")
    for program in PROGRAMS:
        said = output(built.tree / "bin" / program, "--version")
        assert commit.startswith(re.search(r"^commit: (\w{7,})$", said, re.MULTILINE)[1])
        assert "backends: cuda cpu\n" in said


def test_each_library_has_its_notice_and_pgstore_has_no_licence(built):
    notice = (built.tree / "NOTICE").read_text()
    assert "has not chosen a licence" in notice
    texts = list(built.tree.glob("share/doc/pgstore/notices/*.txt"))
    assert {"cJSON", "libevent", "OpenSSL", "CUDA"} < {text.stem for text in texts}
    for text in texts:
        assert text.stem in notice and re.search("copyright", text.read_text(), re.IGNORECASE)
    assert "LESSER GENERAL PUBLIC" in texts[0].with_name("glibc.txt").read_text()
    assert "not chosen a licence" in output("dpkg-deb", "--field", built.deb, "Description")
    assert "None chosen" in output("rpm", "--query", "--package", "--qf=%{license}", built.rpm)


def test_the_manual_comes_whole(built):
    folder = built.tree / "share/doc/pgstore"
    for page in markdown.all_pages():
        assert not markdown.broken_links(folder / page.relative_to(ROOT)), page


def test_the_tarball_runs_in_a_root_that_holds_only_glibc(net_cluster, built, bare_root):
    shutil.copytree(built.tree, bare_root / "any folder", symlinks=True)
    programs = Path("/any folder/bin")
    assert_passed(call_in(net_cluster, bare_root, programs / "pgctl", *CHECK, "--out", "/tmp/out"))

    job = (programs / "pgstored", "--version")
    watched = call_in(net_cluster, bare_root, programs / "pgworker", "--job", "x", "--", *job)
    assert watched.status == 0 and watched.stdout.startswith("pgstored "), watched
    assert "cannot be seen" not in watched.stderr


def test_the_tarball_runs_through_a_link(cluster, built):
    link = cluster.folder / "pgctl"
    link.symlink_to(built.tree / "bin/pgctl")
    assert_passed(cluster.call(link, *CHECK))


def test_the_rpm_installs_the_same_programs(net_cluster, built, bare_root):
    output("rpm", "--root", bare_root, "--install", "--nodeps", "--noscripts", built.rpm)
    assert digests(bare_root / "usr") == digests(built.tree)
    assert_passed(call_in(net_cluster, bare_root, "/usr/bin/pgctl", *CHECK, "--no-save"))


@pytest.mark.parametrize(
    ("package", "script", "argument", "action"),
    [
        ("deb", "postinst", "configure", "try-restart"),
        ("deb", "prerm", "remove", "disable"),
        ("deb", "prerm", "upgrade", None),
        ("rpm", "postin", "2", "try-restart"),
        ("rpm", "preun", "0", "disable"),
        ("rpm", "preun", "1", None),
    ],
)
def test_services_restart_on_an_upgrade_and_end_only_on_removal(
    net_cluster, built, package, script, argument, action
):
    if package == "deb":
        text = output("dpkg-deb", "--info", built.deb, script)
    else:
        text = output("rpm", "--query", "--package", f"--qf=%{{{script}}}", built.rpm)
    scene = """
        mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/system || exit
        systemctl() { echo "$@"; }
    """
    ran = net_cluster.call("unshare", "--mount", "sh", "-c", scene + text, "-", argument)
    assert ran.status == 0, ran
    about_the_daemon = [line.split()[0] for line in ran.stdout.splitlines() if "pgstored" in line]
    assert about_the_daemon == ([action] if action else [])


def test_the_deb_installs_the_same_programs(net_cluster, built):
    # dpkg really installs it, into overlays that end with the namespace.
    script = """
        set -e
        mkdir layers && mount -t tmpfs tmpfs layers && mount -t tmpfs tmpfs /run
        for folder in etc usr var; do
            mkdir layers/$folder layers/$folder.work
            mount -t overlay overlay /$folder \
                -o lowerdir=/$folder,upperdir=layers/$folder,workdir=layers/$folder.work
        done
        dpkg --no-triggers --path-include '/usr/share/*' --install "$1" >&2
        man --where pgctl-run pgstored pgworker >&2
        shift
        /usr/bin/pgctl "$@"
        dpkg --no-triggers --purge pgstore >&2
        test ! -e /usr/lib/pgstore
    """
    assert_passed(
        net_cluster.call("unshare", "--mount", "sh", "-c", script, "-", built.deb, *CHECK)
    )
    output("dpkg-deb", "--extract", built.deb, net_cluster.folder / "deb")
    prefix = net_cluster.folder / "deb/usr"
    assert digests(prefix) == digests(built.tree)
    assert (
        "ExecStart=/usr/bin/pgstored "
        in (prefix / "lib/systemd/system/pgstored.service").read_text()
    )
    for name in ("pgstore-check.sbatch", "pgstore-hook", "kubernetes.yaml", "Containerfile"):
        assert (prefix / "share/pgstore" / name).is_file()
    assert (prefix / "share/bash-completion/completions/pgctl").is_file()
