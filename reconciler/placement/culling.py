"""Chooses what goes in a scale-in or a rollout, so that what stays is spread evenly.

Every policy and constraint is a count by domain. Victims are taken one at a time: the one whose
going leaves the counts of the first layer most even, and among equals of the next.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from reconciler.api import keys
from reconciler.api.scheduling_rules import PodTerm, SpreadRule
from reconciler.placement.census import Occupant, Standing
from reconciler.placement.footing import roll_of
from reconciler.placement.groups import Group
from reconciler.placement.messages import Choice, Cull
from reconciler.placement.needs import Need
from reconciler.placement.pod_spread import counted
from reconciler.placement.skew import eligible, narrowed
from reconciler.placement.state import State
from reconciler.placement.victims import Sentence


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
    # The domain of everything that counts, and the candidate that it would go with, if any.
    items: list[tuple[str, str | None]]
    # Domains that the candidates are in but do not count in, with the candidate.
    onlookers: Sequence[tuple[str, str]] = ()


def choose(state: State, cull: Cull, now: float) -> tuple[str, ...]:
    """Replaces the owner's victims."""
    service = cull.name if cull.kind == "RoleSet" else ""
    doomed = set(cull.doomed)
    if before := state.victims.revoke(cull.uid):
        state.recount(before)
        offered = {name for choice in cull.choices for name in choice.candidates}
        # A RoleSet whose pods are leaving has been deleted, even if its shard has yet to release it.
        doomed.update(name for name in before.names - offered if service and _is_leaving(state, cull, name))
    expires = now + state.timing.victim
    state.condemn(cull.uid, Sentence(cull.namespace, cull.kind, service, set(doomed), expires))
    measures = _of_rolesets(state, cull) if service else _of_pods(state, cull)
    chosen = _greedily(cull.choices, list(measures))
    names = {name for name in doomed.union(chosen) if service or not _has_gone(state, cull, name)}
    state.condemn(cull.uid, Sentence(cull.namespace, cull.kind, service, names, expires))
    return chosen


def _is_leaving(state: State, cull: Cull, name: str) -> bool:
    return not any(each.staying for each in state.members.get((cull.namespace, name), {}).values())


def _has_gone(state: State, cull: Cull, name: str) -> bool:
    """A successor may take the name of such a pod, and must count."""
    if resident := state.residents.get((cull.namespace, name)):
        return resident.tenant.terminating
    group = state.groups.get((cull.namespace, cull.name))
    return group is None or name not in group.unseen


def _of_pods(state: State, cull: Cull) -> Iterator[_Measure]:
    if (group := state.groups.get((cull.namespace, cull.name))) is None:
        return
    places = {name: each.occupant for name, each in (group.unseen | group.reservations).items()}
    places |= {name: each.occupant for name, each in group.residents.items()}
    names = (name for choice in cull.choices for name in choice.candidates)
    owners = {occupant: name for name in names if (occupant := places.get(name))}
    for rule, pods in _constraints(state, [(group, owners)]):
        yield from _by_generation(state, rule, pods, owners)
        roles = {each.labels.get(keys.ROLE_NAME) for each in pods if each in owners}
        alike = [each for each in pods if each.labels.get(keys.ROLE_NAME) in roles]
        sizes = Counter(each.labels.get(keys.ROLESET_NAME) for each in alike)
        own = [each for each in alike if each.labels.get(keys.ROLESET_NAME) == cull.name]
        yield _Measure(_Layer.OWN, rule.max_skew, [(pods[each], owners.get(each)) for each in own])
        settled = [each for each in alike if sizes[each.labels.get(keys.ROLESET_NAME)] < len(own)]
        onlookers = [(pods[each], owners[each]) for each in own if each in owners]
        yield _Measure(_Layer.SETTLED, rule.max_skew, [(pods[each], None) for each in settled], onlookers)


def _of_rolesets(state: State, cull: Cull) -> Iterator[_Measure]:
    if (family := state.services.get((cull.namespace, cull.name))) is None:
        return
    groups = [state.groups[cull.namespace, name] for name in family.names]
    names = {name for choice in cull.choices for name in choice.candidates}
    # In a rollout that changes a policy, the newest group has the one that will remain.
    for policy in {each.key: each for group in groups for each in group.request.spread}.values():
        entries = roll_of(state, cull.namespace, cull.name, policy.key).entries
        items = [
            (cohort, (domain, name if name in names else None)) for name, (cohort, domain) in entries.items()
        ]
        yield _Measure(
            _Layer.HARD if policy.required else _Layer.SOFT, policy.max_skew, [e for _, e in items]
        )
        yield from _generations(policy.max_skew, items)
    seats = [(group, [each for _, each in group.seats()]) for group in groups if group.request.name in names]
    owners = {occupant: group.request.name for group, occupants in seats for occupant in occupants}
    for rule, pods in _constraints(state, seats):
        yield from _by_generation(state, rule, pods, owners)


