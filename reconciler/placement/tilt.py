"""How evenly a service's groups lie over the domains of a spread policy."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from reconciler.placement.cohorts import cohort_of, is_service_wide, whereabouts
from reconciler.placement.counts import Counts
from reconciler.placement.footing import roll_of
from reconciler.placement.groups import Group
from reconciler.placement.messages import GroupRequest, Spread
from reconciler.placement.nodes import Floats, Mask
from reconciler.placement.state import State
from reconciler.placement.wording import noun, plural


class Tilt:
    """How a service's other groups lie under one policy, as one group sees it.

    Arrays are by domain, followed by the domains without nodes. `homes` is where the group is, and
    `roams` lets it leave its service's domain.
    """

    def __init__(
        self, state: State, group: Group, policy: Spread, homes: list[str], roams: bool = False
    ) -> None:
        self.policy, self.homes, self._state, self._group = policy, homes, state, group
        self.domains = domains = state.ledger.table.layout.domains(policy.key)
        absent = (
            sorted({name for name in (*policy.domains, *homes) if name not in domains.number})
            if policy.domains or homes
            else ()
        )
        self._absent = {name: domains.unlabelled + 1 + offset for offset, name in enumerate(absent)}
        self._size = domains.unlabelled + 1 + len(absent)
        # Those that will remain, and all of them.
        self.remaining, self.total = self._siblings()
        # The domains of which the emptiest sets the limit.
        self.counted = self._marked(policy.domains) if policy.domains else self._usable(roams)

    @cached_property
    def names(self) -> list[str]:
        return [*self.domains.values, "", *self._absent]

    def number(self, name: str) -> int | None:
        return self.domains.number.get(name, self._absent.get(name))

    def standing(self, name: str, joined: int = 1) -> str:
        """Compares a domain, with `joined` more groups in it, to the emptiest."""
        word, number = noun(self.policy.key), self.number(name)
        counts = self.remaining.copy()
        if number is None:
            return ""
        counts[number] += joined
        text = f"{word} {name} has {plural(int(counts[number]), 'group')} of the service"
        lowest = int(np.where(self.counted, counts, np.inf).argmin())
        if not self.counted.any() or counts[lowest] >= counts[number]:
            return f"{text}, and no {word} has fewer"
        return f"{text}, and {word} {self.names[lowest]} has {int(counts[lowest])}"

    def exceeded(self) -> bool:
        """Whether the group's own domain is beyond `maxSkew`, with and without outgoing groups."""
        number = self.number(self.homes[0]) if self.homes else None
        if number is None:
            return False
        most = self.policy.max_skew - 1
        return all(each[number] - _least(each, self.counted) > most for each in (self.remaining, self.total))

    def _within(self, counts: Floats, among: Mask) -> Mask:
        return counts <= _least(counts, among) + self.policy.max_skew - 1

    def _siblings(self) -> tuple[Floats, Floats]:
        request = self._group.request
        if not request.service:
            return np.zeros(self._size), np.zeros(self._size)
        roll = roll_of(self._state, request.namespace, request.service, self.policy.key)
        total = self._array(roll.total).copy()
        remaining = total.copy()
        for cohort, counts in roll.counts.items():
            if cohort is not None and cohort != request.cohort:
                remaining -= self._array(counts)
        for name in (request.name, request.succeeds) if request.succeeds else (request.name,):
            if (entry := roll.entries.get(name)) and (number := self.number(entry[1])) is not None:
                remaining[number] -= name == request.name or entry[0] in (None, request.cohort)
                total[number] -= 1
        return remaining, total

    def _usable(self, roams: bool) -> Mask:
        """The domains that have a usable node for each role."""
        state, request = self._state, self._group.request
        layout, need = state.ledger.table.layout, state.catalog.need
        required = tuple([each.key for each in request.spread if each.required])
        needs = [need(request.namespace, role.shape) for role in request.roles.values() if role.pods]
        kinds = frozenset([(each.selectors, each.shape.tolerations) for each in needs])

        def among(nodes: Mask) -> Mask:
            found = self._having(nodes)
            for kind in kinds:
                found &= self._having(nodes & layout.usable(*kind))
            return found

        # A service that is kept in one zone spreads over that zone's racks, not over all racks.
        home = None if roams else service_home(state, self._group)
        if home is not None and self._having(home := home & layout.carrying(required)).sum() > 1:
            return among(home)
        return layout.mask(
            (self.domains, self._size, required, kinds), lambda: among(layout.carrying(required))
        )

    def _having(self, nodes: Mask) -> Mask:
        found = np.zeros(self._size, np.bool_)
        found[self.domains.of_row[nodes]] = True
        found[self.domains.unlabelled] = False
        return found

    def _marked(self, names: Sequence[str]) -> Mask:
        marked = np.zeros(self._size, np.bool_)
        marked[[number for name in names if (number := self.number(name)) is not None]] = True
        return marked

    def _array(self, counts: Counts) -> Floats:
        array = counts.array(self.domains)
        return np.append(array, [counts.get(name, 0) for name in self._absent]) if self._absent else array


def is_plainly_even(state: State, request: GroupRequest, policy: Spread, home: str) -> bool:
    """A cheap test that the group in `home` has not `exceeded` the policy. Most pass it."""
    domains = state.ledger.table.layout.domains(policy.key)
    if policy.domains or home not in domains.number or not request.service:
        return False
    roll = roll_of(state, request.namespace, request.service, policy.key)
    counts = roll.total.array(domains)[:-1]
    counted = roll.entries.get(request.name) == (request.cohort, home)
    return counted and roll.total[home] - float(counts[counts.argmin()]) <= policy.max_skew


def _least(counts: Floats, among: Mask) -> float:
    counts = counts[among]
    return float(counts[counts.argmin()]) if len(counts) else np.inf


def service_homes(state: State, group: Group) -> list[str]:
    """The domains in which a service-wide topology policy has settled the group's roles."""
    request = group.request
    if not is_service_wide(request):
        return []
    cohorts = {cohort_of(request, name) for name, role in request.roles.items() if role.pods}
    census = state.ledger.census
    return sorted({home for each in cohorts if each for home in whereabouts(census, request, each).homes[:1]})


def service_home(state: State, group: Group) -> Mask | None:
    """The nodes of `service_homes`, if there are any."""
    if not (group.request.colocation and (homes := service_homes(state, group))):
        return None
    domains = state.ledger.table.layout.domains(group.request.colocation.key)
    return np.isin(domains.of_row, [domains.number[home] for home in homes])
