"""The search for the fewest victims, in one domain, without which a waiting group would fit whole.

Array arithmetic estimates what each domain would cost. The cheapest few are then really cleared, in a
simulation, and every victim that turns out not to be needed is spared.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np

from reconciler.api import keys
from reconciler.api.placement import Nominated, Place
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.arrays import Ints
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.cluster.pod_info import PodInfo
from reconciler.placement.cycle.assign import schedule_without_preempting
from reconciler.placement.cycle.queue import single_domain_key
from reconciler.placement.cycle.withdrawal import (
    allocations_of,
    attempt_in_place,
    devices_of,
    search_afresh,
    unplaced_pods,
)
from reconciler.placement.disruption.successors import Landings, land_successors
from reconciler.placement.disruption.victims import Crowd, Holdings, Victim, VictimSurvey
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.location import current_domains
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.simulation import as_if_nominated, simulate, successor_of
from reconciler.placement.groups.state import State
from reconciler.placement.solver.exclusions import nodes_named, nominated_to_others

# The whole group as if it had no pods, the pods that it lacks beside those that it has, or its successor.
Goal = Literal["Afresh", "InPlace", "Successor"]

# Domains that are really cleared and compared, before the search settles or gives up.
_TRIED = 8
# How often in one search a domain is cleared again, around a group whose successor fits nowhere.
_RETRIES = 4
# A service moves one group at a time. Each turn beyond these adds the waiting group's size to a room's cost.
_FREE_TURNS = 2


class Room(NamedTuple):
    """The nodes that a waiting group would get, and what must make way there."""

    place: Place
    nodes: frozenset[str]
    victims: list[Victim]
    # How much of the group's scarcest resource those hold that are harmed, and that all of them hold.
    cost: int
    in_the_way: int
    landings: Landings
    # What the group's pods would take, and whether that is what other nominees leave over.
    planned: Sequence[Allocation]
    shared: bool = False

    @property
    def harms(self) -> bool:
        return not all(each.harmless for each in self.victims)


class _Domain(NamedTuple):
    place: Place
    estimate: float
    # Its nodes that could take a pod, the cheapest first, and how many of them should be enough.
    rows: Ints
    enough: int


class RoomSearch:
    """The searches for one waiting group at one moment. They leave the state as it was."""

    def __init__(self, state: State, group: Group, goal: Goal, now: float) -> None:
        self._state, self._group, self._goal, self._now = state, group, goal, now
        self._own = group.terminating(now, state.timing) + allocations_of([group] * (goal == "Afresh"))
        self._ours = {*self._own, *allocations_of([group])}
        pods = self._demand()
        self._largest = max(pods, key=lambda each: each.size)
        requests = dict(self._largest.shape.requests)
        self.resource = self._largest.scarce or ("cpu" if "cpu" in requests else "pods")
        amounts = {info: dict(info.shape.requests).get(self.resource, 0) for info in pods}
        self.total = sum(amounts[info] * count for info, count in pods.items())
        self._unit, self._count = amounts[self._largest], pods[self._largest]
        # Whatever pods a node gets, they take a multiple of this.
        self._step = math.gcd(*amounts.values())
        self._open = state.topology.present
        if state.nominations and (closed := nominated_to_others(state, group, self._largest)) is not None:
            self._open = self._open & ~closed
        # Roles may keep to different pools of nodes.
        self._pools = np.logical_or.reduce([state.topology.usable(*each.devices.access) for each in pods])
        # How many placements it has simulated, and how many victims it has gone through.
        self.attempts = self.read = 0

    def could_be_repacked(self, harmless: Sequence[Victim]) -> bool:
        """Whether as much is free as the group needs, beside what is kept for others. Moves free nothing."""
        free = self._free(each for victim in harmless for each in victim.allocations)
        spare = int(np.maximum(free, 0)[self._open].sum()) - self.total
        return spare >= 0 and all(owed <= spare for owed in accumulate(self._owed()))

    def is_oversubscribed(self, rivals: Iterable[Group]) -> bool:
        """Whether those of the groups that its pools could ever hold want more of them than is free."""
        state, topology = self._state, self._state.topology
        lacking = -int(np.maximum(self._free(), 0)[self._pools].sum())
        for group in rivals:
            infos = (state.pod_info(group.request, role.shape) for role in group.request.roles.values())
            pools = [topology.usable(*each.devices.access) for each in infos if each.scarce == self.resource]
            shared = topology.allocatable(self.resource) * (np.any(pools, axis=0) & self._pools)
            domains = topology.intersections((key,) if (key := single_domain_key(group.request)) else ())
            if (size := devices_of(state, group)) <= domains.total(shared).max(initial=0):
                lacking += size
            if lacking > 0:
                return True
        return False

    def _owed(self) -> Iterator[int]:
        """What the successors would take that could clear the nodes of each larger group that starves.

        Free capacity goes to those first, as it does in the queue.
        """
        state, group, table = self._state, self._group, self._state.cache.table
        priority, size = state.priority(group), devices_of(state, group)
        for key, nomination in state.nominations.items():
            other = state.groups.get(key) if nomination.starving and nomination.priority >= priority else None
            if other is None or devices_of(state, other) <= size:
                continue
            nodes = (node for node in nomination.nodes if node in table.row and self._pools[table.row[node]])
            held = [each for node in nodes for each in state.cache.allocations(node) if self._amount(each)]
            services = ((each.namespace, each.labels.get(keys.SERVICE_NAME, "")) for each in held)
            if all(each and each.movable for each in map(state.service_requests.get, services)):
                yield sum(map(self._amount, held))

    def among(self, victims: Sequence[Victim], crowd: Crowd | None = None) -> Room | None:
        """The cheapest room that some of the victims would make. Of those that overlap, the first counts.

        Those of the `crowd` come last.
        """
        if not (victims or crowd):
            return None
        self.read += len(victims)
        seen, few = set(self._ours), Holdings(self._state, self.resource)
        for victim in victims:
            if seen.isdisjoint(victim.allocations):
                seen.update(victim.allocations)
                few.add(victim)
        free = self._free() + few.freed
        if not crowd:
            domains = self._domains(free, few.removable, few.cost)
            return self._best(domains, few.on.__getitem__) if few.on else None
        many, twice, left_out = (
            crowd.holdings(self.resource),
            Holdings(self._state, self.resource),
            crowd.having(seen),
        )
        for victim in left_out:
            twice.add(victim)
        removable, cost = few.removable + many.removable - twice.removable, few.cost + many.cost - twice.cost

        def on(row: int) -> list[Victim]:
            return [*few.on[row], *(each for each in many.on[row] if each not in left_out)]

        any_left = few.on or len(left_out) < len(crowd.victims)
        return self._best(self._domains(free, removable, cost), on) if any_left else None

    def with_room_left(self, going: Iterable[Allocation], coming: Sequence[Allocation]) -> frozenset[str]:
        """The nodes that would have enough for a pod of the group after these changes."""
        table, free = self._state.cache.table, self._free(going)
        self.read += len(coming)
        for allocation in (each for each in coming if each.node in table.row):
            free[table.row[allocation.node]] -= self._amount(allocation)
        rows = np.flatnonzero((free >= self._step) & self._pools)
        return frozenset(table.at(row).name for row in rows.tolist())

    def without_harm(self, going: Sequence[Victim]) -> Room | None:
        """The room that is free or that these leave, under the nominations as they are now."""
        search = RoomSearch(self._state, self._group, self._goal, self._now)
        if (planned := search.fit()) is None:
            room = search.among(going)
        else:
            rooms = (search._room(Place(key, ""), planned, []) for key in (*self._keys(), ""))
            room = next(each for each in rooms if each.place.domain or not each.place.key)
        self.attempts, self.read = self.attempts + search.attempts, self.read + search.read
        return room

    def nearest(self, survey: VictimSurvey, only: Place | None, shunned: Container[Place]) -> Room | None:
        """The room for which the least would have to end by itself. `shunned` domains are the last resort."""
        state, free = self._state, self._free()
        held = np.maximum(state.topology.allocatable(self.resource) - free, 0)
        # An attempt frees what is reserved for the group and its service by itself.
        reserved = (*self._group.reserved.by_role.values(), *self._group.service.reserved.by_role.values())
        ours, own = self._ours.union(*reserved), state.nominations.get(self._group.key)

        def residents(row: int) -> list[Victim]:
            found = survey.residents(state.cache.table.at(row).name, self.resource)
            return [each for each in found if each.allocations[0] not in ours]

        domains = list(self._domains(free, held, held, only))
        for domain in sorted(domains, key=lambda each: each.place in shunned)[:_TRIED]:
            if (room := self._clear(domain, residents, spare=False)) is None:
                continue
            # A surge fills its own nodes only for a while, so they still count as near as they were.
            given_up = own.nodes - room.nodes if only and own and own.in_the_way <= room.in_the_way else ()
            if own and _is_rolling_on(state, given_up):
                rows = domain.rows[np.argsort(~nodes_named(state, own.nodes)[domain.rows], kind="stable")]
                return self._clear(domain._replace(rows=rows), residents, spare=False) or room
            return room
        return None

    def _best(self, domains: Iterator[_Domain], on: Callable[[int], list[Victim]]) -> Room | None:
        best: Room | None = None
        retries = _RETRIES
        for _, domain in zip(range(_TRIED), domains, strict=False):
            # A group that prefers one domain is given several only if no single one can be cleared.
            if best and best.place.key != domain.place.key:
                break
            # One that costs as much could only be cleared sooner.
            if best and (domain.estimate, 1) >= self._harm(best)[1:3]:
                break
            staying: set[Victim] = set()
            while (room := self._clear(domain, on, staying)) and not (
                best and self._harm(best) <= self._harm(room)
            ):
                landed = self._with_landings(room)
                best = landed or best
                if landed or not retries:
                    break
                # The largest successor is the likeliest to have found no place.
                staying.add(max((each for each in room.victims if each.way == "Moved"), key=self._held))
                retries -= 1
        return best

    def _harm(self, room: Room) -> tuple[int, int, int, int]:
        """Groups beyond their budgets, the cost with that of waiting, the turns it takes, and the victims."""
        state, harmed = self._state, [each for each in room.victims if not each.harmless]
        moved, beyond = Counter((each.key[0], each.service) for each in harmed if each.way == "Moved"), 0
        taken = Counter((each.key[0], each.service) for each in harmed if each.way == "Preempted")
        moved = Counter({service: count + self._queued[service] for service, count in moved.items()})
        for service, count in taken.items():
            if (request := state.service_requests.get(service)) and request.spare is not None:
                beyond += max(count - max(request.spare, 0), 0)
        turns = max(moved.values(), default=0)
        return beyond, room.cost + self.total * max(turns - _FREE_TURNS, 0), turns, len(harmed)

    @cached_property
    def _queued(self) -> Counter[Key]:
        """By service, the moves that are under way or planned for other groups. It makes one at a time."""
        state, own = self._state, "/".join(self._group.key)
        requests = state.moving.items()
        queued = Counter(key for key, each in requests if each.moving and each.moving.order.cause != own)
        planned = (
            key for other, each in state.nominations.items() if other != self._group.key for key in each.moves
        )
        return queued + Counter(
            (key[0], state.groups[key].request.service) for key in planned if key in state.groups
        )

    def _domains(
        self, free: Ints, removable: Ints, cost: Ints, only: Place | None = None
    ) -> Iterator[_Domain]:
        """Those that could hold the group without all their victims, by the estimate of their cost."""
        state, nomination = self._state, self._state.nominations.get(self._group.key)
        most = np.maximum(free + removable, 0) * (self._pools & self._open)
        largest = most // self._unit * state.topology.usable(*self._largest.devices.access)
        take = np.minimum(most // self._step * self._step, self.total)
        lack = np.maximum(take - free, 0) * (take > 0)
        elsewhere = ~nodes_named(state, nomination.nodes if nomination else ())
        for key in self._keys():
            domains = state.topology.intersections((key,) if key else ())
            possible = (domains.total(take) >= self.total) & (domains.total(largest) >= self._count)
            possible[domains.unlabelled] = False
            if only:
                possible &= only.key == key and (
                    not key or np.arange(len(possible)) == domains.number.get(only.domain)
                )
            if self._goal == "InPlace" and key and (own := current_domains(state, self._group, key)):
                possible &= np.isin(np.arange(len(possible)), domains.numbers(own))
            if not len(rows := np.flatnonzero(possible[domains.of_row] & (take > 0))):
                continue
            dear = np.where(lack[rows] > 0, cost[rows] * lack[rows] / np.maximum(removable[rows], 1), 0)
            rows = rows[np.lexsort((elsewhere[rows], dear / take[rows], domains.of_row[rows]))]
            numbers, starts = np.unique(domains.of_row[rows], return_index=True)
            before = np.cumsum(take[rows]) - take[rows]
            needed = before - np.repeat(before[starts], np.diff(starts, append=len(rows))) < self.total
            estimates = np.add.reduceat(lack[rows] * needed, starts)
            away = np.minimum.reduceat(elsewhere[rows], starts)
            enough, ends = np.add.reduceat(needed.astype(np.int64), starts), [*starts[1:], len(rows)]
            for at in np.lexsort((away, estimates)):
                place = Place(key, domains.values[numbers[at]] if key else "")
                yield _Domain(place, float(estimates[at]), rows[starts[at] : ends[at]], int(enough[at]))

    def _clear(
        self,
        domain: _Domain,
        on: Callable[[int], list[Victim]],
        staying: Container[Victim] = (),
        spare: bool = True,
    ) -> Room | None:
        """Removes the victims of more and more of the domain's nodes until the group fits."""
        state, cleared, victims = self._state, 0, dict[Victim, None]()
        # The least that must be free in the domain, if the group can fit nowhere else.
        confined = spare and single_domain_key(self._group.request) and self._fits_nowhere
        least = self.total - sum(map(self._amount, self._own)) if confined else 0
        with simulate(state), Transaction(state.cache) as without:
            planned = None
            while planned is None:
                if cleared >= len(domain.rows):
                    return None
                rows, cleared = (
                    domain.rows[cleared : max(domain.enough, 2 * cleared)],
                    max(domain.enough, 2 * cleared),
                )
                present = (each for row in rows.tolist() for each in on(row) if each not in staying)
                for victim in (each for each in present if each not in victims):
                    victims[victim] = None
                    for allocation in victim.allocations:
                        without.apply(allocation, -1)
                planned = self.fit()
            # The most important is spared first, as by kube-scheduler.
            harmed = (each for each in victims if spare and not each.harmless)
            for victim in sorted(harmed, key=self._importance, reverse=True):
                for allocation in victim.allocations:
                    without.apply(allocation, 1)
                free = np.maximum(state.cache.table.free(self.resource)[domain.rows], 0).sum()
                if free >= least and (found := self.fit()) is not None:
                    planned = found
                    del victims[victim]
                else:
                    for _ in victim.allocations:
                        without.undo()
        nodes = {each.node for each in planned}
        needed = [
            each
            for each in victims
            if (spare and not each.harmless) or any(one.node in nodes for one in each.allocations)
        ]
        return self._room(domain.place, planned, needed)

    def _room(self, searched: Place, planned: list[Allocation], victims: list[Victim]) -> Room:
        cost = sum(self._held(each) for each in victims if not each.harmless)
        # A router's node, say, has nothing that is worth keeping others off.
        has, row = self._state.topology.allocatable(self.resource), self._state.cache.table.row
        planned = [each for each in planned if has[row[each.node]]]
        nodes = frozenset(each.node for each in planned)
        in_the_way = sum(map(self._held, victims))
        return Room(self._place_of(nodes, searched), nodes, victims, cost, in_the_way, {}, planned)

    @cached_property
    def _fits_nowhere(self) -> bool:
        return self.fit() is None

    def _with_landings(self, room: Room) -> Room | None:
        """The room, if the successors of all the groups that it moves fit outside it."""
        state, key = self._state, self._group.key
        if not (moved := [state.groups[each.key] for each in room.victims if each.way == "Moved"]):
            return room
        vacating = frozenset(each.key for each in moved)
        trial = Nomination(Nominated(room.place, "Moving", ""), room.nodes, 0, self._now, vacating=vacating)
        self.attempts += len(moved)
        with as_if_nominated(state, key, trial):
            landings = land_successors(state, moved, self._now)
        return None if isinstance(landings, str) else room._replace(landings=landings)

    def fit(self) -> list[Allocation] | None:
        """What the group would take as the cache is now."""
        state, group, now = self._state, self._group, self._now
        self.attempts += 1
        if self._goal == "Afresh":
            return found[0] if (found := search_afresh(state, group, now)) else None
        with simulate(state, without=self._own) as simulation:
            if self._goal == "InPlace":
                return attempt_in_place(state, group, now).allocations()
            successor = simulation.add(successor_of(group.request), schedule_without_preempting, now)
            return None if successor.blocked else allocations_of([successor])

    def _demand(self) -> Counter[PodInfo]:
        """The pods that must find room in one domain."""
        state, request = self._state, self._group.request
        counts = {name: role.pods for name, role in request.roles.items()}
        if self._goal == "InPlace":
            lacking = Counter(pod.role for pod in unplaced_pods(self._group)) + Counter(request.unnamed)
            counts = {name: lacking[name] for name in counts} if lacking.keys() & counts.keys() else counts
        by_role = {name: state.pod_info(request, role.shape) for name, role in request.roles.items()}
        wanted = [name for name in counts if counts[name]]
        together = [name for name in wanted if name not in request.exempt and by_role[name].scarce]
        pods = Counter[PodInfo]()
        for name in together or wanted:
            pods[by_role[name]] += counts[name]
        return pods

    def _keys(self) -> list[str]:
        """The keys by whose domains room is sought. The empty one stands for the whole cluster."""
        request = self._group.request
        if (policy := request.colocation) and policy.scope != "Role":
            return [policy.key] if policy.required else [policy.key, ""]
        spread = next((each for each in request.spread if each.required), None)
        return [spread.key] if spread else [""]

    def _place_of(self, nodes: frozenset[str], searched: Place) -> Place:
        values = {self._state.cache.table.label(each, searched.key) for each in nodes} - {None}
        return Place(searched.key, str(values.pop())) if len(values) == 1 else searched

    def _importance(self, victim: Victim) -> tuple[object, ...]:
        return victim.protected, victim.way != "Moved", victim.priority, self._held(victim), victim.key

    def _free(self, going: Iterable[Allocation] = ()) -> Ints:
        table = self._state.cache.table
        free = table.free(self.resource).copy()
        for allocation in (*self._own, *going):
            if allocation.node in table.row:
                free[table.row[allocation.node]] += self._amount(allocation)
        return free

    def _amount(self, allocation: Allocation) -> int:
        for resource, amount in allocation.pod.requests:
            if resource == self.resource:
                return amount
        return 0

    def _held(self, victim: Victim) -> int:
        return sum(map(self._amount, victim.allocations))


def _is_rolling_on(state: State, nodes: Iterable[str]) -> bool:
    """Whether one of the nodes has a pod of a service whose rollout is under way."""
    held = (each for node in nodes for each in state.cache.allocations(node))
    services = ((each.namespace, each.labels.get(keys.SERVICE_NAME, "")) for each in held)
    return any(each and each.outgoing for each in map(state.service_requests.get, services))
