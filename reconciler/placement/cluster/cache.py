"""Who takes room where. Every pod, reservation and kept place goes through `add` and `remove`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from reconciler.api.cluster_views import Node
from reconciler.api.pods.requests import HostPort
from reconciler.placement.cluster.allocations import PROMISED, Allocation, AllocationIndex
from reconciler.placement.cluster.capacity import NodeTable
from reconciler.placement.cluster.pod_index import PodIndex
from reconciler.placement.cluster.topology import Ints


def clash(one: HostPort, other: HostPort) -> bool:
    return one[:2] == other[:2] and (one[2] == other[2] or not one[2] or not other[2])


class ClusterCache:
    """An occupant of a node that is not known is remembered, and counted when the node appears."""

    def __init__(self) -> None:
        self.table = NodeTable()
        self._on = AllocationIndex()
        self.census = PodIndex(self.table, self._on)
        # Set by whoever gives room back for good, and cleared by whoever offers it to waiting groups.
        self.room_appeared = False
        # Pods that have a pin and no node yet.
        self.promised = 0
        self._clashes: dict[HostPort, Ints] = {}

    def occupants(self, node: str) -> Collection[Allocation]:
        return self._on.get(node, ())

    def add(self, occupant: Allocation) -> None:
        self._on.put(occupant.node, occupant)
        self._count(occupant, 1)

    def remove(self, occupant: Allocation) -> None:
        self._on.take(occupant.node, occupant)
        self._count(occupant, -1)

    def swap(self, before: Allocation, after: Allocation) -> None:
        """The same as removing one and adding the other."""
        old, new = before.pod, after.pod
        if (
            before.node != after.node
            or old.requests != new.requests
            or old.extras.host_ports != new.extras.host_ports
        ):
            self.remove(before)
            self.add(after)
            return
        self._on.put(after.node, after)
        self._on.take(before.node, before)
        self.promised += (after.standing is PROMISED) - (before.standing is PROMISED)
        if node := self.table.get(after.node):
            self.census.count(before, node.labels, -1)
            self.census.count(after, node.labels, 1)

    def give_back(self, occupant: Allocation) -> None:
        self.remove(occupant)
        self.room_appeared = True

    @contextmanager
    def without(self, occupants: Collection[Allocation]) -> Iterator[None]:
        for occupant in occupants:
            self.remove(occupant)
        try:
            yield
        finally:
            for occupant in occupants:
                self.add(occupant)

    def has_room(self, occupant: Allocation) -> bool:
        row = self.table.row.get(occupant.node)
        return row is not None and self.table.has_room(row, occupant.requests)

    def set_node(self, name: str, node: Node | None) -> None:
        with self.without(list(self.occupants(name))):
            size, layout = len(self.table.nodes), self.table.layout
            self.table.put(name, node)
            if self.table.layout is not layout:
                self.census.forget()
            if len(self.table.nodes) != size:
                self._clashes.clear()
        self.room_appeared = True

    def clashes(self, port: HostPort) -> Ints:
        """By row, how many ports in use rule this one out."""
        if port not in self._clashes:
            column = self._clashes[port] = np.zeros(len(self.table.nodes), np.int64)
            for name, row in self.table.row.items():
                for occupant in self.occupants(name):
                    if occupant.host_ports:
                        column[row] += sum(clash(port, used) for used in occupant.host_ports)
        return self._clashes[port]

    def _count(self, occupant: Allocation, step: int) -> None:
        table = self.table
        if occupant.standing is PROMISED:
            self.promised += step
        if (row := table.row.get(occupant.node)) is None:
            return
        table.take(row, occupant.pod.requests, step)
        for used in occupant.pod.extras.host_ports:
            for port, column in self._clashes.items():
                if clash(port, used):
                    column[row] += step
        self.census.count(occupant, table.at(row).labels, step)
