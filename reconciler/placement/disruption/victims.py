"""What could make way for a waiting group, by the harm that it would do."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from reconciler.api import keys
from reconciler.api.pods.requests import is_accelerator
from reconciler.placement.cluster.allocations import BOUND, Allocation
from reconciler.placement.cluster.arrays import Mask
from reconciler.placement.cluster.pod_info import Devices
from reconciler.placement.cycle.queue import single_domain_key
from reconciler.placement.cycle.reclaim import idle_holders
from reconciler.placement.cycle.repair import is_modelled
from reconciler.placement.cycle.withdrawal import allocations_of, devices_of
from reconciler.placement.groups.group import Group, Key, TrackedPod
from reconciler.placement.groups.rollouts import rollout_of
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.state import State
from reconciler.placement.solver.exclusions import nodes_named
from reconciler.placement.solver.prefilter import with_enough_devices

# `Freed` goes anyway, `Partial` serves nobody, and `Kept` is a successor's. `Moved` and `Preempted` are
# groups of ours, `Foreign` is a pod for kube-scheduler to preempt, and `Awaited` may end by itself.
Way = Literal["Freed", "Partial", "Kept", "Moved", "Preempted", "Foreign", "Awaited"]


class Victim(Struct, eq=False, gc=False):
    """A group, a pod or some kept capacity, which makes way whole or not at all."""

    way: Way
    # Its namespace and name. For kept capacity, those of the predecessor.
    key: Key
    allocations: list[Allocation]
    priority: int = 0
    service: str = ""
    # Whether its service's disruption budgets have nothing to spare.
    protected: bool = False

    @property
    def harmless(self) -> bool:
        return self.way in ("Freed", "Partial", "Kept")


class Holdings:
    """By row, how much of one resource some victims hold, and what it costs to take them."""

    def __init__(self, state: State, resource: str) -> None:
        self._row, self._resource = state.cache.table.row, resource
        # What the harmless ones hold there, what the others do, and what those others hold in all.
        self.freed, self.removable, self.cost = np.zeros((3, len(state.cache.table.nodes)), np.int64)
        # numpy is slow at single values.
        self._views = self.freed.data, self.removable.data, self.cost.data
        self.on = defaultdict[int, list[Victim]](list)

    def add(self, victim: Victim) -> None:
        (freed, removable, cost), harmless = self._views, victim.harmless
        amounts = [dict(each.pod.requests).get(self._resource, 0) for each in victim.allocations]
        for allocation, amount in zip(victim.allocations, amounts, strict=True):
            if (row := self._row.get(allocation.node)) is None:
                continue
            (freed if harmless else removable)[row] += amount
            if victim not in (there := self.on[row])[-1:]:
                there.append(victim)
                cost[row] += 0 if harmless else sum(amounts)


class Crowd:
    """Victims that share no allocation, and that are added up once for all the searches among them."""

    def __init__(self, state: State, victims: list[Victim]) -> None:
        self._state, self.victims = state, victims
        self._holdings: dict[str, Holdings] = {}

    def __bool__(self) -> bool:
        return bool(self.victims)

    def holdings(self, resource: str) -> Holdings:
        if resource not in self._holdings:
            holdings = self._holdings[resource] = Holdings(self._state, resource)
            for victim in self.victims:
                holdings.add(victim)
        return self._holdings[resource]

    def having(self, allocations: Iterable[Allocation]) -> set[Victim]:
        """Those that have one of the allocations."""
        return {self._owners[each] for each in allocations if each in self._owners}

    @cached_property
    def _owners(self) -> dict[Allocation, Victim]:
        return {each: victim for victim in self.victims for each in victim.allocations}


class _Need(NamedTuple):
    """The devices that a successor needs, in one domain of `key` if there is one."""

    key: str
    demand: tuple[tuple[Devices, int], ...]


class Movables:
    """The services whose groups may be moved. Scheduling other groups changes none of this."""

    def __init__(self, state: State, now: float, resting: dict[Key, float]) -> None:
        """`resting` has, by group, until when it is not moved to make room."""
        self._state, self._now, self._resting = state, now, resting
        self._groups: dict[Key, list[Victim]] = {}
        self._last = list[Key](), Crowd(state, [])
        # Each different need, numbered. None is that of a successor that would get no pins.
        self._numbers: dict[_Need | None, int] = {}

    @cached_property
    def services(self) -> dict[Key, int]:
        """Each with the place of its need in `needs`."""
        state, found = self._state, {}
        for key, service in state.service_requests.items():
            known = state.services.get(key)
            if known and service.movable and not service.halted and (service.spare or 0) >= 0:
                # No rollout is under way, so one group speaks for all.
                need = _need_of(state, state.groups[key[0], next(iter(known.names))])
                found[key] = self._numbers.setdefault(need, len(self._numbers))
        return found

    @property
    def needs(self) -> list[_Need | None]:
        return list(self._numbers) if self.services else []

    def groups_of(self, services: list[Key]) -> Crowd:
        if services != self._last[0]:
            for key in (each for each in services if each not in self._groups):
                self._groups[key] = self._healthy(key)
            self._last = services, Crowd(self._state, [e for key in services for e in self._groups[key]])
        return self._last[1]

    def _healthy(self, key: Key) -> list[Victim]:
        state, service = self._state, self._state.service_requests[key]
        busy = (service.moving.order.roleset, service.moving.successor) if service.moving else ()
        unmovable = {*service.unready, *busy}
        groups = (state.groups[key[0], name] for name in state.services[key].names if name not in unmovable)
        rested = (each for each in groups if self._resting.get(each.key, self._now) <= self._now)
        return [_whole(state, "Moved", each) for each in rested if is_healthy(each)]


def _need_of(state: State, group: Group) -> _Need | None:
    request = group.request
    if request.pin == "None" or not is_modelled(state, group):
        return None
    infos = [(state.pod_info(request, role.shape), role.pods) for role in request.roles.values()]
    infos.sort(key=lambda each: each[0].size, reverse=True)
    demand = tuple((info.devices, pods) for info, pods in infos if info.scarce and pods)
    return _Need(single_domain_key(request), demand)


class VictimSurvey:
    """The possible victims at one moment. Each kind is looked for once, and only if it is asked for."""

    def __init__(self, state: State, now: float, movables: Movables) -> None:
        self._state, self._now, self._movables = state, now, movables
        # How many groups and pods it has gone through, since that was last charged for.
        self.read = 0

    def harmless(self, group: Group) -> list[Victim]:
        """What goes anyway, what partial groups would give back, and kept capacity that it may take."""
        state, request, priority = self._state, group.request, self._state.priority(group)
        own = state.nominations.get(group.key)
        service, found = (request.namespace, request.service), list(self._going)
        found += [
            victim
            for victim in (*self._outgoing, *self._kept())
            if victim.priority < priority or (victim.key[0], victim.service) == service
        ]
        found += [victim for theirs, victim in self._partial if theirs <= priority]
        self.read += len(self._outgoing) + len(state.successors)
        # Taking a lower nominee's room ends its nomination, so its victims are no substitute for one's own.
        lowest = priority if own and own.preemptions else -math.inf
        for nomination in state.nominations.values():
            if nomination is not own and nomination.confirmed and nomination.priority >= lowest:
                doomed = (state.groups.get(key) for key in nomination.preemptions)
                found += [_whole(state, "Freed", each) for each in doomed if each]
        return [each for each in found if each.key != group.key]

    def doomed(self, nomination: Nomination) -> list[Victim]:
        """The victims that another group's nomination names, as going anyway."""
        state = self._state
        groups = (state.groups.get(key) for key in (*nomination.moves, *nomination.preemptions))
        pods = (state.pod(*key) for key in nomination.pods)
        return [_whole(state, "Freed", e) for e in groups if e] + [_pod("Freed", e) for e in pods if e]

    @cached_property
    def movable(self) -> "Crowd":
        """The Ready groups that may be moved, and for which some domain has the devices."""
        movables, successors = self._movables, self._state.successors
        lands = list(map(self._could_land, movables.needs))
        services = movables.services.items() if successors or any(lands) else ()
        return movables.groups_of([key for key, need in services if lands[need] or key in successors])

    def preemptible(self, group: Group) -> list[Victim]:
        """The groups and pods of a lower priority, if the group may preempt."""
        state, request = self._state, group.request
        infos = [state.pod_info(request, role.shape) for role in request.roles.values() if role.pods]
        if not (request.preempts and infos and all(each.preempts for each in infos)):
            return []
        priority = state.priority(group)
        if min(state.priorities, default=priority) >= priority:
            return []
        # A rollout that raises its own priority is still bound by its budget.
        own = request.namespace, request.service or None
        found = [e for e in self._groups if e.priority < priority and (e.key[0], e.service) != own]
        if spared := _successors_making_room(state, priority):
            found = [each for each in found if each.key not in spared]
        # kube-scheduler compares pod with pod.
        lowest = min(each.priority for each in infos if each.scarce or not devices_of(state, group))
        foreign = [each for each in self._foreign if each.priority < lowest]
        allowed = {each.key for each in found}
        return found + [e for e in foreign if all(key in allowed for key in taken_before(state, e))]

    def rolls_on(self, group: Group) -> bool:
        """Whether its service's rollout will free more, once the groups that have a place are Ready."""
        state, service = self._state, self._state.service_request(group)
        if service is None or service.floor is None or group.request.name in service.outgoing:
            return False
        siblings = (state.groups[service.namespace, name] for name in group.service.names)
        return sum(each is not group and not each.is_short() for each in siblings) > service.floor

    def residents(self, node: str, resource: str) -> list[Victim]:
        """Whatever holds the resource on the node: a pod, or what is kept for one that has yet to come."""
        held = self._state.cache.allocations(node)
        return [Victim("Awaited", ("", ""), [each]) for each in held if resource in dict(each.requests)]

    @cached_property
    def _partial(self) -> list[tuple[int, Victim]]:
        """Each with its group's priority."""
        state = self._state
        self.read += len(state.short)
        holders = idle_holders(state, math.inf, self._now)
        return [(state.priority(each), _whole(state, "Partial", each)) for each in holders]

    @cached_property
    def _terminating(self) -> list[TrackedPod]:
        """The pods that should go soon, and that their own groups will not replace in the same place."""
        state, unassigned = self._state, cache(Group.unassigned)

        def is_replaced(tracked: TrackedPod) -> bool:
            group = state.groups.get((tracked.pod.namespace, tracked.pod.labels.get(keys.ROLESET_NAME, "")))
            if group is None or tracked.stale or group.key in state.preempted:
                return False
            if not tracked.pod.terminating and tracked.pod.extras.draining == "Rollout":
                return not rollout_of(state, tracked.pod)
            return unassigned(group).get(tracked.role, 0) > 0

        self.read += len(state.terminating)
        due = [each for each in state.terminating if self._now < each.overdue_at(state.timing)]
        given_up = (
            each
            for group in state.short
            if not group.request.keeps_pods
            for each in group.pods.values()
            if each.stale
        )
        due += [each for each in given_up if each not in state.terminating]
        return [each for each in due if each.allocation and not is_replaced(each)]

    @cached_property
    def _going(self) -> list[Victim]:
        state = self._state
        found = [_pod("Freed", each) for each in self._terminating if not rollout_of(state, each.pod)]
        for (namespace, _), service in state.moving.items():
            old = state.groups.get((namespace, service.moving.order.roleset)) if service.moving else None
            if old and not service.frozen:
                found.append(_whole(state, "Freed", old))
        return found

    @cached_property
    def _outgoing(self) -> list[Victim]:
        return [_pod("Freed", each) for each in self._terminating if rollout_of(self._state, each.pod)]

    def _kept(self) -> Iterator[Victim]:
        for (namespace, service), by_name in self._state.successors.items():
            for name, kept in by_name.items():
                if kept.rollout:
                    yield Victim("Kept", (namespace, name), list(kept.allocations), kept.priority, service)

    @cached_property
    def _groups(self) -> list[Victim]:
        state, found = self._state, []
        self.read += len(state.groups)
        for group in state.groups.values():
            service = state.service_request(group)
            # Only a shard that has spoken for it would hear the order.
            if group.request.keeps_pods or (service.frozen if service else not group.request.standalone):
                continue
            if (victim := _whole(state, "Preempted", group)).allocations:
                actual = (each.pod.extras.priority for each in group.pods.values())
                victim.priority = max([state.priority(group), *actual])
                victim.protected = bool(service and service.spare is not None and service.spare <= 0)
                found.append(victim)
        return found

    @cached_property
    def _foreign(self) -> list[Victim]:
        """The running pods that placement does not place, unless they belong to a frozen service.

        kube-scheduler frees no DRA devices by preempting, so the pods that have some are left out too.
        """
        state, found = self._state, []
        for namespace, pods in state.pods.items():
            self.read += len(pods)
            for tracked in pods.values():
                pod = tracked.pod
                if (
                    tracked.allocation is None
                    or tracked.allocation.status is not BOUND
                    or pod.pin
                    or pod.leaving
                    or pod.extras.charged is not None
                ):
                    continue
                service = state.service_requests.get((namespace, pod.labels.get(keys.SERVICE_NAME, "")))
                ours = (namespace, pod.labels.get(keys.ROLESET_NAME, "")) in state.groups
                if not (ours or (service and (service.frozen or service.planned))):
                    found.append(_pod("Foreign", tracked))
        return found

    def _could_land(self, need: _Need | None) -> bool:
        if need is None or not need.demand:
            return need is not None
        state = self._state
        domains = state.topology.intersections((need.key,) if need.key else ())
        return bool(
            with_enough_devices(state.cache.table, domains, need.demand, self._not_nominated)[:-1].any()
        )

    @cached_property
    def _not_nominated(self) -> Mask | None:
        """In a full cluster, most of what is free is kept for waiting groups."""
        # One that is restored has its whole domain only until it is reviewed.
        nodes = [node for e in self._state.nominations.values() if not e.restored for node in e.nodes]
        return ~nodes_named(self._state, nodes) if nodes else None


