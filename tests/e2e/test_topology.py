"""Where a run's topology comes from, and what it says of the hosts that one lacks."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest
from harness import BUILD, ROOT, findings, wait_until
from harness.slurm import has_slurm, start_slurm

TREE = """\
SwitchName=spine Switches=leaf[1-2]
SwitchName=leaf1 Nodes=NODE1.example.org
SwitchName=leaf2 Nodes=node[2-3]
"""
SOAK = [{"probe": "soak", "duration": "1h", "bytes": "4K"}]


def write(cluster, name, text, encoding="utf-8"):
    (cluster.folder / name).write_bytes(text.encode(encoding))
    return name


def lacking(outcome):
    """The severity and the hosts of the finding about them, if there is one."""
    assert outcome.status == 0, outcome
    found = [f for f in findings(outcome.json, "config") if f.get("cause") == "topology"]
    assert all(f["scope"] == "job" and not f["hosts"] for f in found)
    assert outcome.json["exclude"] == outcome.json["avoid"] == ""
    return [(f["severity"], f["evidence"].split()[-1]) for f in found]


def saved_groups(state):
    """Those of the one run in a state folder, once it has started."""

    def members():
        for path in state.rglob("pgstore.db"):
            with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
                return database.execute("SELECT lineup FROM runs").fetchone()[0]

    return json.loads(wait_until(members, "the run's members"))["topology"]["groups"]


def stand_in_scontrol(cluster, script):
    """The variables of a Slurm job in which scontrol is this script."""
    folder = cluster.folder / "bin"
    folder.mkdir(exist_ok=True)
    (folder / "scontrol").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "scontrol").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_JOB_ID": 7}


def test_pgctl_shows_a_file_as_windows_saves_it_and_from_a_pipe(cluster):
    name = write(cluster, "saved", TREE.replace("\n", "\r\n"), "utf-16")
    shown = cluster.pgctl("topology", name, "--json").json
    assert (shown["switches"], shown["hosts"]) == ([2, 1], 3)
    assert [group.get("parent") for group in shown["groups"]] == ["spine", "spine", None]
    piped = cluster.call("bash", "-c", f"{BUILD}/pgctl topology <(cat {name})")
    assert "2 in tier 0, 1 in tier 1" in piped.stdout and "node[2-3]" in piped.stdout


def test_a_file_that_was_pasted_and_joined_reads_as_a_clean_one(cluster):
    pasted = TREE.replace("\n", "\n\ufeff").replace(" ", "\u00a0")
    clean = cluster.pgctl("topology", write(cluster, "clean", TREE), "--json").json
    assert cluster.pgctl("topology", write(cluster, "pasted", pasted), "--json").json == clean


def test_pgctl_counts_adapters_and_uplinks(cluster):
    shown = cluster.pgctl("topology", ROOT / "tests/fuzz/topologies/ibnetdiscover.txt", "--json")
    counts = {key: value for key, value in shown.json.items() if key != "groups"}
    assert counts == {
        "switches": [3, 1],
        "blocks": 0,
        "hosts": 2,
        "adapters": 4,
        "unnamed_adapters": 1,
        "links": 9,
        "hosts_by_leaves": {"1": 1, "2": 1},
        "leaves_by_uplinks": {"1": 1, "2": 2},
    }


def test_a_bad_file_stops_everything_before_it_starts(cluster):
    (cluster.folder / "etc").mkdir()
    write(cluster, "etc/racks.conf", "# racks\nSwitchName=leaf3 Nodes=node[4-\x1b[2J\n")
    name = write(cluster, "etc/topology.conf", TREE + "Include racks.conf\n")
    for outcome in (
        cluster.pgctl("run", "--launcher", "touch launched;", "--topology", name),
        cluster.pgctl("bench", "all_reduce", "--launcher", "touch launched;", "--topology", name),
        cluster.call(BUILD / "pgstored", "--listen", "127.0.0.1:0", "--topology", name),
    ):
        assert outcome.status == 2, outcome
        assert "etc/topology.conf, line 4: etc/racks.conf, line 2: " in outcome.stderr
        assert "\x1b" not in outcome.stderr
    assert not (cluster.folder / "launched").exists()

    write(cluster, "etc/racks.conf", "Include racks.conf\n")
    assert "more than 16 files deep" in cluster.pgctl("topology", name).stderr


def test_a_runs_own_comes_before_the_daemons_and_that_before_slurms(cluster):
    job = stand_in_scontrol(cluster, "echo SwitchName=s Level=0 LinkSpeed=1 Nodes=node1")
    cluster.start_daemon("--topology", write(cluster, "daemons", TREE))
    cluster.start(4)
    own = write(cluster, "own", "BlockName=rack Nodes=node[2-9]\n")
    assert lacking(cluster.run("mapping", env=job)) == [("warn", "node4")]
    assert lacking(cluster.run("mapping", "--topology", own, env=job)) == [("warn", "node1")]
    assert lacking(cluster.run("mapping", "--topology", "none", env=job)) == []


def test_slurms_comes_from_scontrol_or_else_from_the_workers(cluster):
    cluster.start_daemon()
    address = {"SLURM_TOPOLOGY_ADDR": "top.s1.node1"}
    address["SLURM_TOPOLOGY_ADDR_PATTERN"] = "switch.switch.node"
    cluster.start_worker("node1", env=address)
    cluster.start_worker("node2")
    cluster.wait_for_workers(2)
    answer = "echo SwitchName=s Level=0 LinkSpeed=1 Nodes=node2"
    for script, lacks in (
        (answer, "node1"),
        (f"{answer}; exit 1", "node2"),
        (f"{answer}; exec sleep 600", "node2"),
        ("echo No topology information available", "node2"),
    ):
        outcome = cluster.run("mapping", env=stand_in_scontrol(cluster, script))
        assert lacking(outcome) == [("note", lacks)], script
    assert lacking(cluster.run("mapping", "--topology", "none")) == []


def test_a_run_keeps_its_topology_when_the_daemon_restarts_without_it(cluster):
    cluster.start_daemon("--topology", write(cluster, "tree", TREE.replace("2-3", "8-9")))
    cluster.start(2)
    pgctl = cluster.start_pgctl("run", cluster.plan(SOAK), "--json")
    run = pgctl.expect(r"^pgctl: run (\S+)\n")[1]
    saved_groups(cluster.state)
    cluster.daemon.signal(signal.SIGKILL)
    cluster.daemon.wait()
    cluster.start_daemon()
    assert cluster.pgctl("cancel", run).status == 0
    pgctl.wait()
    [finding] = findings(json.loads(pgctl.stdout), "config")
    assert (finding["severity"], finding["evidence"].split()[-1]) == ("warn", "node2")


@pytest.mark.slow
@pytest.mark.skipif(not has_slurm(), reason="no Slurm")
def test_a_real_slurm_gives_the_same_tree_every_way(net_cluster):
    cluster, hosts = net_cluster, net_cluster.use_network(2)
    (cluster.folder / "slurm").mkdir()
    leaves = "SwitchName=sw.1.1 Nodes=node1\nSwitchName=sw.1.2 Nodes=node2\n"
    spines = "".join(f"SwitchName=sw.2.{number} Switches=sw.1.[1-2]\n" for number in (1, 2))
    write(cluster, "slurm/topology.conf", leaves + spines)
    start_slurm(cluster, hosts, "TopologyPlugin=topology/tree")
    tree = [
        {"name": "sw.1.1", "parent": 2, "hosts": "node1"},
        {"name": "sw.1.2", "parent": 2, "hosts": "node2"},
        {"name": "sw.2.[1-2]", "switches": 2},
    ]
    flags = ["--backend", "cpu", "--listen", cluster.network.head.address]
    without_variables = "srun -N2 env -u SLURM_TOPOLOGY_ADDR"
    without_scontrol = "sh -c 'exec srun -N2 \"$@\"' -"
    for launcher in (without_variables, without_scontrol):
        pgctl = cluster.start_pgctl("run", cluster.plan(SOAK), "--launcher", launcher, *flags)
        pgctl.expect(r"soak \(step 1")
        assert saved_groups(cluster.folder / "tmp") == tree, launcher
        pgctl.signal(signal.SIGINT)
        pgctl.wait()

    check = f"{cluster.plan(SOAK)} --verbose --backend cpu --listen {hosts[0].address}"
    script = ROOT / "configs/pgstore-check.sbatch"
    job = cluster.call(
        "sbatch", "--parsable", "-N2", "--output=job.log", script, env={"PGSTORE_CHECK": check}
    )
    log = cluster.folder / "job.log"
    wait_until(lambda: log.exists() and "soak (step 1" in log.read_text(), "the job's check")
    assert saved_groups(cluster.folder / "tmp") == tree
    cluster.call("scancel", job.stdout.strip())
    wait_until(lambda: not cluster.call("squeue", "-h").stdout, "an empty queue", timeout=60)


def test_an_included_pipe_is_refused_and_not_waited_for(cluster):
    os.mkfifo(cluster.folder / "racks.conf")
    outcome = cluster.pgctl("topology", write(cluster, "topology.conf", "Include racks.conf\n"))
    assert outcome.status == 2 and "racks.conf is not a regular file" in outcome.stderr, outcome
