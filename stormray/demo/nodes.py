"""Nodes that offer what the manifests ask for: two zones of two racks, grown until everything fits."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from reconciler.api.keys import HOSTNAME, ZONE
from reconciler.api.pods.requests import amounts
from reconciler.api.pods.scheduling_rules import Requirement, Selector, matches
from reconciler.api.selectors import is_label_key, is_label_value
from stormray.demo.demand import ManifestDemand, PodDemand
from stormray.sandbox.topology import DEFAULT_RESOURCES, GPU, RACK, SimNode

ZONES, RACKS_IN_ZONE, FEWEST_NODES = 2, 2, 2
DEVICES = 8
_RACKS = ZONES * RACKS_IN_ZONE
# Stands for host ports and anti-affinity while sizing. A node has one, and it is never published.
_EXCLUSIVE = "solitude"


@dataclass(frozen=True)
class _Load:
    """What one node must hold at once."""

    requests: Counter[str]
    needs: Selector


@dataclass
class _Pool:
    """Nodes with the same labels. Every rack has the same number of them."""

    needs: Selector
    racks: list[list[_Load]] = field(default_factory=lambda: [[] for _ in range(_RACKS)])


def nodes_for(demands: Sequence[ManifestDemand]) -> list[SimNode]:
    units = [_loads(unit, demand.key) for demand in demands for unit in demand.units if unit]
    capacity = _capacity(load for unit in units for load in unit)
    pools = [_Pool(())]
    for turn, unit in enumerate(sorted(units, key=len, reverse=True)):
        for load in unit:
            _pool_for(load, pools).racks[turn % _RACKS].append(load)
    # The controller packs differently from this estimate, which matters only when groups differ.
    slack = int(any(unit != units[0] for unit in units))
    sizes = [max(_node_count(loads, capacity) for loads in pool.racks) + slack for pool in pools]
    sizes[0] += max(0, FEWEST_NODES - sum(sizes))
    pool_labels = [
        _labels_meeting(pool.needs) for pool, size in zip(pools, sizes, strict=True) for _ in range(size)
    ]

    keys = {demand.key for demand in demands} | {
        k for d in demands for pod in d.pods for k in pod.topology_keys()
    }
    resources = {
        name: f"{n}m" if name == "cpu" else str(n) for name, n in capacity.items() if name != _EXCLUSIVE
    }
    nodes = []
    for rack, (number, labels) in itertools.product(range(_RACKS), enumerate(pool_labels, 1)):
        place = _place(f"z{rack // RACKS_IN_ZONE + 1}", f"r{rack + 1}", keys)
        nodes.append(SimNode(f"{place[ZONE]}-{place[RACK]}-n{number}", place | labels, resources))
    return nodes


def _place(zone: str, rack: str, keys: set[str]) -> dict[str, str]:
    """A topology key of the user's own follows the racks, unless its name suggests something wider."""
    usable = sorted(key for key in keys - {HOSTNAME} if is_label_key(key))
    own = {key: zone if "zone" in key or "region" in key else rack for key in usable}
    return own | {ZONE: zone, RACK: rack}


def _loads(unit: list[PodDemand], key: str) -> list[_Load]:
    loads = [_Load(Counter(dict(pod.requests) | {_EXCLUSIVE: int(pod.exclusive)}), pod.needs) for pod in unit]
    if key != HOSTNAME:
        return loads
    together = sum((load.requests for load in loads), Counter[str]())
    together[_EXCLUSIVE] = min(together[_EXCLUSIVE], 1)
    return [_Load(together, _union(load.needs for load in loads))]


def _capacity(loads: Iterable[_Load]) -> dict[str, int]:
    capacity = dict(amounts({**DEFAULT_RESOURCES})) | {GPU: DEVICES, _EXCLUSIVE: 1}
    for load in loads:
        for name, amount in load.requests.items():
            if _is_resource_name(name) or name in capacity:
                # A resource measured in bytes or shares, like a device's memory, serves several pods.
                usual = DEVICES if amount <= DEVICES else amount * DEVICES
                capacity[name] = max(capacity.get(name, usual), amount)
    return capacity


def _is_resource_name(name: str) -> bool:
    return is_label_key(name) and ("/" in name or name.startswith("hugepages-"))


def _node_count(loads: list[_Load], capacity: dict[str, int]) -> int:
    """First fit, largest first."""
    wants = [{name: n for name, n in load.requests.items() if name in capacity} for load in loads]
    nodes: list[dict[str, int]] = []
    for want in sorted(wants, key=lambda want: -max(n / capacity[name] for name, n in want.items())):
        free = next((node for node in nodes if all(node[name] >= n for name, n in want.items())), None)
        if free is None:
            nodes.append(free := dict(capacity))
        for name, amount in want.items():
            free[name] -= amount
    return len(nodes)


def _pool_for(load: _Load, pools: list[_Pool]) -> _Pool:
    for pool in pools:
        needs = _union([pool.needs, load.needs])
        if needs == pool.needs or matches(needs, _labels_meeting(needs)):
            pool.needs = needs
            return pool
    pools.append(_Pool(load.needs))
    return pools[-1]


def _union(selectors: Iterable[Selector]) -> Selector:
    return tuple(dict.fromkeys(need for selector in selectors for need in selector))


def _labels_meeting(needs: Selector) -> dict[str, str]:
    labels = {}
    for key in dict.fromkeys(need.key for need in needs if is_label_key(need.key)):
        on_key = tuple(need for need in needs if need.key == key)
        offers = (value for need in on_key for value in _values_meeting(need) if is_label_value(value))
        if (value := next((value for value in offers if matches(on_key, {key: value})), None)) is not None:
            labels[key] = value
    return labels


def _values_meeting(need: Requirement) -> Sequence[str]:
    step = {"Gt": 1, "Lt": -1}.get(need.operator)
    if step:
        return [str(int(value) + step) for value in need.values if value.isdecimal() and len(value) < 19]
    return {"In": need.values, "Exists": ("true",)}.get(need.operator, ())
