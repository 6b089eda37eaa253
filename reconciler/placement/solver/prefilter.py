"""What can be said of each domain without packing it."""

from collections.abc import Sequence

import numpy as np

from reconciler.placement.cluster.capacity import ANY_NODE, NodeTable
from reconciler.placement.cluster.pod_info import Devices
from reconciler.placement.cluster.topology import EVERY, Domains, Floats, Ints, Mask, Topology
from reconciler.placement.solver.filters import PodClass


def with_enough_devices(table: NodeTable, domains: Domains, demand: Sequence[tuple[Devices, int]]) -> Mask:
    """The domains that pass a cheap test of room for so many pods of each kind. The first needs a device.

    Cut the pods and the nodes into pieces of one pod's size: the pieces must suffice.
    """
    (resource, largest, access), number = demand[0]
    passed = table.pieces(domains, resource, largest, access) >= number
    if len(demand) == 1:
        return passed
    pods: dict[int, int] = {}
    for devices, count in demand:
        if devices.resource == resource:
            pods[devices.amount] = pods.get(devices.amount, 0) + count
            if devices.access != access:
                access = ANY_NODE
    for unit in {1, *pods}:
        pieces = 0
        for size, count in pods.items():
            pieces += size // unit * count
        if (unit, pieces) != (largest, number):
            passed &= table.pieces(domains, resource, unit, access) >= float(pieces)
    return passed


def crowding(
    layout: Topology, domains: Domains, batches: Sequence[PodClass], rooms: Sequence[Ints]
) -> Floats:
    """Layers by domain: how full the pods' spread constraints would find it, and then leave it."""
    hard, soft, total, piled = layers = np.zeros((4, domains.unlabelled + 1))
    for batch, room in zip(batches, rooms, strict=True):
        if batch.spread:
            left = batch.left
            for layer, level in zip((hard, soft, total), batch.spread.levels(EVERY), strict=True):
                layer -= left * domains.highest(np.where(room > 0, -level, -np.inf))
            for key in batch.spread.keys if left > 1 else ():
                piled += np.ceil(left / np.maximum(places_apart(layout, domains, key, room), 1))
    return layers[[0, 1, 3, 2]]


def crowding_from_outside(domains: Domains, batches: Sequence[PodClass]) -> list[Floats] | None:
    """`crowding`, if each domain lies inside one domain of every constraint, as racks do in zones."""
    sums: dict[tuple[int, Domains], Floats] = {}
    # With nothing outgoing, and constraints of one kind, the total would only repeat the first layer.
    kinds, outgoing = set[bool](), 0
    counted = [(each, batch.left) for batch in batches if batch.spread for each in batch.spread.headcounts]
    for each, _ in counted:
        kinds.add(each.rule.hard)
        outgoing += each.outgoing
    for each, left in counted:
        outer = each.total.domains
        scales = [(int(not each.rule.hard), each.remaining)]
        if outgoing or len(kinds) > 1:
            scales.append((2, each.total))
        for layer, scale in scales:
            level = scale.counts if left == 1 else scale.counts * left
            sums[layer, outer] = sums[layer, outer] + level if (layer, outer) in sums else level
    layers: dict[int, Floats] = {}
    for (layer, outer), level in sums.items():
        if (holder := domains.inside(outer)) is None:
            return None
        layers[layer] = layers[layer] + level[holder] if layer in layers else level[holder]
    return [layers[layer] for layer in sorted(layers)]


def places_apart(layout: Topology, domains: Domains, key: str, room: Ints) -> Floats:
    """By domain, how many pods fit if no two may share a value of `key`."""
    apart = layout.domains(key)
    unlabelled = apart.of_row == apart.unlabelled
    rows = np.flatnonzero((room > 0) & ~unlabelled)
    _, first = np.unique(
        domains.of_row[rows] * (apart.unlabelled + 1) + apart.of_row[rows], return_index=True
    )
    places = room * unlabelled
    places[rows[first]] = 1
    return domains.total(places)
