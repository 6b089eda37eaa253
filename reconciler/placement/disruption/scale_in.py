"""Chooses what goes in a scale-in or a rollout, so that what stays is spread evenly.

Every policy and constraint is a count by domain. Victims are taken one at a time: the one whose
going leaves the counts of the first layer most even, and among equals of the next.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import TypeVar

import numpy as np

from reconciler.api import keys
from reconciler.api.placement import Candidates, ScaleInRequest
from reconciler.api.pods.scheduling_rules import PodTerm, SpreadRule
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.disruption.scale_in_counts import RemainingPods, remaining_pods
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import group_counts
from reconciler.placement.groups.pending_deletions import PendingDeletion
from reconciler.placement.groups.state import State
from reconciler.placement.spread.skew import lowest

G = TypeVar("G")


class _Layer(IntEnum):
    HARD = 0
    SOFT = 1
    # The victim's own generation. Its successors go where that has most, so it must make way there.
    GENERATION = 2
    # The victim's RoleSet, which can only choose among its own in the next scale-in.
    OWN = 3
    # The RoleSets that have shrunk already, and so cannot correct what this one leaves.
    SETTLED = 4


@dataclass(frozen=True, slots=True)
class _Measure:
    layer: _Layer
    max_skew: int
    sizes: Mapping[str, int]
    # A domain and a candidate, for each time that its going takes one from there.
    stakes: Sequence[tuple[str, str]]


def choose(state: State, cull: ScaleInRequest, now: float) -> tuple[str, ...]:
    """Replaces the owner's victims."""
    service = cull.name if cull.kind == "RoleSet" else ""
    doomed = set(cull.doomed)
    if before := state.victims.revoke(cull.uid):
        state.recount(before)
        offered = {name for choice in cull.choices for name in choice.candidates}
        # A RoleSet whose pods are leaving has been deleted, even if its shard has yet to release it.
        doomed.update(name for name in before.names - offered if service and _is_leaving(state, cull, name))
    expires = now + state.timing.victim
    state.condemn(cull.uid, PendingDeletion(cull.namespace, cull.kind, service, set(doomed), expires))
    measures = _of_rolesets(state, cull) if service else _of_pods(state, cull)
    chosen = _greedily(cull.choices, list(measures))
    names = {name for name in doomed.union(chosen) if service or not _has_gone(state, cull, name)}
    state.condemn(cull.uid, PendingDeletion(cull.namespace, cull.kind, service, names, expires))
    return chosen


def _is_leaving(state: State, cull: ScaleInRequest, name: str) -> bool:
    return not any(each.staying for each in state.members.get((cull.namespace, name), {}).values())


def _has_gone(state: State, cull: ScaleInRequest, name: str) -> bool:
    """A successor may take the name of such a pod, and must count."""
    if resident := state.resident(cull.namespace, name):
        return resident.tenant.terminating
    group = state.groups.get((cull.namespace, cull.name))
    return group is None or name not in group.unseen


def _of_pods(state: State, cull: ScaleInRequest) -> Iterator[_Measure]:
    if (group := state.groups.get((cull.namespace, cull.name))) is None:
        return
    places = {name: each.occupant for name, each in (group.unseen | group.reservations).items()}
    places |= {name: each.occupant for name, each in group.residents.items()}
    names = (name for choice in cull.choices for name in choice.candidates)
    owners = {occupant: name for name in names if (occupant := places.get(name))}
    for rule, pods in _constraints(state, [(group, owners)]):
        yield from _by_generation(rule, pods, owners)
        if not (counted := [each for each in owners if each in pods.generation_of]):
            continue
        alike = pods.by_size(frozenset(each.labels.get(keys.ROLE_NAME) for each in counted))
        own: Mapping[str, int] = alike.of_group.get(cull.name, {})
        stakes = [(pods.domain_of(each), owners[each]) for each in counted]
        yield _Measure(_Layer.OWN, rule.max_skew, own, stakes)
        yield _Measure(_Layer.SETTLED, rule.max_skew, alike.in_smaller_groups(sum(own.values())), stakes)


def _of_rolesets(state: State, cull: ScaleInRequest) -> Iterator[_Measure]:
    if (family := state.services.get((cull.namespace, cull.name))) is None:
        return
    groups = [state.groups[cull.namespace, name] for name in family.names]
    names = {name for choice in cull.choices for name in choice.candidates}
    # In a rollout that changes a policy, the newest group has the one that will remain.
    for policy in {each.key: each for group in groups for each in group.request.spread}.values():
        roll = group_counts(state, cull.namespace, cull.name, policy.key)
        places = [(*roll.entries[name], name) for name in names if name in roll.entries]
        yield from _measures(policy.required, policy.max_skew, roll.total, roll.counts, places)
    seats = [(group, [each for _, each in group.seats()]) for group in groups if group.request.name in names]
    owners = {occupant: group.request.name for group, occupants in seats for occupant in occupants}
    for rule, pods in _constraints(state, seats):
        yield from _by_generation(rule, pods, owners)


