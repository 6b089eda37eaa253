"""Readings of a pod's conditions that shards and placement share."""


def fits_no_node(node: str, reason: str) -> bool:
    """The scheduler has tried the pod and found no node for it. `reason` is that of `PodScheduled`.

    A scheduling gate and an error of the scheduler leave that condition False too, and are no lack of nodes.
    """
    return not node and reason == "Unschedulable"
