"""The invariants of drains: a ready pod gets its time before it goes, and no drain is left over."""

from collections.abc import Iterator

from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject


class DrainLedger:
    """Times each drain from when etcd stored its annotation, not by the time that the controller wrote."""

    def __init__(self, cluster: ObservedCluster) -> None:
        self._cluster = cluster
        # How many ready pods went after a whole drain.
        self.completed = 0
        # When each pod last stopped getting requests, or None while it gets them. Others have had none.
        self._began: dict[ObservedObject, float | None] = {}

    def stored(self, item: ObservedObject, earliest: float) -> None:
        """`earliest` is the earliest time at which that can have happened."""
        if item.kind == "Pod" and item.ready and not item.draining_at:
            self._began[item] = None
        elif item in self._began and self._began[item] is None:
            self._began[item] = earliest

    def removed(self, item: ObservedObject) -> None:
        self._began.pop(item, None)

    def taken(self, pod: ObservedObject, fate: str, now: float) -> Iterator[str]:
        """`pod` is as it was just before it was deleted or patched."""
        if pod not in self._began or not pod.ready or not (timeout := self._owed(pod)):
            return
        if (began := self._began[pod]) is None:
            yield f"the ready {pod} was {fate} without its drain of {timeout} s"
        elif (had := now - began) < timeout:
            yield f"the ready {pod} was {fate} after {had:.1f} s of its drain of {timeout} s"
        else:
            self.completed += 1

    def _owed(self, pod: ObservedObject) -> int:
        cluster = self._cluster
        *below, service = cluster.owner_chain(pod)
        if service.kind != "StormService" or service.terminating:
            return 0
        group, replica = below[-1], below[-2]
        if pod.doomed or cluster.is_taken_from_controller(pod) or replica.incomplete:
            return 0
        # A group that has never served gives its pods back.
        ready = {each.role for each in cluster.children(group) if each.ready_at}
        served = group.ready_at or all(role["name"] in ready for role in group.spec["roles"])
        if not served and (group.refused or group.hit):
            return 0
        drains = {
            role["name"]: role.get("drain", {}).get("timeoutSeconds", 0) for role in group.spec["roles"]
        }
        return int(drains.get(pod.role, 0))


def left_draining(cluster: ObservedCluster) -> Iterator[str]:
    for item in cluster.by_key.values():
        names = item.body["metadata"].get("annotations", ())
        if left := [each for each in names if each.startswith(("aibrix.ai/drain", "stormray.dev/drain"))]:
            yield f"{item} still has {', '.join(left)}"
