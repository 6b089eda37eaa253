"""Counts by domain, kept by increments, that can be read by name or as an array."""

import numpy as np

from reconciler.api.pods.scheduling_rules import Labels
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.cluster.topology import Domains, Floats


class Counts(dict[str, int]):
    """Domains with none are left out."""

    __slots__ = ("_array", "_cells", "_domains")

    def __init__(self) -> None:
        self._domains: Domains | None = None

    def add(self, domain: str, step: int) -> None:
        if count := self.get(domain, 0) + step:
            self[domain] = count
        else:
            del self[domain]
        if self._domains and domain in self._domains.number:
            self._cells[self._domains.number[domain]] = count

    def array(self, domains: Domains) -> Floats:
        """By the domains' numbers. To be read at once."""
        if domains is not self._domains:
            self._domains = domains
            self._array: Floats = np.zeros(domains.unlabelled + 1)
            self._cells: memoryview = self._array.data
            for domain, count in self.items():
                if domain in domains.number:
                    self._array[domains.number[domain]] = count
        return self._array


class DomainCounts(dict[str, list[int]]):
    """By domain of `key`, the occupants of each `Standing`. Domains with none are left out."""

    __slots__ = ("_totals", "key")

    def __init__(self, key: str) -> None:
        self.key = key
        self._totals: Counts | None = None

    def count(self, occupant: Allocation, node_labels: Labels, step: int) -> None:
        if (domain := node_labels.get(self.key)) is not None:
            counts = self.setdefault(domain, [0, 0, 0, 0])
            counts[occupant.standing] += step
            if step < 0 and not any(counts):
                del self[domain]
            if self._totals is not None:
                self._totals.add(domain, step)

    def array(self, domains: Domains) -> Floats:
        """By the domains' numbers, the occupants of any standing. To be read at once."""
        if self._totals is None:
            self._totals = Counts()
            self._totals.update({domain: sum(counts) for domain, counts in self.items()})
        return self._totals.array(domains)
