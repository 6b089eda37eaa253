"""The clock, the questions to placement and the writes that a service's rebalancing needs."""

import time

from reconciler.api import keys
from reconciler.kube.events import timestamp
from reconciler.kube.resources import STORMSERVICES
from reconciler.plan.deletion_safety import Limits
from reconciler.plan.roleset.placement_request import is_planned
from reconciler.plan.stormservice.rebalance import RebalancePlan, RebalancePlanner, RebalanceState
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.service import metadata_pointer
from reconciler.runtime.controllers.context import ReconcileContext
from reconciler.runtime.controllers.stormservice.status import KIND


def plan_rebalance(
    ctx: ReconcileContext, observed: ObservedService, limits: Limits, state: RebalanceState
) -> RebalancePlan:
    """Plans, and plans again if placement has already answered the question of that first plan."""
    planned = is_planned(observed.service.template.valid_spec, ctx.config.defaults)
    planner = RebalancePlanner(
        observed, limits.frozen, limits.may_roll, planned, timestamp(), time.monotonic()
    )
    plan = planner.plan(state)
    if plan.request is None:
        ctx.placement.forget_rebalance(observed.owner.uid)
        return plan
    moves = ctx.placement.relocations(plan.request)
    return plan if moves is None else planner.plan(state, moves)


async def announce_rebalance(ctx: ReconcileContext, observed: ObservedService, plan: RebalancePlan) -> None:
    """Raises the plan's events, and removes the annotation by which a user asked for a round that is over."""
    owner = observed.owner
    if plan.begun:
        ctx.events.normal(KIND, owner, "Rebalancing", plan.begun)
    if plan.abandoned:
        ctx.events.warning(KIND, owner, "RebalanceAbandoned", plan.abandoned)
    if plan.ends_round and (asked := owner.annotations.get(keys.REBALANCE_REQUESTED)) is not None:
        path = metadata_pointer("annotations", keys.REBALANCE_REQUESTED)
        removal = [{"op": "test", "path": path, "value": asked}, {"op": "remove", "path": path}]
        await ctx.writer.edit(STORMSERVICES, owner, removal)
        ctx.events.normal(KIND, owner, "RebalanceFinished", "the round that was asked for has ended")
