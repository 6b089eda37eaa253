"""The groups that wait for room, and which of them are worth trying again."""

from collections import deque
from typing import NamedTuple

from reconciler.api.placement import BATCH_PODS
from reconciler.placement.cluster.pod_info import Devices, PodInfo
from reconciler.placement.groups.colocation import is_service_wide
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.prefilter import with_enough_devices

# Waiting groups are retried this many to a call, and a round over all of them starts no sooner
# than this many seconds for each after the last. So a long queue cannot starve new requests.
_RETRIES_PER_CALL = 32
_PAUSE_PER_RETRY = 0.002
# Testing this many lacks counts as one retry.
_LACKS_PER_RETRY = 16


class _Lack(NamedTuple):
    """Devices that must be free before trying again could change anything for a group."""

    # In one domain of this key, if any, and in this very domain, if any.
    key: str = ""
    domain: str | None = None
    # Alternatives, each of which is so many pods of each kind. With none, it must always be tried.
    options: tuple[tuple[tuple[Devices, int], ...], ...] = ()
    # Counts by domain may be what holds it, so it is tried when they change too.
    spreads: bool = False


class UnschedulableQueue:
    """Groups that lack the same are tested as one, so a full cluster costs little however many wait."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._lack_of: dict[Group, _Lack] = {}
        self._lacking: dict[_Lack, dict[Group, None]] = {}
        self._round: deque[Group] = deque()
        self._next_round = float("-inf")

    def put(self, group: Group) -> None:
        """Follows a change in the group. One that waits no more is dropped."""
        self.discard(group)
        if group.blocked:
            lack = self._lack_of[group] = _lack(self._state, group)
            self._lacking.setdefault(lack, {})[group] = None

    def discard(self, group: Group) -> None:
        if (lack := self._lack_of.pop(group, None)) is not None:
            del self._lacking[lack][group]
            if not self._lacking[lack]:
                del self._lacking[lack]

    def is_hopeless(self, group: Group) -> bool:
        """For a group that has not changed since it was put."""
        return not self._is_met(self._lack_of[group])

    def due(self, now: float) -> list[Group]:
        state, ledger = self._state, self._state.ledger
        if (ledger.room_appeared or state.counts_changed) and not self._round and now >= self._next_round:
            lacks = [lack for lack in self._lacking if ledger.room_appeared or lack.spreads]
            ledger.room_appeared = state.counts_changed = False
            if not lacks:
                return []
            hopeful = [group for lack in lacks if self._is_met(lack) for group in self._lacking[lack]]
            self._round.extend(sorted(hopeful, key=lambda group: queue_sort_key(state, group)))
            work = len(hopeful) + len(lacks) // _LACKS_PER_RETRY
            self._next_round = now + _PAUSE_PER_RETRY * max(0, work - _RETRIES_PER_CALL)
        due, met, pods = list[Group](), dict[_Lack, bool](), 0
        while self._round and len(due) < _RETRIES_PER_CALL and pods < BATCH_PODS:
            if (lack := self._lack_of.get(group := self._round.popleft())) is not None:
                if lack not in met:
                    met[lack] = self._is_met(lack)
                if met[lack]:
                    due.append(group)
                    pods += group.request.missing
        return due

    def _is_met(self, lack: _Lack) -> bool:
        table = self._state.ledger.table
        domains = table.layout.cells((lack.key,) if lack.key else ())
        for pods in lack.options:
            passed = with_enough_devices(table, domains, pods)[:-1]
            if passed[domains.number[lack.domain]] if lack.domain in domains.number else passed.any():
                return True
        return not lack.options


def queue_sort_key(state: State, group: Group) -> tuple[object, ...]:
    """Groups that have pods, then by priority, then the largest, then the longest waiting."""
    devices = cpu = memory = 0
    pods = _pods_by_need(state, group)
    for need, count in pods.items():
        size = need.size
        devices, cpu, memory = devices - size[0] * count, cpu - size[1] * count, memory - size[2] * count
    started = group.residents or group.reservations or group.unseen
    priority = max([need.priority for need in pods], default=0)
    return not started, -priority, devices, cpu, memory, group.since, group.key


def _pods_by_need(state: State, group: Group) -> dict[PodInfo, int]:
    request, need_of = group.request, state.catalog.need
    pods: dict[PodInfo, int] = {}
    for pod in group.pending.values():
        need = need_of(request.namespace, pod.shape)
        pods[need] = pods.get(need, 0) + 1
    for role, count in request.unnamed.items():
        need = need_of(request.namespace, request.roles[role].shape)
        pods[need] = pods.get(need, 0) + count
    return pods


def _lack(state: State, group: Group) -> _Lack:
    request, policy = group.request, group.request.colocation
    pods = _pods_by_need(state, group)
    # Claims and classes change what a pod needs, without a word to its group.
    if not _waits_only_for_room(group) or any(
        not each.scarce or each.shape.claims or each.shape.runtime_class for each in pods
    ):
        return _Lack(spreads=request.spreads)
    key = policy.key if policy and policy.required and policy.scope == "RoleSet" else ""
    demand = [(each.devices, pods[each]) for each in sorted(pods, key=lambda each: each.size, reverse=True)]
    if not (request.has_been_ready or any(pod.surge for pod in group.pending.values())):
        return _Lack(key, None, (tuple(demand),), request.spreads)
    homes = group.decision.domains.get(key, ()) if group.decision else ()
    home = homes[0] if len(homes) == 1 else None
    return _Lack(key, home, tuple(((devices, 1),) for devices, _ in demand), request.spreads)


def _waits_only_for_room(group: Group) -> bool:
    """Whether it has no room of its own to use, and nothing to do if it finds none."""
    request = group.request
    if group.waits_for or group.failures.count or group.spares or any(group.promises()):
        return False
    settled = request.has_been_ready and all(
        each.staying and each.tenant.node for each in group.residents.values()
    )
    return request.hold and not is_service_wide(request) and (settled or not group.residents)
