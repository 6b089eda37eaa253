"""The nodes that a group keeps off for the sake of other groups, or of its own move."""

from collections.abc import Callable, Iterable

import numpy as np

from reconciler.api import keys
from reconciler.api.placement import GroupRequest, Place
from reconciler.api.pods.scheduling_rules import Labels
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.pins import pinned_by_label
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.state import State


def nominated_to_others(
    state: State, group: Group, info: PodInfo, own: Iterable[str] = (), guarded: bool = False
) -> Mask | None:
    """The nominated nodes that such a pod of the group must keep off. None if there are none.

    Those on which capacity is kept for it, `own`, are open. With `guarded`, nominations that only wait for
    terminating pods do not count.
    """
    request, keeps_out = group.request, _rule_for(state, group)
    own_keys = {group.key, (request.namespace, request.succeeds), *_next_in_line(state, group)}
    nominee = group.key in state.nominations
    mine = state.nominations.get(group.key) or state.nominations.get((request.namespace, request.succeeds))
    others = [
        each
        for key, each in state.nominations.items()
        # Of two that are restored, neither may shut the other out.
        if key not in own_keys
        and not (each.restored and nominee)
        # One that shares what is left over shuts out nobody with whom it shares.
        and not (each.shared and mine and not mine.nodes.isdisjoint(each.nodes))
        and (each.harms or each.starving or not guarded)
        and keeps_out(each)
    ]
    if not others:
        return None
    mask = nodes_named(state, (node for each in others for node in each.nodes))
    if (loose := pinned_by_label(state.topology, request, info)).any():
        # kube-scheduler may bind such a pod anywhere in its domain.
        for place in {each.nominated.place for each in others if each.nominated.place.key}:
            mask |= nodes_in(state, place) & loose
    elif mine and mine.shared and len(mine.nodes) == 1:
        # On one node it can only take what it was found to have room for, so it need not wait its turn.
        own = (*own, *mine.nodes)
    return mask & ~nodes_named(state, own)


def _next_in_line(state: State, group: Group) -> list[Key]:
    """If it succeeds a stranded group, the stranded siblings. Their service moves none of them until then."""
    request = group.request
    predecessor = state.groups.get((request.namespace, request.succeeds))
    if predecessor is None or predecessor.shortage is None:
        return []
    nominees = (state.groups[key] for key in state.nominations if key in state.groups)
    own = (e for e in nominees if (e.key[0], e.request.service) == (request.namespace, request.service))
    return [each.key for each in own if each.shortage and each.shortage.stuck]


def _rule_for(state: State, group: Group) -> Callable[[Nomination], bool]:
    """Which nominations keep the group out."""
    request, priority = group.request, state.priority(group)

    def would_waste(nomination: Nomination, short: Group | None) -> bool:
        """Whether victims would die in vain, if a group that was short before took their place.

        Equals that one fault has hit are heard of a little apart.
        """
        if short is None or nomination.nominated.reason != "Preempting":
            return False
        return _waits_since(state, short) < nomination.made + state.timing.lag * (
            nomination.priority == priority
        )

    if request.has_been_ready and not request.only_grows and any(group.allocations()):
        # It replaces what it has lost, unless it would be a victim itself.
        return lambda each: (each.harms and each.priority > priority) or would_waste(each, group)
    predecessor = state.groups.get((request.namespace, request.succeeds))
    if predecessor and any(predecessor.key in each.vacating for each in state.nominations.values()):
        # A move that makes room for one group must not take it from another, whatever their priorities.
        return lambda each: True
    if predecessor and not predecessor.shortage:
        return lambda each: each.harms or (each.priority >= priority and not each.starving)
    # A starving group may wait for long, and a rollout gives back what it takes.
    service = state.service_request(group)
    rolls = bool(service and service.outgoing and request.name not in service.outgoing)
    since = _waits_since(state, group)
    # A higher priority does not help one that was waiting already, and could not clear the nodes itself.
    return lambda each: (
        each.priority >= priority + (rolls and each.starving)
        or (each.harms and since < each.made)
        or would_waste(each, predecessor)
    )


def _waits_since(state: State, group: Group) -> float:
    return group.shortage.waiting_since if group.shortage else state.waited_since.get(group.key, np.inf)


def hosts_to_vacate(state: State, vacated: Mask, info: PodInfo, labels: Labels) -> tuple[str, ...]:
    """The hostnames of the `vacated` nodes that a pin to these domain labels would leave open to the pod."""
    table, open_rows = state.cache.table, vacated & state.topology.usable(*info.devices.access)
    nodes = (table.at(row).labels for row in np.flatnonzero(open_rows).tolist())
    return tuple(
        sorted(e[keys.HOSTNAME] for e in nodes if keys.HOSTNAME in e and labels.items() <= e.items())
    )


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
