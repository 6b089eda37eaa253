"""Judges every change to the cluster, in the order in which etcd stored them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from load_tests.chaos.checks.cluster import (
    AIBRIX,
    KINDS,
    ObservedCluster,
    ObservedObject,
    images_of,
    is_draining,
    revision_of,
)
from load_tests.chaos.checks.demands import ReplicaDemand, demands, is_replaced_early, replica_index, siblings
from load_tests.chaos.checks.drains import DrainLedger
from load_tests.chaos.checks.operations import early_start, eviction
from load_tests.chaos.checks.partitions import departure, record_arrival
from load_tests.chaos.checks.restarts import has_crashed, is_replaced_as_unhealthy, record_doom
from load_tests.chaos.checks.room import Breach, RoomLedger, predecessor_of
from reconciler.api.jsontypes import Json
from stormray.sandbox import Change

# With this share of the nodes down, nothing may move.
MASS_OUTAGE = 0.55
_DRAINED = "set draining"
_REPLICAS = ("RoleSet", "PodSet", "Pod")


@dataclass(frozen=True)
class Violation:
    """One breach of an invariant, under the name of its check."""

    check: str
    detail: str

    def __str__(self) -> str:
        return f"{self.check}: {self.detail}"


class Observer:
    """Follows etcd's changes, and collects the violations among them."""

    def __init__(self) -> None:
        self.cluster = ObservedCluster()
        self.room = RoomLedger(self.cluster)
        self.drains = DrainLedger(self.cluster)
        self.violations: list[Violation] = []
        self.changes = 0

    def see(self, change: Change, now: float = 0.0, lag: float = 0.0) -> None:
        """The change was stored at most `lag` seconds before `now`."""
        cluster, body = self.cluster, change.body
        cluster.revision = change.revision
        known = cluster.by_key.get(change.key)
        if known is None and (body is None or body.get("kind") not in KINDS):
            return
        self.changes += 1
        fate = _fate(known, body) if known else ""
        if known and fate:
            self._judge_loss(known, fate)
            self._report("drain", self.drains.taken(known, fate, now))
        elif known and body and is_draining(body) and not (known.draining_at or known.terminating):
            self._judge_drain(known)
        if body is None:
            self.drains.removed(cluster.by_key[change.key])
            self.room.removed(cluster.by_key[change.key])
            cluster.remove(change.key)
            return
        unbound = known is None or not known.node
        crashed = known is not None and has_crashed(known, body)
        item = cluster.store(change.key, body)
        item.crashed |= crashed
        if item.kind == "Pod" and (crashed or known is None):
            record_doom(cluster, item)
        self.drains.stored(item, now - lag)
        self._report_each(self.room.stored(item, new=known is None))
        if item.kind in _REPLICAS and not item.terminating and (owner := cluster.owner(item)):
            if known is None:
                self._report("ceiling", self._creation(owner, item))
                self._report("order", early_start(owner, item))
            if item.kind == "RoleSet" and (known is None or fate):
                record_arrival(owner, item, moving=owner.hit or _rebalances(owner, item))
            self._report("index", self._duplicates(owner, item))
            if unbound and item.node:
                self._report("split", self._binding(item))

    def _report(self, check: str, faults: Iterable[str]) -> None:
        self.violations += (Violation(check, f"{each} (revision {self.cluster.revision})") for each in faults)

    def _report_each(self, breaches: Iterable[Breach]) -> None:
        for check, detail in breaches:
            self._report(check, [detail])

    def _judge_loss(self, victim: ObservedObject, fate: str) -> None:
        if fate == "deleted" and self.room.judges(victim):
            self._report_each(self.room.deleted(victim))
            return
        if fate == "rewritten" or not self._is_move(victim):
            self._report("partition", departure(self.cluster, victim, fate))
        if fate != "rewritten":
            self._report_each(self._taking_down(victim, fate))
        if fate == "deleted":
            self._report("eviction", eviction(self.cluster, victim))

    def _judge_drain(self, item: ObservedObject) -> None:
        """A replica is out of service from when it drains. What drains with its owner was judged with it."""
        owner = self.cluster.owner(item)
        victim = owner if owner and owner.kind == "PodSet" else item
        if victim.draining_at or (
            victim.kind != "RoleSet" and any(each.asked_to_drain for each in self.cluster.owner_chain(victim))
        ):
            return
        self._report_each(
            self.room.drained(victim) if self.room.judges(victim) else self._taking_down(victim, _DRAINED)
        )

    def _taking_down(self, victim: ObservedObject, fate: str) -> Iterator[Breach]:
        """What goes with its owner was judged when the owner was deleted."""
        cluster = self.cluster
        line = list(cluster.owner_chain(victim))
        if victim.kind not in _REPLICAS or line[-1].kind != "StormService" or not victim.ready_at:
            return
        if any(each.terminating for each in line) or self._is_move(victim):
            return
        if fate == "deleted" and (victim.doomed or is_replaced_as_unhealthy(cluster, victim)):
            return
        others = [
            each for each in siblings(cluster, line[1], victim) if each is not victim and not each.terminating
        ]
        objections = [
            _objection(line[1], victim, others, each, fate) for each in demands(line[1], victim.role)
        ]
        if all(objections) and (last := objections[-1]):
            yield last.check, f"{victim} was {fate}{last.detail}"

    def _is_move(self, victim: ObservedObject) -> bool:
        cluster = self.cluster
        if cluster.nodes and len(cluster.down) >= MASS_OUTAGE * len(cluster.nodes):
            return False
        if _is_repair(cluster, victim):
            return True
        # A group that has never been ready may move whole.
        return victim.hit or any(
            each.kind == "RoleSet" and each.hit and not each.ready_at for each in cluster.owner_chain(victim)
        )

    def _creation(self, owner: ObservedObject, new: ObservedObject) -> Iterator[str]:
        everyone = siblings(self.cluster, owner, new)
        counted = [
            each
            for each in everyone
            if not (self._waits_on_lost_nodes(each) or (each.terminating and is_replaced_early(owner, each)))
        ]
        moving = new.kind == "RoleSet" and (_rebalances(owner, new) or any(each.hit for each in everyone))
        moving = moving or any(_succeeds_short_group(each, everyone) for each in everyone)
        moving = moving or any(predecessor_of(self.cluster, each) for each in everyone)
        ceiling = max(each.ceiling for each in demands(owner, new.role)) + moving
        if len(counted) > ceiling:
            yield f"{new} makes {len(counted)} under {owner}, and the ceiling is {ceiling}"

    def _waits_on_lost_nodes(self, item: ObservedObject) -> bool:
        cluster = self.cluster
        return item.terminating and item.hit and all(pod.node in cluster.lost for pod in cluster.pods(item))

    def _duplicates(self, owner: ObservedObject, item: ObservedObject) -> Iterator[str]:
        def identity(replica: ObservedObject) -> tuple[str, list[str]]:
            if replica.kind == "RoleSet":
                return replica.annotation(AIBRIX + "roleset-index"), []
            # A role's surge replica shares its index with the one of another template that it replaces.
            return replica_index(owner, replica), replica.images if owner.kind == "RoleSet" else []

        if index := identity(item)[0]:
            for other in siblings(self.cluster, owner, item):
                if other is not item and not other.terminating and identity(other) == identity(item):
                    yield f"{item} and {other.name} both have index {index}"

    def _binding(self, pod: ObservedObject) -> Iterator[str]:
        cluster = self.cluster
        for group in cluster.owner_chain(pod):
            policy = group.spec.get("topologyPolicy", {})
            if (policy.get("mode"), policy.get("scope")) == ("Required", "RoleSet"):
                bound = [each for each in cluster.pods(group) if each.node and not each.terminating]
                domains = {cluster.nodes[each.node].label(policy["key"]) for each in bound}
                if len(domains) > 1:
                    yield f"{pod} splits {group} over {' and '.join(sorted(domains))}"


