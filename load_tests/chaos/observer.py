"""Judges every change to the cluster, in the order in which etcd stored them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from load_tests.chaos.demands import Demand, demands, siblings, slot
from load_tests.chaos.operations import early_start, eviction
from load_tests.chaos.partitions import departure, note_arrival
from load_tests.chaos.world import AIBRIX, KINDS, Thing, World, images_of, revision_of
from reconciler.api.jsontypes import Json
from stormray.sandbox import Change

# With this share of the nodes down, nothing may move.
MASS_OUTAGE = 0.55
_REPLICAS = ("RoleSet", "PodSet", "Pod")


@dataclass(frozen=True)
class Violation:
    check: str
    detail: str

    def __str__(self) -> str:
        return f"{self.check}: {self.detail}"


class Observer:
    def __init__(self) -> None:
        self.world = World()
        self.violations: list[Violation] = []
        self.changes = 0

    def see(self, change: Change) -> None:
        world, body = self.world, change.body
        world.revision = change.revision
        known = world.by_key.get(change.key)
        if known is None and (body is None or body.get("kind") not in KINDS):
            return
        self.changes += 1
        fate = _fate(known, body) if known else ""
        if known and fate:
            self._judge_loss(known, fate)
        if body is None:
            world.remove(change.key)
            return
        unbound = known is None or not known.node
        thing = world.store(change.key, body)
        if thing.kind in _REPLICAS and not thing.terminating and (owner := world.owner(thing)):
            if known is None:
                self._report("ceiling", self._creation(owner, thing))
                self._report("order", early_start(owner, thing))
            if thing.kind == "RoleSet" and (known is None or fate):
                note_arrival(owner, thing, moving=owner.hit or _rebalances(owner, thing))
            self._report("index", self._duplicates(owner, thing))
            if unbound and thing.node:
                self._report("split", self._binding(thing))

    def _report(self, check: str, faults: Iterable[str]) -> None:
        self.violations += (Violation(check, f"{each} (revision {self.world.revision})") for each in faults)

    def _judge_loss(self, victim: Thing, fate: str) -> None:
        if fate == "rewritten" or not self._is_move(victim):
            self._report("partition", departure(self.world, victim, fate))
        if fate != "rewritten":
            for check, detail in self._taking_down(victim, fate):
                self._report(check, [detail])
        if fate == "deleted":
            self._report("eviction", eviction(self.world, victim))

    def _taking_down(self, victim: Thing, fate: str) -> Iterator[tuple[str, str]]:
        """What goes with its owner was judged when the owner was deleted."""
        world = self.world
        line = list(world.lineage(victim))
        if victim.kind not in _REPLICAS or line[-1].kind != "StormService" or not victim.ready_at:
            return
        if any(each.terminating for each in line) or self._is_move(victim):
            return
        others = [
            each for each in siblings(world, line[1], victim) if each is not victim and not each.terminating
        ]
        objections = [_objection(line[1], victim, others, each) for each in demands(line[1], victim.role)]
        if all(objections) and (last := objections[-1]):
            yield last.check, f"{victim} was {fate}{last.detail}"

    def _is_move(self, victim: Thing) -> bool:
        world = self.world
        if world.nodes and len(world.down) >= MASS_OUTAGE * len(world.nodes):
            return False
        # A group that has never been ready may move whole.
        return victim.hit or any(
            each.kind == "RoleSet" and each.hit and not each.ready_at for each in world.lineage(victim)
        )

    def _creation(self, owner: Thing, new: Thing) -> Iterator[str]:
        everyone = siblings(self.world, owner, new)
        counted = [each for each in everyone if not self._waits_on_lost_nodes(each)]
        moving = new.kind == "RoleSet" and (_rebalances(owner, new) or any(each.hit for each in everyone))
        ceiling = max(each.ceiling for each in demands(owner, new.role)) + moving
        if len(counted) > ceiling:
            yield f"{new} makes {len(counted)} under {owner}, and the ceiling is {ceiling}"

    def _waits_on_lost_nodes(self, thing: Thing) -> bool:
        world = self.world
        return thing.terminating and thing.hit and all(pod.node in world.lost for pod in world.pods(thing))

    def _duplicates(self, owner: Thing, thing: Thing) -> Iterator[str]:
        def identity(replica: Thing) -> tuple[str, list[str]]:
            if replica.kind == "RoleSet":
                return replica.annotation(AIBRIX + "roleset-index"), []
            # A role's surge replica shares its index with the one of another template that it replaces.
            return slot(owner, replica), replica.images if owner.kind == "RoleSet" else []

        if index := identity(thing)[0]:
            for other in siblings(self.world, owner, thing):
                if other is not thing and not other.terminating and identity(other) == identity(thing):
                    yield f"{thing} and {other.name} both have index {index}"

    def _binding(self, pod: Thing) -> Iterator[str]:
        world = self.world
        for group in world.lineage(pod):
            policy = group.spec.get("topologyPolicy", {})
            if (policy.get("mode"), policy.get("scope")) == ("Required", "RoleSet"):
                bound = [each for each in world.pods(group) if each.node and not each.terminating]
                domains = {world.nodes[each.node].label(policy["key"]) for each in bound}
                if len(domains) > 1:
                    yield f"{pod} splits {group} over {' and '.join(sorted(domains))}"


def _fate(known: Thing, body: Json | None) -> str:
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


def _rebalances(service: Thing, group: Thing) -> bool:
    return "rebalance" in service.spec and bool(group.annotation("stormray.dev/rebalances"))


def _objection(owner: Thing, victim: Thing, others: list[Thing], demand: Demand) -> Violation | None:
    """Why this spec does not allow the victim to be taken down."""
    index, outdated = slot(owner, victim), not demand.is_met_by(victim)
    if index and int(index) >= demand.count:
        return None
    if not outdated:
        equals = [each for each in others if demand.is_met_by(each) and slot(owner, each) == index]
        # Without images to compare, those that a partition holds are among the equals.
        wanted = demand.count - (demand.kept if demand.images else 0)
        crowded = not index and len(others) >= demand.ceiling
        if len(equals) < (1 if index else wanted) and not crowded:
            return Violation("budget", f", although {owner} wants it as it is")
    # The controller cannot know at once of a node that fails, so a replica counts once it has been ready.
    serving = {slot(owner, each) or each.uid for each in others if each.ready_at}
    # Readiness that came after the spec may have come after the decision too.
    if len(serving) >= demand.floor or index in serving or victim.first_ready_at > demand.since:
        return None
    left = f"which leaves {owner} {len(serving)} that have been ready, and the floor is {demand.floor}"
    if victim.ready and victim.ready_at <= demand.since:
        return Violation("budget", f", {left}")
    # Scaling in takes unready replicas freely. A rollout does not, or a stalled one would take them all.
    return Violation("flap", f" for a lapse in readiness, {left}") if outdated else None
