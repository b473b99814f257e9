"""Where a PyTorch port may listen without --torch-allow. All in a network namespace."""

import pytest
from harness import BUILD
from harness.standins import after

HOSTS = "127.0.0.1 localhost\n127.0.1.1 inner\n10.77.0.1 outer 127.0.0.1.example\n"


@pytest.fixture
def command(net_cluster):
    net_cluster.use_network(0)
    hosts = net_cluster.folder / "hosts"
    hosts.write_text(HOSTS)
    prefix = after(f"mount --bind {hosts} /etc/hosts")
    return [*prefix, BUILD / "pgstored", "--listen", "127.0.0.1:0", "--state", net_cluster.state]


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.9.9.9", "127.1", "[::1]", "[::ffff:127.0.0.1]", "localhost", "inner"]
)
def test_loopback_needs_no_list(net_cluster, command, host):
    net_cluster.spawn(*command, "--torch-listen", f"{host}:0").expect("^torch store on")


@pytest.mark.parametrize(
    ("host", "bound"),
    [
        ("0.0.0.0", "0.0.0.0"),
        ("0", "0.0.0.0"),
        ("[::]", "::"),
        ("10.77.0.1", "10.77.0.1"),
        ("[::ffff:10.77.0.1]", "10.77.0.1"),
        ("[fd77::1]", "fd77::1"),
        ("outer", "10.77.0.1"),
        ("127.0.0.1.example", "10.77.0.1"),
    ],
)
def test_any_other_address_does(net_cluster, command, host, bound):
    command += ["--torch-listen", "127.0.0.1:0", "--torch-listen", f"{host}:0"]
    outcome = net_cluster.call(*command)
    assert (outcome.status, outcome.stdout) == (2, ""), outcome
    assert f"--torch-listen: {bound} is not a loopback address" in outcome.stderr
    assert "--torch-allow 10.0.0.0/16" in outcome.stderr
    assert not net_cluster.state.exists()

    net_cluster.spawn(*command, "--torch-allow", "10.77.0.0/16").expect("^start a worker")
