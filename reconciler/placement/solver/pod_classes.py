"""Sorts a group's pods into batches, so that the arrays are read once for all that are alike."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import Extras
from reconciler.api.models.limits import PODS_IN_ROLESET
from reconciler.api.placement import GroupRequest, PendingPod
from reconciler.api.pods.scheduling_rules import Labels, PodTerm
from reconciler.api.pods.shape import Shape
from reconciler.placement.groups.group import LARGE, Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import Nest, PodClass
from reconciler.placement.solver.replica_domains import replicas_of
from reconciler.placement.spread.constraints import PodSpread

_PERSONAL = (keys.PODSET_NAME, keys.REPLICA_INDEX)
# A role, with the shape, labels, pod and number of some of its pods, and their replica: a name, a number
# for one that is not wanted yet, or None for those that are only counted.
_Pods = tuple[str, Shape, Labels, PendingPod | None, int, str | int | None]


def labelled(request: GroupRequest, role: str, labels: Labels) -> dict[str, str]:
    """The labels, with those that tie a pod to its group whatever its template says."""
    service = {keys.SERVICE_NAME: request.service} if request.service else {}
    return {**labels, **service, keys.ROLESET_NAME: request.name, keys.ROLE_NAME: role}


def pod_classes_of(
    state: State,
    group: Group,
    pods: Sequence[PendingPod],
    extra: Mapping[str, int],
    kept: Mapping[str, list[str]],
    now: float,
    loose: bool = False,
) -> list[PodClass]:
    """`pods`, and `extra` more of each role, the largest first. `kept` names nodes to return to.

    Each nested replica is a batch of its own. `loose` lets a preferred nesting give way.
    """
    request, row = group.request, state.ledger.table.row
    namespace = request.namespace
    if len(pods) > 1 and request.spreads:
        pods = sorted(pods, key=lambda pod: (pod.surge, pod.index or 0))
    demand: list[_Pods] = [(pod.role, pod.shape, pod.labels, pod, 1, pod.replica) for pod in pods]
    total = sum(extra.values())
    for name, count in extra.items():
        if count:
            demand += _unnamed(request, name, count, count * PODS_IN_ROLESET // total)

    telling = _telling_keys(frozenset([each[1] for each in demand]))
    avoid = {row[node]: now < until for node, until in group.failures.avoid.items() if node in row}
    peers: dict[str, dict[int, int]] = {}
    for name, occupant in group.seats():
        if (number := row.get(occupant.node)) is not None:
            counts = peers.setdefault(name, {})
            counts[number] = counts.get(number, 0) + 1

    batches: dict[object, PodClass] = {}
    repellers = state.ledger.census.repellers
    returning = {
        name: dict(Counter(row[n] for n in nodes if n in row)) for name, nodes in kept.items() if nodes
    }
    nested = {name: role.nesting for name, role in request.roles.items() if role.nesting}
    members = {name: replicas_of(state, group, name, each.key) for name, each in nested.items()}
    nests: dict[tuple[str, str | int], Nest] = {}
    spreads: dict[object, PodSpread] = {}
    for name, shape, labels, pod, count, replica in demand:
        repelled = (
            tuple(each.term for each in repellers.selecting(namespace, labels)) if repellers.by_term else ()
        )
        likeness = (name, shape, repelled, *map(labels.get, telling))
        key = (likeness, replica) if name in nested else likeness
        if (batch := batches.get(key)) is None:
            batch = batches[key] = PodClass(
                namespace,
                name,
                state.catalog.need(namespace, shape),
                labels,
                Extras(
                    host_ports=shape.host_ports,
                    anti_affinity=_carried(shape.anti_affinity, namespace, labels),
                ),
                _carried(shape.preferred_pods, namespace, labels),
                kept=returning.get(name, {}),
                peers=peers.setdefault(name, {}),
                avoid=avoid,
            )
            if shape.spread:
                if likeness not in spreads:
                    spreads[likeness] = PodSpread(state, request, name, batch.need, labels)
                batch.spread = spreads[likeness]
                batch.keys = tuple([rule.key for rule in shape.spread if rule.hard])
            if replica is not None and (nesting := nested.get(name)):
                found = members[name].get(replica) if isinstance(replica, str) else None
                nest = Nest(nesting.key, nesting.required or not loose, found or Counter())
                batch.nest = nests.setdefault((name, replica), nest)
                batch.keys += (nesting.key,) * nesting.required
        batch.count += count
        if pod:
            batch.pods.append(pod)
    return sorted(batches.values(), key=_urgency if nested else lambda batch: batch.need.size, reverse=True)


def _unnamed(request: GroupRequest, name: str, count: int, detailed: int) -> Iterator[_Pods]:
    """`count` more pods of a role. Past its own and `detailed`, only capacity counts, to bound the work."""
    role = request.roles[name]
    labels, size = labelled(request, name, role.labels), max(1, role.size)
    detailed = min(count, max(role.pods, detailed // size * size))
    shape, plain = role.shape, replace(role.shape, spread=(), anti_affinity=(), preferred_pods=())
    # Terms that tell one replica from another need a value for each, though it has no name yet. They cost
    # the square of their number, so only the first replicas get them.
    start = 0
    if personal := [key for key in _PERSONAL if key in _telling_keys(frozenset([shape]))]:
        start = min(detailed, size * (LARGE // len(request.roles)))
        for n in range(0, start, size):
            own = labels | dict.fromkeys(personal, f"{request.name}/{name}/{n}")
            yield name, shape, own, None, min(size, start - n), n
        shape = plain
    step = size if role.nesting else max(detailed, 1)
    for n in range(start, detailed, step):
        yield name, shape, labels, None, min(step, detailed - n), n
    if count > detailed:
        yield name, plain, labels, None, count - detailed, None


def _carried(terms: tuple[PodTerm, ...], namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    return terms and tuple(term.carried_by(namespace, labels) for term in terms)


def _urgency(batch: PodClass) -> tuple[int, ...]:
    """A replica that is tied to its domain goes first, and one that needs a whole domain counts whole."""
    tied = batch.nest is not None and bool(batch.nest.members)
    return tied, *(amount * (batch.count if batch.nest else 1) for amount in batch.need.size)


@lru_cache(maxsize=256)
def _telling_keys(shapes: frozenset[Shape]) -> list[str]:
    """The label keys by which the shapes' own terms could tell two pods apart."""
    found = set()
    for shape in shapes:
        for term in (*shape.anti_affinity, *shape.preferred_pods):
            found |= {
                *(each.key for each in term.selector),
                *term.match_label_keys,
                *term.mismatch_label_keys,
            }
        for rule in shape.spread:
            found |= {*(each.key for each in rule.selector or ()), *rule.match_label_keys, keys.TEMPLATE_HASH}
    return sorted(found)
