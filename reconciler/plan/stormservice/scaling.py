"""RoleScalers: the count of a role over a whole service, and each RoleSet's share of it.

A share is written into the RoleSet's own spec, so to its shard and to placement this is an ordinary resize.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models import limits
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.scaler import RoleScalerStatus
from reconciler.api.models.statuses import Condition
from reconciler.api.text import plural
from reconciler.api.views import Document, as_json, index_in
from reconciler.plan.conditions import Reason, Type, condition, with_timestamps
from reconciler.plan.roleset.snapshot import spec_if_valid
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.plan import ServiceSteps, keeps_pods
from reconciler.plan.stormservice.relocation import successors_of
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.scaler import first_share, scaled_roles_of, scaled_roles_patch, scaler_selector
from reconciler.render.specs import ValidRole, ValidServiceSpec


class Member(NamedTuple):
    """A RoleSet that has a share of a role's count."""

    # Whether a rollout or a move is replacing it.
    outgoing: bool
    position: int
    # The name of one that exists, or the index of one that is about to.
    key: str | int
    # What it has now. None for a new one.
    replicas: int | None = None
    ready: int = 0
    # Whether it may be deleted as soon as placement has answered.
    undecided: bool = False


def share_out(
    total: int, desired: int, members: Sequence[Member], leaving: Sequence[int] = ()
) -> dict[str | int, int]:
    """`total` divided evenly among `desired` RoleSets, with the remainder going to the lowest indexes.

    A RoleSet that has a part of the remainder keeps it, and a replacement takes over its predecessor's,
    so that no pod is deleted in one group only to be created in another. Those that a scale-in is about to
    delete do not grow, and at 0 RoleSets none does. A role's last replica that serves stays
    until another does, even as one too many.

    `leaving` has the counts of those that drain or are about to be deleted. No RoleSet that runs grows for
    their part of the remainder yet: it would turn unready, and so take away the budget for that deletion.
    """
    base, remainder = divmod(total, max(desired, 1))
    ordered = _in_order(members)
    counted, surplus = ordered[:desired], ordered[desired:]
    larger = [each for each in counted if (each.replicas or 0) > base]
    # A canary that is left without replicas would pass for ready, and its rollout would go on.
    if base or not any(each.outgoing for each in members):
        larger.sort(key=lambda each: each.ready <= base)
    larger = larger[:remainder]
    larger += [each for each in counted if each.replicas is None][: remainder - len(larger)]
    withheld = max(desired - len(counted), sum(count > base for count in leaving))
    left = max(remainder - len(larger) - withheld, 0)
    taken = {each.key for each in larger}
    others = sorted((each for each in counted if each.key not in taken), key=lambda each: each.position)
    taken |= {each.key for each in others[:left]}
    taken |= {each.key for each in surplus if remainder and (each.replicas or 0) > base}
    serving = [each.key for each in ordered if each.ready and each.replicas]
    if total and not base and taken.isdisjoint(serving):
        taken.update(serving[:1])
    shares = {each.key: base + (each.key in taken) for each in members}
    for each in surplus:
        if each.replicas is not None and (not desired or (each.undecided and not each.outgoing)):
            shares[each.key] = min(shares[each.key], each.replicas)
    return shares


def _in_order(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda each: (each.outgoing, each.position, str(each.key)))


def running_count(observed: ObservedService, role: ValidRole) -> int:
    """The role's count as its RoleSets have it. One that is missing counts like the smallest."""
    desired = max(observed.service.budget.desired, 1)
    counts = [
        each.replicas or 0 for each in _in_order(_members(observed, role.name, ServiceSteps()))[:desired]
    ]
    return sum(counts) + (desired - len(counts)) * min(counts, default=first_share(role))


def scaler_count(observed: ObservedService, role: ValidRole, scaler: Document) -> tuple[int, int]:
    """The count that the scaler should have, and the number of RoleSets that this is meant for.

    When the service has been scaled, each RoleSet keeps its count. At 0 RoleSets the scaler remembers both.
    """
    desired, total = observed.service.budget.desired, as_json(scaler.spec).get("replicas")
    if total is None:
        return running_count(observed, role), max(desired, 1)
    before = index_in(scaler.annotations, keys.SCALED_FOR) or max(desired, 1)
    if desired in (0, before):
        return total, before
    base, remainder = divmod(total, before)
    return base * desired + min(remainder, desired), desired


