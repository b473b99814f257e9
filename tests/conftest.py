import contextlib
import signal

import pytest
from harness import Cluster, Network, has_gpu, mps
from harness.recorder import Recorder


def pytest_configure():
    """Under nohup or in the background these are ignored, which every program would inherit. A
    handler is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "gpu" and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Cluster):
                report.sections.append(("process logs", value.logs()))
                break


@pytest.fixture
def cluster(tmp_path):
    """The cpu backend on loopback; nothing is started yet."""
    with Cluster(tmp_path) as made:
        yield made


@pytest.fixture
def net_cluster(cluster):
    """The same, for a test that calls use_network or needs other namespaces."""
    if not Network.available():
        pytest.skip("namespaces need root and iproute2")
    return cluster


@pytest.fixture
def recorder(cluster):
    """In place of the daemon, for what a watcher reports."""
    with contextlib.closing(Recorder(cluster)) as made:
        yield made


@pytest.fixture
def gpu_cluster(tmp_path):
    """The cuda backend, with ranks that share one GPU in time slices."""
    with Cluster(tmp_path, backend="cuda") as made:
        yield made


@pytest.fixture(scope="module")
def mps_variables():
    with mps() as variables:
        yield variables


@pytest.fixture
def mps_cluster(mps_variables, gpu_cluster):
    """The same under MPS, which lasts until the module's last test."""
    gpu_cluster.env |= mps_variables
    return gpu_cluster
