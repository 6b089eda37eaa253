"""The two readings of a pod's `PodScheduled` condition, which answer different questions.

A shard asks only whether a pod is stuck without a node. Placement gives up a pin on the scheduler's word, so
it must not take a scheduling gate or an error of the scheduler for a lack of capacity.
"""


def is_unscheduled(node: str, status: str | None) -> bool:
    """The pod is reported as not scheduled, whether for a lack of nodes, a gate or an error."""
    return not node and status == "False"


def fits_no_node(node: str, reason: str) -> bool:
    """The scheduler has tried the pod and found no node for it."""
    return not node and reason == "Unschedulable"
