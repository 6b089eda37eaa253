"""Every kind of fault. Faults of different lanes overlap, and those of one lane take turns.

`processes` kills and freezes the controller, `cluster` the API server and nodes, `network` disturbs watches
and requests, and `pods` probes, restarts and terminations. `scheduled` is one fault's entry in a schedule.
"""

from load_tests.chaos.faults import cluster, network, pods, processes
from load_tests.chaos.faults.scheduled import FaultAction

LANES: tuple[dict[str, FaultAction], ...] = (
    processes.FAULTS,
    cluster.FAULTS,
    network.WATCHES,
    network.CALLS,
    pods.FAULTS,
)
FAULTS = {kind: fault for lane in LANES for kind, fault in lane.items()}
