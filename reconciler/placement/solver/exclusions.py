"""The nodes that a group keeps off for the sake of other groups, or of its own move."""

from collections.abc import Iterable

import numpy as np

from reconciler.api.placement import GroupRequest, Place
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.pins import pinned_by_label
from reconciler.placement.groups.state import State


def nominated_to_others(
    state: State, group: Group, info: PodInfo, own: Iterable[str] = (), guarded: bool = False
) -> Mask | None:
    """The nominated nodes that such a pod of the group must keep off. None if there are none.

    Those on which capacity is kept for it, `own`, are open. A group that has served and replaces what it has
    lost is kept off none: no waiting group is worth its staying broken. With `guarded`, nominations that only
    wait for terminating pods do not count.
    """
    request, priority = group.request, state.priority(group)
    if request.has_been_ready and not request.only_grows and any(group.allocations()):
        return None
    predecessor = request.namespace, request.succeeds
    # Of two that are restored, neither may shut the other out.
    nominee = group.key in state.nominations
    # A move that makes room for one group must not take it from another, whatever their priorities.
    makes_room = any(predecessor in each.vacating for each in state.nominations.values())
    waiting_since = (
        group.shortage.waiting_since if group.shortage else state.waited_since.get(group.key, np.inf)
    )
    others = [
        each
        for key, each in state.nominations.items()
        if key not in (group.key, predecessor)
        # Nor does a higher priority help one that was waiting already, and could not clear the nodes itself.
        and (each.priority >= priority or makes_room or (each.harms and waiting_since < each.made))
        and (each.harms or each.starving or not guarded)
        and not (each.restored and nominee)
    ]
    if not others:
        return None
    mask = nodes_named(state, (node for each in others for node in each.nodes))
    if (loose := pinned_by_label(state.topology, request, info)).any():
        # kube-scheduler may bind such a pod anywhere in its domain.
        for place in {each.nominated.place for each in others if each.nominated.place.key}:
            mask |= nodes_in(state, place) & loose
    return mask & ~nodes_named(state, own)


def vacated(state: State, request: GroupRequest) -> Mask | None:
    """The nodes that a successor must keep off: those being drained, and those that a user named."""
    if not (state.cache.draining or request.avoids):
        return None
    mask = nodes_named(state, state.cache.draining)
    return mask | state.topology.matching(request.avoids) if request.avoids else mask


def nodes_named(state: State, names: Iterable[str]) -> Mask:
    table = state.cache.table
    mask = np.zeros(len(table.nodes), np.bool_)
    mask[[table.row[name] for name in names if name in table.row]] = True
    return mask


def nodes_in(state: State, place: Place) -> Mask:
    if not place.key:
        return state.topology.present
    domains = state.topology.domains(place.key)
    return np.asarray(domains.of_row == domains.number.get(place.domain, -1))
