"""The invariants of making room: what may move, what may be preempted, for whom, and by which shard."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject
from reconciler.render.slots import slot_of

_MOVE, _SUCCEEDS = "stormray.dev/move", "stormray.dev/succeeds"
# The name of a check, and what breaks it.
Breach = tuple[str, str]


@dataclass(frozen=True)
class _Debt:
    """A move or a preemption, and the waiting groups of which one must run for it to have been worth it."""

    what: str
    waiters: tuple[ObservedObject, ...]


class RoomLedger:
    """Judges every move, and whatever takes a ready group from a service that sets `movable`.

    The workload never scales or rolls such a service, so only a move or a preemption may do that.
    """

    def __init__(self, cluster: ObservedCluster) -> None:
        self._cluster = cluster
        # Of moves that were finished, those that were abandoned, and preemptions.
        self.counts: Counter[str] = Counter()
        # The points of a move or a preemption that have been passed, each with the first service to pass it.
        self.points: dict[str, str] = {}
        self._debts: list[_Debt] = []
        # By RoleSet, every domain that it has been nominated, as `key=value`.
        self._nominated: dict[ObservedObject, set[str]] = {}
        self._taken: set[ObservedObject] = set()
        # By RoleSet, the revision that created it, and that which first stored a nomination of it.
        self._created_at: dict[ObservedObject, int] = {}
        self._nominated_at: dict[ObservedObject, int] = {}

    def judges(self, item: ObservedObject) -> bool:
        root = list(self._cluster.owner_chain(item))[-1]
        return root.kind == "StormService" and "movable" in root.spec

    def stored(self, item: ObservedObject, new: bool) -> Iterator[Breach]:
        cluster = self._cluster
        group = _group_of(cluster, item)
        if group is None or (service := cluster.owner(group)) is None:
            return
        if new and item is group:
            self._created_at[group] = cluster.revision
        if item is group and (said := _condition(group, "Nominated")):
            self._nominated.setdefault(group, set()).add(said["message"].partition(": ")[0])
            self._nominated_at.setdefault(group, cluster.revision)
            self.points.setdefault("nominated", service.name)
        if item.kind == "Pod" and item.draining_at and self.judges(item):
            self.points.setdefault("draining", service.name)
        if old := predecessor_of(cluster, group):
            passed = {"successor-created": True, "successor-bound": item.node, "successor-ready": group.ready}
            for point in filter(passed.__getitem__, passed):
                self.points.setdefault(point, service.name)
            if new and item is group:
                yield from self._move_begun(service, old, json.loads(group.annotation(_MOVE)))

    def drained(self, victim: ObservedObject) -> Iterator[Breach]:
        """`victim` is as it was just before its drain began. A preemption is judged when it is deleted."""
        cluster = self._cluster
        line, group = list(cluster.owner_chain(victim)), _group_of(cluster, victim)
        if group is None or not group.ready or any(each.terminating for each in line):
            return
        if victim is not group:
            yield "whole", f"{victim} drains, and the rest of the ready {group} does not"
        for each in cluster.children(line[-1]):
            if predecessor_of(cluster, each) is victim and not (each.ready or each.terminating):
                yield "move", f"{group} drains before its successor {each.name} is ready"

    def deleted(self, victim: ObservedObject) -> Iterator[Breach]:
        """`victim` is as it was just before."""
        cluster = self._cluster
        line, group = list(cluster.owner_chain(victim)), _group_of(cluster, victim)
        if group is None or not self.judges(victim) or any(each.terminating for each in line):
            return
        service = line[-1]
        successors = [each for each in cluster.children(service) if predecessor_of(cluster, each) is group]
        successor = next((each for each in successors if not each.terminating), None)
        if victim is not group:
            # Pods that were delegated while placement was silent are kube-scheduler's to preempt.
            delegated = not victim.planned_node and _condition(victim, "DisruptionTarget")
            if group.ready and not delegated:
                yield "whole", f"{victim} was deleted, and the rest of the ready {group} was not"
        elif (old := predecessor_of(cluster, group)) and old.ready:
            self.counts["abandoned"] += 1
        elif successor and successor.ready:
            self._take(service, group, "moves")
        elif successor and group.ready:
            yield "move", f"{group} was deleted before its successor {successor.name} was ready"
        elif any(pod.node for pod in cluster.pods(group)):
            self._take(service, group, "preemptions")
            self.points.setdefault("preempted", service.name)
            yield from self._preempted(group)

    def removed(self, item: ObservedObject) -> None:
        self._created_at.pop(item, None)
        if item in self._taken and (service := self._cluster.owner(item)):
            self._taken.remove(item)
            self.points.setdefault("gone", service.name)

    def futile(self) -> Iterator[str]:
        """What was done for groups that have not run, unless their services have been deleted since."""

        def is_settled(waiter: ObservedObject) -> bool:
            service = self._cluster.owner(waiter)
            return bool(waiter.first_ready_at) or service is None or service.terminating

        self._debts = [each for each in self._debts if not any(map(is_settled, each.waiters))]
        for debt in self._debts:
            yield f"{debt.what} for {' or '.join(map(str, debt.waiters))}, which does not run"

    def _take(self, service: ObservedObject, group: ObservedObject, counted_as: str) -> None:
        self.counts[counted_as] += 1
        self._taken.add(group)
        self.points.setdefault("deleted", service.name)

    def _move_begun(
        self, service: ObservedObject, old: ObservedObject, order: dict[str, str]
    ) -> Iterator[Breach]:
        if not any(spec.get("movable") for _, spec in service.specs.values()):
            yield "movable", f"the healthy {old} is being moved, and {service} is not movable"
        if order["reason"] != "Defragment":
            if not old.hit:
                yield "futile", f"{old} is being moved for nobody, and none of its nodes was cordoned"
            return
        if old.annotation(_MOVE):
            yield "end", f"{old} is being moved to make room, and a move has only just brought it"
        name = order["cause"].partition("/")[2]
        if waiters := tuple(each for each in self._nominated if each.name == name):
            self._debts.append(_Debt(f"{old} was moved", waiters))
        else:
            yield "futile", f"{old} is being moved for {name}, whose status has never held a nomination"

    def _preempted(self, victim: ObservedObject) -> Iterator[Breach]:
        """An event can be lost in a crash, so the preemptor is found by the nomination that it stored."""
        cluster = self._cluster
        nodes = [cluster.nodes[pod.node] for pod in cluster.pods(victim) if pod.node]
        places = {f"{k}={v}" for node in nodes for k, v in node.body["metadata"]["labels"].items()}
        nominees = [each for each, had in self._nominated.items() if had & places and not each.first_ready_at]
        if not nominees:
            yield "futile", f"{victim} was deleted, and no waiting group was nominated its nodes"
        elif higher := tuple(each for each in nominees if self._priority(each) > self._priority(victim)):
            self._debts.append(_Debt(f"{victim} was preempted", higher))
            # One that was delegated while placement was silent could not be kept out.
            pinned = all(pod.planned_node for pod in cluster.pods(victim))
            if pinned and all(self._nominated_at[each] < self._created_at[victim] for each in higher):
                yield "nomination", f"{victim} was placed on nodes nominated to {higher[-1]}, and preempted"
        else:
            yield "priority", f"{victim} was preempted for {nominees[-1]}, whose priority is no higher"

    def _priority(self, group: ObservedObject) -> int:
        values = {each.name: int(each.body["value"]) for each in self._cluster.all("PriorityClass")}
        named = (role["template"]["spec"].get("priorityClassName", "") for role in group.spec["roles"])
        return max(values.get(name, 0) for name in named)

    def forget_nominations(self) -> None:
        """Everything has converged, so those of the past explain nothing from here on."""
        self._nominated.clear()
        self._nominated_at.clear()


def predecessor_of(cluster: ObservedCluster, group: ObservedObject) -> ObservedObject | None:
    """The healthy RoleSet that this one was created to replace, for as long as that exists."""
    service = cluster.owner(group) if group.annotation(_MOVE) else None
    siblings = cluster.children(service) if service else ()
    return next((each for each in siblings if each.name == group.annotation(_SUCCEEDS)), None)


def unfinished(cluster: ObservedCluster) -> Iterator[str]:
    """What shows that the making of room has not ended."""
    for group in cluster.all("RoleSet"):
        if said := _condition(group, "Nominated"):
            yield f"{group} is still nominated {said['message']}"
        if old := predecessor_of(cluster, group):
            yield f"{old} is still there beside its successor {group.name}"
    for service in (each for each in cluster.all("StormService") if "movable" in each.spec):
        if (groups := len(cluster.children(service))) != service.spec["replicas"]:
            yield f"{service} has {groups} RoleSets and wants {service.spec['replicas']}"
        if service.holds("Moving"):
            yield f"{service} still says that it is moving"
        if service.spec["movable"] and (left := cluster.cordoned & {p.node for p in cluster.pods(service)}):
            yield f"{service} is still on the cordoned node {min(left)}"


def trespass(namespace: str, roleset: str, shard: int, shards: int) -> str:
    """Why this shard, of so many, may not delete a service's RoleSet, or nothing if it may."""
    service = roleset.rpartition("-roleset-")[0]
    own = slot_of(namespace, service) % shards
    return f"shard {shard} deleted {roleset}, and {service} is on shard {own}" if own != shard else ""


def _group_of(cluster: ObservedCluster, item: ObservedObject) -> ObservedObject | None:
    return next((each for each in cluster.owner_chain(item) if each.kind == "RoleSet"), None)


def _condition(item: ObservedObject, kind: str) -> dict[str, str]:
    """The condition of that type if it is True, or else an empty one."""
    conditions = item.status.get("conditions") or ()
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, "True")), {})
