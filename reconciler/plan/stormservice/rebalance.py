"""When a service may be rebalanced, and which move it is in the middle of.

A move is on record only as its successor, so creating that begins it and deleting either RoleSet ends it.
While the service is not at rest there is no move, and a successor is a surplus RoleSet like any other.
"""

from collections.abc import Sequence

from reconciler.api import keys
from reconciler.api.views import Document
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.plan import is_ready
from reconciler.plan.stormservice.relocation import Move
from reconciler.render.metadata import revision_of
from reconciler.render.specs import ValidServiceSpec

REBALANCING = "Rebalancing"


def halt(service: ValidServiceSpec, rolesets: Sequence[Document], revision: str, frozen: bool) -> str:
    """What forbids any move, even one that has begun. `revision` is that of the service's template."""
    live = [each for each in rolesets if not each.terminating]
    if frozen:
        return "the service is frozen"
    if service.spec.paused:
        return "the service is paused"
    if any(revision_of(each) != revision or _is_rolling(each) for each in live):
        return "a rollout is under way"
    if any(summary_of(each.status).stranding for each in live):
        return "a RoleSet is stranded"
    return ""


def unrest(service: ValidServiceSpec, rolesets: Sequence[Document]) -> str:
    """What keeps a move from beginning."""
    if len(rolesets) != service.budget.desired or not all(map(is_ready, rolesets)):
        return "not every RoleSet is ready"
    return ""


def in_order(rolesets: Sequence[Document]) -> tuple[str, ...]:
    """Their names. Of those that are alike, the newest moves."""
    return tuple(
        each.name for each in sorted(rolesets, key=lambda each: (each.created, each.name), reverse=True)
    )


def under_way(service: ValidServiceSpec, rolesets: Sequence[Document]) -> Move | None:
    """If the group breaks meanwhile there is none, and whichever of the two is in the worse state goes."""
    live = {each.name: each for each in rolesets if not each.terminating}
    if len(live) == service.budget.desired + 1:
        for successor in sorted(live.values(), key=lambda each: each.created, reverse=True):
            roleset = live.get(successor.annotations.get(keys.SUCCEEDS, ""))
            if roleset and is_ready(roleset) and keys.REBALANCES in successor.annotations:
                return Move(roleset, successor)
    return None


def absorbed(service: ValidServiceSpec, rolesets: Sequence[Document]) -> set[str]:
    """The successors that a scale-out or a loss has kept beside their groups. They now succeed nothing."""
    successors = [each for each in rolesets if keys.REBALANCES in each.annotations]
    live = {each.name for each in rolesets if not each.terminating} if successors else set()
    if len(live) > service.budget.desired:
        return set()
    return {each.name for each in successors if each.annotations.get(keys.SUCCEEDS) in live}


def can_spare(service: ValidServiceSpec, rolesets: Sequence[Document], victim: Document) -> bool:
    """Others may have gone down while the successor started. Without a tolerance, none is spared."""
    floor = service.budget.desired - (service.tolerance or 0)
    return not is_ready(victim) or sum(map(is_ready, rolesets)) > floor


def _is_rolling(roleset: Document) -> bool:
    standing = summary_of(roleset.status)
    unhandled = roleset.generation > 1 and standing.handled_generation != roleset.generation
    return unhandled or any(role.updated < role.replicas for role in standing.roles)