def _constraints(
    state: State, seats: Iterable[tuple[Group, Iterable[Allocation]]]
) -> Iterator[tuple[SpreadRule, RemainingPods]]:
    """Each constraint that the pods carry, with the pods that it counts."""
    found = dict[tuple[SpreadRule, PodTerm], PodInfo]()
    for group, occupants in seats:
        request = group.request
        for occupant in occupants:
            if role := request.roles.get(occupant.labels.get(keys.ROLE_NAME, "")):
                for rule in role.shape.spread:
                    if term := rule.term(request.namespace, occupant.labels):
                        found[rule, term] = state.catalog.need(request.namespace, role.shape)
    for (rule, term), need in found.items():
        yield rule, remaining_pods(state, rule, term, need)


def _by_generation(
    rule: SpreadRule, pods: RemainingPods, owners: Mapping[Allocation, str]
) -> Iterator[_Measure]:
    places = [
        (pods.generation_of[each], pods.domain_of(each), name)
        for each, name in owners.items()
        if each in pods.generation_of
    ]
    return _measures(rule.hard, rule.max_skew, pods.total, pods.by_generation, places)


def _measures(
    hard: bool,
    max_skew: int,
    total: Mapping[str, int],
    generations: Mapping[G, Mapping[str, int]],
    places: Sequence[tuple[G, str, str]],
) -> Iterator[_Measure]:
    """Of all together, and of each generation. A place is a generation, a domain and a candidate."""
    yield _Measure(_Layer.HARD if hard else _Layer.SOFT, max_skew, total, [each[1:] for each in places])
    stakes: dict[G, list[tuple[str, str]]] = {}
    for generation, domain, name in places:
        stakes.setdefault(generation, []).append((domain, name))
    for generation, own in stakes.items():
        yield _Measure(_Layer.GENERATION, max_skew, generations[generation], own)


def _greedily(choices: Sequence[Candidates], measures: Sequence[_Measure]) -> tuple[str, ...]:
    # A bin is one domain of one measure. A stake is what one candidate has in one bin.
    bins: dict[tuple[int, str], int] = {}
    holdings: dict[str, list[int]] = {name: [] for choice in choices for name in choice.candidates}
    for place, measure in enumerate(measures):
        for domain, name in measure.stakes:
            holdings[name].append(bins.setdefault((place, domain), len(bins)))
        # Of the domains that no candidate is in, only the fullest matters.
        aside = (domain for domain in measure.sizes if (place, domain) not in bins)
        if (top := max(aside, key=measure.sizes.__getitem__, default=None)) is not None:
            bins[place, top] = len(bins)
    # Candidates with the same stakes are of one kind and cost the same, so only kinds are compared.
    kinds: dict[tuple[int, ...], int] = {}
    kind_of = {name: kinds.setdefault(tuple(sorted(held)), len(kinds)) for name, held in holdings.items()}
    stakes = [(kind, at, n) for held, kind in kinds.items() for at, n in Counter(held).items()]
    counts = np.array([measures[place].sizes.get(domain, 0) for place, domain in bins], np.int64)
    measure_of = np.array([place for place, _ in bins], np.int64)
    who, where, stake = np.array(stakes, np.int64).reshape(-1, 3).T
    layer = np.array([each.layer for each in measures], np.int64)[measure_of[where]]
    max_skew = np.array([each.max_skew for each in measures], np.int64)[measure_of[where]]

    chosen: dict[str, None] = {}
    for choice in choices:
        left = [name for name in dict.fromkeys(choice.candidates) if name not in chosen]
        queues = [deque[int]() for _ in kinds]
        for place, name in enumerate(left):
            queues[kind_of[name]].append(place)
        first = np.array([queue[0] if queue else np.inf for queue in queues], np.float64)
        for _ in range(min(choice.count, len(left))):
            fullest = np.zeros(len(measures), np.int64)
            np.maximum.at(fullest, measure_of, counts)
            behind = fullest[measure_of[where]] - counts[where]
            # What its going adds to the squared distance from the fullest domain.
            cost = stake * (2 * behind + stake)
            beyond = np.maximum(behind + stake - max_skew, 0) * (layer == _Layer.HARD)
            costs = chain((beyond,), (cost * (layer == each) for each in _Layer))
            layers = (np.bincount(who, each, len(kinds)).astype(np.float64) for each in costs)
            kind = lowest(np.isfinite(first).nonzero()[0], chain(layers, (first,)))[0]
            counts[where[who == kind]] -= stake[who == kind]
            chosen[left[queues[kind].popleft()]] = None
            first[kind] = queues[kind][0] if queues[kind] else np.inf
    return tuple(chosen)