def count_without_scaler(observed: ObservedService, role: ValidRole) -> int | None:
    """The count of a role whose scaler cannot be had. None leaves it to the role's own `replicas`.

    A count that a scaler has set is kept, and so is one that the template no longer states.
    """
    scaled = any(role.name in scaled_roles_of(each) for each in observed.rolesets)
    return running_count(observed, role) if scaled or "replicas" not in role.spec.model_fields_set else None


def excess(service: ValidServiceSpec, totals: Mapping[str, int]) -> str:
    """How these counts break the limits on size. Empty if they do not."""
    desired, roles = service.budget.desired, service.template.valid_spec.roles.values()
    if not desired:
        return ""
    shares = ((role, -(-totals.get(role.name, role.budget.desired * desired) // desired)) for role in roles)
    pods = sum(role.size * share for role, share in shares)
    try:
        limits.check(pods, limits.PODS_IN_ROLESET, "spec.replicas", "pods in one RoleSet")
        limits.check(pods * desired, limits.PODS_IN_SERVICE, "spec.replicas", "pods in all")
    except InvalidSpec as invalid:
        return str(invalid)
    return ""


def with_shares(steps: ServiceSteps, observed: ObservedService) -> ServiceSteps:
    """The steps with each RoleSet's counts, and with the rewrites of those whose counts are wrong."""
    counts = _without_their_scalers(observed, steps)
    if not (counts or observed.totals or any(keys.SCALED_ROLES in r.annotations for r in observed.rolesets)):
        return steps
    for role, total in observed.totals.items():
        members, leaving = _members(observed, role, steps), _leaving(observed, role, steps)
        for key, share in share_out(total, observed.service.budget.desired, members, leaving).items():
            counts.setdefault(key, {})[role] = share
    retargeted, rescale = {each.name for each, _ in steps.retarget}, []
    for roleset in (each for each in _staying(observed, steps) if each.name not in retargeted):
        if patch := _rescaling(observed, roleset, counts.get(roleset.name, {})):
            rescale.append((roleset, patch))
    return replace(steps, counts=counts, rescale=tuple(rescale))


def _without_their_scalers(observed: ObservedService, steps: ServiceSteps) -> dict[str | int, dict[str, int]]:
    """The counts of RoleSets to be made at an earlier revision, for roles that had scalers only then.

    That revision's `replicas` were never used. They get what the other RoleSets have instead.
    """
    template, scaled = observed.service.template.valid_spec.roles, observed.service.scaled_roles
    still_scaled, counts = {role.name for role in scaled}, dict[str | int, dict[str, int]]()
    for revision, index in steps.create:
        for name, options in revision.template.model.spec.role_options.items():
            if not options.scaler or name in still_scaled:
                continue
            if name in template:
                counts.setdefault(index, {})[name] = template[name].budget.desired
            elif others := _members(observed, name, ServiceSteps()):
                counts.setdefault(index, {})[name] = min(each.replicas or 0 for each in others)
    return counts


def _staying(observed: ObservedService, steps: ServiceSteps) -> list[Document]:
    going = {each.name for each in steps.delete}
    going |= {
        each.name for each in observed.rolesets if keys.DRAIN_REQUEST in each.annotations
    } & steps.undecided
    return [each for each in observed.rolesets if not each.terminating and each.name not in going]


def _leaving(observed: ObservedService, role: str, steps: ServiceSteps) -> list[int]:
    staying = {each.name for each in _staying(observed, steps)}
    going = (each for each in observed.rolesets if not each.terminating and each.name not in staying)
    specs = (spec_if_valid(each.spec) for each in going)
    return [spec.roles[role].budget.desired for spec in specs if spec and role in spec.roles]


def _members(observed: ObservedService, role: str, steps: ServiceSteps) -> list[Member]:
    replaced = {*successors_of(observed.rolesets), steps.succeeded}
    retargeted, members = {each.name for each, _ in steps.retarget}, []
    for roleset in _staying(observed, steps):
        spec = spec_if_valid(roleset.spec)
        own = spec.roles.get(role) if spec else None
        if own or roleset.name in retargeted:
            outgoing = roleset.name in replaced or not keeps_pods(roleset, observed.revisions)
            position = index_in(roleset.annotations, keys.ROLESET_INDEX) or 0
            replicas = own.budget.desired if own else None
            ready, undecided = _ready_in(roleset, role), roleset.name in steps.undecided
            members.append(Member(outgoing, position, roleset.name, replicas, ready, undecided))
    new = (index for revision, index in steps.create if role in revision.template.pod_templates)
    return members + [Member(False, index, index) for index in new]


def _rescaling(observed: ObservedService, roleset: Document, shares: Mapping[str, int]) -> list[Json]:
    """The JSON patch that gives it its shares, and returns roles without a scaler to their own counts."""
    if (spec := spec_if_valid(roleset.spec)) is None:
        return []
    template, scaled = observed.service.template.valid_spec.roles, scaled_roles_of(roleset)
    # A role that the template has dropped runs as it is until the rollout removes it.
    wanted = {name: template[name].budget.desired for name in scaled if name in template} | dict(shares)
    patch: list[Json] = []
    for position, role in enumerate(spec.roles.values()):
        if wanted.get(role.name, role.budget.desired) != role.budget.desired:
            path = f"/spec/roles/{position}"
            patch.append({"op": "test", "path": f"{path}/name", "value": role.name})
            patch.append({"op": "add", "path": f"{path}/replicas", "value": wanted[role.name]})
    return patch + scaled_roles_patch(roleset, shares)


def scaler_status(
    observed: ObservedService,
    role: ValidRole,
    scaler: Document,
    problem: str,
    before: RoleScalerStatus,
    now: str,
) -> RoleScalerStatus:
    """`problem` says why its count is not being used, if it is not."""
    live = [each for each in observed.rolesets if not each.terminating]
    counts = [(each, r) for each in live for r in summary_of(each.status).roles if r.name == role.name]
    replicas = sum(each.replicas for _, each in counts)
    ready = sum(r.ready_replicas for each, r in counts if keys.DRAIN_REQUEST not in each.annotations)
    state = _readiness(observed, role, live, replicas, ready)
    return RoleScalerStatus(
        observed_generation=scaler.generation,
        replicas=replicas,
        ready_replicas=ready,
        selector=scaler_selector(observed.owner, role),
        conditions=with_timestamps(
            [condition(Type.READY, False, Reason.FAILURE, problem) if problem else state], before, now
        ),
    )


def _readiness(
    observed: ObservedService, role: ValidRole, live: Sequence[Document], replicas: int, ready: int
) -> Condition:
    desired = observed.service.budget.desired
    total = observed.totals.get(role.name, 0) if desired else 0
    if replicas == ready == total:
        without = (
            f"the role has no replica in {plural(desired - total, 'RoleSet')}" if total < desired else ""
        )
        return condition(Type.READY, True, Reason.READY, without)
    progress = f"{ready} of {total} replicas are ready"
    capped = sorted((each for each in live if _cannot_grow(each, role.name)), key=lambda each: each.name)
    if not capped:
        return condition(Type.READY, False, Reason.PROCESSING, progress)
    why = roleset_status(capped[0].status).condition(Type.PLACED)
    where = f"{len(capped)} of {desired} RoleSets cannot grow; RoleSet {capped[0].name}"
    return condition(
        Type.READY, False, Reason.CANNOT_GROW, f"{progress}; {where}: {why.message if why else ''}"
    )


def _cannot_grow(roleset: Document, role: str) -> bool:
    summary, spec = summary_of(roleset.status), spec_if_valid(roleset.spec)
    short = (
        spec is not None and role in spec.roles and _ready_in(roleset, role) < spec.roles[role].budget.desired
    )
    return short and (Type.PLACED, "False") in summary.conditions


def _ready_in(roleset: Document, role: str) -> int:
    return sum(each.ready_replicas for each in summary_of(roleset.status).roles if each.name == role)
