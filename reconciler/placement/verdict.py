"""Words a group's state as a `Decision`. It ends up in a status, so equal states read the same."""

from collections import Counter

from reconciler.api.pins import PlacedReason
from reconciler.placement.attempt import Attempt, Terms
from reconciler.placement.batches import labelled
from reconciler.placement.cohorts import cohort_of, is_service_wide, whereabouts
from reconciler.placement.groups import Group
from reconciler.placement.messages import Decision, StalePod, Wanted
from reconciler.placement.shortage import noun
from reconciler.placement.state import State

_NAMED_DOMAINS = 5


def verdict(state: State, group: Group, now: float) -> Decision:
    policy = group.request.colocation
    by_role = _domains_by_role(state, group)
    in_use = sorted({domain for domains in by_role.values() for domain in domains if domain is not None})
    reason, placed, message = _condition(state, group, by_role, in_use, now)
    return Decision(
        reason,
        placed,
        message,
        group.pins(),
        {policy.key: in_use} if policy and in_use else {},
        tuple(
            StalePod(name, each.tenant.uid, each.stale)
            for name, each in sorted(item for item in group.residents.items() if item[1].stale)
            if not (each.tenant.ready or each.tenant.terminating)
        ),
    )


def _condition(
    state: State, group: Group, by_role: dict[str, set[str | None]], in_use: list[str], now: float
) -> tuple[PlacedReason, bool, str]:
    policy = group.request.colocation
    if group.blocked:
        held = [pod for name, pod in group.pending.items() if name not in group.reservations]
        return "Held", False, group.waits_for or _shortage(state, group, held, now) or "waits for its turn"

    handed_over = _handed_over(group)
    if group.unmanaged:
        return "Delegated", not handed_over, "pin is None, so kube-scheduler places the pods"
    if handed_over and group.failures.count >= state.timing.max_failures:
        return "Delegated", False, "left to kube-scheduler after repeated failures of pinned pods"
    if handed_over:
        return "Delegated", False, _shortage(state, group, handed_over, now) or "left to kube-scheduler"

    group.shortage = None
    where = ""
    if policy and in_use:
        more = f" and {len(in_use) - _NAMED_DOMAINS} more" if len(in_use) > _NAMED_DOMAINS else ""
        where = f" in {noun(policy.key)} {', '.join(in_use[:_NAMED_DOMAINS])}{more}"
    if any(each.tenant.pin == "Delegated" for each in group.staying()):
        return "Delegated", True, f"placed by kube-scheduler{where}"
    if policy and _is_split(state, group, by_role):
        return "Split", True, f"does not fit in one {noun(policy.key)}; placed{where}{_caveats(state, group)}"
    return "Planned", True, f"placed{where}{_caveats(state, group)}"


def _handed_over(group: Group) -> list[Wanted]:
    """The pods that are left to the scheduler and not yet bound."""
    request = group.request
    pods = [each.pod for each in group.promises() if each.occupant is None]
    for resident in group.floating():
        tenant, role = resident.tenant, request.roles.get(resident.role)
        if role and (resident.occupant is None or tenant.pin == "Delegated"):
            labels = labelled(request, resident.role, tenant.labels)
            pods.append(Wanted(tenant.name, resident.role, role.shape, labels, tenant.name))
    return pods


def _shortage(state: State, group: Group, pods: list[Wanted], now: float) -> str:
    """Free room changes all the time, so the text is kept for a while if the demand is the same."""
    request, policy = group.request, group.request.colocation
    about = (Counter((pod.role, pod.shape) for pod in pods), policy, request.service_replicas)
    if (
        group.shortage is None
        or group.shortage[0] != about
        or now >= group.shortage[2] + state.timing.message
    ):
        terms = Terms(whole=not request.has_been_ready, split=policy is not None and not policy.required)
        group.shortage = (about, Attempt(state, group, pods, terms, now).shortage(), now)
    return group.shortage[1]


def _domains_by_role(state: State, group: Group) -> dict[str, set[str | None]]:
    found: dict[str, set[str | None]] = {}
    if policy := group.request.colocation:
        for role, occupant in group.seats():
            if node := state.ledger.table.get(occupant.node):
                found.setdefault(role, set()).add(node.labels.get(policy.key))
    return found


def _is_split(state: State, group: Group, by_role: dict[str, set[str | None]]) -> bool:
    request = group.request
    if not is_service_wide(request) and len(in_use := set().union(*by_role.values())) <= 1:
        return None in in_use
    by_cohort: dict[object, set[str | None]] = {}
    for role, domains in by_role.items():
        cohort = cohort_of(request, role)
        together = by_cohort.setdefault(cohort, set())
        together |= domains
        if cohort and is_service_wide(request):
            together.update(whereabouts(state.ledger.census, request, cohort).homes[:1])
    return any(len(domains) > 1 or None in domains for domains in by_cohort.values())


def _caveats(state: State, group: Group) -> str:
    request = group.request
    if request.pin not in ("Auto", "Node"):
        return ""
    return "".join(
        f"; role {name} is not pinned to nodes because it has {' and '.join(reasons)}"
        for name, role in request.roles.items()
        if role.pods and (reasons := state.catalog.need(request.namespace, role.shape).shape.unmodelled)
    )
