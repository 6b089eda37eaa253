"""How many pods of a kind are in each domain, kept up to date by increments."""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, TypeVar

from reconciler.api import keys
from reconciler.api.pod_requests import Amounts, HostPort
from reconciler.api.scheduling_rules import Labels, PodTerm
from reconciler.placement.nodes import NodeTable

K = TypeVar("K")
V = TypeVar("V")

_KEPT_TALLIES = 8192


class Standing(IntEnum):
    BOUND = 0
    # Bound and terminating.
    LEAVING = 1
    # Reserved, or created with a pin and not yet bound.
    PROMISED = 2
    # Kept for a pod that nobody has asked for yet.
    SPARE = 3


@dataclass(slots=True, eq=False)
class Occupant:
    """Anything that takes room on a node. Not to be changed while it is in the ledger."""

    namespace: str
    labels: Labels
    requests: Amounts
    host_ports: tuple[HostPort, ...]
    anti_affinity: tuple[PodTerm, ...]
    node: str
    standing: Standing
    # These stand in for the labels that hold the same.
    adopted_hash: str = ""
    index: int | None = None

    @property
    def revision(self) -> str | None:
        return self.adopted_hash or self.labels.get(keys.TEMPLATE_HASH)

    @property
    def replica_index(self) -> int | None:
        text = self.labels.get(keys.REPLICA_INDEX, "")
        return int(text) if self.index is None and text.isdecimal() and len(text) < 10 else self.index


# By domain, the occupants of each `Standing`. Domains with none are left out.
Tally = dict[str, list[int]]


class Tallies(Generic[K, V]):
    """Tallies by term, indexed so that a pod meets only the terms that might select it."""

    def __init__(self) -> None:
        self.by_term: OrderedDict[PodTerm, dict[K, V]] = OrderedDict()
        self._by_label: dict[str, dict[str, dict[PodTerm, dict[K, V]]]] = {}
        self._broad: dict[PodTerm, dict[K, V]] = {}

    def open(self, term: PodTerm) -> dict[K, V]:
        if (tally := self.by_term.get(term)) is None:
            label = _telling_label(term)
            shelf = self._by_label.setdefault(label[0], {}).setdefault(label[1], {}) if label else self._broad
            tally = shelf[term] = self.by_term[term] = {}
        return tally

    def close(self, term: PodTerm) -> None:
        del self.by_term[term]
        if label := _telling_label(term):
            shelves = self._by_label[label[0]]
            del shelves[label[1]][term]
            if not shelves[label[1]]:
                del shelves[label[1]]
        else:
            del self._broad[term]

    def selecting(self, namespace: str, labels: Labels) -> Iterator[tuple[PodTerm, dict[K, V]]]:
        for key, shelves in self._by_label.items():
            if key in labels and (shelf := shelves.get(labels[key])):
                for term, tally in shelf.items():
                    if term.selects(namespace, labels):
                        yield term, tally
        for term, tally in self._broad.items():
            if term.selects(namespace, labels):
                yield term, tally


class Census:
    """Counts the occupants of known nodes. A term is counted from the first time it is asked about."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._everyone: set[Occupant] = set()
        self._by_label: dict[str, dict[str, set[Occupant]]] = {}
        self._selected = Tallies[str, list[int]]()
        self._members = Tallies[Occupant, None]()
        # For each required anti-affinity term, where the pods that carry it are.
        self.repellers = Tallies[str, list[int]]()

    def tally(self, term: PodTerm) -> Tally:
        """Where the pods that `term` selects are. Read it at once: an unused tally is dropped."""
        known = self._selected.by_term
        if (tally := known.get(term)) is not None:
            known.move_to_end(term)
            return tally
        if len(known) >= _KEPT_TALLIES:
            self._selected.close(next(iter(known)))
        tally = self._selected.open(term)
        for occupant in self.search(term):
            _count(tally, self._table.label(occupant.node, term.key), occupant, 1)
        return tally

    def members(self, term: PodTerm) -> Collection[Occupant]:
        """The occupants that `term` selects. Like a tally, it is to be read at once."""
        known = self._members.by_term
        if term not in known:
            if len(known) >= _KEPT_TALLIES:
                self._members.close(next(iter(known)))
            self._members.open(term).update(dict.fromkeys(self.search(term)))
        known.move_to_end(term)
        return known[term]

    def search(self, term: PodTerm) -> Iterator[Occupant]:
        """The same, for a term that is not worth keeping up to date."""
        label = _telling_label(term)
        candidates = self._index(label[0]).get(label[1], ()) if label else self._everyone
        return (each for each in candidates if term.selects(each.namespace, each.labels))

    def count(self, occupant: Occupant, node_labels: Labels, step: int) -> None:
        """Counts the occupant in (+1) or out (-1)."""
        labels = occupant.labels
        if step > 0:
            self._everyone.add(occupant)
        else:
            self._everyone.remove(occupant)
        for key, index in self._by_label.items():
            if (value := labels.get(key)) is None:
                continue
            if step > 0:
                index.setdefault(value, set()).add(occupant)
            else:
                index[value].remove(occupant)
                if not index[value]:
                    del index[value]
        for term, tally in self._selected.selecting(occupant.namespace, labels):
            _count(tally, node_labels.get(term.key), occupant, step)
        if self._members.by_term:
            for _, members in self._members.selecting(occupant.namespace, labels):
                if step > 0:
                    members[occupant] = None
                else:
                    del members[occupant]
        for term in occupant.anti_affinity:
            tally = self.repellers.open(term)
            _count(tally, node_labels.get(term.key), occupant, step)
            if not tally:
                self.repellers.close(term)

    def _index(self, key: str) -> dict[str, set[Occupant]]:
        if key not in self._by_label:
            index = self._by_label[key] = {}
            for occupant in self._everyone:
                if key in occupant.labels:
                    index.setdefault(occupant.labels[key], set()).add(occupant)
        return self._by_label[key]


def _count(tally: Tally, domain: str | None, occupant: Occupant, step: int) -> None:
    if domain is not None:
        counts = tally.setdefault(domain, [0, 0, 0, 0])
        counts[occupant.standing] += step
        if not any(counts):
            del tally[domain]


def _telling_label(term: PodTerm) -> tuple[str, str] | None:
    """A label that every selected pod has, and that as few others as possible have."""
    exact = {
        each.key: each.values[0] for each in term.selector if each.operator == "In" and len(each.values) == 1
    }
    for key in (keys.ROLESET_NAME, keys.SERVICE_NAME, *exact):
        if key in exact:
            return key, exact[key]
    return None
