"""Real pgstore processes for tests and benchmarks, on loopback or in network namespaces."""

from harness.cluster import Cluster, Daemon, Outcome, findings, read_csv, step
from harness.gpu import has_gpu, mps
from harness.network import Host, Network
from harness.process import BUILD, ROOT, SANITIZED, Process, alive, descendants, output, wait_until

__all__ = [
    "BUILD",
    "ROOT",
    "SANITIZED",
    "Cluster",
    "Daemon",
    "Host",
    "Network",
    "Outcome",
    "Process",
    "alive",
    "descendants",
    "findings",
    "has_gpu",
    "mps",
    "read_csv",
    "output",
    "step",
    "wait_until",
]
