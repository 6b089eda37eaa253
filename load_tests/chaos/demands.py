"""What an owner's spec asks of one set of replicas: a service's RoleSets, a role, or a PodSet's members."""

from dataclasses import dataclass

from load_tests.chaos.world import AIBRIX, Thing, World, images_of
from reconciler.api.jsontypes import Json


@dataclass(frozen=True)
class Demand:
    # The revision that stored the spec.
    since: int
    count: int
    floor: int
    ceiling: int
    # None where a replica is brought up to date without being replaced.
    images: list[str] | None
    # How many stay outdated.
    kept: int = 0

    def is_met_by(self, replica: Thing) -> bool:
        return self.images in (None, replica.images)


def siblings(world: World, owner: Thing, replica: Thing) -> list[Thing]:
    """With `replica` itself."""
    return [each for each in world.children(owner) if owner.kind != "RoleSet" or each.role == replica.role]


def slot(owner: Thing, replica: Thing) -> str:
    """Its index, if it has one that gives it an identity."""
    return replica.label(AIBRIX + ("pod-group-index" if owner.kind == "PodSet" else "role-replica-index"))


def demands(owner: Thing, role: str) -> list[Demand]:
    """One for each spec that the controller may still be acting on."""
    return [demand(owner.kind, since, spec, role) for since, spec in owner.specs.values()]


def demand(kind: str, since: int, spec: Json, role: str) -> Demand:
    if kind == "PodSet":
        size = spec["podGroupSize"]
        return Demand(since, size, size, size, None)
    if kind == "RoleSet":
        if (found := next((each for each in spec["roles"] if each["name"] == role), None)) is None:
            return Demand(since, 0, 0, 0, None)
        spec = found
    count, strategy = spec["replicas"], spec.get("updateStrategy", {})
    kept = min(strategy.get("partition", 0), count)
    if strategy.get("type") == "InPlaceUpdate":
        return Demand(since, count, 0, count, None, kept)
    surge, unavailable = strategy.get("maxSurge", 0), strategy.get("maxUnavailable", 0)
    floor = count - (unavailable if surge or unavailable else 1)
    return Demand(since, count, max(floor, 0), count + surge, images_of(spec), kept)
