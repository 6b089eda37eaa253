"""What a StormService tells placement, which orders its moves and preemptions and keeps a rollout's room."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from reconciler.api import keys
from reconciler.api.disruption import MoveUnderWay, ServiceRequest, nodes_in
from reconciler.api.pins import PlacementDefaults
from reconciler.api.placement import StoredGroup
from reconciler.api.pods.drain import drain_request
from reconciler.api.pods.requests import Amounts, summed
from reconciler.api.pods.shape import shape_of
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason, Type
from reconciler.plan.roleset.placement_request import is_planned
from reconciler.plan.roleset.status_summary import StatusView, read_view, seconds_between, summary_of
from reconciler.plan.stormservice.plan import is_ready, keeps_pods
from reconciler.plan.stormservice.rebalance import PATIENCE_SECONDS, rollout_halt, under_way
from reconciler.plan.stormservice.relocation import counted_rolesets, healthy_move, successors_of
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.metadata import revision_of


def service_request(
    observed: ObservedService, defaults: PlacementDefaults, frozen: bool, may_roll: bool
) -> ServiceRequest | None:
    """None for a service of which placement need know nothing."""
    owner, service, rolesets = observed.owner, observed.service, counted_rolesets(observed.rolesets)
    live = [each for each in rolesets if not each.terminating]
    planned = is_planned(service.template.valid_spec, defaults)
    movable = defaults.movable if service.spec.movable is None else service.spec.movable
    asking = sorted((each for each in live if keys.MOVE_REQUESTED in each.annotations), key=lambda e: e.name)
    move = healthy_move(live)
    moves = bool(movable or asking or move)
    if not (planned or moves or frozen):
        return None
    rollout = _rollout(observed, rolesets, may_roll) if planned else _Rollout()
    return ServiceRequest(
        uid=owner.uid,
        namespace=owner.namespace,
        name=owner.name,
        planned=planned,
        movable=movable,
        frozen=frozen,
        halted=why_no_move(observed, frozen, may_roll) if moves else "",
        at_ceiling=moves and (len(rolesets) > service.budget.ceiling or len(live) > service.budget.desired),
        spare=_spare(observed, live),
        unready=tuple(sorted(each.name for each in live if not is_ready(each))) if moves else (),
        requested=tuple((each.name, nodes_in(each.annotations[keys.MOVE_REQUESTED])) for each in asking),
        moving=MoveUnderWay(move.order, move.successor.name)
        if move and move.order and move.successor
        else None,
        patience=service.spec.progress_deadline_seconds or PATIENCE_SECONDS,
        deleted=_moved_away(rolesets) if moves else (),
        preempted=any((asked := drain_request(e.annotations)) and asked.cause == "Preemption" for e in live),
        **rollout._asdict(),
    )


def _moved_away(rolesets: Sequence[Document]) -> tuple[str, ...]:
    succeeded = successors_of(rolesets)
    return tuple(sorted(each.name for each in rolesets if each.terminating and each.name in succeeded))


def why_no_move(observed: ObservedService, frozen: bool, may_roll: bool) -> str:
    """What keeps the move of a healthy RoleSet from beginning, other than one that is under way."""
    service, rolesets = observed.service, counted_rolesets(observed.rolesets)
    if service.spec.movable is False:
        return "the service sets movable to false"
    if why := rollout_halt(service, rolesets, observed.revisions.update.name, frozen):
        return why
    if not may_roll:
        return "the cluster or the template is in trouble"
    stranded = any(
        summary_of(each.status).stranding == Reason.MOVING for each in rolesets if not each.terminating
    )
    return "its service moves one group at a time" if stranded or under_way(service, rolesets) else ""


def stored_groups(rolesets: Iterable[Document], now: str) -> list[StoredGroup]:
    """The waits, nominations and moves that the RoleSets record, for a placement actor that starts."""
    found = []
    for roleset in (each for each in rolesets if not each.terminating):
        placed = read_view(roleset.status, StatusView).get(Type.PLACED)
        stored = StoredGroup(
            roleset.namespace,
            roleset.name,
            waited=seconds_between(placed.last_transition_time, now) if placed.status == "False" else 0,
            moved_ago=seconds_between(roleset.created, now) if keys.MOVE in roleset.annotations else None,
            nominated=summary_of(roleset.status).nominated,
        )
        if stored != StoredGroup(roleset.namespace, roleset.name):
            found.append(stored)
    return found


class _Rollout(NamedTuple):
    """The fields of a `ServiceRequest` that describe a rollout."""

    outgoing: tuple[str, ...] = ()
    incoming: int = 0
    floor: int | None = None
    vacant: bool = False
    demand: Amounts = ()
    claims: Amounts = ()


def _rollout(observed: ObservedService, rolesets: Sequence[Document], may_roll: bool) -> _Rollout:
    service, revisions = observed.service, observed.revisions
    if service.spec.update_strategy.type != "RollingUpdate":
        return _Rollout()
    update, rolling = revisions.update.name, may_roll and not service.spec.paused
    outdated = (each for each in rolesets if revision_of(each) != update and not keeps_pods(each, revisions))
    outgoing = {each.name for each in outdated if rolling or each.terminating}
    staying = [
        summary_of(each.status) for each in rolesets if not each.terminating and each.name not in outgoing
    ]
    placed = sum(each.has_been_ready or (Type.PLACED, "True") in each.conditions for each in staying)
    kept = sum(count for name, count in revisions.shares.items() if name != update) if rolling else 0
    incoming = max(service.budget.desired - placed - kept, 0)
    left = sum(each.name in outgoing and not each.terminating for each in rolesets)
    if outgoing:
        vacant = incoming > max(left - kept, 0)
    else:
        # All that shows of a rollout's last step is an earlier revision, and a RoleSet that has yet to ask.
        refused = sum((Type.PLACED, "False") in e.conditions and not e.has_been_ready for e in staying)
        vacant = len(revisions.known) > 1 and incoming > refused
        # Outside a rollout the exact count is of no use, and would change the request with every new group.
        incoming = incoming and service.budget.desired
    floor, (demand, claims) = (
        service.budget.floor if left > kept else None,
        _demand(observed) if left < len(outgoing) else ((), ()),
    )
    return _Rollout(tuple(sorted(outgoing)), incoming, floor, vacant, demand, claims)


def _demand(observed: ObservedService) -> tuple[Amounts, Amounts]:
    """What the pods of one RoleSet request together, and how many claims they make from each template."""
    requests, claims = list[tuple[str, int]](), list[tuple[str, int]]()
    for role in observed.service.template.valid_spec.roles.values():
        # A RoleSet reports a malformed template, and none of its pods is placed.
        with suppress(ValueError):
            shape, pods = shape_of(role.spec.template["spec"]), observed.share(role) * role.size
            requests += ((resource, amount * pods) for resource, amount in shape.requests)
            claims += ((name, pods) for name in shape.claim_templates)
    return summed(requests), summed(claims)


def _spare(observed: ObservedService, live: Sequence[Document]) -> int | None:
    service, staying = observed.service, [each for each in live if keys.DRAIN_REQUEST not in each.annotations]
    desired, spares = service.budget.desired, []
    if service.tolerance is not None:
        spares.append(sum(map(is_ready, staying)) - desired + service.tolerance)
    for role in (each for each in service.pdb_roles if observed.share(each)):
        counts = (each for roleset in staying for each in summary_of(roleset.status).roles)
        ready = sum(each.ready_replicas for each in counts if each.name == role.name)
        wanted = observed.totals.get(role.name, role.budget.desired * desired)
        spares.append((ready - wanted + (role.tolerance(wanted) or 0)) // observed.share(role))
    return max(min(spares), -1) if spares else None
