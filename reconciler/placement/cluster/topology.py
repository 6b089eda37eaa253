"""Nodes as rows of arrays: their domains, and which nodes a pod may use at all."""

import re
from collections.abc import Callable, Hashable, Iterable
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from reconciler.api.cluster_views import Node
from reconciler.api.pods.scheduling_rules import (
    NodeSelector,
    NodeTerm,
    Requirement,
    Taint,
    Toleration,
    untolerated,
)

T = TypeVar("T")
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
# Row numbers, or `EVERY` row, which numpy reads without copying.
Rows = Ints | slice
EVERY = slice(None)

_ACCELERATOR = re.compile(r"/.*(gpu|tpu|npu|xpu|mig-|neuron|gaudi|ascend)", re.I)
_KEPT_ANSWERS = 512
_KEPT_REACHES = 32
_SIMILAR_KEYS = 3


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    return _ACCELERATOR.search(resource) is not None


def _likeness(one: str, other: str) -> float:
    """From 0 to 1, by the names alone: unrelated keys often share a long prefix."""
    first, second = (key.rpartition("/")[2].lower() for key in (one, other))
    contained = min(len(first), len(second)) > 2 and (first in second or second in first)
    return max(SequenceMatcher(None, first, second).ratio(), 0.7 * contained)


class Domains:
    """The nodes divided by one label. Domains are numbered by name; `unlabelled` comes last."""

    def __init__(self, key: str, labels: list[str | None], by_name: Ints) -> None:
        self.key = key
        self.values = sorted({value for value in labels if value is not None})
        self.number = {value: number for number, value in enumerate(self.values)}
        self.unlabelled = len(self.values)
        self.of_row: Ints = np.array(
            [self.unlabelled if value is None else self.number[value] for value in labels], np.int64
        )
        self._rows = by_name[np.argsort(self.of_row[by_name], kind="stable")]
        self._starts = np.searchsorted(self.of_row[self._rows], np.arange(self.unlabelled + 2)).data
        # The last answer of `sorting`, which is mostly asked about all the nodes.
        self._sorted: tuple[Ints, Ints, Ints] = self._rows[:0], self._rows[:0], self._rows[:0]
        self._outer: dict[Domains, Ints | None] = {}
        self._reaches: dict[int, tuple[Mask, Mask]] = {}

    def rows(self, number: int) -> Ints:
        """The domain's nodes, by name."""
        return self._rows[self._starts[number] : self._starts[number + 1]]

    def sorting(self, rows: Ints) -> tuple[Ints, Ints]:
        """The stable order that sorts `rows` by domain, and where in it each domain begins and ends."""
        if rows is not self._sorted[0]:
            order = self.of_row[rows].argsort(kind="stable")
            starts = np.flatnonzero(np.diff(self.of_row[rows[order]], prepend=-1, append=-1))
            self._sorted = rows, order, starts
        return self._sorted[1:]

    def inside(self, outer: "Domains") -> Ints | None:
        """By domain, the domain of `outer` that holds it. None unless each lies in exactly one."""
        if outer not in self._outer:
            holder = np.zeros(self.unlabelled + 1, np.int64)
            holder[self.of_row] = outer.of_row
            astray = (holder[self.of_row] != outer.of_row) | (outer.of_row == outer.unlabelled)
            self._outer[outer] = None if (astray & (self.of_row != self.unlabelled)).any() else holder
        return self._outer[outer]

    def reached_by(self, nodes: Mask) -> Mask:
        """The domains that have one of the nodes. The mask must never change."""
        if id(nodes) not in self._reaches:
            if len(self._reaches) >= _KEPT_REACHES:
                self._reaches.clear()
            # Holding the mask keeps its id from being reused.
            self._reaches[id(nodes)] = nodes, self.total(nodes) > 0
        return self._reaches[id(nodes)][1]

    def total(self, per_row: Ints | Floats | Mask) -> Floats:
        return np.bincount(self.of_row, per_row, self.unlabelled + 1).astype(np.float64, copy=False)

    def highest(self, per_row: Floats) -> Floats:
        best = np.full(self.unlabelled + 1, -np.inf)
        np.maximum.at(best, self.of_row, per_row)
        return best


