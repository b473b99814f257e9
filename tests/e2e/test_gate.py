"""pgctl gate, in jobs of a real Slurm whose GPUs are stand-ins."""

import json
import re
import shlex
import shutil

import pytest
from harness import BUILD, wait_until
from harness.jobs import Fault, Job
from harness.slurm import has_slurm, job_log, start_slurm, submit, wait_for_jobs, wait_for_log
from harness.standins import build_nvml

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_slurm(), reason="no Slurm")]


class Site:
    """Each task's NVML has its node's GPUs, and what the file with the node's name says of them."""

    def __init__(self, cluster, gpus):
        self.cluster, self.folder = cluster, cluster.folder
        self.hosts = cluster.use_network(len(gpus))
        nvml = build_nvml(self.folder / "nvml").parent
        prolog = self.folder / "prolog"
        prolog.write_text(
            "#!/bin/sh\n"
            f"echo export LD_LIBRARY_PATH={nvml}\n"
            'echo "export STANDIN_HOST=${SLURMD_NODENAME#node}"\n'
            f'echo "export STANDIN_LATER={self.folder}/$SLURMD_NODENAME"\n'
        )
        prolog.chmod(0o755)
        for host, count in zip(self.hosts, gpus, strict=True):
            (self.folder / host.name).write_text(f"STANDIN_GPUS={count}\n")
        start_slurm(cluster, self.hosts, f"TaskProlog={prolog}\nKillWait=8", gpus)
        cluster.env["PGSTORE_SERVER"] = None

    def break_gpu(self, host):
        with open(self.folder / host, "a") as file:
            file.write("STANDIN_ECC=1\n")

    def check(self):
        """The words for a quick check, whose private daemon is on the job's first node."""
        prefix = self.hosts[0].address.rpartition(".")[0]
        last = int(self.hosts[0].address.rpartition(".")[2]) - 1
        listen = f"{prefix}.$((${{SLURMD_NODENAME#node}} + {last}))"
        return f"preflight --set preflight.as_cuda=true --backend cpu --listen {listen}"

    def run(self, script, *flags, **options):
        job = submit(self.cluster, script, *flags, **options)
        wait_for_jobs(self.cluster)
        return job_log(self.cluster, job)

    def gated(self, *flags, gate="", **options):
        script = f'pgctl gate {self.check()} {gate} || exit\necho "ran on $SLURM_JOB_NODELIST"'
        return self.run(script, *flags, **options)


def test_every_gpu_and_cpu_of_the_job_is_tested_however_it_asked_for_them(net_cluster):
    site = Site(net_cluster, [4, 2, 0])
    # What enroot's hook for PyTorch images sets in each task.
    enroot = site.folder / "enroot"
    enroot.write_text(
        "#!/bin/sh\n"
        "echo export RANK=$SLURM_PROCID\necho export WORLD_SIZE=$SLURM_NTASKS\n"
        "echo export LOCAL_RANK=$SLURM_LOCALID\n"
        f"echo $SLURM_CPUS_ON_NODE >>{site.folder}/cpus-${{SUBMITTED}}\n"
    )
    enroot.chmod(0o755)
    # The flags, and the GPUs of each node, and the CPUs of both.
    ways = [
        ("-N2 --gpus-per-node=2", [2, 2], 2),
        ("-N2 --gres=gpu:2 --cpus-per-task=3 --export=NONE", [2, 2], 6),
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=2", [2, 2], 8),
        ("-N2 --gpus-per-node=2 --cpus-per-gpu=2 --gpu-bind=map_gpu:1", [2, 2], 8),
        ("-N2 --gpus=6 --ntasks-per-gpu=1", [4, 2], 6),
        ("-N2 --ntasks=6 --gpus-per-task=1", [4, 2], 6),
        ("-N2 --gpus=6", [4, 2], 2),
        ("-wnode1 --gres=gpu:3 -c2 : -wnode3 : -wnode2 -n2 --gpus-per-task=1", [3, 2], 4),
    ]
    for number, (flags, gpus, cpus) in enumerate(ways):
        variables = {k: v for k, v in net_cluster.env.items() if re.match("PATH|SLURM|.*SAN_", k)}
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        log = site.run(
            f"export {exports} SUBMITTED={number} HOME={site.folder} TMPDIR={site.folder}/tmp\n"
            f"export PGSTORE_KERNEL_LOG=/dev/null\n"
            f"pgctl gate {site.check()} --launcher 'srun --task-prolog={enroot}' --json >result",
            *flags.split(),
        )
        result = json.loads((site.folder / "result").read_text())
        assert result["tested"] == "node[1-2]", (flags, log, result)
        devices = [[gpu["pci"] for gpu in host["devices"]] for host in result["inventory"]]
        assert [len(set(addresses)) for addresses in devices] == gpus, flags
        assert result["world_size"] == sum(gpus), flags
        assert not [f for f in result["findings"] if f.get("cause") == "unranked_gpus"], flags
        assert sum(map(int, (site.folder / f"cpus-{number}").read_text().split())) == cpus, flags
    assert not (site.folder / "pgstore-results").exists()

    # A plain run is what the user typed, and says what that left out.
    site.run(
        f"pgctl run {site.check()} --launcher 'srun -n2' --no-save --json >result",
        *"-N2 --ntasks=6 --gpus-per-task=1".split(),
    )
    result = json.loads((site.folder / "result").read_text())
    (found,) = [f for f in result["findings"] if f.get("cause") == "unranked_gpus"]
    assert "4 of the 6 GPUs that the job holds on node[1-2] got no rank" in found["evidence"]
    assert (found["severity"], found["hosts"], result["avoid"]) == ("warn", [], "")