def _successors_making_room(state: State, priority: int) -> set[Key]:
    """The successors of the moves under way for nominees of at least this priority. Those rely on them."""
    moved = {key for each in state.nominations.values() if each.priority >= priority for key in each.vacating}
    moves = ((namespace, each.moving) for (namespace, _), each in state.moving.items() if each.moving)
    return {(space, move.successor) for space, move in moves if (space, move.order.roleset) in moved}


def taken_before(state: State, foreign: Victim) -> set[Key]:
    """The RoleSets with a pod on the victim's node that kube-scheduler might preempt in its place.

    That takes the lowest priorities first, and knows of no freeze.
    """
    found = set[Key]()
    for each in state.cache.allocations(foreign.allocations[0].node):
        key = each.namespace, each.labels.get(keys.ROLESET_NAME, "")
        service = state.service_requests.get((each.namespace, each.labels.get(keys.SERVICE_NAME, "")))
        ours = key in state.groups or (service is not None and service.frozen)
        rivals = {name for name, _ in each.requests} & {name for name, _ in foreign.allocations[0].requests}
        if ours and each.status is BOUND and each.pod.extras.priority <= foreign.priority:
            found |= {key} if any(map(is_accelerator, rivals)) else set()
    return found


def is_healthy(group: Group) -> bool:
    """Whether all its pods run and are ready, by placement's own watch."""
    if group.shortage or group.pending or group.request.keeps_pods or not group.pods:
        return False
    return all(
        each.pod.ready and each.active and not each.pod.extras.draining for each in group.pods.values()
    )


def _whole(state: State, way: Way, group: Group) -> Victim:
    """Pods that are leaving already are victims of their own."""
    leaving = {each.allocation for each in group.pods.values() if each in state.terminating}
    held = [each for each in allocations_of([group]) if each not in leaving]
    return Victim(way, group.key, held, service=group.request.service)


def _pod(way: Way, tracked: TrackedPod) -> Victim:
    pod, allocations = tracked.pod, [tracked.allocation] if tracked.allocation else []
    service = pod.labels.get(keys.SERVICE_NAME, "")
    return Victim(way, (pod.namespace, pod.name), allocations, pod.extras.priority, service)