class Topology:
    """What follows from names, labels and taints. Computed on demand, and dropped when they change."""

    def __init__(self, nodes: list[Node | None]) -> None:
        self._nodes = nodes
        self._domains: dict[str, Domains] = {}
        self._cells: dict[tuple[tuple[str, ...], bool], Domains] = {}
        # Answers that hold for as long as the layout does. Callers look here first, and then `keep`.
        self.kept: dict[Hashable, Any] = {}
        self._similar: dict[str, list[str]] = {}

    @cached_property
    def by_name(self) -> Ints:
        names = {node.name: row for row, node in enumerate(self._nodes) if node}
        return np.array([names[name] for name in sorted(names)], np.int64)

    def domains(self, key: str) -> Domains:
        if key not in self._domains:
            labels = [node.labels.get(key) if node else None for node in self._nodes]
            self._domains[key] = Domains(key, labels, self.by_name)
        return self._domains[key]

    def cells(self, keys: tuple[str, ...], lenient: bool = False) -> Domains:
        """The nodes divided by several labels at once. If `lenient`, lacking one is a value too."""
        if len(keys) == 1 and not lenient:
            return self.domains(keys[0])
        if (keys, lenient) not in self._cells:
            labels = [
                ",".join(node.labels.get(key, "?") for key in keys)
                if node and (lenient or all(key in node.labels for key in keys))
                else None
                for node in self._nodes
            ]
            self._cells[keys, lenient] = Domains(",".join(keys), labels, self.by_name)
        return self._cells[keys, lenient]

    def carrying(self, keys: tuple[str, ...]) -> Mask:
        """The nodes that have all of these labels."""
        return self.mask(
            ("carrying", keys),
            lambda: self.selected([(NodeTerm((Requirement(key, "Exists"),)),) for key in keys]),
        )

    def similar_keys(self, key: str) -> list[str]:
        """The nodes' label keys that `key` may be a mistake for, the likeliest first."""
        if key not in self._similar:
            known = {each for node in self._nodes if node for each in node.labels}
            ranked = sorted((-_likeness(key, each), each) for each in known)
            self._similar[key] = [each for score, each in ranked[:_SIMILAR_KEYS] if -score >= 0.7]
        return self._similar[key]

    def usable(self, selectors: tuple[NodeSelector, ...], tolerations: tuple[Toleration, ...]) -> Mask:
        return self.mask(
            (selectors, tolerations),
            lambda: self.selected(selectors) & ~self.tainted(tolerations, ("NoSchedule", "NoExecute")),
        )

    def selected(self, selectors: Iterable[NodeSelector]) -> Mask:
        mask = self._marking(self.by_name)
        for selector in selectors:
            mask &= np.logical_or.reduce([self.matching(term) for term in selector])
        return mask

    def matching(self, term: NodeTerm) -> Mask:
        return self.mask(term, lambda: self._match(term))

    def tainted(self, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]) -> Mask:
        return self._marking(
            row
            for taints, rows in self._taints.items()
            if any(taint.effect in effects for taint in untolerated(taints, tolerations))
            for row in rows
        )

    @cached_property
    def discourages(self) -> bool:
        return any(taint.effect == "PreferNoSchedule" for taints in self._taints for taint in taints)

    @cached_property
    def _taints(self) -> dict[tuple[Taint, ...], list[int]]:
        rows: dict[tuple[Taint, ...], list[int]] = {}
        for row, node in enumerate(self._nodes):
            if node and node.taints:
                rows.setdefault(node.taints, []).append(row)
        return rows

    def _match(self, term: NodeTerm) -> Mask:
        if term.match_fields or not term.match_expressions:
            return np.array([n is not None and term.selects(n.name, n.labels) for n in self._nodes], np.bool_)
        mask = self._marking(self.by_name)
        for requirement in term.match_expressions:
            domains = self.domains(requirement.key)
            met = [requirement.met_by({requirement.key: value}) for value in domains.values]
            mask &= np.array([*met, requirement.met_by({})])[domains.of_row]
        return mask

    def _marking(self, rows: Iterable[int]) -> Mask:
        mask = np.zeros(len(self._nodes), np.bool_)
        mask[rows if isinstance(rows, np.ndarray) else list(rows)] = True
        return mask

    def mask(self, key: Hashable, compute: Callable[[], Mask]) -> Mask:
        """Computed once for each key, and read-only."""
        if (mask := self.kept.get(key)) is None:
            mask = self.keep(key, compute())
            mask.flags.writeable = False
        return mask

    def keep(self, key: Hashable, answer: T) -> T:
        if len(self.kept) >= _KEPT_ANSWERS:
            self.kept.clear()
        self.kept[key] = answer
        return answer
