"""Letting placement choose which of several like replicas go, so that spread survives."""

from collections.abc import Callable, Container
from typing import Literal, TypeVar

from reconciler.api.placement import Candidates, ScaleInRequest
from reconciler.api.views import View
from reconciler.plan.roleset.plan import GroupSteps
from reconciler.plan.stormservice.plan import ServiceSteps
from reconciler.runtime.placement.client import PlacementClient

Steps = TypeVar("Steps", GroupSteps, ServiceSteps)


def with_victims(
    placement: PlacementClient,
    kind: Literal["Pod", "RoleSet"],
    owner: View,
    plan: Callable[[Container[str]], Steps],
) -> Steps:
    """`plan` takes the names that placement chose. Until it has chosen, none of those that tie goes."""
    steps = plan(())
    tied = {name for tie in steps.ties for name in tie.names}
    cull = None
    if steps.ties:
        choices = tuple(Candidates(tie.count, tie.names) for tie in steps.ties)
        doomed = tuple(view.name for view in steps.delete if view.name not in tied)
        cull = ScaleInRequest(owner.uid, owner.namespace, owner.name, kind, choices, doomed)
    if chosen := placement.victims(owner.uid, cull):
        return plan(set(chosen))
    steps.delete = [view for view in steps.delete if view.name not in tied]
    return steps
