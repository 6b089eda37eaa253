"""Which pods a selector matches, and how many of them are in each domain."""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from reconciler.api import keys
from reconciler.api.pods.scheduling_rules import Labels, PodTerm
from reconciler.placement.cluster.allocations import Allocation, AllocationIndex
from reconciler.placement.cluster.capacity import NodeTable
from reconciler.placement.cluster.domain_counts import DomainCounts

# A term with no more candidates than this is counted afresh each time. Most are such.
_FEW = 12
# The most that are kept up to date from one call of the engine to the next.
_KEPT = 1024


class PodCounter(Protocol):
    def count(self, occupant: Allocation, node_labels: Labels, step: int) -> None: ...


C = TypeVar("C", bound=PodCounter)


class _Audience(Generic[C]):
    """The counters of one term."""

    __slots__ = ("counters", "exact", "term")

    def __init__(self, term: PodTerm) -> None:
        self.term, self.counters = term, list[C]()
        exact = _exact_labels(term)
        # A term that only lists labels is compared as a whole, which is much faster.
        simple = len(exact) == len(term.selector) and term.namespace_selector is None
        self.exact = exact.items() if simple else None


class TermIndex(Generic[C]):
    """Counters by term, indexed so that a pod meets only the terms that might select it."""

    def __init__(self) -> None:
        self.by_term: dict[PodTerm, _Audience[C]] = {}
        self._by_label: dict[str, dict[str, dict[PodTerm, _Audience[C]]]] = {}
        self._broad: dict[PodTerm, _Audience[C]] = {}

    def add(self, term: PodTerm, counter: C) -> C:
        if term not in self.by_term:
            label = _telling_label(term)
            shelf = self._by_label.setdefault(label[0], {}).setdefault(label[1], {}) if label else self._broad
            shelf[term] = self.by_term[term] = _Audience(term)
        self.by_term[term].counters.append(counter)
        return counter

    def remove(self, term: PodTerm, counter: C) -> None:
        audience = self.by_term[term]
        audience.counters = [each for each in audience.counters if each is not counter]
        if audience.counters:
            return
        del self.by_term[term]
        if label := _telling_label(term):
            shelves = self._by_label[label[0]]
            del shelves[label[1]][term]
            if not shelves[label[1]]:
                del shelves[label[1]]
        else:
            del self._broad[term]

    def selecting(self, namespace: str, labels: Labels) -> list[_Audience[C]]:
        candidates: Iterable[_Audience[C]] = self._broad.values() if self._broad else ()
        for key, shelves in self._by_label.items():
            if key in labels and (shelf := shelves.get(labels[key])):
                candidates = [*candidates, *shelf.values()] if candidates else shelf.values()
        found, items = [], labels.items()
        for each in candidates:
            if each.exact is None:
                if each.term.selects(namespace, labels):
                    found.append(each)
            elif each.exact <= items and namespace in each.term.namespaces:
                found.append(each)
        return found


