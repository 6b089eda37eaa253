"""Every kind of fault. Faults of different lanes overlap, and those of one lane take turns."""

from load_tests.chaos.faults import cluster, network, pods, processes
from load_tests.chaos.faults.strike import Fault

LANES: tuple[dict[str, Fault], ...] = (
    processes.FAULTS,
    cluster.FAULTS,
    network.WATCHES,
    network.CALLS,
    pods.FAULTS,
)
FAULTS = {kind: fault for lane in LANES for kind, fault in lane.items()}
