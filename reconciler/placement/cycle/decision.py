"""Words a group's state as a `Decision`. It ends up in a status, so equal states read the same."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from reconciler.api import keys
from reconciler.api.pins import PlacedReason
from reconciler.api.placement import Decision, PendingPod, Spread, StalePod
from reconciler.api.text import listed, noun
from reconciler.placement.cluster.text import unknown_key
from reconciler.placement.groups.colocation import colocation_domains, colocation_set, is_service_wide
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import current_domains, drained_around
from reconciler.placement.groups.state import State
from reconciler.placement.solver.attempt import Attempt
from reconciler.placement.solver.pod_classes import labelled
from reconciler.placement.solver.relaxations import Relaxation, relaxations
from reconciler.placement.solver.replica_domains import replicas_of
from reconciler.placement.spread.policy import SpreadPolicyFilter, is_plainly_even, kept_together


def build_decision(state: State, group: Group, now: float) -> Decision:
    policy = group.request.colocation
    by_role = _domains_by_role(state, group)
    in_use = sorted([domain for domain in set[str | None]().union(*by_role.values()) if domain is not None])
    domains = {policy.key: in_use} if policy and in_use else {}
    group.skew_check, spreads = None, []
    for spread in group.request.spread:
        if homes := current_domains(state, group, spread.key):
            domains[spread.key] = sorted(homes)
            spreads.append((spread, homes))
    reason, placed, message = _condition(state, group, by_role, domains, spreads, now)
    stale = [
        StalePod(name, each.tenant.uid, each.stale)
        for name, each in group.residents.items()
        if each.stale and not (each.tenant.ready or each.tenant.terminating)
    ]
    drained = drained_around(state, group) if state.drained and not placed else ()
    if not (stale or group.pending or drained):
        return _at_rest(reason, placed, message, *[(key, *values) for key, values in domains.items()])
    stale.sort(key=lambda each: each.name)
    return Decision(reason, placed, message, group.pins(), domains, tuple(stale), drained)


@lru_cache(maxsize=4096)
def _at_rest(reason: PlacedReason, placed: bool, message: str, *domains: tuple[str, ...]) -> Decision:
    """One copy for all the groups in the same place."""
    return Decision(reason, placed, message, {}, {key: values for key, *values in domains})


def _condition(
    state: State,
    group: Group,
    by_role: dict[str, set[str | None]],
    domains: dict[str, list[str]],
    spreads: list[tuple[Spread, list[str]]],
    now: float,
) -> tuple[PlacedReason, bool, str]:
    policy = group.request.colocation
    if group.blocked:
        held = [pod for name, pod in group.pending.items() if name not in group.reservations]
        why = group.waits_for or "; ".join(
            filter(None, (_shortage(state, group, held, now), group.not_delegated))
        )
        return "Held", False, why or "waits for its turn"

    unbound = delegated_pods(group)
    if group.unmanaged:
        return "Delegated", not unbound, "pin is None, so kube-scheduler places the pods"
    if unbound and group.failures.count >= state.timing.max_failures:
        return "Delegated", False, "left to kube-scheduler after repeated failures of pinned pods"
    if unbound:
        return "Delegated", False, _shortage(state, group, unbound, now) or "left to kube-scheduler"

    group.shortage = None
    where = " and".join([f" in {noun(key)} {listed(values)}" for key, values in domains.items()])
    notes = "".join([f"; {note}" for note in _skews(state, group, spreads, now)]) if spreads else ""
    if [each for each in group.residents.values() if each.tenant.pin == "Delegated" and each.staying]:
        return "Delegated", True, f"placed by kube-scheduler{where}{notes}"
    splits = list(_splits(state, group, domains))
    if policy and _is_split(state, group, by_role):
        splits.insert(0, f"does not fit in one {noun(policy.key)}")
    message = f"placed{where}{notes}{_caveats(state, group, domains)}"
    if splits:
        return "Split", True, "; ".join((*dict.fromkeys(splits), message))
    return "Planned", True, message


def _splits(state: State, group: Group, domains: dict[str, list[str]]) -> Iterator[str]:
    """The spread policies and nestings whose one domain the group, or a replica, has overflowed."""
    for policy in group.request.spread:
        if len(domains.get(policy.key, ())) > 1:
            yield f"does not fit in one {noun(policy.key)}"
    for name, role in group.request.roles.items():
        if role.nesting and role.size > 1:
            replicas = replicas_of(state, group, name, role.nesting.key).values()
            if any(len(members) > 1 or None in members for members in replicas):
                yield f"a replica of role {name} does not fit in one {noun(role.nesting.key)}"


def _skews(state: State, group: Group, spreads: list[tuple[Spread, list[str]]], now: float) -> Iterator[str]:
    """`spreads` has each policy with the group's domains under it."""
    for policy, homes in spreads:
        if is_plainly_even(state, group.request, policy, homes[0]):
            continue
        if (balance := SpreadPolicyFilter(state, group, policy)).exceeded():
            # Other groups can end this without anything happening to this one.
            group.skew_check = now + state.timing.message
            cause = "its volume keeps it there" if balance.tied_to_volume else kept_together(state, group)
            text = f"beyond maxSkew {policy.max_skew} of spreadPolicy: {balance.standing(balance.homes[0])}"
            yield f"{text}; {cause}" if cause else text


