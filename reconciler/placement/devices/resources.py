"""Devices as amounts of resources, so that the solver counts them as it counts CPU and memory.

Each device counts toward one *main* resource: the extended resource that it serves, or else its family.
Where a node's devices are all alike that is enough, beside the test that they are the right ones. Where
they differ, requests fit exactly if each set of them asks for no more than the devices that they match
together (Hall's theorem). Each such set that the main resources do not imply is a further resource.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler.api.pods.requests import Amounts, is_accelerator, summed
from reconciler.api.text import listed
from reconciler.placement.devices.inventory import DeviceKind, Profile, Selection

# Where nodes differ in how many devices `All` takes, each has this much of a resource whose name begins
# so. Such a request takes all of it, and any other that could be given one of those devices takes 1.
EXCLUSIVE = "exclusive use of "
_WHOLE = 2**20
# The most sets of requests that are counted for one node's devices.
_MOST_SETS = 256
_NAME_LENGTH = 160


class Need(NamedTuple):
    """A pod's request for so many devices, or with None for all that match on a node."""

    selection: Selection
    amount: int | None
    # The extended resource by which it asks, if it does.
    extended: str = ""


class Counted(NamedTuple):
    """What a pod's needs come to."""

    requests: Amounts = ()
    # What a node must have, free or not, for its devices to be the right ones.
    offered: Amounts = ()
    # Why kube-scheduler may not agree. Each entry completes "the pod has ...".
    unmodelled: tuple[str, ...] = ()
    # The resource to pack the pod by, where its accelerators are of several families.
    scarce: str = ""


def described(selection: Selection) -> str:
    where = " && ".join(" ".join(each.split()) for each in selection.selectors)
    return _shortened(f"devices of class {selection.device_class}" + (where and f" where {where}"), selection)


def _shortened(name: str, identity: object) -> str:
    if len(name) <= _NAME_LENGTH:
        return name
    return f"{name[:_NAME_LENGTH]}... ({zlib.crc32(repr(identity).encode()):08x})"


