"""Why pods did not fit, and the words for it in a `Placed` condition."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from reconciler.api.text import noun, plural
from reconciler.placement.cluster.arrays import EVERY, Floats, Ints, Mask
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.domain_counts import by_population
from reconciler.placement.cluster.topology import is_accelerator
from reconciler.placement.groups.group import Group
from reconciler.placement.groups.state import State
from reconciler.placement.solver.filters import CHANGING_AS_PODS_LAND, FILTERS, filter_nodes, fit_count
from reconciler.placement.solver.pod_classes import PodClass, total_requests
from reconciler.placement.spread.policy import SpreadPolicyFilter, contradiction

_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


class FitError(Struct, frozen=True):
    """Pods that fit in no one domain of `key`, or in none of `domains`. No key means anywhere.

    Most are never read, so it is worded only on demand. That must happen before its attempt is undone.
    """

    classes: Sequence[PodClass]
    key: str
    domains: Sequence[str]

    def under_policies(self, state: State, group: Group, policies: Sequence[SpreadPolicyFilter]) -> str:
        """`message`, with what the group's spread policies had ruled out beforehand."""
        limits = [each for each in policies if each.policy.required and not each.occupied]
        for each in limits:
            if not each.policy.domains and (unknown := state.topology.unknown_key(each.policy.key)):
                return f"spreadPolicy cannot place it: {unknown}"
        if conflict := contradiction(state, group, limits):
            return conflict
        narrow = (each for each in limits if not each.allowed.any() or (each.counted & ~each.allowed).any())
        return "; ".join((self.message(state.cache), *(each.limit() for each in narrow)))

    def message(self, cache: ClusterCache) -> str:
        """The first of these that is short: any node at all, a resource, or nodes for one class of pods."""
        area = _Area(cache, self.key, self.domains, self.classes[0].within)
        demand = total_requests((each, each.count) for each in self.classes)
        names = sorted(
            demand, key=lambda name: (not is_accelerator(name), "/" not in name, name == "pods", name)
        )
        needs = {name: f"needs {_amount(name, demand[name])} {name}{area.where}" for name in names}
        if obstacle := self._no_node(cache):
            return f"{needs[names[0]]}; {obstacle}"
        usable = [(dict(each.info.shape.requests), filter_nodes(cache, each, EVERY)) for each in self.classes]
        for name in names:
            nodes = np.logical_or.reduce([mask for requests, mask in usable if name in requests])
            best, free = area.best(np.maximum(cache.table.free(name), 0) * nodes)
            if free < demand[name]:
                return f"{needs[name]}; {best} has {_amount(name, free)} free{self._ruled_out(cache, area)}"
        return self._too_few_nodes(cache, area) or f"{needs[names[0]]}; {self._together(cache)}"

    def _no_node(self, cache: ClusterCache) -> str:
        if not cache.table.row:
            return "the cluster has no nodes"
        labels = filter(None, (self.key, *(key for pods in self.classes for key in pods.keys)))
        closed = (each.no_node(cache, pods) for pods in self.classes for each in FILTERS)
        return next(filter(None, (*map(cache.table.topology.unknown_key, labels), *closed)), "")

    def _too_few_nodes(self, cache: ClusterCache, area: "_Area") -> str:
        for pods in self.classes:
            areas, replica = [area], pods.replica
            if replica and replica.strict:
                areas.append(_Area(cache, replica.key, by_population(replica.members), area.nodes()))
            counts = fit_count(cache, pods, EVERY) * area.nodes()
            for each in areas:
                best, count = each.best(counts)
                if count < pods.count:
                    size = ", ".join(
                        f"{_amount(n, a)} {n}" for n, a in pods.info.shape.requests if n != "pods"
                    )
                    what = f"{plural(pods.count, 'pod')} of role {pods.role}" + (size and f" ({size} each)")
                    has = f"{best} has room for {count}{self._ruled_out(cache, each)}"
                    return f"needs room for {what}{each.where}; {has}"
        return ""

    def _together(self, cache: ClusterCache) -> str:
        """Why pods do not fit together, when each class would fit alone."""
        for pods in self.classes:
            if pods.spread and pods.spread.refusal:
                return pods.spread.refusal
        for pods in self.classes:
            if pods.replica and pods.replica.strict:
                return f"not every replica of role {pods.role} finds room in one {noun(pods.replica.key)}"
        for each in CHANGING_AS_PODS_LAND:
            if any(each.applies(cache, pods) for pods in self.classes):
                return f"{each.reason} need more nodes than have room"
        return "what is free is scattered over nodes in pieces that do not fit the pods together"

    def _ruled_out(self, cache: ClusterCache, area: "_Area") -> str:
        """Why capacity that looks free was not counted."""
        reasons: dict[str, None] = {}
        for pods in self.classes:
            passes = {each: each.passes(cache, pods, EVERY) for each in FILTERS if each.applies(cache, pods)}
            free = np.logical_and.reduce(
                [area.nodes(), *(passes[each] for each in passes if not each.reason)]
            )
            left = free
            for each, mask in passes.items():
                # Other pods are blamed only for a node that would otherwise do.
                if ((left if each.reads_other_pods else free) & ~mask).any():
                    reasons[each.reason] = None
                left = left & mask
        return f", not counting nodes ruled out by {' and by '.join(reasons)}" if reasons else ""


class _Area:
    """Where the pods could go: anywhere, in any one domain, or in the domain that they have."""

    def __init__(self, cache: ClusterCache, key: str, domains: Sequence[str], within: Mask | None) -> None:
        self._within = cache.table.topology.present if within is None else within
        self._domains = cache.table.topology.domains(key) if key else None
        self._own = domains[0] if domains else None
        self.where = key and (f" in {noun(key)} {domains[0]}" if domains else f" in one {noun(key)}")

    def best(self, per_row: Ints) -> tuple[str, int]:
        """The subject of a sentence about the place that has most, and how much that is."""
        if (domains := self._domains) is None:
            return "the cluster", int(per_row.sum(dtype=np.float64))
        totals: Floats = domains.total(per_row)[:-1]
        if self._own is not None:
            return "it", int(totals[domains.number[self._own]]) if self._own in domains.number else 0
        number = int(np.where(domains.total(self._within)[:-1] > 0, totals, -1).argmax())
        return f"the best, {domains.values[number]},", int(totals[number])

    def nodes(self) -> Mask:
        if self._domains and self._own in self._domains.number:
            inside: Mask = self._domains.of_row == self._domains.number[self._own]
            return self._within & inside
        return self._within


def _amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix, unit in _UNITS:
            if value >= unit:
                return f"{value / unit:.4g}{suffix}"
    return str(value)
