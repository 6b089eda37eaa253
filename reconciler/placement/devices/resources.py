"""Devices as amounts of resources, so that the solver counts them as it counts CPU and memory.

Each device counts toward one *main* resource: the extended resource that it serves, or else its family.
Where a node's devices are all alike that is enough, beside the test that they are the right ones. Where
they differ, requests fit exactly if each set of them asks for no more than the devices that they match
together (Hall's theorem). Each such set that the main resources do not imply is a further resource.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from reconciler.api.device_views import CLAIM_DEVICES, Selection
from reconciler.api.pods.requests import Amounts, is_accelerator, summed
from reconciler.api.text import listed
from reconciler.placement.devices.inventory import DeviceKind, Profile

# Where nodes differ in how many devices `All` takes, each has this much of a resource whose name begins
# so. Such a request takes all of it, and any other that could be given one of those devices takes 1.
EXCLUSIVE = "exclusive use of "
_WHOLE = 2**20
# The start of the name of a resource that pods only require a node to have, and never take.
_INSTALLED = "installed "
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
    def one(device_class: str, expressions: tuple[str, ...]) -> str:
        where = " && ".join(" ".join(each.split()) for each in expressions)
        return f"class {device_class}" + (where and f" where {where}")

    name = f"devices of {' or '.join(starmap(one, selection))}"
    return name if len(name) <= _NAME_LENGTH else f"{name[:_NAME_LENGTH]}... ({_digest(selection)})"


def _digest(identity: object) -> str:
    return f"{zlib.crc32(repr(identity).encode()):08x}"


def _classes(selections: Iterable[Selection]) -> str:
    return listed(sorted({each.device_class for selection in selections for each in selection}))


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
        self.extended, self.plugins, self._whole = extended, plugins, whole
        self._kinds: dict[Selection, set[DeviceKind]] = {}
        self._unmodelled: dict[Selection, str] = {}
        # The selections that can be met by devices which are not counted.
        self._unbounded: set[Selection] = set()
        kinds = {kind for profile in profiles for kind, _ in profile}
        for kind in kinds:
            self._sort(kind)
        self._main = {kind: kind.family for kind in kinds if kind.counted}
        # The extended resources that are main resources, with their selections.
        self._served = self._serve_extended()
        self._mains = {each: {self._main[kind] for kind in kinds} for each, kinds in self._kinds.items()}
        self._sets: dict[frozenset[Selection], str] = {}
        for present in {frozenset(kind for kind, _ in profile if kind.counted) for profile in profiles}:
            self._add_sets(present)
        sizes = {each: {_all_of(profile, each) for profile in profiles} - {0} for each in whole}
        self._fewest = {each: min(counts, default=1) for each, counts in sizes.items()}
        self._exclusive = {each: EXCLUSIVE + described(each) for each in sizes if len(sizes[each]) > 1}
        self._overlapping = {
            each: {other for other, kinds in self._kinds.items() if kinds & self._kinds[each]}
            for each in self._exclusive
        }
        self._could_take: dict[tuple[Profile, Amounts], dict[str, int]] = {}
        self._allocatable: dict[tuple[Profile, Amounts, bool], Amounts] = {}

    def counts_like(self, other: "DeviceResources") -> bool:
        """Whether both give the same answers for every kind of device that both know."""

        def rules(each: DeviceResources) -> tuple[object, ...]:
            naming = each.extended, each.plugins, each._served, each._mains, each._sets
            return *naming, each._unmodelled, each._unbounded, each._fewest, each._overlapping

        return rules(self) == rules(other)

    @property
    def has_sets(self) -> bool:
        """Whether some node has devices that only some requests can use."""
        return bool(self._sets)

    def is_choosier(self, one: Amounts, other: Amounts) -> bool:
        """Whether the first pod's requests match only some of the devices that the second's do."""
        sets = {*self._sets.values(), *self._main.values()}
        first, second = ({name for name, _ in each if name in sets} for each in (one, other))
        return bool(second) and first > second

    def could_take(self, profile: Profile, requests: Amounts) -> Mapping[str, int]:
        """By set, how many of its devices a pod could be given on such a node, beyond what it counts for."""
        if (known := self._could_take.get((profile, requests))) is None:
            present = {kind for kind, _ in profile if kind.counted}
            kinds = {
                main: {e for e in present if self._main[e] == main}
                for main in map(self._main.__getitem__, present)
            }
            kinds |= {
                name: {e for e in present if e.matched & members} for members, name in self._sets.items()
            }
            # A request counts toward every set that holds its own, so the smallest sets tell the requests.
            asked: list[tuple[set[DeviceKind], int]] = []
            for name, amount in sorted(
                (e for e in requests if kinds.get(e[0])), key=lambda e: len(kinds[e[0]])
            ):
                asked.append((kinds[name], max(amount - sum(n for own, n in asked if own <= kinds[name]), 0)))
            known = self._could_take[profile, requests] = {
                name: amount
                for name in self._sets.values()
                if (amount := sum(n for own, n in asked if own & kinds[name] and not own <= kinds[name]))
            }
        return known

    def allocatable(self, profile: Profile, own: Amounts, zero_is_absent: bool) -> Amounts:
        """A node's resources with its devices. What its device plugin serves is not counted again."""
        if not (profile or self._served or self._sets or self._exclusive):
            return own
        if (known := self._allocatable.get(key := (profile, own, zero_is_absent))) is None:
            total = Counter[str]()
            for kind, count in profile:
                if kind.counted:
                    total[self._main[kind]] += count
                    total.update({_offer(each): count for each in kind.matched})
            total.update({_offer(each, True): _all_of(profile, each) for each in self._whole})
            by_plugin = {self._served[name]: count for name, count in own if name in self._served}
            for members, name in self._sets.items():
                total[name] = max(
                    _matching(profile, members), sum(by_plugin.get(each, 0) for each in members)
                )
            total.update(dict.fromkeys(self._exclusive.values(), _WHOLE))
            merged = dict(own) | +total | {name: count for name, count in own if count}
            for name in self._served.keys() & merged.keys():
                merged[_INSTALLED + name] = merged[name] if zero_is_absent or (name, 0) not in own else 0
            known = self._allocatable[key] = tuple(sorted(merged.items()))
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
        """Needs that are not modelled still count as far as they must be met."""
        requests, offered, unmodelled, scarce = Counter[str](), Counter[str](), list[str](), ""
        for selection, asked, extended in needs:
            # A device plugin's users keep their pins, and keep off the devices that are not modelled.
            if (why := self._unmodelled.get(selection)) and extended not in self.plugins:
                unmodelled.append(why)
                if selection in self._unbounded or selection not in self._kinds:
                    continue
            amount, mains = asked or self._fewest[selection], self._mains.get(selection, set())
            if extended in self._served or extended in self.plugins:
                requests[extended] += amount
                if extended not in self._served:
                    continue
                offered[_INSTALLED + extended] += amount
            else:
                offered[_offer(selection, asked is None)] += amount
                if len(mains) <= 1:
                    requests[next(iter(mains), described(selection))] += amount
                elif all(map(is_accelerator, mains)):
                    scarce = self._sets[frozenset([selection])]
            requests.update({name: amount for members, name in self._sets.items() if selection in members})
            for other, name in self._exclusive.items():
                if selection in self._overlapping[other]:
                    requests[name] += _WHOLE if (other, asked) == (selection, None) else 1
        for name in [name for name in self._exclusive.values() if requests[name] > _WHOLE]:
            del requests[name]
            unmodelled.append("a claim for all devices beside another for the same ones")
        return Counted(
            summed(requests.items()), summed(offered.items()), tuple(dict.fromkeys(unmodelled)), scarce
        )

    def _sort(self, kind: DeviceKind) -> None:
        reasons = [
            (each, f"a selector for class {_classes([each])} that fails ({why})") for each, why in kind.failed
        ]
        for selection in kind.matched:
            if kind.counted:
                self._kinds.setdefault(selection, set()).add(kind)
            elif kind.unmodelled:
                self._unbounded.add(selection)
            if kind.unmodelled:
                reasons.append((selection, f"a claim for {kind.unmodelled}"))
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
                self._main |= {each: name for each in kinds if not (each.unmodelled and name in self.plugins)}
        return served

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
            # The others may be another namespace's, so their selectors are not shown.
            shared = f"matching devices of class {_classes(members)} (set {_digest(sorted(members))})"
            self._sets[members] = described(*members) if len(members) == 1 else shared


def _offer(selection: Selection, whole: bool = False) -> str:
    return _INSTALLED + described(selection) + ", of which it can take all" * whole


def offered_text(resource: str) -> str:
    """The devices that an entry of `Counted.offered` stands for."""
    return resource.removeprefix(_INSTALLED)


def _matching(profile: Profile, selections: Collection[Selection]) -> int:
    return sum(count for kind, count in profile if kind.counted and not kind.matched.isdisjoint(selections))


def _all_of(profile: Profile, selection: Selection) -> int:
    """How many devices `All` takes on such a node. 0 if one of them is tainted, or if they are too many."""
    tainted = any(kind.tainted and selection in kind.matched for kind, _ in profile)
    count = _matching(profile, [selection])
    return 0 if tainted or count > CLAIM_DEVICES else count