def delegated_pods(group: Group) -> list[PendingPod]:
    """The pods that are left to the scheduler and not yet bound."""
    request = group.request
    pods = [each.pod for each in group.promises() if each.occupant is None]
    for resident in group.floating():
        tenant, role = resident.tenant, request.roles.get(resident.role)
        if role and (resident.occupant is None or tenant.pin == "Delegated"):
            labels = labelled(request, resident.role, tenant.labels)
            replica = tenant.labels.get(keys.PODSET_NAME, tenant.name)
            pods.append(PendingPod(tenant.name, resident.role, role.shape, labels, replica))
    return pods


def _shortage(state: State, group: Group, pods: list[PendingPod], now: float) -> str:
    """Free room changes all the time, so the text is kept for a while if the demand is the same."""
    request, policy = group.request, group.request.colocation
    demand = Counter((pod.role, pod.shape, request.nesting(pod.role)) for pod in pods)
    homes = [current_domains(state, group, each.key) for each in request.spread]
    about = (demand, policy, request.service_replicas, request.spread, homes)
    if (
        group.shortage is None
        or group.shortage[0] != about
        or now >= group.shortage[2] + state.timing.message
    ):
        whole = not request.has_been_ready
        terms = [Relaxation(whole), *relaxations(request, whole)][-1]
        group.shortage = (about, Attempt(state, group, pods, terms, now).shortage(), now)
    return group.shortage[1]


def _domains_by_role(state: State, group: Group) -> dict[str, set[str | None]]:
    found: dict[str, set[str | None]] = {}
    if policy := group.request.colocation:
        table = state.ledger.table
        for role, name in {(role, occupant.node) for role, occupant in group.seats()}:
            if node := table.get(name):
                found.setdefault(role, set()).add(node.labels.get(policy.key))
    return found


def _is_split(state: State, group: Group, by_role: dict[str, set[str | None]]) -> bool:
    request = group.request
    if not is_service_wide(request) and len(in_use := set().union(*by_role.values())) <= 1:
        return None in in_use
    by_cohort: dict[object, set[str | None]] = {}
    for role, domains in by_role.items():
        cohort = colocation_set(request, role)
        together = by_cohort.setdefault(cohort, set())
        together |= domains
        if cohort and is_service_wide(request):
            together.update(colocation_domains(state.ledger.census, request, cohort).homes[:1])
    return any(len(domains) > 1 or None in domains for domains in by_cohort.values())


def _caveats(state: State, group: Group, domains: dict[str, list[str]]) -> str:
    request, text = group.request, ""
    named = [each.key for each in (request.colocation, *request.spread) if each and each.key not in domains]
    for name, role in request.roles.items():
        if not role.pods:
            continue
        if role.nesting:
            named.append(role.nesting.key)
        for rule in role.shape.spread:
            named.append(rule.key)
        reasons = state.catalog.need(request.namespace, role.shape).shape.unmodelled
        if reasons and request.pin in ("Auto", "Node"):
            text += f"; role {name} is not pinned to nodes because it has {' and '.join(reasons)}"
    for key in dict.fromkeys(named):
        if unknown := unknown_key(state.ledger.table.layout, key):
            text += f"; {unknown}"
    return text
