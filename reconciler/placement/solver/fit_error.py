"""Says what was short, and where."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from reconciler.api.text import noun, plural
from reconciler.placement.cluster.cache import ClusterCache
from reconciler.placement.cluster.text import unknown_key
from reconciler.placement.cluster.topology import EVERY, Floats, Ints, Mask, is_accelerator
from reconciler.placement.solver.filters import PodClass, allowed, slots

_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def explain(ledger: ClusterCache, batches: Sequence[PodClass], key: str, homes: Sequence[str]) -> str:
    """Why the batches fit in no one domain of `key`, or in none of `homes`. No key means anywhere."""
    area = _Area(ledger, key, homes, batches[0].within)
    demand: Counter[str] = Counter()
    for batch in batches:
        demand.update({name: amount * batch.count for name, amount in batch.need.shape.requests})
    resources = sorted(
        demand, key=lambda name: (not is_accelerator(name), "/" not in name, name == "pods", name)
    )
    headline = f"needs {_amount(resources[0], demand[resources[0]])} {resources[0]}{area.where}"

    if obstacle := _no_node(ledger, batches, key):
        return f"{headline}; {obstacle}"
    usable = [allowed(ledger, batch, EVERY) for batch in batches]
    for name in resources:
        askers = [
            mask
            for batch, mask in zip(batches, usable, strict=True)
            if name in dict(batch.need.shape.requests)
        ]
        best, free = area.best(np.maximum(ledger.table.free(name), 0) * np.logical_or.reduce(askers))
        if free < demand[name]:
            has = f"{best} has {_amount(name, free)} free{_closed(ledger, batches, area)}"
            return f"needs {_amount(name, demand[name])} {name}{area.where}; {has}"
    for batch in batches:
        areas = [area]
        if batch.nest and batch.nest.strict:
            areas.append(_Area(ledger, batch.nest.key, batch.nest.homes(), area.nodes()))
        room_on = slots(ledger, batch, EVERY)
        for place in areas:
            best, room = place.best(room_on * area.nodes())
            if room < batch.count:
                each = ", ".join(f"{_amount(n, a)} {n}" for n, a in batch.need.shape.requests if n != "pods")
                pods = f"{plural(batch.count, 'pod')} of role {batch.role}" + (
                    f" ({each} each)" if each else ""
                )
                has = f"{best} has room for {room}{_closed(ledger, batches, place)}"
                return f"needs room for {pods}{place.where}; {has}"
    for batch in batches:
        if batch.spread and batch.spread.refusal:
            return f"{headline}; {batch.spread.refusal}"
    for batch in batches:
        if batch.nest and batch.nest.strict:
            inner = noun(batch.nest.key)
            return f"{headline}; not every replica of role {batch.role} finds room in one {inner}"
    if any(batch.anti_affinity or batch.need.shape.host_ports for batch in batches):
        return f"{headline}; anti-affinity or host ports need more nodes than have room"
    return f"{headline}; what is free is scattered over nodes in pieces that do not fit the pods together"


class _Area:
    """Where the pods could go: anywhere, in any one domain, or in the domain that they have."""

    def __init__(self, ledger: ClusterCache, key: str, homes: Sequence[str], within: Mask | None) -> None:
        self._within = ledger.table.layout.carrying(()) if within is None else within
        self._domains = ledger.table.layout.domains(key) if key else None
        self._home = homes[0] if homes else None
        self.where = ""
        if key:
            self.where = f" in {noun(key)} {homes[0]}" if homes else f" in one {noun(key)}"

    def best(self, per_row: Ints) -> tuple[str, int]:
        """The subject of a sentence about the place that has most, and how much that is."""
        if (domains := self._domains) is None:
            return "the cluster", int(per_row.sum(dtype=np.float64))
        totals: Floats = domains.total(per_row)[:-1]
        if self._home is not None:
            return "it", int(totals[domains.number[self._home]]) if self._home in domains.number else 0
        number = int(np.where(domains.total(self._within)[:-1] > 0, totals, -1).argmax())
        return f"the best, {domains.values[number]},", int(totals[number])

    def nodes(self) -> Mask:
        if self._domains and self._home in self._domains.number:
            inside: Mask = self._domains.of_row == self._domains.number[self._home]
            return self._within & inside
        return self._within


def _no_node(ledger: ClusterCache, batches: Sequence[PodClass], key: str) -> str:
    layout = ledger.table.layout
    if not ledger.table.row:
        return "the cluster has no nodes"
    for each in (key, *(label for batch in batches for label in batch.keys)):
        if each and (unknown := unknown_key(layout, each)):
            return unknown
    for batch in batches:
        shape = batch.need.shape
        if not layout.selected(shape.required_nodes).any():
            return f"no node matches the node selector, node affinity or volumes of role {batch.role}"
        if not layout.usable(shape.required_nodes, shape.tolerations).any():
            return f"every node for role {batch.role} is cordoned, not ready or tainted"
    return ""


def _closed(ledger: ClusterCache, batches: Sequence[PodClass], area: _Area) -> str:
    """Why room that looks free was not counted."""
    table, nodes = ledger.table, area.nodes()
    causes: dict[str, None] = {}
    for batch in batches:
        shape = batch.need.shape
        roomy = table.layout.selected(shape.required_nodes)
        for name, amount in shape.requests:
            roomy &= table.free(name) >= amount
        usable = table.layout.usable(shape.required_nodes, shape.tolerations)
        failed = np.zeros_like(usable)
        failed[[row for row, ruled_out in batch.avoid.items() if ruled_out]] = True
        labelled = table.layout.carrying(batch.keys)
        for cause, closed in (
            ("missing topology labels", ~labelled),
            ("taints", ~usable),
            ("recent failures", failed),
            ("anti-affinity or host ports", usable & labelled & ~failed & ~allowed(ledger, batch, EVERY)),
        ):
            if (roomy & closed & nodes).any():
                causes[cause] = None
    return f", not counting nodes ruled out by {' and by '.join(causes)}" if causes else ""


def _amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix, unit in _UNITS:
            if value >= unit:
                return f"{value / unit:.4g}{suffix}"
    return str(value)