def test_a_job_is_requeued_without_its_bad_node_and_the_site_remembers(net_cluster):
    site = Site(net_cluster, [1, 1, 1, 1])
    site.break_gpu("node2")
    net_cluster.start_daemon()
    # With cgroups, Slurm may kill the gate as soon as the script has died. Here this does so.
    scontrol = site.folder / "bin" / "scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text(
        '#!/bin/sh\n[ "$1$SLURM_STEP_ID" != update ] || { kill -9 $PPID; exit; }\n'
        f'exec {shutil.which("scontrol")} "$@"\n'
    )
    scontrol.chmod(0o755)
    path = {"PATH": f"{scontrol.parent}:{net_cluster.env['PATH']}", "PGSTORE_POOL": "standing"}
    log = site.gated("-N2", "--gpus-per-node=1", "--exclude=node3", env=path)
    assert re.findall("requeueing.*|ran on.*", log) == [
        "requeueing without node2",
        "ran on node[1,4]",
    ], log
    assert len(log.partition("checking node[1,4]\n")[2].splitlines()) < 7, log
    runs = net_cluster.pgctl("runs", "--json").json
    assert sorted((run["verdict"], run["exclude"]) for run in runs) == [
        ("fail", "node2"),
        ("pass", ""),
    ]
    (saved,) = (site.folder / "pgstore-results").iterdir()
    assert json.loads((saved / "result.json").read_text())["exclude"] == "node2"


def test_only_the_task_of_an_array_or_the_components_concerned_move(net_cluster):
    site = Site(net_cluster, [1, 1, 1, 1])
    site.break_gpu("node2")
    # The last task has the array's own number, and gets the second node.
    array = submit(
        net_cluster,
        f"pgctl gate {site.check()} || exit\n"
        'echo "$SLURM_ARRAY_TASK_ID ${SLURM_RESTART_COUNT:-0} $SLURM_JOB_NODELIST" >>ran\n'
        'until [ "$(wc -l <ran)" -ge 2 ]; do sleep 0.2; done',
        *("--array=0-1", "--gpus=1"),
    )
    wait_for_jobs(net_cluster)
    ran = sorted((site.folder / "ran").read_text().splitlines())
    assert ran == ["0 0 node1", "1 1 node3"], job_log(net_cluster, array)

    log = site.run(
        f'pgctl gate {site.check()} || exit\necho "ran on $SLURM_JOB_NODELIST_HET_GROUP_1"',
        *"--gpus=1 -wnode1 : --gpus=1 --exclude=node3".split(),
    )
    assert re.findall("requeueing.*|ran on.*", log) == ["requeueing without node2", "ran on node4"]


def test_where_no_requeue_can_help_only_a_pass_starts_the_job(net_cluster):
    site = Site(net_cluster, [1, 1, 1])
    site.break_gpu("node2")
    net_cluster.env["PGSTORE_SERVER"] = "127.0.0.1:1"
    for flags, gate, reason in [
        ("-N2 --no-requeue", "", "the job may not be requeued"),
        ("-N2", "--requeues 0", "no requeue is left"),
        ("-N2 --nodelist=node2", "", "the job asks for node2 with --nodelist"),
        ("-N3", "", "partition all has too few other nodes"),
    ]:
        log = site.gated("--gpus-per-node=1", *flags.split(), gate=gate)
        assert f"not requeued without node2: {reason}" in log
        assert "not recorded by 127.0.0.1:1" in log
        assert "the job is not started" in log and "ran on" not in log

    log = site.gated("--gpus=1", "-wnode1", gate="--avoid node1")
    assert "the job starts despite node1" in log and "ran on node1" in log

    def allocate(nodes):
        listen = ["--listen", net_cluster.network.head.address]
        gate = [BUILD / "pgctl", "gate", *site.check().split()[:5], *listen]
        command = ["--", "sh", "-c", "grep SigIgn /proc/self/status; exit 7"]
        return net_cluster.call("salloc", f"-w{nodes}", "--gpus-per-node=1", *gate, *command)

    outcome = allocate("node2")
    assert outcome.status == 1 and "only a batch job can be requeued" in outcome.stderr, outcome
    outcome = allocate("node1")
    assert outcome.status == 7, outcome
    assert int(re.search(r"SigIgn:\s*(\w+)", outcome.stdout)[1], 16) & (1 << 12 | 1 << 24) == 0