class DeviceResources:
    """The resources for one cluster's kinds of node. It never changes.

    `extended` has the selection that serves each extended resource, `plugins` those that some node has in
    its `allocatable`, and `whole` the selections of which some pod asks for all.
    """

    def __init__(
        self,
        profiles: Collection[Profile] = (),
        extended: Mapping[str, Selection] = {},
        plugins: frozenset[str] = frozenset(),
        whole: Collection[Selection] = (),
    ) -> None:
        self.extended, self.plugins = extended, plugins
        self._kinds: dict[Selection, set[DeviceKind]] = {}
        self._unmodelled: dict[Selection, str] = {}
        kinds = {kind for profile in profiles for kind, _ in profile}
        for kind in kinds:
            self._sort(kind, whole)
        self._main = {kind: kind.family for kind in kinds if kind.counted}
        # The extended resources that are main resources, with their selections.
        self._served = self._serve_extended()
        self._mains = {each: {self._main[kind] for kind in kinds} for each, kinds in self._kinds.items()}
        self._sets: dict[frozenset[Selection], str] = {}
        for present in {frozenset(kind for kind, _ in profile if kind.counted) for profile in profiles}:
            self._add_sets(present)
        sizes = {each: {_matching(profile, [each]) for profile in profiles} - {0} for each in whole}
        self._fewest = {each: min(counts, default=1) for each, counts in sizes.items()}
        self._exclusive = {each: EXCLUSIVE + described(each) for each in sizes if len(sizes[each]) > 1}
        self._allocatable: dict[tuple[Profile, Amounts], Amounts] = {}

    @property
    def has_sets(self) -> bool:
        """Whether some node has devices that only some requests can use."""
        return bool(self._sets)

    def is_choosier(self, one: Amounts, other: Amounts) -> bool:
        """Whether the first pod's requests match only some of the devices that the second's do."""
        sets = {*self._sets.values(), *self._main.values()}
        first, second = ({name for name, _ in each if name in sets} for each in (one, other))
        return bool(second) and first > second

    def allocatable(self, profile: Profile, own: Amounts) -> Amounts:
        """A node's resources with its devices. What its device plugin serves is not counted again."""
        if not (profile or self._sets or self._exclusive):
            return own
        if (known := self._allocatable.get((profile, own))) is None:
            total = Counter[str]()
            for kind, count in profile:
                if kind.counted:
                    total[self._main[kind]] += count
                    total.update({_offer(each): count for each in kind.matched})
            by_plugin = {self._served[name]: count for name, count in own if name in self._served}
            for members, name in self._sets.items():
                total[name] = _matching(profile, members) or sum(by_plugin.get(each, 0) for each in members)
            total.update(dict.fromkeys(self._exclusive.values(), _WHOLE))
            merged = dict(own) | +total | {name: count for name, count in own if count}
            known = self._allocatable[profile, own] = tuple(sorted(merged.items()))
        return known

    def held(self, kinds: Iterable[DeviceKind]) -> Counter[str]:
        """What these allocated devices take from their node."""
        total, exclusive = Counter[str](), set[str]()
        for kind in kinds:
            if kind in self._main:
                total[self._main[kind]] += 1
                total.update(name for members, name in self._sets.items() if members & kind.matched)
                exclusive.update(name for each, name in self._exclusive.items() if each in kind.matched)
        total.update(exclusive)
        return total

    def count(self, needs: Sequence[Need]) -> Counted:
        requests, offered, unmodelled, scarce = Counter[str](), Counter[str](), list[str](), ""
        for selection, asked, extended in needs:
            if why := self._unmodelled.get(selection) or self._overlap(extended):
                unmodelled.append(why)
                continue
            amount, mains = asked or self._fewest[selection], self._mains.get(selection, set())
            if extended in self._served:
                requests[extended] += amount
            else:
                offered[_offer(selection)] += amount
                if len(mains) <= 1:
                    requests[next(iter(mains), described(selection))] += amount
                elif all(map(is_accelerator, mains)):
                    scarce = self._sets[frozenset([selection])]
            requests.update({name: amount for members, name in self._sets.items() if selection in members})
            for other, name in self._exclusive.items():
                if self._kinds[other] & self._kinds.get(selection, set()):
                    requests[name] += _WHOLE if (other, asked) == (selection, None) else 1
        for name in [name for name in self._exclusive.values() if requests[name] > _WHOLE]:
            del requests[name]
            unmodelled.append("a claim for all devices beside another for the same ones")
        return Counted(
            summed(requests.items()), summed(offered.items()), tuple(dict.fromkeys(unmodelled)), scarce
        )

    def _sort(self, kind: DeviceKind, whole: Collection[Selection]) -> None:
        reasons = [
            (each, f"a selector for class {each.device_class} that fails ({why})")
            for each, why in kind.failed
        ]
        for selection in kind.matched:
            if kind.counted:
                self._kinds.setdefault(selection, set()).add(kind)
            elif kind.unmodelled or selection in whole:
                reasons.append(
                    (selection, f"a claim for {kind.unmodelled or 'all devices, of which some are tainted'}")
                )
        for selection, why in reasons:
            # The same one, in whatever order the kinds come.
            self._unmodelled[selection] = min(why, self._unmodelled.get(selection, why))

    def _serve_extended(self) -> dict[str, Selection]:
        """A device has one main resource. Any other that it serves counts as a claim of that one's class."""

        def precedence(name: str) -> tuple[object, ...]:
            size = len(self._kinds.get(self.extended[name], ()))
            return name not in self.plugins, not is_accelerator(name), -size, name

        served, taken = {}, set[DeviceKind]()
        for name in sorted(self.extended, key=precedence):
            if taken.isdisjoint(kinds := self._kinds.get(self.extended[name], set())):
                served[name] = self.extended[name]
                taken |= kinds
                self._main |= dict.fromkeys(kinds, name)
        return served

    def _overlap(self, extended: str) -> str:
        if extended in self.plugins and extended not in self._served:
            return f"{extended}, whose devices also serve another extended resource"
        return ""

    def _add_sets(self, present: frozenset[DeviceKind]) -> None:
        """Adds the resources that nodes with these kinds of device need."""
        local = {each: here for each, kinds in self._kinds.items() if (here := present & kinds)}
        self._add(*(frozenset([each]) for each in local if len(self._mains[each]) > 1))
        distinct = set(local.values())
        unions, new = set(distinct), set(distinct)
        while new and len(unions) <= _MOST_SETS:
            new = {one | other for one in new for other in distinct if one & other} - unions
            unions |= new
        if len(unions) > _MOST_SETS:
            for each in (each for each in local if local[each] != present):
                self._unmodelled.setdefault(each, "selectors that overlap in too many ways")
            unions &= {present}
        for union in unions:
            members = frozenset(each for each, here in local.items() if here <= union)
            mains = {main for each in members for main in self._mains[each]}
            if len(mains) > 1 or union != {kind for kind in present if self._main[kind] in mains}:
                self._add(members)

    def _add(self, *sets: frozenset[Selection]) -> None:
        for members in sets:
            names = sorted(map(described, members))
            joined = _shortened(f"{listed(names)} together", sorted(members))
            self._sets[members] = names[0] if len(names) == 1 else joined


def _offer(selection: Selection) -> str:
    return f"installed {described(selection)}"


def offered_text(resource: str) -> str:
    """The devices that an entry of `Counted.offered` stands for."""
    return resource.removeprefix("installed ")


def _matching(profile: Profile, selections: Collection[Selection]) -> int:
    return sum(count for kind, count in profile if kind.counted and not kind.matched.isdisjoint(selections))
