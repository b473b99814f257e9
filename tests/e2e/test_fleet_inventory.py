"""Lost hardware stays in the fleet's state until a run sees it back."""

import pytest
from harness.machines import PORTS, PREFLIGHT, machine, needs_pci_bus, together, use_standin_nvml
from harness.rdma import Port

pytestmark = needs_pci_bus


@pytest.fixture
def site(net_cluster):
    use_standin_nvml(net_cluster)
    net_cluster.start_daemon()
    return net_cluster


def after(site, hosts, *flags):
    """The first letter of each host's state after a run on `hosts`."""
    together(site, hosts, *flags, plan=[*PREFLIGHT, {"probe": "mapping"}])
    return "".join(host["state"][0] for host in site.pgctl("hosts", "--json").json["hosts"])


def test_a_run_that_could_not_see_it_back_clears_nothing(site):
    accepted = ("--baseline", together(site, {"n1": machine(), "n2": machine()})["run"])
    other = ("--baseline", together(site, {"n3": machine(MODEL="Other")})["run"])
    assert after(site, {"n1": machine(7)}, *accepted) == "fhh"
    assert after(site, {"n2": machine(7)}, *accepted) == "ffh"
    assert after(site, {"n1": machine(7), "n2": machine(7)}, *accepted) == "ffh"
    assert after(site, {"n1": machine(7)}, *other) == "ffh"
    assert after(site, {"n1": machine(), "n2": machine()}, *accepted) == "hhh"

    down = machine(ports=(Port(), Port(state="DOWN"), PORTS[2]))
    in_container = machine(ports=(None, None, None), adapters=[0, 1, 2])
    assert after(site, {"n1": down}, *accepted) == "fhh"
    assert after(site, {"n1": in_container}, *accepted) == "fhh"
    assert after(site, {"n1": machine()}, *accepted) == "hhh"


def test_a_gpu_that_stays_away_after_a_reboot_is_not_cleared(site):
    assert after(site, {"n1": machine(HANDLE_ERROR=15)}) == "f"
    assert after(site, {"n1": machine(7)}) == "f"
    assert after(site, {"n1": machine()}, "--env", "NCCL_ALGO=Ring") == "h"


def test_another_model_or_driver_is_no_fault(site):
    odd = machine(MODEL="Other", DRIVER="590.1")
    assert after(site, {"n1": machine(), "n2": machine(), "n3": odd}) == "hhh"
