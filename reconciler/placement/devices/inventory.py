"""Each node's devices, sorted into the kinds that selectors tell apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.api.device_views import PARTITIONABLE, Attribute, Device, DeviceId, ResourceSlice, Selection
from reconciler.placement.devices.selectors import DeviceSelector, only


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
        """A partitionable device is, although it may look free when it is not."""
        return not self.tainted and self.unmodelled in ("", PARTITIONABLE)


# For each alternative of a selection, the selectors of its class and its own.
Compiled = Sequence[tuple[Sequence[DeviceSelector], Sequence[DeviceSelector]]]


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
        self._selections: Mapping[Selection, Compiled] = {}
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

    def select(self, selections: Mapping[Selection, Compiled]) -> None:
        """Has the devices sorted anew, by these selections and the selectors of each."""
        parts = (part for compiled in selections.values() for pair in compiled for part in pair)
        reads = [each.reads for part in parts for each in part]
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
            for selection, compiled in self._selections.items():
                for of_class, own in compiled:
                    in_class = _verdict(of_class, driver, attributes)
                    verdict = _verdict(own, driver, attributes) if in_class is True else in_class
                    # What fails here may not fail for kube-scheduler, so it may be any device of its class.
                    matched += [selection] * (in_class is True and verdict is not False)
                    failed += [(selection, verdict)] if isinstance(verdict, str) else []
            family = _family(driver, attributes, device.unmodelled == PARTITIONABLE)
            kind = DeviceKind(
                family, frozenset(matched), frozenset(failed), device.unmodelled, device.tainted
            )
            self._kinds[key] = kind = self._kinds.setdefault(kind, kind)
        return kind


def _verdict(
    selectors: Sequence[DeviceSelector], driver: str, attributes: tuple[Attribute, ...]
) -> bool | str:
    """As in kube-scheduler, the first that does not match ends the evaluation."""
    verdicts = (each.verdict(driver, attributes) for each in selectors)
    return next((each for each in verdicts if each is not True), True)


def _family(driver: str, attributes: tuple[Attribute, ...], partitionable: bool) -> str:
    """A GPU can be cut in many ways that are all published, so those must not count as accelerators."""
    name = next((each.value for each in attributes if each[:3] == (driver, _TYPE, "string")), "gpu")
    return driver if name == "gpu" else f"{driver}:{name}" + " partitions" * partitionable
