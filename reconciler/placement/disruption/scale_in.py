"""Chooses what goes in a scale-in or a rollout, so that what stays is spread evenly.

Every policy and constraint is a count by domain. Candidates are taken one at a time: the one whose
going leaves the counts of the first layer most even, and among equals of the next. Of RoleSets that are still
equal, `packing` chooses.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from reconciler.api import keys
from reconciler.api.placement import Candidates, ScaleInRequest
from reconciler.api.pods.scheduling_rules import PodTerm, SpreadRule
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.arrays import lowest
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.disruption.packing import Packing
from reconciler.placement.disruption.scale_in_counts import RemainingPods, remaining_pods
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.location import group_counts
from reconciler.placement.groups.pending_deletions import PendingDeletion
from reconciler.placement.groups.state import State

G = TypeVar("G")

# A choice ranks its candidates anew after each that goes, unless that would come to more than so many ranks.
_RANKS = 100_000


class _Layer(IntEnum):
    HARD = 0
    SOFT = 1
    # The candidate's own generation. Its successors go where that has most, so it must make way there.
    GENERATION = 2
    # The candidate's RoleSet, which can only choose among its own in the next scale-in.
    OWN = 3
    # The RoleSets that have shrunk already, and so cannot correct what this one leaves.
    SETTLED = 4


@dataclass(frozen=True, slots=True)
class _Measure:
    layer: _Layer
    max_skew: int
    sizes: Mapping[str, int]
    # A domain and a candidate, for each time that its going takes one from there.
    shares: Sequence[tuple[str, str]]


def choose(state: State, asked: ScaleInRequest, now: float) -> tuple[str, ...]:
    """The candidates that should go. They replace the owner's pending deletion."""
    service = asked.name if asked.kind == "RoleSet" else ""
    doomed = set(asked.doomed)
    if before := state.mark_for_deletion(asked.uid, None):
        offered = {name for choice in asked.choices for name in choice.candidates}
        # A RoleSet whose pods are terminating has been deleted, even if its shard has yet to release it.
        doomed |= {name for name in before.names - offered if service and _is_terminating(state, asked, name)}
    deletion = PendingDeletion(asked.namespace, asked.kind, service, set(doomed), now + state.timing.victim)
    state.mark_for_deletion(asked.uid, deletion)
    measures = _of_rolesets(state, asked) if service else _of_pods(state, asked)
    chosen = _greedily(
        asked.choices, list(measures), partial(Packing, state, asked.namespace, service) if service else None
    )
    names = {name for name in doomed.union(chosen) if service or not _has_gone(state, asked, name)}
    state.mark_for_deletion(asked.uid, replace(deletion, names=names))
    return chosen


def _is_terminating(state: State, asked: ScaleInRequest, name: str) -> bool:
    return not any(each.active for each in state.members.get((asked.namespace, name), {}).values())


def _has_gone(state: State, asked: ScaleInRequest, name: str) -> bool:
    """A successor may take the name of such a pod, and must count."""
    if tracked := state.pod(asked.namespace, name):
        return tracked.pod.terminating
    group = state.groups.get((asked.namespace, asked.name))
    return group is None or name not in group.unseen


def _of_pods(state: State, asked: ScaleInRequest) -> Iterator[_Measure]:
    if (group := state.groups.get((asked.namespace, asked.name))) is None:
        return
    places = {name: each.allocation for name, each in (group.unseen | group.reservations).items()}
    places |= {name: each.allocation for name, each in group.pods.items()}
    names = (name for choice in asked.choices for name in choice.candidates)
    owners = {allocation: name for name in names if (allocation := places.get(name))}
    for rule, pods in _constraints(state, [(group, owners)]):
        yield from _by_generation(rule, pods, owners)
        if not (counted := [each for each in owners if each in pods.generation_of]):
            continue
        alike = pods.by_size(frozenset(each.labels.get(keys.ROLE_NAME) for each in counted))
        own: Mapping[str, int] = alike.of_group.get(asked.name, {})
        shares = [(pods.domain_of(each), owners[each]) for each in counted]
        yield _Measure(_Layer.OWN, rule.max_skew, own, shares)
        yield _Measure(_Layer.SETTLED, rule.max_skew, alike.in_smaller_groups(sum(own.values())), shares)


