"""Spread policies: the domains that a whole group may take, and the order in which it tries them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from reconciler.placement.cohorts import cohort_of, is_service_wide, whereabouts
from reconciler.placement.footing import former_home, homes_of, siblings
from reconciler.placement.groups import Group
from reconciler.placement.messages import Spread
from reconciler.placement.nodes import Floats, Mask
from reconciler.placement.state import State
from reconciler.placement.wording import listed, noun, plural

# Worse than any count.
_UNCOUNTED = 2.0**30


class Balance:
    """One policy as one group sees it. Arrays are by domain, followed by the domains without nodes.

    `afresh` ignores where the group is. `roams` lets it leave its service's domain.
    """

    def __init__(
        self, state: State, group: Group, policy: Spread, afresh: bool = False, roams: bool = False
    ) -> None:
        self.policy, self._state, self._group = policy, state, group
        self.domains = domains = state.ledger.table.layout.domains(policy.key)
        self.homes = [] if afresh else homes_of(state, group, policy.key)
        absent = sorted({*policy.domains, *self.homes} - domains.number.keys())
        self.names = [*domains.values, "", *absent]
        self._absent = {name: domains.unlabelled + 1 + offset for offset, name in enumerate(absent)}
        self.remaining, self.total = map(self._array, siblings(state, group.request, policy.key))
        # The domains of which the emptiest sets the limit.
        self.counted = self._marked(policy.domains) if policy.domains else self._usable(roams)
        reach = self._reach()
        self.tied_to_volume = reach is not None and bool((self.counted & ~reach).any())
        options = self.counted if reach is None else self.counted & reach
        if reach is not None and not options.any():
            options = reach
        self.rank: Floats = self.remaining + _UNCOUNTED * ~options
        if self.homes:
            self.allowed = self._marked(self.homes[:1])
            return
        self.allowed = options & self._within(self.remaining, options)
        former = (
            former_home(state, group, policy.key) if group.request.has_been_ready and not afresh else None
        )
        if former is not None:
            # A group that only replaces its pods is no newcomer, whichever cohort it has joined.
            back = self._marked([former]) & options & (self.allowed | self._within(self.total, options))
            self.allowed |= back
            self.rank[back] = -1
        if not policy.required:
            self.allowed = np.arange(len(self.names)) != domains.unlabelled

    def number(self, name: str) -> int | None:
        return self.domains.number.get(name, self._absent.get(name))

    def choices(self) -> list[str]:
        return sorted(self.names[number] for number in np.flatnonzero(self.allowed))

    def limit(self) -> str:
        """What the policy leaves open to a group that has no domain yet."""
        word, choices = noun(self.policy.key), self.choices()
        if not choices:
            return f"spreadPolicy finds no {word} with usable nodes"
        return f"spreadPolicy allows only {word} {listed(choices)} (maxSkew {self.policy.max_skew})"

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
        return number is not None and not any(
            self._within(counts, self.counted)[number] for counts in (self.remaining, self.total)
        )

    def _within(self, counts: Floats, among: Mask) -> Mask:
        return counts + 1 - float(counts.min(where=among, initial=np.inf)) <= self.policy.max_skew

    def _usable(self, roams: bool) -> Mask:
        """The domains that have a usable node for each role."""
        state, request = self._state, self._group.request
        layout = state.ledger.table.layout
        nodes = layout.carrying(tuple(each.key for each in request.spread if each.required))
        home = None if roams else service_home(state, self._group)
        # A service that is kept in one zone spreads over that zone's racks, not over all racks.
        if home is not None and self._having(nodes & home).sum() > 1:
            nodes = nodes & home
        found = self._having(nodes)
        for role in request.roles.values():
            if role.pods:
                need = state.catalog.need(request.namespace, role.shape)
                found &= self._having(nodes & layout.usable(need.selectors, need.shape.tolerations))
        return found

    def _reach(self) -> Mask | None:
        """The domains from which its bound volumes can be mounted. None if it has none."""
        state, request, key = self._state, self._group.request, self.policy.key
        if not (volumes := state.volumes_of(request)):
            return None
        layout = state.ledger.table.layout
        nodes = layout.selected(volumes)
        reach = self._having(nodes)
        for name, number in self._absent.items():
            reach[number] = all(
                any(
                    all(each.met_by({key: name}) for each in term.match_expressions if each.key == key)
                    and (
                        nodes.sum() == len(layout.by_name)
                        or any(e.key == key for e in term.match_expressions)
                    )
                    for term in volume
                )
                for volume in volumes
            )
        return reach

    def _having(self, nodes: Mask) -> Mask:
        found = np.zeros(len(self.names), np.bool_)
        found[self.domains.of_row[nodes]] = True
        found[self.domains.unlabelled] = False
        return found

    def _marked(self, names: Sequence[str]) -> Mask:
        return self._array(Counter(names)) > 0

    def _array(self, counts: Counter[str]) -> Floats:
        array = np.zeros(len(self.names))
        for name, count in counts.items():
            if (number := self.number(name)) is not None:
                array[number] = count
        return array


def open_nodes(balances: Sequence[Balance]) -> Mask:
    """The nodes that every policy allows."""
    mask: Mask = np.logical_and.reduce([each.allowed[each.domains.of_row] for each in balances])
    return mask


def node_ranks(balances: Sequence[Balance]) -> Floats:
    """Three layers by node, lower is better: under required policies, under preferred ones, in total."""
    layers = np.zeros((3, len(balances[0].domains.of_row)))
    for each in balances:
        layers[0 if each.policy.required else 1] += each.rank[each.domains.of_row]
        layers[2] += each.total[each.domains.of_row]
    return layers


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


def kept_together(state: State, group: Group) -> str:
    """Names the service-wide topology policy, once it has settled."""
    policy, homes = group.request.colocation, service_homes(state, group)
    if not (policy and homes):
        return ""
    return f"topologyPolicy (scope {policy.scope}) keeps the service in {noun(policy.key)} {listed(homes)}"


def contradiction(state: State, group: Group, balances: Sequence[Balance]) -> str:
    """Says so if the service must stay where the spread lets no more of its groups in."""
    policy, home = group.request.colocation, service_home(state, group)
    if policy and policy.required and home is not None:
        for each in balances:
            if each.policy.required and not each.homes and not (open_nodes([each]) & home).any():
                return f"{kept_together(state, group)}, but {each.limit()}"
    return ""
