"""Asking placement which of several like replicas a scale-in deletes, so that spread survives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from reconciler.api.placement import ScaleInRequest
from reconciler.api.views import View
from reconciler.plan.deletion_safety import AnySteps, Limits
from reconciler.runtime.controllers.context import ReconcileContext


def plan_with_choice(
    ctx: ReconcileContext,
    kind: Literal["Pod", "RoleSet"],
    owner: View,
    plan: Callable[[Limits], AnySteps],
    limits: Limits,
) -> AnySteps:
    """Plans, and plans again if placement has already chosen among the ties of that first plan."""
    steps = plan(limits)
    request = ScaleInRequest(owner.uid, owner.namespace, owner.name, kind, steps.ties, steps.doomed)
    chosen = ctx.placement.chosen(owner.uid, request if steps.ties else None)
    return plan(replace(limits, chosen=frozenset(chosen))) if chosen else steps
