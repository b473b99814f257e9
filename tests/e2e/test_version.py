"""--version, of all three programs."""

import re
import shutil

import pytest
from harness import BUILD, ROOT


@pytest.mark.parametrize("command", ["pgstored", "pgworker", "pgctl", "pgctl run"])
def test_the_version_comes_first_and_then_the_commit(cluster, command):
    program, *arguments = command.split()
    first, *rest = cluster.call(BUILD / program, *arguments, "--version").stdout.splitlines()
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+", first)
    commit = dict(line.split(": ") for line in rest).get("commit")
    if shutil.which("git") and (ROOT / ".git").exists():
        # HEAD may have moved on since the build.
        commit = commit.removesuffix("-dirty")
        kind = cluster.call("git", f"--git-dir={ROOT / '.git'}", "cat-file", "-t", commit)
        assert kind.stdout == "commit\n", kind
    else:
        assert commit is None


@pytest.mark.parametrize("program", ["pgstored", "pgworker", "pgctl"])
def test_the_backends_of_the_worker_come_last(cluster, program):
    has_cuda = b"ncclCommInitRank" in (BUILD / "pgworker").read_bytes()
    last = cluster.call(BUILD / program, "--version").stdout.splitlines()[-1]
    assert last == ("backends: cuda cpu" if has_cuda else "backends: cpu")
