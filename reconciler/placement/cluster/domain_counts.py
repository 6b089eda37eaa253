"""Counts by domain, kept by increments, that can be read by name or as an array."""

from collections.abc import Mapping

import numpy as np

from reconciler.api.pods.scheduling_rules import Labels
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.arrays import Floats, Rows
from reconciler.placement.cluster.topology import Domains, NodeTopology


class Counts(dict[str, int]):
    """A count for each domain. Domains with none are left out."""

    __slots__ = ("_array", "_domains", "_view")

    def __init__(self) -> None:
        self._domains: Domains | None = None

    def add(self, domain: str, step: int) -> None:
        if count := self.get(domain, 0) + step:
            self[domain] = count
        else:
            del self[domain]
        if self._domains and domain in self._domains.number:
            self._view[self._domains.number[domain]] = count

    def array(self, domains: Domains) -> Floats:
        """By the domains' numbers, as a live view that the next change overwrites."""
        if domains is not self._domains:
            self._domains = domains
            self._array: Floats = np.zeros(domains.unlabelled + 1)
            self._view: memoryview = self._array.data
            for domain, count in self.items():
                if domain in domains.number:
                    self._array[domains.number[domain]] = count
        return self._array


class DomainCounts(dict[str, list[int]]):
    """The allocations in each domain of `key`, by `AllocationStatus`. Domains with none are left out."""

    __slots__ = ("_totals", "key")

    def __init__(self, key: str) -> None:
        self.key = key
        self._totals: Counts | None = None

    def count(self, allocation: Allocation, node_labels: Labels, step: int) -> None:
        if (domain := node_labels.get(self.key)) is not None:
            counts = self.setdefault(domain, [0, 0, 0, 0])
            counts[allocation.status] += step
            if step < 0 and not any(counts):
                del self[domain]
            if self._totals is not None:
                self._totals.add(domain, step)

    def array(self, domains: Domains) -> Floats:
        """By the domains' numbers, the allocations of any status, as a live view."""
        if self._totals is None:
            self._totals = Counts()
            self._totals.update({domain: sum(counts) for domain, counts in self.items()})
        return self._totals.array(domains)

    def by_node(self, topology: NodeTopology, rows: Rows) -> Floats:
        """For each node, the allocations in its domain."""
        domains = topology.domains(self.key)
        return self.array(domains)[domains.of_row[rows]]


def by_population(counts: Mapping[str | None, int] | Mapping[str, int]) -> list[str]:
    """The domains that have any, the most populous first. None stands for nodes without the label."""
    found = sorted([(-count, domain) for domain, count in counts.items() if count and domain is not None])
    return [domain for _, domain in found]
