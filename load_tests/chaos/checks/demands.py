"""What an owner's spec asks of one set of replicas: a service's RoleSets, a role, or a PodSet's members."""

from dataclasses import dataclass

from load_tests.chaos.checks.cluster import AIBRIX, ObservedCluster, ObservedObject, images_of
from reconciler.api.jsontypes import Json


@dataclass(frozen=True)
class ReplicaDemand:
    """The count, the budget and the images that one spec asks of a set of replicas."""

    # The revision that stored the spec.
    since: int
    count: int
    floor: int
    ceiling: int
    # None where a replica is brought up to date without being replaced.
    images: list[str] | None
    # How many stay outdated.
    kept: int = 0

    def is_met_by(self, replica: ObservedObject) -> bool:
        return self.images in (None, replica.images)


def siblings(
    cluster: ObservedCluster, owner: ObservedObject, replica: ObservedObject
) -> list[ObservedObject]:
    """With `replica` itself."""
    return [each for each in cluster.children(owner) if owner.kind != "RoleSet" or each.role == replica.role]


def replica_index(owner: ObservedObject, replica: ObservedObject) -> str:
    """Its index, if it has one that gives it an identity."""
    return replica.label(AIBRIX + ("pod-group-index" if owner.kind == "PodSet" else "role-replica-index"))


def is_replaced_early(owner: ObservedObject, replica: ObservedObject) -> bool:
    """Its replacement need not wait for it to be gone. That of a replica with a fixed name always must."""
    if owner.kind == "StormService":
        return owner.spec.get("podReplacementPolicy") == "TerminationStarted"
    policy = owner.options(replica.role).get("podReplacementPolicy")
    return policy == "TerminationStarted" and replica.kind == "Pod" and not replica_index(owner, replica)


def demands(owner: ObservedObject, role: str) -> list[ReplicaDemand]:
    """One for each spec that the controller may still be acting on."""
    return [demand(owner.kind, since, spec, role) for since, spec in owner.specs.values()]


def demand(kind: str, since: int, spec: Json, role: str) -> ReplicaDemand:
    if kind == "PodSet":
        size = spec["podGroupSize"]
        return ReplicaDemand(since, size, size, size, None)
    if kind == "RoleSet":
        if (found := next((each for each in spec["roles"] if each["name"] == role), None)) is None:
            return ReplicaDemand(since, 0, 0, 0, None)
        spec = found
    count, strategy = spec["replicas"], spec.get("updateStrategy", {})
    kept = min(strategy.get("partition", 0), count)
    if strategy.get("type") == "InPlaceUpdate" or spec.get("mode") == "Pooled":
        return ReplicaDemand(since, count, 0, count, None, kept)
    surge, unavailable = strategy.get("maxSurge", 0), strategy.get("maxUnavailable", 0)
    floor = count - (unavailable if surge or unavailable else 1)
    return ReplicaDemand(since, count, max(floor, 0), count + surge, images_of(spec), kept)
