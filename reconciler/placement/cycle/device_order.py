"""The order in which pods that could be given the same devices are created."""

from msgspec.structs import replace

from reconciler.api.placement import Decision
from reconciler.placement.cluster.allocations import ASSUMED, RESERVED, Allocation
from reconciler.placement.cycle.delegation import LONGEST_SECONDS
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State


class DeviceOrder:
    """The groups whose pins are held back until choosier pods on the same nodes have their devices."""

    def __init__(self, state: State) -> None:
        self._state = state
        # The pods that wait, and until when at most.
        self._waiting: dict[Group, tuple[set[str], float]] = {}

    def filter(self, group: Group, decision: Decision, now: float) -> Decision:
        """The decision without the pins that must wait."""
        _, until = self._waiting.pop(group, (None, now + LONGEST_SECONDS))
        if not (waiting := self._behind_others(group)):
            return decision
        self._waiting[group] = (waiting if now < until else set()), until
        pins = {name: pin for name, pin in decision.pins.items() if name not in self._waiting[group][0]}
        return replace(decision, pins=pins)

    def due(self, now: float) -> list[str]:
        """The UIDs of the groups that should ask again."""
        due = []
        for group, (waiting, until) in list(self._waiting.items()):
            if not group.reservations:
                del self._waiting[group]
            elif waiting and (now >= until or not waiting <= self._behind_others(group)):
                self._waiting[group] = set(), until
                due.append(group.request.uid)
        return due

    def _behind_others(self, group: Group) -> set[str]:
        cache, found = self._state.cache, set[str]()
        resources = cache.resolver.devices.resources

        def is_choosier(other: Allocation, own: Allocation) -> bool:
            return (
                other.status in (ASSUMED, RESERVED)
                and not other.pod.extras.starts_later
                and resources.is_choosier(other.requests, own.requests)
            )

        for name, each in group.reservations.items() if resources.has_sets else ():
            if (own := each.allocation) and any(is_choosier(e, own) for e in cache.allocations(own.node)):
                found.add(name)
        return found