def _constraints(
    state: State, seats: Iterable[tuple[Group, Iterable[Occupant]]]
) -> Iterator[tuple[SpreadRule, dict[Occupant, str]]]:
    """Each constraint that the pods carry, with the domain of every pod that it counts."""
    table, found = state.ledger.table, dict[tuple[SpreadRule, PodTerm], Need]()
    for group, occupants in seats:
        request = group.request
        for occupant in occupants:
            if role := request.roles.get(occupant.labels.get(keys.ROLE_NAME, "")):
                for rule in role.shape.spread:
                    if term := rule.term(request.namespace, occupant.labels):
                        found[rule, term] = state.catalog.need(request.namespace, role.shape)
    for (rule, term), need in found.items():
        nodes = eligible(table.layout, need, rule)
        pods = (each for each in counted(state, term) if each.standing is not Standing.SPARE)
        yield (
            rule,
            {each: table.at(row).labels[rule.key] for each in pods if nodes[row := table.row[each.node]]},
        )


def _by_generation(
    state: State, rule: SpreadRule, pods: Mapping[Occupant, str], owners: Mapping[Occupant, str]
) -> Iterator[_Measure]:
    items = []
    for pod, domain in pods.items():
        group = state.groups.get((pod.namespace, pod.labels.get(keys.ROLESET_NAME, "")))
        generation = (group.request.cohort if group else None, pod.labels.get(keys.ROLE_NAME), pod.revision)
        items.append((generation, (domain, owners.get(pod))))
    yield _Measure(_Layer.HARD if rule.hard else _Layer.SOFT, rule.max_skew, [item for _, item in items])
    yield from _generations(rule.max_skew, items)


def _generations(max_skew: int, items: Iterable[tuple[object, tuple[str, str | None]]]) -> Iterator[_Measure]:
    parts: dict[object, list[tuple[str, str | None]]] = {}
    for generation, item in items:
        parts.setdefault(generation, []).append(item)
    return (_Measure(_Layer.GENERATION, max_skew, part) for part in parts.values())


def _greedily(choices: Sequence[Choice], measures: Sequence[_Measure]) -> tuple[str, ...]:
    names = list(dict.fromkeys(name for choice in choices for name in choice.candidates))
    number = {name: place for place, name in enumerate(names)}
    # A bin is one domain of one measure. A stake is what one candidate has in one bin.
    bins: dict[tuple[int, str], int] = {}
    sizes, stakes = Counter[int](), Counter[tuple[int, int]]()
    for place, measure in enumerate(measures):
        for weight, items in ((1, measure.items), (0, measure.onlookers)):
            for domain, name in items:
                at = bins.setdefault((place, domain), len(bins))
                sizes[at] += weight
                if name is not None:
                    stakes[number[name], at] += 1
    counts = np.array([sizes[at] for at in range(len(bins))], np.int64)
    measure_of = np.array([place for place, _ in bins], np.int64)
    who, where, stake = np.array([(*key, n) for key, n in stakes.items()], np.int64).reshape(-1, 3).T
    layer = np.array([each.layer for each in measures], np.int64)[measure_of[where]]
    max_skew = np.array([each.max_skew for each in measures], np.int64)[measure_of[where]]

    chosen: dict[str, None] = {}
    for choice in choices:
        left = np.array(
            [number[name] for name in dict.fromkeys(choice.candidates) if name not in chosen], int
        )
        for _ in range(min(choice.count, len(left))):
            fullest = np.zeros(len(measures), np.int64)
            np.maximum.at(fullest, measure_of, counts)
            behind = fullest[measure_of[where]] - counts[where]
            # What its going adds to the squared distance from the fullest domain.
            cost = stake * (2 * behind + stake)
            beyond = np.maximum(behind + stake - max_skew, 0) * (layer == _Layer.HARD)
            costs = (beyond, *(cost * (layer == each) for each in _Layer))
            layers = (np.bincount(who, each, len(names))[left].astype(np.float64) for each in costs)
            victim = left[narrowed(np.ones(len(left), np.bool_), layers).argmax()]
            counts[where[who == victim]] -= stake[who == victim]
            left = left[left != victim]
            chosen[names[victim]] = None
    return tuple(chosen)