def _of_rolesets(state: State, asked: ScaleInRequest) -> Iterator[_Measure]:
    if (known := state.services.get((asked.namespace, asked.name))) is None:
        return
    groups = [state.groups[asked.namespace, name] for name in known.names]
    names = {name for choice in asked.choices for name in choice.candidates}
    # In a rollout that changes a policy, the newest group has the one that will remain.
    for policy in {each.key: each for group in groups for each in group.request.spread}.values():
        counts = group_counts(state, asked.namespace, asked.name, policy.key)
        places = [(*counts.entries[name], name) for name in names if name in counts.entries]
        yield from _measures(policy.required, policy.max_skew, counts.total, counts.by_generation, places)
    allocated = [
        (group, [each for _, each in group.allocations()]) for group in groups if group.request.name in names
    ]
    owners = {each: group.request.name for group, allocations in allocated for each in allocations}
    for rule, pods in _constraints(state, allocated):
        yield from _by_generation(rule, pods, owners)


def _constraints(
    state: State, allocated: Iterable[tuple[Group, Iterable[Allocation]]]
) -> Iterator[tuple[SpreadRule, RemainingPods]]:
    """Each constraint that the pods carry, with the pods that it counts."""
    found = dict[tuple[SpreadRule, PodTerm], PodInfo]()
    for group, allocations in allocated:
        request = group.request
        for allocation in allocations:
            if role := request.roles.get(allocation.labels.get(keys.ROLE_NAME, "")):
                for rule in role.shape.spread:
                    if term := rule.term(request.namespace, allocation.labels):
                        found[rule, term] = state.pod_info(request, role.shape)
    for (rule, term), info in found.items():
        yield rule, remaining_pods(state, rule, term, info)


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
    shares: dict[G, list[tuple[str, str]]] = {}
    for generation, domain, name in places:
        shares.setdefault(generation, []).append((domain, name))
    for generation, own in shares.items():
        yield _Measure(_Layer.GENERATION, max_skew, generations[generation], own)


def _greedily(
    choices: Sequence[Candidates],
    measures: Sequence[_Measure],
    packing_of: Callable[[list[str]], Packing] | None,
) -> tuple[str, ...]:
    # A bin is one domain of one measure. A share is what one candidate has in one bin.
    bins: dict[tuple[int, str], int] = {}
    holdings: dict[str, list[int]] = {name: [] for choice in choices for name in choice.candidates}
    for place, measure in enumerate(measures):
        for domain, name in measure.shares:
            holdings[name].append(bins.setdefault((place, domain), len(bins)))
        # Of the domains that no candidate is in, only the fullest matters.
        aside = (domain for domain in measure.sizes if (place, domain) not in bins)
        if (top := max(aside, key=measure.sizes.__getitem__, default=None)) is not None:
            bins[place, top] = len(bins)
    # Candidates with the same shares are of one kind and cost the same, so only kinds are compared.
    kinds: dict[tuple[int, ...], int] = {}
    kind_of = {name: kinds.setdefault(tuple(sorted(held)), len(kinds)) for name, held in holdings.items()}
    shares = [(kind, at, n) for held, kind in kinds.items() for at, n in Counter(held).items()]
    counts = np.array([measures[place].sizes.get(domain, 0) for place, domain in bins], np.int64)
    measure_of = np.array([place for place, _ in bins], np.int64)
    who, where, share = np.array(shares, np.int64).reshape(-1, 3).T
    layer = np.array([each.layer for each in measures], np.int64)[measure_of[where]]
    max_skew = np.array([each.max_skew for each in measures], np.int64)[measure_of[where]]

    chosen: dict[str, None] = {}
    for choice in choices:
        left = [name for name in dict.fromkeys(choice.candidates) if name not in chosen]
        count, packing = min(choice.count, len(left)), packing_of(left) if packing_of else None
        stride = count * len(left) // _RANKS + 1 if packing else count
        for turn in range(count):
            if turn % stride == 0:
                order = packing.order().tolist() if packing else range(len(left))
                queues = [deque[int]() for _ in kinds]
                for rank, place in enumerate(order):
                    if left[place] not in chosen:
                        queues[kind_of[left[place]]].append(rank)
                first = np.array([queue[0] if queue else np.inf for queue in queues], np.float64)
            fullest = np.zeros(len(measures), np.int64)
            np.maximum.at(fullest, measure_of, counts)
            behind = fullest[measure_of[where]] - counts[where]
            # What its going adds to the squared distance from the fullest domain.
            cost = share * (2 * behind + share)
            beyond = np.maximum(behind + share - max_skew, 0) * (layer == _Layer.HARD)
            costs = chain((beyond,), (cost * (layer == each) for each in _Layer))
            layers = (np.bincount(who, each, len(kinds)).astype(np.float64) for each in costs)
            kind = lowest(np.isfinite(first).nonzero()[0], chain(layers, (first,)))[0]
            counts[where[who == kind]] -= share[who == kind]
            chosen[left[place := order[queues[kind].popleft()]]] = None
            if packing:
                packing.take(place)
            first[kind] = queues[kind][0] if queues[kind] else np.inf
    return tuple(chosen)
