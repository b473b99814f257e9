"""configs/kubernetes.yaml before a real API server, in a network namespace. There is no kubelet, so
the tests start the containers' commands themselves. PGSTORE_KUBERNETES_BIN names a folder with
etcd, kube-apiserver and kubectl."""

import os
import secrets
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Cluster, Network, wait_until

BIN = Path(os.environ.get("PGSTORE_KUBERNETES_BIN", "/nonexistent"))
MANIFEST = (ROOT / "configs/kubernetes.yaml").read_text().replace("IMAGE", "pgstore")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BIN.exists(), reason="PGSTORE_KUBERNETES_BIN is not set"),
]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    if not Network.available():
        pytest.skip("namespaces need root and iproute2")
    with Cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        cluster.use_network(0)
        cluster.env = {"PATH": os.environ["PATH"], "HOME": cluster.env["HOME"]}
        token = secrets.token_hex(16)
        (cluster.folder / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
        assert cluster.call("openssl", "genrsa", "-out", "accounts.key", "2048").status == 0
        store, peer = "http://127.0.0.1:2379", "http://127.0.0.1:2380"
        cluster.spawn(
            *(BIN / "etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        )
        server = cluster.spawn(
            *(BIN / "kube-apiserver", f"--etcd-servers={store}", "--cert-dir=certificates"),
            *("--bind-address=127.0.0.1", f"--advertise-address={cluster.network.head.address}"),
            *("--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.78.0.0/24"),
            *("--service-account-issuer=test", "--service-account-key-file=accounts.key"),
            "--service-account-signing-key-file=accounts.key",
        )

        def call(*arguments, **options):
            flags = ("--server=https://127.0.0.1:6443", f"--token={token}")
            trust = "--certificate-authority=certificates/apiserver.crt"
            return cluster.call(BIN / "kubectl", *flags, trust, *arguments, **options)

        def ready():
            assert server.running, server.stderr[-3000:]
            # A controller would make this account, which every pod needs.
            return call("create", "serviceaccount", "default").status == 0

        wait_until(ready, "the API server", timeout=200, interval=1)
        yield call


def apply(kubectl, text, *flags):
    return kubectl("apply", "--validate=strict", "--filename=-", *flags, stdin=text)


@pytest.fixture(scope="module")
def pods(kubectl):
    """Each pod's specification as the server has stored it, by the name of the pod or its job."""
    applied = apply(kubectl, MANIFEST)
    assert (applied.status, applied.stderr) == (0, ""), applied
    stored = kubectl("get", "pods,jobs", "--output=json").json["items"]
    return {item["metadata"]["name"]: item["spec"].get("template", item)["spec"] for item in stored}


def test_the_workers_get_rdma_devices_and_what_rdma_needs(pods):
    (worker,) = pods["pgstore-workers"]["containers"]
    assert [name for name in worker["resources"]["limits"] if name.startswith("rdma/")]
    assert worker["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}, "runAsUser": 0}
    (shm,) = (mount["name"] for mount in worker["volumeMounts"] if mount["mountPath"] == "/dev/shm")
    assert {"name": shm, "emptyDir": {"medium": "Memory"}} in pods["pgstore-workers"]["volumes"]


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("capabilities:", "capability:", "unknown field"),
        ("rdma_shared_device_a: 1", "rdma_shared_device_a: 0.5", "must be an integer"),
        ("{name: shm, mountPath", "{name: memory, mountPath", 'Not found: "memory"'),
        ("completionMode: Indexed", "completionMode: NonIndexed", "requires indexed"),
    ],
)
def test_the_server_refuses_a_broken_manifest(kubectl, right, wrong, complaint):
    broken = MANIFEST.replace(right, wrong).replace("pgstore-workers", "broken")
    refused = apply(kubectl, broken, "--dry-run=server")
    assert refused.status != 0 and complaint in refused.stderr, refused


def test_the_containers_commands_pass_a_check_together(net_cluster, pods):
    """On two nodes of two cpu ranks. The daemon comes last, as it may on a cluster."""
    hosts = net_cluster.use_network(2)
    net_cluster.env |= {"PATH": f"{BUILD}:{os.environ['PATH']}", "PGSTORE_KEY_FILE": None}
    local = {
        "/secret/key": net_cluster.key_file,
        "/state": net_cluster.state,
        "--server\0pgstored": f"--server\0{net_cluster.network.head.address}",
        "--server pgstored": f"--server {net_cluster.network.head.address}",
        "--expect\x0032": "--expect\x004",
    }

    def command(pod, kind="containers", node=""):
        (container,) = pods[pod][kind]
        line = "\0".join(container["command"])
        for theirs, ours in (local | {"$(NODE)": node}).items():
            line = line.replace(theirs, str(ours))
        return line.split("\0")

    workers = [
        net_cluster.spawn(
            *command("pgstore-workers", node=host.name), *net_cluster.worker_flags(2), host=host
        )
        for host in hosts
    ]
    waiting = net_cluster.spawn(*command("pgstore-check", "initContainers"))
    waiting.expect("cannot connect")
    net_cluster.spawn(*command("pgstored"))
    assert waiting.wait() == 0
    checked = net_cluster.call(*command("pgstore-check"), "--json")
    assert checked.status == 0 and checked.json["tested"] == "node[1-2]", checked
    assert [worker.wait() for worker in workers] == [0, 0]
