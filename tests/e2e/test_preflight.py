"""Faults that are found before NCCL starts, on hosts made of namespaces and stand-in libraries."""

import hashlib
import os
from pathlib import Path

import pytest
from harness import findings, step
from harness.faults import beyond_noise
from harness.machines import use_standin_nvml
from harness.preflight import AS_CUDA, THEN_MAPPING, add_interface, only_finding, start
from harness.process import BUILD
from harness.standins import after, build_nccl, build_nvml, rdma_script


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A folder with NVML and NCCL 2.28.9, and in its `old` NCCL 2.27.3."""
    folder = tmp_path_factory.mktemp("libraries")
    build_nvml(folder)
    build_nccl(folder, 22809)
    build_nccl(folder / "old", 22703)
    return folder


@pytest.fixture(autouse=True)
def stand_in(cluster, libraries):
    use_standin_nvml(cluster, libraries)


def test_what_may_rightly_differ_is_no_finding(net_cluster, libraries, tmp_path):
    hosts = net_cluster.use_network(3)
    add_interface(hosts[1], "docker0", "172.17.0.1/16")
    elsewhere = build_nccl(tmp_path / "elsewhere", 22809)
    own = {"NCCL_DEBUG": "WARN", "NCCL_SOCKET_IFNAME": "eth", "NCCL_P2P_DISABLE": "0"}
    start(net_cluster, 3, ranks=2, node1={"env": own}, node3={"flags": ["--nccl", elsewhere]})
    result = net_cluster.run([AS_CUDA]).json
    assert (result["verdict"], result["findings"]) == ("pass", [])
    summary = {
        f["property"]: (f["value"], f["hosts"]) for f in step(result, "preflight")["figures"]
    }
    assert summary["NCCL"] == ("2.28.9", "node[1-3]")
    assert summary["interface"] == ("eth0", "node[1-3]")


def test_two_ranks_on_one_gpu(cluster):
    start(cluster, 2, ranks=2, node2={"env": {"CUDA_VISIBLE_DEVICES": "1"}})
    result = cluster.run(THEN_MAPPING).json
    found = only_finding(result, "duplicate_gpu", "fail", ["node2"])
    assert (found["ranks"], found["scope"], result["exclude"]) == ([2, 3], "job", "")
    assert "00000002-0000-0000-0000-000000000001" in found["evidence"]
    assert "rank 3 has CUDA_VISIBLE_DEVICES=1" in found["evidence"]
    assert found["endpoints"][0]["pci"] == "00000000:1b:00.0"
    assert step(result, "mapping")["verdict"] == "pass"
    assert cluster.run("preflight").json["verdict"] == "pass", "cpu ranks use no GPU"


def test_ranks_may_share_a_gpu_when_asked(cluster):
    start(cluster, 1, ranks=4, every={"flags": ["--share-gpu"]})
    assert cluster.run([AS_CUDA]).json["findings"] == []


@pytest.mark.parametrize(("bound", "verdict"), [("01", "pass"), ("00", "fail")])
def test_slurm_binds_one_gpu_to_each_task(cluster, bound, verdict):
    cluster.start_daemon()
    for task, gpu in enumerate(bound):
        slurm = {"SLURM_PROCID": task, "SLURM_LOCALID": task, "SLURM_STEP_NUM_TASKS": 2}
        cluster.start_worker("node1", env=slurm | {"CUDA_VISIBLE_DEVICES": gpu})
    cluster.wait_for_workers(2)
    result = cluster.run([AS_CUDA], "--out", "out").json
    assert result["verdict"] == verdict
    assert len(findings(result, "duplicate_gpu")) == (verdict == "fail")
    rows = (cluster.folder / "out" / "preflight_gpus.csv").read_text().splitlines()
    assert [row.split(",")[2] for row in rows] == ["ordinal", "0", "0"]


def test_a_host_lacks_the_chosen_interface(net_cluster):
    hosts = net_cluster.use_network(3)
    for host in hosts[:2]:
        host.run("ip", "link", "set", "eth0", "down", "name", "eth2")
        host.run("ip", "link", "set", "eth2", "up")
    start(net_cluster, 3, every={"env": {"NCCL_SOCKET_IFNAME": "eth2"}})
    result = net_cluster.run(THEN_MAPPING).json
    found = only_finding(result, "config", "fail", ["node3"])
    assert "NCCL_SOCKET_IFNAME=eth2 matches no running interface" in found["evidence"]
    assert "the host has eth0" in found["evidence"]
    assert "NCCL_SOCKET_IFNAME=eth2,eth0 works on all hosts" in found["advice"]
    assert step(result, "mapping")["verdict"] == "pass"


@pytest.mark.parametrize("address", ["169.254.77.2/24", None], ids=["IPv4", "IPv6"])
def test_the_default_interface_has_only_a_link_local_address(net_cluster, address):
    hosts = net_cluster.use_network(3)
    hosts[1].run("sysctl", "-qw", "net.ipv6.conf.default.accept_dad=0")
    add_interface(hosts[1], "ib0", address)
    start(net_cluster, 3)
    result = net_cluster.run([{"probe": "preflight", "connect_timeout": "1s"}]).json
    found = only_finding(result, "config", "fail", ["node2"])
    assert "ib0, with the link-local address" in found["evidence"]
    assert "peers cannot reach it" in found["evidence"]
    assert "NCCL_SOCKET_IFNAME=eth0 works on all hosts" in found["advice"]
    assert result["exclude"] == ""


def test_an_older_nccl_picks_an_interface_without_a_carrier(net_cluster, libraries):
    for number, host in enumerate(net_cluster.use_network(2), 1):
        add_interface(host, "ib0", f"10.88.0.{number}/24")
        host.run("ip", "link", "set", "peer-ib0", "down")
    start(net_cluster, 2)
    plan = [AS_CUDA | {"connect_timeout": "500ms"}]
    assert net_cluster.run(plan).json["findings"] == []

    old = ["--nccl", libraries / "old" / "libnccl.so.2", "--pool", "old"]
    for host in net_cluster.network.hosts:
        own_gpus = {"STANDIN_HOST": host.name[-1]}
        net_cluster.start_worker(f"old-{host.name}", *old, host=host, env=own_gpus)
    net_cluster.wait_for_workers(2, "--pool", "old")
    result = net_cluster.run(plan, "--pool", "old").json
    found = only_finding(result, "config", "fail", ["old-node1", "old-node2"])
    assert "ib0, with the address 10.88.0.1 and no carrier" in found["evidence"]
    assert "NCCL_SOCKET_IFNAME=eth0" in found["advice"]


def test_every_host_picks_an_interface_with_the_same_address(net_cluster):
    for host in net_cluster.use_network(2):
        add_interface(host, "ib0", "172.30.0.1/24")
    start(net_cluster, 2)
    result = net_cluster.run([{"probe": "preflight"}, {"probe": "mapping"}]).json
    assert step(result, "mapping")["verdict"] == "pass", "cpu ranks meet elsewhere"
    assert step(net_cluster.run(THEN_MAPPING).json, "mapping")["verdict"] == "skipped"
    found = only_finding(result, "config", "fail", [])
    assert "the caller has the same address" in found["evidence"]
    assert "NCCL_SOCKET_IFNAME=eth0" in found["advice"]


def test_one_cut_path_accuses_nobody_and_a_host_cut_from_all_is_broken(net_cluster):
    hosts = net_cluster.use_network(3)
    start(net_cluster, 3)
    plan = [{"probe": "preflight", "connect_timeout": "500ms"}]
    net_cluster.network.cut(hosts[0], hosts[2])
    (note,) = net_cluster.run(plan).json["findings"]
    assert (note["severity"], note["hosts"]) == ("note", [])
    assert "2 of 6 calls" in note["evidence"]

    net_cluster.network.cut(hosts[1], hosts[2])
    result = net_cluster.run(plan).json
    only_finding(result, "broken_host", "fail", ["node3"])
    assert result["exclude"] == "node3"


def test_a_firewall_on_every_host_ends_the_check_after_preflight(net_cluster):
    hosts = net_cluster.use_network(4)
    start(net_cluster, 4, ranks=2)
    for host in hosts:
        net_cluster.network.firewall(host, [22, net_cluster.daemon.port])
    result = net_cluster.run("check", timeout=60).json
    found = only_finding(result, "config", "fail", [])
    assert (found["scope"], found["cause"]) == ("job", "firewall")
    assert (result["exclude"], result["avoid"], result["untested"]) == ("", "", "node[1-4]")
    assert {later["verdict"] for later in result["steps"][1:]} == {"skipped"}


def test_a_firewall_on_one_host_does_not_drain_it(net_cluster):
    hosts = net_cluster.use_network(3)
    start(net_cluster, 3)
    net_cluster.network.firewall(hosts[1], [22, net_cluster.daemon.port])
    plan = [{"probe": "preflight", "connect_timeout": "1s"}, {"probe": "mapping"}]
    result = net_cluster.run(plan).json
    assert only_finding(result, "broken_host", "fail", ["node2"])["cause"] == "firewall"
    assert (result["exclude"], result["avoid"]) == ("", "node2")
    assert step(result, "mapping")["verdict"] == "pass"


def test_a_host_resolves_its_own_name_to_loopback(net_cluster):
    hosts = net_cluster.use_network(3)

    def named(name, address):
        table = net_cluster.folder / f"{name}.hosts"
        table.write_text(f"127.0.0.1 localhost\n{address}\t{name}.lan {name} # this host\n")
        return {"prefix": after(f"hostname {name}; mount --bind {table} /etc/hosts")}

    options = {host.name: named(host.name, host.address) for host in hosts}
    start(net_cluster, 3, **options | {"node2": named("node2", "127.0.1.1")})
    found = only_finding(net_cluster.run("preflight").json, "config", "warn", ["node2"])
    assert "node2 to 127.0.1.1" in found["evidence"]
    assert f"connects from {hosts[1].address}" in found["evidence"]


def test_one_of_four_hosts_loads_another_nccl(cluster, libraries):
    start(cluster, 4, node3={"env": {"LD_LIBRARY_PATH": f"{libraries}/old:{libraries}"}})
    found = only_finding(cluster.run("preflight").json, "config", "fail", ["node3"])
    assert f"2.27.3 ({libraries}/old/libnccl.so.2) on node3 (1 host)" in found["evidence"]
    assert "on node[1-2,4] (3 hosts)" in found["evidence"]


def test_two_hosts_that_differ_accuse_neither(cluster, libraries):
    old = libraries / "old" / "libnccl.so.2"
    start(cluster, 2, node2={"flags": ["--nccl", old]})
    result = cluster.run("preflight").json
    assert "no majority" in only_finding(result, "config", "fail", [])["evidence"]
    assert next(entry["nccl"] for entry in result["inventory"] if entry["host"] == "node2") == {
        "version": "2.27.3",
        "path": str(old),
        "sha256": hashlib.sha256(old.read_bytes()).hexdigest(),
    }


@pytest.mark.parametrize(
    ("name", "mapping"), [("NCCL_PROTO", "skipped"), ("NCCL_CROSS_NIC", "pass")]
)
def test_an_even_split_stops_the_run_only_if_it_would_stop_nccl(cluster, name, mapping):
    start(cluster, 2, node2={"env": {name: "1"}})
    result = cluster.run(THEN_MAPPING).json
    assert [found["hosts"] for found in findings(result)] == [[]]
    assert (step(result, "mapping")["verdict"], result["avoid"]) == (mapping, "")


def test_a_named_library_that_is_missing(cluster):
    start(cluster, 1, every={"flags": ["--nccl", "/nowhere/libnccl.so.2"]})
    found = only_finding(cluster.run("preflight").json, "config", "fail", ["node1"])
    assert "/nowhere/libnccl.so.2" in found["evidence"]


def test_the_settings_of_libfabric_and_its_plug_in_are_compared(cluster):
    odd = {"FI_PROVIDER": "tcp", "OFI_NCCL_PROTOCOL": "SENDRECV", "FI_TCP_IFACE": "eth1"}
    start(cluster, 3, every={"env": {"FI_PROVIDER": "efa"}}, node2={"env": odd})
    found = findings(cluster.run("preflight").json)
    assert sorted((f["evidence"].split()[0], f["severity"], *f["hosts"]) for f in found) == [
        ("FI_PROVIDER", "fail", "node2"),
        ("OFI_NCCL_PROTOCOL", "warn", "node2"),
    ]


def test_a_setting_from_a_file_differs_and_secrets_stay_home(cluster):
    settings = cluster.folder / "nccl.conf"
    settings.write_text("NCCL_PROTO=Simple\n")
    cluster.env |= {"NCCL_TELEMETRY_TOKEN": "hunter2", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    start(cluster, 3, node1={"env": {"NCCL_CONF_FILE": settings}})
    outcome = cluster.run("preflight", "--out", "out")
    found = only_finding(outcome.json, "config", "fail", ["node1"])
    assert "NCCL_PROTO is Simple on node1 (1 host), against unset" in found["evidence"]
    assert str(settings) in found["advice"]
    written = [*(cluster.folder / "out").rglob("*"), *cluster.state.rglob("*")]
    assert not [path for path in written if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_container_has_too_little_shared_memory(net_cluster):
    small = {"prefix": after("mount -t tmpfs -o size=64m none /dev/shm")}
    large = {"prefix": after("mount -t tmpfs -o size=1g none /dev/shm")}
    start(net_cluster, 2, ranks=2, node1=large, node2=small)
    found = only_finding(net_cluster.run("preflight").json, "config", "warn", ["node2"])
    assert "64 MiB free" in found["evidence"]
    assert "--shm-size" in found["advice"]


def without(capability):
    return ["setpriv", f"--bounding-set=-{capability}", f"--inh-caps=-{capability}"]


def holds_ipc_lock():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    everyone = Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]
    return everyone and int(status["CapEff"], 16) >> 14 & 1


@pytest.mark.parametrize(
    ("ports", "wrapper", "severity"),
    [
        pytest.param([], without("ipc_lock"), None, id="no port"),
        pytest.param([("DOWN", 10)], without("ipc_lock"), None, id="no port up"),
        pytest.param([("ACTIVE", 400)], without("ipc_lock"), "fail", id="user"),
        pytest.param([("ACTIVE", 400)], without("sys_admin"), None, id="container"),
        pytest.param([("ACTIVE", 400)], [], "warn", id="root"),
        pytest.param([("ACTIVE", 400)], ["unshare", "-Ur"], "fail", id="user namespace"),
    ],
)
def test_little_locked_memory_matters_with_rdma_where_it_binds(
    net_cluster, ports, wrapper, severity
):
    if not holds_ipc_lock():
        pytest.skip("needs CAP_IPC_LOCK outside any user namespace")
    prefix = [*after(f"ulimit -l 64\n{rdma_script(*ports)}"), *wrapper]
    start(net_cluster, 2, every={"prefix": prefix})
    result = net_cluster.run(THEN_MAPPING).json
    assert step(result, "mapping")["verdict"] == ("skipped" if severity == "fail" else "pass")
    if severity:
        assert "64 KiB" in only_finding(result, "config", severity, ["node1", "node2"])["evidence"]
    else:
        assert result["findings"] == []


def test_a_limit_on_open_files_is_held_against_the_socket_settings(cluster):
    def files(limits):
        return {"prefix": ["prlimit", f"--nofile={limits}"]}

    start(cluster, 3, every=files("1024:4096"), node2=files("1024:1024"))
    assert cluster.run([AS_CUDA]).json["findings"] == []
    sockets = {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "4"}
    result = cluster.run([{"probe": "preflight", "env": sockets}]).json
    found = only_finding(result, "config", "warn", ["node2"])
    assert (found["scope"], found["cause"], result["avoid"]) == ("job", "limit", "")
    assert "hard limit on open files is 1024" in found["evidence"]


def test_ranks_that_are_bound_to_fewer_cpus_than_they_are(cluster):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    one_cpu = ["taskset", "-c", str(cpus[0])]
    start(cluster, 2, ranks=4, node2={"prefix": one_cpu})
    cluster.start_worker("node3", prefix=one_cpu, env={"STANDIN_HOST": 3})
    cluster.wait_for_workers(3)
    found = only_finding(cluster.run("preflight").json, "config", "warn", ["node2"])
    assert (found["scope"], found["cause"]) == ("job", "cpu_binding")
    assert f"4 ranks are bound to 1 CPU core ({cpus[0]})" in found["evidence"]


def test_a_worker_with_too_few_files_is_not_taken_for_a_broken_host(cluster):
    # Whichever worker gets the watcher's socket holds one file more.
    start(cluster, 4, node3={"prefix": ["prlimit", "--nofile=15:15"], "flags": ["--no-watch"]})
    result = cluster.run("check", "--set", "collective.max_bytes=4K").json
    found = beyond_noise(result)
    assert {(f["scope"], f["cause"], *f["hosts"]) for f in found} == {("job", "limit", "node3")}
    assert result["exclude"] == ""
    assert not [f for f in result["findings"] if "cable" in f["advice"]]


def test_each_sick_gpu_and_odd_host_is_named_in_one_run(cluster):
    faults = [
        ("ECC", 2, "hardware", "fail", "uncorrected ECC errors since its last reset: 2"),
        ("REMAP_FAILED", 1, "hardware", "fail", "failed to remap"),
        ("REMAP_PENDING", 1, "hardware", "warn", "pending row remap"),
        ("THROTTLE", 0x44, "hardware", "warn", "throttled: hardware thermal slowdown"),
        ("PCIE", 8, "hardware", "warn", "x8, and could have x16"),
        ("NVLINKS", 10, "hardware", "fail", "10 NVLinks up, where others of its model have 12"),
        ("DRIVER", "570.1", "config", "warn", "driver is 570.1"),
        ("MODEL", "Stand-in 50", "config", "warn", "model is Stand-in 50"),
        ("GPUS", 3, "config", "warn", "number of GPUs is 3"),
    ]
    hosts = {f"node{number}": fault for number, fault in enumerate(faults, 1)}
    options = {host: {"env": {f"STANDIN_{f[0]}": f[1]}} for host, f in hosts.items()}
    start(cluster, len(hosts), ranks=2, **options)
    result = cluster.run([AS_CUDA]).json
    assert sorted(found["hosts"] for found in result["findings"]) == [[host] for host in hosts]
    for found in result["findings"]:
        _, _, kind, severity, evidence = hosts[found["hosts"][0]]
        assert (found["kind"], found["severity"]) == (kind, severity)
        assert evidence in found["evidence"]
        assert kind == "config" or [rank % 2 for rank in found["ranks"]] == [1]
    assert result["exclude"] == "node[1-2,6]"
    assert len({found["cause"] for found in result["findings"]}) == len(faults)


def test_an_nvlink_that_is_asleep_is_up(cluster):
    states = {"node1": 1, "node2": 2, "node3": 0}
    start(cluster, 3, ranks=2, **{h: {"env": {"STANDIN_LINK_STATE": s}} for h, s in states.items()})
    found = only_finding(cluster.run([AS_CUDA]).json, "hardware", "fail", ["node3"])
    assert "35 NVLinks up, where others of its model have 36" in found["evidence"]


def test_hosts_that_are_all_sick_in_different_ways_are_all_excluded(cluster):
    ecc, remap = {"STANDIN_ECC": 1}, {"STANDIN_REMAP_FAILED": 1}
    start(cluster, 2, ranks=2, node1={"env": ecc}, node2={"env": remap})
    assert cluster.run([AS_CUDA]).json["exclude"] == "node[1-2]"


def test_another_job_is_left_alone_unless_allowed(cluster):
    seen, unseen = {"STANDIN_JOB": os.getpid()}, {"STANDIN_USED_MIB": 30000}
    start(cluster, 3, ranks=2, node1={"env": seen}, node3={"env": unseen})
    result = cluster.run(THEN_MAPPING).json
    found = only_finding(result, "busy", "warn", ["node1", "node3"])
    assert found["ranks"] == [1, 5]
    assert f"process {os.getpid()}" in found["evidence"]
    assert (step(result, "mapping")["rows"], result["untested"]) == (4, "node[1,3]")
    assert (result["verdict"], result["avoid"], result["exclude"]) == ("warn", "node[1,3]", "")

    result = cluster.run(THEN_MAPPING, "--allow-busy").json
    assert (step(result, "mapping")["rows"], result["untested"]) == (6, "")
    assert result["avoid"] == ""


def test_a_run_with_every_gpu_busy_is_inconclusive(cluster):
    start(cluster, 2, every={"env": {"STANDIN_GPUS": 1, "STANDIN_JOB": os.getpid()}})
    outcome = cluster.run(THEN_MAPPING)
    result = outcome.json
    assert (outcome.status, result["verdict"]) == (3, "inconclusive")
    assert (result["avoid"], result["exclude"]) == ("node[1-2]", "")


def test_only_a_process_that_is_small_and_idle_is_no_job(cluster):
    unknown = 0
    cases = [
        ({"JOB_MIB": 6, "UTILIZATION": 90}, False),  # too small for the work to be its own
        ({"JOB_MIB": 520}, False),
        ({"JOB_MIB": 520, "UTILIZATION": 10}, True),
        ({"JOB_MIB": 520, "COMPUTE_MODE": 3}, True),
        ({"JOB_MIB": 4000}, True),
        ({"JOB_MIB": unknown, "USED_MIB": 520}, False),
        ({"JOB_MIB": unknown, "USED_MIB": 520, "UTILIZATION": 10}, True),
        ({"JOB_MIB": unknown, "USED_MIB": 4000}, True),
        ({"JOB": 0, "USED_MIB": 2000}, False),
        ({"JOB": 0, "USED_MIB": 60000}, True),
    ]
    idle = {"GPUS": 1, "JOB": os.getpid(), "UTILIZATION": 0}
    hosts = {f"node{number}": case for number, case in enumerate(cases, 1)}
    options = {
        host: {"env": {f"STANDIN_{name}": value for name, value in (idle | state).items()}}
        for host, (state, _) in hosts.items()
    }
    start(cluster, len(hosts), **options)
    busy = [host for host, (_, is_busy) in hosts.items() if is_busy]
    only_finding(cluster.run([AS_CUDA]).json, "busy", "warn", busy)


def test_an_mps_server_in_another_pid_namespace_is_no_job(cluster):
    (cluster.folder / "control").touch()
    mps = {"CUDA_MPS_PIPE_DIRECTORY": cluster.folder, "STANDIN_GPUS": 1, "STANDIN_JOB": 2**23}
    start(cluster, 2, node1={"env": mps | {"STANDIN_JOB_MIB": 60}}, node2={"env": mps})
    only_finding(cluster.run([AS_CUDA]).json, "busy", "warn", ["node2"])


def test_two_hosts_claim_one_rank_number(cluster):
    def torchrun(rank):
        return {"env": {"RANK": rank, "WORLD_SIZE": 3, "LOCAL_RANK": 0}}

    start(cluster, 3, node1=torchrun(0), node2=torchrun(1), node3=torchrun(1))
    found = only_finding(cluster.run("preflight").json, "config", "fail", ["node2", "node3"])
    assert "torchrun gave rank 1 to more than one worker" in found["evidence"]


@pytest.mark.slow
def test_a_driver_that_hangs_stops_neither_the_agent_nor_the_run(cluster):
    start(cluster, 3, node2={"env": {"STANDIN_HANG": 1}})
    result = cluster.run(THEN_MAPPING, "--timeout", "2s").json
    assert result["verdict"] == "fail"
    assert "asking the driver" in only_finding(result, "behind", "fail", ["node2"])["evidence"]
    assert step(result, "mapping")["verdict"] == "pass"
    assert {worker["state"] for worker in cluster.status()["workers"]} == {"idle"}


def test_a_limit_that_every_rank_meets_is_the_jobs(cluster):
    local = ["run", "mapping", "--json", "--local", *cluster.worker_flags(8)]
    result = cluster.call("prlimit", "--nofile=24:24", BUILD / "pgctl", *local).json
    assert {(found["scope"], found["cause"]) for found in findings(result)} == {("job", "limit")}
    assert (result["exclude"], result["avoid"]) == ("", "")