class PodIndex:
    """Counts the occupants of known nodes. `on` holds them by node."""

    def __init__(self, table: NodeTable, on: AllocationIndex) -> None:
        self._table, self._on = table, on
        # By key and value, for the keys that have been asked about.
        self._by_label: dict[str, AllocationIndex] = {
            keys.ROLESET_NAME: AllocationIndex(),
            keys.SERVICE_NAME: AllocationIndex(),
        }
        self._terms = TermIndex[PodCounter]()
        # The least recently read first.
        self._kept: OrderedDict[Hashable, tuple[PodTerm, PodCounter]] = OrderedDict()
        # For each required anti-affinity term, where the pods that carry it are.
        self.repellers = TermIndex[DomainCounts]()

    def tally(self, term: PodTerm) -> DomainCounts:
        """Where the pods that `term` selects are. To be read at once."""
        if (tally := self.kept(term, DomainCounts)) is not None:
            return tally
        candidates = self._candidates(term)
        if len(candidates) > _FEW:
            return self.keep(term, term, DomainCounts(term.key))
        return self._fill(DomainCounts(term.key), term, candidates)

    def kept(self, name: Hashable, kind: type[C]) -> C | None:
        if (entry := self._kept.get(name)) is None:
            return None
        self._kept.move_to_end(name)
        assert isinstance(entry[1], kind)
        return entry[1]

    def keep(self, name: Hashable, term: PodTerm, counter: C) -> C:
        """Tells the counter of every occupant that `term` selects, from now until it is dropped."""
        self._fill(counter, term, self._candidates(term))
        self._kept[name] = term, self._terms.add(term, counter)
        return counter

    def trim(self) -> None:
        """Drops the counters that were read longest ago. Nobody may be holding one."""
        while len(self._kept) > _KEPT:
            self._terms.remove(*self._kept.popitem(last=False)[1])

    def forget(self) -> None:
        """Drops every counter, because the nodes have changed."""
        if self._kept:
            self._kept, self._terms = OrderedDict(), TermIndex()

    def search(self, term: PodTerm) -> Iterator[Allocation]:
        return (each for each in self._candidates(term) if term.selects(each.namespace, each.labels))

    def of_group(self, namespace: str, name: str) -> list[Allocation]:
        return [
            each for each in self._by_label[keys.ROLESET_NAME].get(name, ()) if each.namespace == namespace
        ]

    def count(self, occupant: Allocation, node_labels: Labels, step: int) -> None:
        """Counts the occupant in (+1) or out (-1)."""
        pod = occupant.pod
        labels = pod.labels
        for key, index in self._by_label.items():
            if key in labels:
                (index.put if step > 0 else index.take)(labels[key], occupant)
        if self._kept:
            for audience in self._terms.selecting(pod.namespace, labels):
                for counter in audience.counters:
                    counter.count(occupant, node_labels, step)
        for term in pod.extras.anti_affinity:
            known = self.repellers.by_term.get(term)
            tally = known.counters[0] if known else self.repellers.add(term, DomainCounts(term.key))
            tally.count(occupant, node_labels, step)
            if not tally:
                self.repellers.remove(term, tally)

    def recount(self, occupants: Iterable[Allocation]) -> None:
        """For when something outside them has changed how they count."""
        for occupant in occupants if self._kept else ():
            if node := self._table.get(occupant.node):
                for audience in self._terms.selecting(occupant.namespace, occupant.labels):
                    for counter in audience.counters:
                        counter.count(occupant, node.labels, -1)
                        counter.count(occupant, node.labels, 1)

    def _fill(self, counter: C, term: PodTerm, candidates: Iterable[Allocation]) -> C:
        table = self._table
        for each in candidates:
            if term.selects(each.namespace, each.labels):
                counter.count(each, table.at(table.row[each.node]).labels, 1)
        return counter

    def _candidates(self, term: PodTerm) -> Collection[Allocation]:
        if (label := _telling_label(term)) is None:
            return self._everyone()
        key, value = label
        if key not in self._by_label:
            index = self._by_label[key] = AllocationIndex()
            for occupant in self._everyone():
                if key in occupant.labels:
                    index.put(occupant.labels[key], occupant)
        return self._by_label[key].get(value, ())

    def _everyone(self) -> list[Allocation]:
        return [each for node in self._table.row for each in self._on.get(node, ())]


def _exact_labels(term: PodTerm) -> dict[str, str]:
    return {
        each.key: each.values[0] for each in term.selector if each.operator == "In" and len(each.values) == 1
    }


def _telling_label(term: PodTerm) -> tuple[str, str] | None:
    """A label that every selected pod has, and that as few others as possible have."""
    exact = _exact_labels(term)
    for key in (keys.ROLESET_NAME, keys.SERVICE_NAME, *exact):
        if key in exact:
            return key, exact[key]
    return None
