"""The invariant of a partition: so many of a service's RoleSets keep the revision that they have."""

from collections.abc import Iterator

from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject, revision_of
from load_tests.chaos.checks.demands import demand
from reconciler.api.jsontypes import Json


def record_arrival(service: ObservedObject, group: ObservedObject, moving: bool) -> None:
    """Marks a RoleSet that was just given a revision which no spec asks for, unless it is in a move."""
    asked = any(revision_of(spec) == revision_of(group.spec) for _, spec in service.specs.values())
    group.reverted_under = 0 if asked or moving else min(since for since, _ in service.specs.values())


def departure(cluster: ObservedCluster, group: ObservedObject, how: str) -> Iterator[str]:
    """Judges a RoleSet that is being deleted or rewritten."""
    service = cluster.owner(group)
    if group.kind != "RoleSet" or service is None or service.terminating or not group.ready_at:
        return
    others = [each for each in cluster.children(service) if each is not group and not each.terminating]
    objections = [_objection(service, group, others, since, spec) for since, spec in service.specs.values()]
    if all(objections):
        yield f"{group} was {how}, which leaves {service} {objections[-1]}"


def _objection(
    service: ObservedObject, group: ObservedObject, others: list[ObservedObject], since: int, spec: Json
) -> str:
    update, kept = revision_of(spec), demand("StormService", since, spec, "").kept

    def has_stayed(each: ObservedObject) -> bool:
        if revision_of(each.spec) == update:
            # After an undo, the RoleSets that were held are those that have the update revision.
            return each.revised_at < service.revised_at
        # One that was put on an earlier revision does not make up for one that was taken off its own.
        return each.reverted_under < since

    stayed = sum(map(has_stayed, others))
    if revision_of(group.spec) != update and stayed < kept:
        return f"{stayed} RoleSets on the revision that they had, and the partition is {kept}"
    return ""
