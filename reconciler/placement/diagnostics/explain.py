"""Why a group is where it is, or what it lacks, and how the nearest domains would do. Changes nothing."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import Explanation, GroupRequest, NearestDomain, PendingPod
from reconciler.api.text import listed, noun
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.groups.colocation import colocation_domains, colocation_set
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.simulation import simulate
from reconciler.placement.groups.state import State
from reconciler.placement.solver.attempt import Attempt
from reconciler.placement.solver.prefilter import usable_domains
from reconciler.placement.solver.relaxations import Relaxation
from reconciler.placement.spread.policy import SpreadPolicyFilter, kept_together, open_nodes

_NEAREST = 5


def explanation(state: State, group: Group, now: float) -> Explanation:
    waiting = group.held() + group.delegated()
    reasons = tuple(dict.fromkeys(each for each in _reasons(state, group) if each))
    key = _key(group.request)
    if waiting:
        relaxation = Relaxation(whole=not group.request.has_been_ready)
        return Explanation(reasons, _nearest(state, group, key, waiting, relaxation, now))
    # A placed group is compared with the domains as they would be without it.
    with simulate(state, without=[allocation for _, allocation in group.allocations()]):
        return Explanation(reasons, _nearest(state, group, key, [], Relaxation(True, afresh=True), now))


def _key(request: GroupRequest) -> str:
    """The key whose domains are worth comparing."""
    rules = (rule for role in request.roles.values() for rule in role.shape.spread)
    policies = (request.colocation, *request.spread, *map(request.nesting, request.roles), *rules)
    return next((each.key for each in policies if each), keys.HOSTNAME)


def _reasons(state: State, group: Group) -> Iterator[str]:
    request, policy = group.request, group.request.colocation
    yield (message := group.decision.text if group.decision else "")
    if together := kept_together(state, group):
        yield together
    elif policy:
        verb = "requires" if policy.required else "prefers"
        whom = "each role's pods" if policy.scope == "Role" else "its pods"
        yield f"topologyPolicy {verb} {whom} in one {noun(policy.key)}, and takes the tightest that fits"
    for spread in request.spread:
        skew = SpreadPolicyFilter(state, group, spread)
        if skew.occupied:
            yield f"under spreadPolicy (maxSkew {spread.max_skew}), {skew.compared(skew.occupied[0])}"
        elif spread.required and skew.limit() not in message:
            yield skew.limit()
    for name, role in request.roles.items():
        if role.nesting:
            verb = "requires" if role.nesting.required else "prefers"
            yield f"role {name} {verb} each replica in one {noun(role.nesting.key)}"
        for rule in role.shape.spread:
            verb = "must spread" if rule.hard else "prefers to spread"
            yield f"role {name} {verb} by {noun(rule.key)} with maxSkew {rule.max_skew}"
        if role.pods and state.pod_info(request, role.shape).volumes:
            yield f"role {name} must run where the volume of claim {listed(role.shape.claims)} is"
    if group.failures.avoid:
        yield f"its pods failed on node {listed(sorted(group.failures.avoid))}"


def _nearest(
    state: State, group: Group, key: str, pods: list[PendingPod], relaxation: Relaxation, now: float
) -> tuple[NearestDomain, ...]:
    request, occupied = group.request, current_domains(state, group, key)
    domains = state.topology.domains(key)
    if not (domains.values and any(role.pods for role in request.roles.values())):
        return tuple(NearestDomain(key, name, "it has no node") for name in occupied)
    filters = [
        SpreadPolicyFilter(state, group, each, relaxation.afresh) for each in request.spread if each.required
    ]
    share = Attempt(state, group, pods, relaxation, now).shares(domains)[:-1]
    closed = domains.total(open_nodes(filters))[:-1] == 0 if filters else np.zeros(len(share), np.bool_)
    away = ~np.isin(np.arange(len(share)), domains.numbers(occupied))
    found = [
        NearestDomain(key, each.names[number], "it has no node")
        for each in filters
        if each.policy.key == key
        for number in range(domains.unlabelled + 1, len(each.names))
        if each.allowed[number]
    ]
    roles = (role for name, role in request.roles.items() if role.pods and name not in request.exempt)
    # A domain that only a volume keeps it out of is still worth naming.
    infos = [state.pod_info(request, role.shape) for role in roles]
    shapes = [replace(each.shape, required_nodes=each.selectors) for each in infos]
    order = np.lexsort((-share, closed, away))
    usable = usable_domains(state.topology, domains, shapes, np.ones_like(away)) | ~away
    for number in order[usable[order]][:_NEAREST]:
        name, nodes = domains.values[number], domains.of_row == number
        obstacle = ""
        if pods or name not in occupied:
            attempt = Attempt(state, group, pods, relaxation, now)
            obstacle = _forbidden(state, group, filters, name, nodes) or attempt.why_not_in(key, name)
        found.append(NearestDomain(key, name, obstacle))
    found.sort(key=lambda each: (each.domain not in occupied, bool(each.obstacle)))
    return tuple(found[:_NEAREST])


def _forbidden(state: State, group: Group, filters: list[SpreadPolicyFilter], name: str, nodes: Mask) -> str:
    """The policy that keeps the group out of a domain, whatever capacity it has."""
    request, policy = group.request, group.request.colocation
    if policy and policy.required:
        for term in filter(None, (colocation_set(request, role) for role in request.roles)):
            occupied = colocation_domains(state.cache.pod_index, request, term).occupied
            if occupied and name not in occupied:
                return kept_together(state, group) or f"the group is in {noun(policy.key)} {occupied[0]}"
    for each in filters:
        if (each.open_nodes() & nodes).any():
            continue
        word, number = noun(each.policy.key), int(each.domains.of_row[nodes].min())
        if each.occupied:
            return f"the group is in {word} {each.occupied[0]}"
        if number == each.domains.unlabelled:
            return f"its nodes lack the label {each.policy.key}"
        if not each.counted[number]:
            why = "is not among spreadPolicy's domains" if each.policy.domains else "could never hold it"
            return f"{word} {each.names[number]} {why}"
        if each.tied_to_volume:
            return f"its volume is not in {word} {each.names[number]}"
        return f"it would exceed maxSkew {each.policy.max_skew}: {each.compared(each.names[number], 0)}"
    return ""
