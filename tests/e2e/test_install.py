"""What a user gets from a clone: the quickstart, meson install, manual pages and completion."""

import re
import shutil

import pytest
from harness import BUILD, ROOT, output

PROGRAMS = ("pgctl", "pgstored", "pgworker")
LOCAL_CHECK = ("run", "check", "--local", "--backend", "cpu", "--ranks", "2", "--json")


def complete(*words):
    script = """
        source "$1" && shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _pgstore "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    completion = ROOT / "configs" / "completion.bash"
    return output("bash", "-c", script, "-", completion, BUILD / words[0], *words[1:]).split()


@pytest.fixture
def clone(tmp_path):
    output("git", "clone", "--quiet", ROOT.as_uri(), tmp_path / "clone")
    return tmp_path / "clone"


def test_completion_offers_commands_plans_options_and_values():
    assert complete("pgctl", "ru") == ["run", "runs"]
    assert complete("pgctl", "run", "process") == ["process-group"]
    assert complete("pgctl", "run", "--sha") == ["--share-gpu"]
    assert complete("pgworker", "--backend", "c") == ["cpu", "cuda"]


def test_every_command_has_a_manual_page_with_all_its_options():
    commands = [["pgctl", name] for name in complete("pgctl", "")]
    assert ["pgctl", "run"] in commands
    for program, *command in [*commands, *([name] for name in PROGRAMS)]:
        page = (BUILD / "docs" / f"{'-'.join([program, *command])}.1").read_text()
        help_text = output(BUILD / program, *command, "--help")
        for option in re.findall(r"^  (?:-., )?(--[\w-]+)", help_text, re.MULTILINE):
            assert option.replace("-", r"\-") in page


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_clone_runs_the_quickstart_and_installs_without_needing_the_checkout(cluster, clone):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    started = cluster.call(clone / "tools" / "quickstart", env=hidden, timeout=900)
    assert started.status == 0, started
    assert "no GPU: checking 4 ranks of the cpu backend" in started.stderr

    prefix = cluster.folder / "installed" / "usr" / "local"
    output("meson", "install", "-C", clone / "build", "--destdir", cluster.folder / "installed")
    shutil.rmtree(clone)
    checked = cluster.call(prefix / "bin" / "pgctl", *LOCAL_CHECK)
    assert checked.status == 0, checked
    assert checked.json["world_size"] == 2