def _fate(known: ObservedObject, body: Json | None) -> str:
    """How a change takes it out of service or off its revision, or nothing if it does neither."""
    if known.terminating:
        return ""
    if body is None or "deletionTimestamp" in body["metadata"]:
        return "deleted"
    if known.kind == "Pod" and images_of(body["spec"]) != known.images:
        return "patched in place"
    if known.kind == "RoleSet" and revision_of(body["spec"]) != revision_of(known.spec):
        return "rewritten"
    return ""


def _rebalances(service: ObservedObject, group: ObservedObject) -> bool:
    return "rebalance" in service.spec and bool(group.annotation("stormray.dev/rebalances"))


def _succeeds_short_group(group: ObservedObject, siblings: list[ObservedObject]) -> bool:
    return any(each.refused and each.name == group.annotation("stormray.dev/succeeds") for each in siblings)


def _is_repair(cluster: ObservedCluster, victim: ObservedObject) -> bool:
    """A group that could not get all its pods goes after its successor, or at once if it has never served."""
    group = next((each for each in cluster.owner_chain(victim) if each.kind == "RoleSet"), None)
    if group is None or not group.refused or not (service := cluster.owner(group)):
        return False
    if victim is not group:
        ready = {each.role for each in cluster.children(group) if each.ready}
        return not (group.ready_at or all(role["name"] in ready for role in group.spec["roles"]))
    successors = (each for each in cluster.children(service) if _succeeds_short_group(each, [group]))
    return any(all(each.most_ready[role["name"]] for role in each.spec["roles"]) for each in successors)


def _objection(
    owner: ObservedObject,
    victim: ObservedObject,
    others: list[ObservedObject],
    demand: ReplicaDemand,
    fate: str,
) -> Violation | None:
    """Why this spec does not allow the victim to be taken down."""
    index, outdated = replica_index(owner, victim), not demand.is_met_by(victim)
    if index and int(index) >= demand.count:
        return None
    steady = victim.ready and victim.ready_at <= demand.since
    if fate == _DRAINED and steady:
        # A drain may be called off at this same moment: for a new spec, or for a replica that has failed.
        others = [each for each in others if each.draining_at <= demand.since]
    if not outdated:
        equals = [each for each in others if demand.is_met_by(each) and replica_index(owner, each) == index]
        # Without images to compare, those that a partition holds are among the equals.
        wanted = demand.count - (demand.kept if demand.images else 0)
        crowded = not index and len(others) >= demand.ceiling
        if len(equals) < (1 if index else wanted) and not crowded:
            return Violation("budget", f", although {owner} wants it as it is")
    # The controller cannot know at once of a node that fails, so a replica counts once it has been ready.
    # Nor of an eviction, until a later event of the same watch has made another replica ready.
    latest = max((each.first_ready_at for each in others), default=0)
    unseen = [each for at, each in owner.evicted_ready if at > latest and each.role == victim.role]
    serving = {replica_index(owner, each) or each.uid for each in (*others, *unseen) if each.ready_at}
    # Readiness that came after the spec may have come after the decision too.
    if len(serving) >= demand.floor or index in serving or victim.first_ready_at > demand.since:
        return None
    # It left service under an earlier spec, and was judged by that.
    if 0 < victim.draining_at <= demand.since:
        return None
    left = f"which leaves {owner} {len(serving)} that have been ready, and the floor is {demand.floor}"
    if steady:
        return Violation("budget", f", {left}")
    # Scaling in takes unready replicas freely. A rollout does not, or a stalled one would take them all.
    return Violation("flap", f" for a lapse in readiness, {left}") if outdated else None
