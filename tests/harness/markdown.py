"""The code blocks, links and anchors of the project's Markdown, as GitHub reads them."""

import re
import subprocess
import textwrap

from harness.process import ROOT

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def all_pages():
    return [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language=None):
    found = _BLOCK.findall(page.read_text())
    return [textwrap.dedent(text) for _, named, text in found if language in (None, named)]


def _is_complete(script):
    """Of a here-document without its end, bash only warns."""
    parsed = subprocess.run(["bash", "-n"], input=script, capture_output=True, text=True)
    return not (parsed.returncode or parsed.stderr or script.endswith("\\\n"))


def commands(page):
    """Those of its sh blocks, each with all of its lines."""
    found = []
    for block in blocks(page, "sh"):
        script = ""
        for line in block.splitlines(keepends=True):
            if script or line.strip()[:1] not in ("", "#"):
                script += line
            if script and _is_complete(script):
                found.append(script.strip())
                script = ""
        assert not script, f"{page} has no valid shell command in: {script}"
    return found


def _prose(page):
    return _BLOCK.sub("", page.read_text())


def links(page):
    text = re.sub(r"`[^`\n]*`", "code", _prose(page))
    return re.findall(r"\]\(([^)\s]+)\)", text) + re.findall(r'(?:src|href)="([^"]+)"', text)


def anchors(page):
    found = set()
    for heading in re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE):
        text = re.sub(r"\]\([^)]*\)", "", heading).lower()
        first = anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    broken = []
    for link in links(page):
        if re.match("https?://", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def table_rows(page):
    lines = (line for line in _prose(page).splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]
