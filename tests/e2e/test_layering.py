"""The shape of the code: who may use whom, read from the sources and from the build's objects."""

import ctypes
import json
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest
from harness import BUILD, ROOT

TREES = ("proto", "daemon", "worker", "tools/pgctl")

# Each layer of a tree, lowest first, and the layers of that tree which it may include. The programs
# may also include proto. A layer is a folder, or a .c and .h pair; "." is the tree's other files.
LAYERS = {
    "proto": {
        "util": "",
        "plan/collective": "util",
        "plan": "util plan/collective",
        "board": "plan/collective",
        "model": "util plan/collective plan",
        "wire": "util plan/collective plan model",
        "report": "util plan/collective plan model",
    },
    "daemon": {
        "analysis": "",
        "rules": "analysis",
        "strategy": "analysis rules",
        "watch": "analysis",
        "fleet": "",
        "run": "analysis rules strategy watch",
        "db": "fleet run",
        "store": "",
        "serve": "store",
        ".": "analysis rules strategy run db store serve",
    },
    "worker": {
        "plugin": "",
        "backend": "",
        "host": "backend",
        "pg": "backend",
        "probes": "backend host pg",
        "rank": "backend host probes",
        "inventory": "backend host rank",
        "monitor": "backend host rank",
        "agent": "host rank",  # it must answer when a GPU hangs
        "watch": "backend host rank agent",
        ".": "backend rank inventory monitor agent watch",
    },
    "tools/pgctl": {
        "interrupt": "",
        "client": "interrupt",
        "cli": "",
        "lookup": "client",
        "output": "lookup",
        "launch": "client interrupt",
        "slurm": "interrupt launch",
        "save": "lookup output launch",
        "run": "cli interrupt lookup output launch slurm save",
        "cmd": "cli client interrupt lookup output launch slurm save run",
        "main": "cli launch cmd",
    },
}

# Folders that belong to the layer that they are in.
SUBFOLDERS = {
    "proto/plan/hostfile",
    "proto/plan/probes",
    "proto/plan/topology",
    "daemon/rules/preflight",
    "worker/backend/cpu",
    "worker/backend/cuda",
    "worker/probes/gpu",
    "worker/probes/process_group",
}

WITHOUT_IO = (
    "proto/model",
    "daemon/watch",
    "daemon/fleet",
    "daemon/analysis",
    "daemon/rules",
    "daemon/strategy",
    "daemon/store",
)

# What those may take from libraries, directly or through other files of ours.
COMPUTES_ONLY = re.compile(
    r"(__)?(isoc\d+_)?(cJSON_\w+|str\w+|mem(chr|rchr|cmp|cpy|mem|move|set)|bcmp|v?(sn|as)printf"
    r"|sscanf|[mc]alloc|realloc(array)?|free|qsort(_r)?|bsearch|fnmatch|ctype_\w+|to(lower|upper)"
    r"|errno_location|assert_fail|abort|xpg_strerror_r|l*abs|l*roundf?|ceil|floor|trunc|f(abs|max|min)"
    r"|copysign|fmod|sqrt|cbrt|hypot|pow|exp(2|m1)?|log(2|10|1p)?|erfc?|[lt]gamma"
    r"|inet_(pton|ntop)|crypto_generichash|sodium_(base64\w+|bin2base64))(_chk)?"
)
# Out of memory, the first says so; the second seeds its hash.
TRUSTED_FILES = {"proto/util/base.c", "proto/util/map.c"}
# These only compute, though other functions in their files do not.
TRUSTED_FUNCTIONS = {"address_format", "clock_parse"}

FROM_THE_COMPILER = re.compile(r"__(a|ub|t)san_|__(sanitizer|gcov|stack_chk)_|_GLOBAL_OFFSET_|\.")


@cache
def sources():
    return {
        str(path.relative_to(ROOT)): path.read_text()
        for top in TREES
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".c", ".h", ".cu", ".cuh")
    }


def tree_of(source):
    return next((tree for tree in TREES if source.startswith(f"{tree}/")), None)


def layer_of(source):
    """None if the table does not know its folder."""
    path, tree = Path(source), tree_of(source)
    if not tree:
        return None
    folder = path.parent.parent if str(path.parent) in SUBFOLDERS else path.parent
    names = (str(place.relative_to(tree)) for place in (path.with_suffix(""), folder))
    return next((name for name in names if name in LAYERS[tree]), None)


