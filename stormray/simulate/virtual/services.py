"""A StormService's reconcile in the simulator: the production planners, with their steps applied at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Literal

from jsonpatch import apply_patch

from reconciler.api import keys
from reconciler.api.disruption import ServiceDecision, ServiceRequest
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import service_status
from reconciler.api.placement import ScaleInRequest
from reconciler.api.views import Document, View
from reconciler.plan.deletion_safety import AnySteps, Limits, admissible_service_steps, safe_service_steps
from reconciler.plan.roleset.status import has_served, is_group_ready
from reconciler.plan.stormservice.drain import request_annotations
from reconciler.plan.stormservice.metadata import metadata_repairs, retargeting, roleset_body
from reconciler.plan.stormservice.partition import resolve_revisions
from reconciler.plan.stormservice.placement_request import service_request
from reconciler.plan.stormservice.plan import ServiceSteps
from reconciler.plan.stormservice.relocation import counted_rolesets, moving_condition
from reconciler.plan.stormservice.revisions import matching, number_for
from reconciler.plan.stormservice.scaling import running_count, scaler_count, with_shares
from reconciler.plan.stormservice.snapshot import Health, ObservedService
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from reconciler.render import names
from reconciler.render.scaler import role_scaler
from reconciler.render.service import controller_revision
from reconciler.render.specs import read_roleset, read_service
from stormray.simulate.virtual.shard import Shard, marked

# Asks placement which replicas a scale-in deletes. None if it cannot tell yet.
Choose = Callable[[ScaleInRequest], tuple[str, ...] | None]
# Tells placement of a service, or with None that it need know nothing, and returns its orders.
Ask = Callable[[ServiceRequest | None], ServiceDecision]


def reconcile_service(shard: Shard, owner: Document, choose: Choose, ask: Ask, random: Random) -> None:
    observed, limits = _with_totals(shard, _observe(shard, owner)), shard.limits(owner)
    for roleset, _, annotations in list(metadata_repairs(observed, limits.may_roll)):
        shard.mark("RoleSet", roleset, annotations=annotations)
    observed, health = replace(observed, rolesets=shard.children("RoleSet", owner)), dict[str, Health]()
    request = service_request(observed, shard.defaults, bool(limits.keeps_pods), limits.may_roll)
    limits = replace(limits, request=request, decision=(decision := ask(request)))
    plan = partial(safe_service_steps, observed, health)
    while (steps := with_choice("RoleSet", owner, plan, limits, choose)).unverified:
        for roleset in steps.unverified:
            spec, snapshot = read_roleset(roleset.spec), shard.snapshot(roleset)
            health[roleset.name] = Health(is_group_ready(spec, snapshot), has_served(spec, snapshot))
    steps = admissible_service_steps(
        with_shares(steps, observed), observed, pdb_written=True, pdb_enforced=True
    )
    _apply(shard, observed, steps, random)
    rolesets, revisions = counted_rolesets(shard.children("RoleSet", owner)), observed.revisions
    counts = count_replicas(owner, rolesets, revisions.current.name, revisions.update.name, 0)
    now = shard.api.timestamp
    moving = [moving_condition(rolesets, decision)]
    status = with_conditions(
        counts, observed.service, rolesets, "", observed.status, now, limits.frozen, moving
    )
    shard.change("StormService", owner, lambda stored: stored | {"status": status.to_json()})


def with_choice(
    kind: Literal["Pod", "RoleSet"],
    owner: View,
    plan: Callable[[Limits], AnySteps],
    limits: Limits,
    choose: Choose,
) -> AnySteps:
    """Plans, and plans again once placement has chosen among the ties."""
    if not (steps := plan(limits)).ties:
        return steps
    chosen = choose(ScaleInRequest(owner.uid, owner.namespace, owner.name, kind, steps.ties, steps.doomed))
    return plan(replace(limits, chosen=frozenset(chosen))) if chosen else steps


def _observe(shard: Shard, owner: Document) -> ObservedService:
    service, status = read_service(owner.spec), service_status(owner.status)
    stored, rolesets = shard.children("ControllerRevision", owner), shard.children("RoleSet", owner)
    if (update := matching(service.template, stored, status.update_revision)) is None:
        update = shard.create(controller_revision(owner, service.template, number_for(None, stored), 0))
        stored.append(update)
    revisions = resolve_revisions(service, status, update, stored, rolesets)
    return ObservedService(owner, service, status, revisions, rolesets)


def _with_totals(shard: Shard, observed: ObservedService) -> ObservedService:
    """Keeps the RoleScalers, and reads their counts."""
    owner, totals = observed.owner, dict[str, int]()
    scalers = {each.labels[keys.ROLE_NAME]: each for each in shard.children("RoleScaler", owner)}
    for role in observed.service.scaled_roles:
        first = role_scaler(
            owner, role.name, running_count(observed, role), max(observed.service.budget.desired, 1)
        )
        scaler = scalers.pop(role.name, None) or shard.create(first)
        totals[role.name], rolesets = scaler_count(observed, role, scaler)
        wanted = role_scaler(owner, role.name, totals[role.name], rolesets)
        shard.change("RoleScaler", scaler, partial(_recounted, scaler, wanted))
    for scaler in () if shard.limits(owner).frozen else scalers.values():
        shard.delete("RoleScaler", scaler)
    return replace(observed, totals=totals)


def _recounted(seen: View, wanted: Json, stored: Json) -> Json:
    if stored["metadata"]["resourceVersion"] != seen.version:
        return stored
    return marked(stored, annotations=wanted["metadata"]["annotations"]) | {"spec": wanted["spec"]}


def _apply(shard: Shard, observed: ObservedService, steps: ServiceSteps, random: Random) -> None:
    owner = observed.owner
    for position, (revision, index) in enumerate(steps.create):
        name = names.roleset_name(owner.namespace, owner.name, index, random)
        body = roleset_body(observed, revision, name, index, steps.counts.get(index))
        shard.create(marked(body, annotations={} if position else steps.successor_annotations))
    for roleset, patch in steps.rescale:
        shard.change("RoleSet", roleset, partial(apply_patch, patch=patch))
    for roleset, request in steps.drain:
        shard.mark("RoleSet", roleset, annotations=request_annotations(request))
    for roleset in steps.delete:
        notice = steps.notices.get(roleset.name)
        if notice and notice.withdraws:
            shard.mark("RoleSet", notice.withdraws, annotations={keys.MOVE_REQUESTED: None})
        shard.delete("RoleSet", roleset, notice.message if notice else "")
    for roleset, index in steps.retarget:
        patch = retargeting(observed, roleset, index, steps.counts.get(roleset.name, {}))
        shard.change("RoleSet", roleset, partial(apply_patch, patch=patch))