def test_only_nodes_that_could_run_the_job_count_as_spare(net_cluster):
    site = Site(net_cluster, [1, 1, 0, 1])
    # The third lacks GPUs, and the fourth is ruled out in another way each time.
    for change, flags in [
        ("", "--gpus-per-node=1 --exclude=node4"),
        ("update NodeName=node[1-3] AvailableFeatures=ib", "--gpus=2 --constraint=ib"),
        (
            "create reservation ReservationName=r Nodes=node[1-3] Users=root StartTime=now "
            "Duration=60 Flags=IGNORE_JOBS",
            "--ntasks=2 --gpus-per-task=1 --reservation=r",
        ),
    ]:
        assert not change or net_cluster.call("scontrol", *change.split()).status == 0
        log = site.gated("-N2", *flags.split(), gate="--avoid node2 --expect 16 --launcher mpirun")
        assert "starts despite node2: partition all has too few other nodes" in log, log
        assert "--expect is ignored" in log and "--launcher is ignored" in log
        assert "ran on node[1-2]" in log


def test_a_job_that_is_cancelled_during_its_check_stays_cancelled(net_cluster):
    site = Site(net_cluster, [1, 1, 1])
    check = site.check().replace("preflight --set preflight.as_cuda=true", "soak")
    script = f"trap : TERM\npgctl gate {check} --set soak.duration=1h -v --avoid node2\necho $?"
    job = submit(net_cluster, script, "-N2", "--gpus-per-node=1")
    wait_for_log(net_cluster, job, "pgctl: run 2")
    net_cluster.call("scancel", job)
    wait_for_jobs(net_cluster)
    assert "Restarts=0" in net_cluster.call("scontrol", "show", "job", job).stdout
    log = job_log(net_cluster, job)
    assert log.endswith("\n3\n") and "requeueing" not in log, log


def test_a_job_that_hangs_is_stopped_checked_and_requeued(net_cluster):
    """Only the watch is shown node1's Xid, and only the check sees node2's errors."""
    site = Site(net_cluster, [1, 1, 1, 1])
    site.break_gpu("node2")
    for name in ("node1", "node2"):
        (site.folder / f"kernel-{name}").touch()
    prolog = site.folder / "kernel-log"
    prolog.write_text('#!/bin/sh\necho "export PGSTORE_KERNEL_LOG=$PWD/kernel-$SLURMD_NODENAME"\n')
    prolog.chmod(0o755)
    hanging = Job(net_cluster, ranks=2, hosts=2, faults=[Fault(1, "sleep")])
    task = f"NODE_RANK=$SLURM_PROCID exec {shlex.join(hanging.command())}"
    check, _, listen = site.check().partition(" --listen ")
    job = submit(
        net_cluster,
        '[ -z "$SLURM_RESTART_COUNT" ] || exec echo "ran on $SLURM_JOB_NODELIST"\n'
        f"pgctl watch --launcher 'srun --unbuffered --task-prolog={prolog}' --listen {listen} "
        f"--on-hang gate --hang-after 3s --check '--requeues 10 {check}' "
        f"-- sh -c {shlex.quote(task)}",
        *("-N2", "--gpus-per-node=1"),
    )

    def xid_is_seen():
        with open(site.folder / "kernel-node1", "a") as file:
            file.write("kernel: NVRM: Xid (PCI:0000:10:00): 79, pid=1, an error\n")
        return "hardware" in job_log(net_cluster, job)

    wait_until(xid_is_seen, "the watch to see the Xid", interval=0.5)
    hanging.strike()
    wait_for_jobs(net_cluster)
    log = job_log(net_cluster, job)
    assert re.findall("checking.*|requeueing.*|ran on.*", log) == [
        "checking node[1-2]",
        "requeueing without node[1-2]",
        "ran on node[3-4]",
    ], log
    saved = [json.loads(path.read_text()) for path in site.folder.glob("pgstore-results/*/res*")]
    (watched,) = [result for result in saved if "watch" in result]
    assert watched["watch"]["stopped"] and watched["avoid"] == "node1"

    # On sound nodes the hang is the program's, and other nodes would not help.
    hanging = Job(net_cluster, ranks=2, faults=[Fault(1, "sleep", step=3)])
    log = site.run(
        f"pgctl watch --on-hang gate --hang-after 1s -- {shlex.join(hanging.command())}\n"
        'echo "status $?"',
        *("-wnode1", "--gpus=1"),
        env={"PGSTORE_CHECK": f"{check}\n--listen {site.hosts[0].address}"},
    )
    assert "the job is not requeued" in log and log.endswith("status 1\n"), log
