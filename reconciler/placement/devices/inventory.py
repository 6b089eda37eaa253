"""Each node's devices, sorted into the kinds that selectors tell apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.api.device_views import Device, DeviceId, ResourceSlice
from reconciler.placement.devices.selectors import DeviceSelector, only


class Selection(NamedTuple):
    """The devices of a class that also match a request's own selectors."""

    device_class: str
    selectors: tuple[str, ...] = ()


class DeviceKind(NamedTuple):
    """Devices that no selection tells apart."""

    # Their driver, with their `type` attribute unless that is `gpu`.
    family: str
    matched: frozenset[Selection]
    # The selections that fail on them, and why.
    failed: frozenset[tuple[Selection, str]]
    unmodelled: str
    tainted: bool

    @property
    def counted(self) -> bool:
        return not (self.unmodelled or self.tainted)


# How many devices of each kind a node has.
Profile = frozenset[tuple[DeviceKind, int]]
# A driver, and the name of one of its pools.
Pool = tuple[str, str]
_TYPE = "type"


class Inventory:
    """The devices of the newest generation of each pool. Those of no node are under the empty name."""

    def __init__(self) -> None:
        self._slices: dict[Pool, dict[str, ResourceSlice]] = {}
        self._pool_of: dict[str, Pool] = {}
        self._stale: set[Pool] = set()
        self._selections: Mapping[Selection, Sequence[DeviceSelector]] = {}
        self._reads: frozenset[str] | None = frozenset()
        self._kinds: dict[object, DeviceKind] = {}
        # By pool and name, each device's node and kind.
        self._devices: dict[Pool, dict[str, tuple[str, DeviceKind]]] = {}
        self._on: dict[str, Counter[DeviceKind]] = {}
        # How many nodes have each.
        self.profiles = Counter[Profile]()

    def put(self, view: ResourceSlice, present: bool) -> None:
        if before := self._pool_of.pop(view.name, None):
            del self._slices[before][view.name]
            self._stale.add(before)
        if present:
            pool = self._pool_of[view.name] = view.driver, view.pool
            self._slices.setdefault(pool, {})[view.name] = view
            self._stale.add(pool)

    def select(self, selections: Mapping[Selection, Sequence[DeviceSelector]]) -> None:
        """Has the devices sorted anew, by these selections and the selectors of each."""
        reads = [each.reads for selectors in selections.values() for each in selectors]
        known = [each for each in reads if each is not None]
        self._reads = frozenset([_TYPE]).union(*known) if len(known) == len(reads) else None
        self._selections, self._kinds = selections, {}
        self._stale.update(self._slices)

    def refresh(self) -> tuple[set[str], set[Pool]]:
        """Takes in the changes so far, and returns the nodes and the pools that they concern."""
        nodes, pools = set[str](), set[Pool]()
        while self._stale:
            pool = self._stale.pop()
            before, after = self._devices.pop(pool, {}), self._newest(pool)
            if after:
                self._devices[pool] = after
            if before == after:
                continue
            pools.add(pool)
            for devices, step in ((before, -1), (after, 1)):
                for (node, kind), count in Counter(devices.values()).items():
                    if node not in nodes:
                        nodes.add(node)
                        self.profiles[self.profile(node)] -= 1
                    self._on.setdefault(node, Counter())[kind] += step * count
        for node in nodes:
            if kinds := +self._on.pop(node):
                self._on[node] = kinds
                self.profiles[self.profile(node)] += 1
        self.profiles = +self.profiles
        return nodes, pools

    def profile(self, node: str) -> Profile:
        return frozenset(self._on[node].items()) if node in self._on else frozenset()

    def find(self, device: DeviceId) -> tuple[str, DeviceKind] | None:
        """The device's node and kind, if it is published."""
        return self._devices.get(device[:2], {}).get(device[2])

    def _newest(self, pool: Pool) -> dict[str, tuple[str, DeviceKind]]:
        if not (slices := self._slices.get(pool)):
            self._slices.pop(pool, None)
            return {}
        generation = max(each.generation for each in slices.values())
        return {
            device.name: (each.node, self._kind(each.driver, device))
            for _, each in sorted(slices.items())
            if each.generation == generation
            for device in each.devices
        }

    def _kind(self, driver: str, device: Device) -> DeviceKind:
        attributes = only(device.attributes, self._reads)
        if (kind := self._kinds.get(key := (driver, attributes, device.unmodelled, device.tainted))) is None:
            matched, failed = list[Selection](), list[tuple[Selection, str]]()
            for selection, selectors in self._selections.items():
                # As in kube-scheduler, the first that does not match ends the evaluation.
                verdicts = (each.verdict(driver, attributes) for each in selectors)
                if (verdict := next((each for each in verdicts if each is not True), True)) is True:
                    matched.append(selection)
                elif isinstance(verdict, str):
                    failed.append((selection, verdict))
            types = (each.value for each in attributes if each[:3] == (driver, _TYPE, "string"))
            family = driver if (name := next(types, "gpu")) == "gpu" else f"{driver}:{name}"
            kind = DeviceKind(
                family, frozenset(matched), frozenset(failed), device.unmodelled, device.tainted
            )
            self._kinds[key] = kind = self._kinds.setdefault(kind, kind)
        return kind
