"""Judges every change to the cluster, in the order in which etcd stored them."""

from collections.abc import Iterator
from dataclasses import dataclass

from load_tests.chaos.demands import Demand, demands, siblings, slot
from load_tests.chaos.operations import early_start, eviction
from load_tests.chaos.world import AIBRIX, KINDS, Thing, World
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
        if known and not known.terminating and (body is None or "deletionTimestamp" in body["metadata"]):
            self._report("budget", self._deletion(known))
            self._report("eviction", eviction(world, known))
        if body is None:
            world.remove(change.key)
            return
        unbound = known is None or not known.node
        thing = world.store(change.key, body)
        if thing.kind in _REPLICAS and not thing.terminating and (owner := world.owner(thing)):
            if known is None:
                self._report("ceiling", self._creation(owner, thing))
                self._report("order", early_start(owner, thing))
            self._report("index", self._duplicates(owner, thing))
            if unbound and thing.node:
                self._report("split", self._binding(thing))

    def _report(self, check: str, faults: Iterator[str]) -> None:
        self.violations += (Violation(check, f"{each} (revision {self.world.revision})") for each in faults)

    def _deletion(self, victim: Thing) -> Iterator[str]:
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
        if all(objections):
            yield f"{victim} was deleted, {objections[-1]}"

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
        rebalancing = "rebalance" in owner.spec and bool(new.annotation("stormray.dev/rebalances"))
        moving = new.kind == "RoleSet" and (rebalancing or any(each.hit for each in everyone))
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


def _objection(owner: Thing, victim: Thing, others: list[Thing], demand: Demand) -> str:
    """Why this spec does not allow the deletion, or nothing if it does."""
    index = slot(owner, victim)
    if index and int(index) >= demand.count:
        return ""
    if demand.is_met_by(victim):
        equals = [each for each in others if demand.is_met_by(each) and slot(owner, each) == index]
        surplus = len(equals) >= (1 if index else demand.count - demand.kept)
        crowded = not index and len(others) >= demand.ceiling
        if not surplus and not crowded:
            return f"although {owner} wants it as it is"
    elif sum(not demand.is_met_by(each) for each in others) < demand.kept:
        return f"although the partition of {owner} holds it"
    # Readiness that came after the spec may have come after the decision too.
    if not victim.ready or victim.ready_at > demand.since:
        return ""
    # The controller cannot know at once of a node that fails, so a replica counts once it has been ready.
    serving = {slot(owner, each) or each.uid for each in others if each.ready_at}
    if len(serving) < demand.floor and index not in serving:
        return f"which leaves {owner} {len(serving)} ready, and the floor is {demand.floor}"
    return ""