def may_include(source, header):
    tree, layer = tree_of(source), layer_of(source)
    if tree_of(header) != tree:
        return tree_of(header) == "proto"
    return layer_of(header) in (layer, *LAYERS[tree][layer].split())


@dataclass
class Symbols:
    functions: set = field(default_factory=set)
    data: set = field(default_factory=set)
    needed: set = field(default_factory=set)


@cache
def objects():
    """The symbols of each source. A build folder may also hold objects whose source is gone."""
    found = defaultdict(Symbols)
    for command in json.loads((BUILD / "compile_commands.json").read_text()):
        path = (BUILD / command["file"]).resolve()
        source = str(path.relative_to(ROOT)) if path.is_relative_to(ROOT) else None
        if source not in sources():
            continue
        symbols = found[source]
        listing = subprocess.check_output(["nm", "-gP", BUILD / command["output"]], text=True)
        for name, kind, *_ in map(str.split, listing.splitlines()):
            if not FROM_THE_COMPILER.match(name):
                {"T": symbols.functions, "U": symbols.needed}.get(kind, symbols.data).add(name)
    assert found, f"{BUILD} was not built from {ROOT}"
    return dict(found)


@cache
def definer(name, tree):
    """The source that gives a program of that tree the symbol; None for a library's."""
    for source, symbols in objects().items():
        if tree_of(source) in (tree, "proto") and (
            name in symbols.functions or name in symbols.data
        ):
            return source
    return None


def needs(source):
    return [(name, definer(name, tree_of(source))) for name in objects()[source].needed]


def reachable(starts, neighbours):
    seen, pending = set(), list(starts)
    while pending:
        fresh = set(neighbours(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen


def compiled_in(folder):
    found = {source for source in objects() if source.startswith(f"{folder}/")}
    assert found, f"nothing is built from {folder}"
    return found


def test_the_table_lets_a_layer_use_only_lower_ones():
    for layers in LAYERS.values():
        for height, (layer, used) in enumerate(layers.items()):
            assert set(used.split()) <= set(list(layers)[:height]), layer


def test_every_folder_is_in_the_table():
    assert {str(Path(source).parent) for source in sources() if not layer_of(source)} == set()


def test_includes_follow_the_table():
    wrong = [
        f"{source} includes {header}"
        for source, text in sources().items()
        for header in re.findall(r'^\s*#\s*include ["<](.+?)[">]', text, re.M)
        if layer_of(source)
        and (header in sources() or f'"{header}"' in text)
        and not may_include(source, header)
    ]
    assert not wrong, "\n".join(wrong)


def test_no_files_call_each_other():
    """A table of operations is data, so calling through one makes no cycle."""

    def called(source):
        return {
            other for name, other in needs(source) if other and name in objects()[other].functions
        }

    below = {source: reachable([source], called) for source in objects()}
    cycles = {" ".join(sorted(b for b in below[a] if a in below[b])) for a in below} - {""}
    assert not cycles, "\n".join(cycles)


def test_no_two_structs_share_a_name():
    places = defaultdict(list)
    for source, text in sources().items():
        for name in re.findall(r"^(?:\w+ )*struct (\w+) \{", text, re.M):
            places[name].append(source)
    shared = [f"{name}: {' '.join(found)}" for name, found in places.items() if len(found) > 1]
    assert places and not shared, "\n".join(shared)


@pytest.mark.parametrize("folder", WITHOUT_IO)
def test_the_core_does_no_io_and_reads_no_clock(folder):
    def used(source):
        others = {other for name, other in needs(source) if name not in TRUSTED_FUNCTIONS}
        return others - TRUSTED_FILES - {None}

    own = compiled_in(folder)
    wrong = [
        f"{source} uses {name}"
        for source in own | reachable(own, used)
        for name, other in needs(source)
        if not other and not COMPUTES_ONLY.fullmatch(name)
    ]
    assert not wrong, "\n".join(sorted(wrong))


def test_the_board_needs_only_libc_and_never_aborts():
    """It is meant to run inside other people's jobs."""
    libc, own = ctypes.CDLL("libc.so.6"), [*compiled_in("proto/board"), "proto/plan/collective.c"]
    fatal = re.compile(r"abort|(quick_|_)?[eE]xit|__assert\w*|raise|kill|v?errx?|error")
    wrong = [
        f"{source} uses {name}"
        for source in own
        for name, other in needs(source)
        if other not in own and (other or not hasattr(libc, name) or fatal.fullmatch(name))
    ]
    assert not wrong, "\n".join(wrong)
