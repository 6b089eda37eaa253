"""Sorts a group's pods into batches, so that the arrays are read once for all that are alike."""

from collections import Counter
from collections.abc import Mapping, Sequence

from reconciler.api import keys
from reconciler.api.scheduling_rules import Labels
from reconciler.placement.fit import Batch
from reconciler.placement.groups import Group
from reconciler.placement.messages import GroupRequest, Wanted
from reconciler.placement.shape import Shape
from reconciler.placement.state import State


def labelled(request: GroupRequest, role: str, labels: Labels) -> dict[str, str]:
    """The labels, with those that tie a pod to its group whatever its template says."""
    service = {keys.SERVICE_NAME: request.service} if request.service else {}
    return {**labels, **service, keys.ROLESET_NAME: request.name, keys.ROLE_NAME: role}


def batches_of(
    state: State,
    group: Group,
    pods: Sequence[Wanted],
    extra: Mapping[str, int],
    kept: Mapping[str, list[str]],
    now: float,
) -> list[Batch]:
    """`pods`, and `extra` more of each role, the largest first. `kept` names nodes to return to."""
    request, row = group.request, state.ledger.table.row
    namespace = request.namespace
    demand: list[tuple[str, Shape, Labels, Wanted | None, int]] = [
        (pod.role, pod.shape, pod.labels, pod, 1) for pod in pods
    ]
    for name, count in extra.items():
        if count:
            role = request.roles[name]
            demand.append((name, role.shape, labelled(request, name, role.labels), None, count))

    telling = _telling_keys({shape for _, shape, *_ in demand})
    avoid = {row[node]: now < until for node, until in group.failures.avoid.items() if node in row}
    peers: dict[str, dict[int, int]] = {}
    for name, occupant in group.seats():
        if (number := row.get(occupant.node)) is not None:
            counts = peers.setdefault(name, {})
            counts[number] = counts.get(number, 0) + 1

    batches: dict[object, Batch] = {}
    repellers = state.ledger.census.repellers
    for name, shape, labels, pod, count in demand:
        repelled = (
            tuple(term for term, _ in repellers.selecting(namespace, labels)) if repellers.by_term else ()
        )
        key = (name, shape, repelled, *map(labels.get, telling))
        if (batch := batches.get(key)) is None:
            batch = batches[key] = Batch(
                namespace,
                name,
                state.catalog.need(namespace, shape),
                labels,
                tuple(term.carried_by(namespace, labels) for term in shape.anti_affinity),
                tuple(term.carried_by(namespace, labels) for term in shape.preferred_pods),
                kept=dict(Counter(row[node] for node in kept[name] if node in row)) if kept[name] else {},
                peers=peers.setdefault(name, {}),
                avoid=avoid,
            )
        batch.count += count
        if pod:
            batch.pods.append(pod)
    return sorted(batches.values(), key=lambda batch: batch.need.size, reverse=True)


def _telling_keys(shapes: set[Shape]) -> list[str]:
    """The label keys by which the shapes' own terms could tell two pods apart."""
    return sorted(
        {
            key
            for shape in shapes
            for term in (*shape.anti_affinity, *shape.preferred_pods)
            for key in (
                *(each.key for each in term.selector),
                *term.match_label_keys,
                *term.mismatch_label_keys,
            )
        }
    )
