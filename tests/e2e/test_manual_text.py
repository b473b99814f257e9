"""What the manual names exists: pages, anchors, flags, kinds of finding and alerts."""

import functools
import re
import subprocess

import pytest
from harness import BUILD, ROOT, markdown

PAGES = pytest.mark.parametrize(
    "page", markdown.all_pages(), ids=lambda page: str(page.relative_to(ROOT))
)
# Up to what ends a command in a shell, the `--` before a wrapped one, or a synopsis's next column.
INVOCATION = re.compile(r"(?<![\w.-])(pgctl [a-z]+|pgworker|pgstored)((?: (?!-- |#|[|;&])\S+)*)")


@functools.cache
def help_of(command):
    program, *words = command.split()
    shown = subprocess.run([BUILD / program, *words, "--help"], capture_output=True, text=True)
    assert shown.returncode == 0, f"there is no command {command}"
    return shown.stdout


def flags_used(block):
    """Pairs of a command and a flag. What is quoted or substituted belongs to another program."""
    text = re.sub(r"\s*\\\n\s*", " ", block)
    text = re.sub(r"""(?<=[ =])('[^'\n]*'|"[^"\n]*")|[<$]\((?!pg)[^)\n]*\)""", "VALUE", text)
    for command, arguments in INVOCATION.findall(re.sub(r"(?<=\S) +(?=-)", " ", text)):
        for flag in re.findall(r"(?<![^ \[|])(--[a-z][\w-]*|-[a-zA-Z]\b)", arguments):
            yield command, flag


@PAGES
def test_links_and_anchors_resolve(page):
    assert not markdown.broken_links(page)


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in markdown.links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) <= linked


def test_flags_are_told_from_those_of_other_programs():
    block = (
        "pgctl watch --launcher 'srun -N 2' \\\n  --out=x -- torchrun --nnodes 2\n"
        "srun --mpi=none bin/pgworker [--once] @<(sinfo -N) | jq -r .  # or --other\n"
    )
    assert list(flags_used(block)) == [
        ("pgctl watch", "--launcher"),
        ("pgctl watch", "--out"),
        ("pgworker", "--once"),
    ]


@PAGES
def test_flags_in_code_blocks_exist(page):
    used = {pair for block in markdown.blocks(page) for pair in flags_used(block)}
    missing = [
        (command, flag)
        for command, flag in sorted(used)
        if flag not in ("--help", "--version")
        and not re.search(rf"^  (-., )?{flag}(?![\w-])", help_of(command), re.MULTILINE)
    ]
    assert not missing


def test_every_kind_of_finding_has_its_advice_and_the_right_word_on_draining():
    source = (ROOT / "proto/model/finding.c").read_text()
    kinds = re.findall(r'\[FINDING_\w+\] = \{"(\w+)"([^}]*)\}', source)
    assert len(kinds) == source.count("[FINDING_") > 0
    expected = [
        (f"`{name}`", "If excluded" if "may_exclude" in rest else "No") for name, rest in kinds
    ]
    rows = [row for row in markdown.table_rows(ROOT / "docs/findings.md") if row[0] != "Kind"]
    assert sorted((kind, drain) for kind, _, drain, _ in rows) == sorted(expected)
    assert all(meaning and action for _, meaning, _, action in rows)


def test_every_alert_is_explained():
    alerts = re.findall(r"- alert: (\w+)", (ROOT / "configs/alerts.yaml").read_text())
    listed = [row[0].strip("`") for row in markdown.table_rows(ROOT / "docs/nightly.md")]
    assert sorted(name for name in listed if name.startswith("Pgstore")) == sorted(alerts)
