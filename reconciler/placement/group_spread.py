"""Spread policies: the domains that a whole group may take, and the order in which it tries them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from reconciler.placement.footing import former_home, homes_of
from reconciler.placement.groups import Group
from reconciler.placement.messages import Spread
from reconciler.placement.nodes import Domains, Floats, Mask
from reconciler.placement.state import State
from reconciler.placement.tilt import Tilt, service_home, service_homes
from reconciler.placement.wording import listed, noun

# Worse than any count.
_UNCOUNTED = 2.0**30


class Balance(Tilt):
    """Which domains the policy leaves open to the group. `afresh` ignores where the group is."""

    def __init__(
        self, state: State, group: Group, policy: Spread, afresh: bool = False, roams: bool = False
    ) -> None:
        super().__init__(state, group, policy, [] if afresh else homes_of(state, group, policy.key), roams)
        reach = (
            self._reach() if [each for each in group.request.roles.values() if each.shape.claims] else None
        )
        self.tied_to_volume = reach is not None and bool((self.counted & ~reach).any())
        options = self.counted if reach is None else self.counted & reach
        if reach is not None and not options.any():
            options = reach
        self.rank: Floats = self.remaining + _penalties(options.tobytes())
        if self.homes:
            self.allowed = self._marked(self.homes[:1])
            return
        former = (
            former_home(state, group, policy.key) if group.request.has_been_ready and not afresh else None
        )
        if policy.required or former is not None:
            self.allowed = options & self._within(self.remaining, options)
        if former is not None:
            # A group that only replaces its pods is no newcomer, whichever cohort it has joined.
            back = self._marked([former]) & options & (self.allowed | self._within(self.total, options))
            self.allowed |= back
            self.rank[back] = -1
        if not policy.required:
            self.allowed = _all_but(self.domains.unlabelled, self._size)

    def open_nodes(self) -> Mask:
        layout = self._state.ledger.table.layout
        return layout.mask((self.domains, self.allowed.tobytes()), lambda: self.allowed[self.domains.of_row])

    def choices(self) -> list[str]:
        return sorted(self.names[number] for number in np.flatnonzero(self.allowed))

    def limit(self) -> str:
        """What the policy leaves open to a group that has no domain yet."""
        word, choices = noun(self.policy.key), self.choices()
        if not choices:
            return f"spreadPolicy finds no {word} with usable nodes"
        return f"spreadPolicy allows only {word} {listed(choices)} (maxSkew {self.policy.max_skew})"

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


@lru_cache(maxsize=64)
def _penalties(options: bytes) -> Floats:
    return np.where(np.frombuffer(options, np.bool_), 0.0, _UNCOUNTED)


@lru_cache(maxsize=64)
def _all_but(number: int, size: int) -> Mask:
    mask: Mask = np.arange(size) != number
    mask.flags.writeable = False
    return mask


def open_nodes(balances: Sequence[Balance]) -> Mask:
    """The nodes that every policy allows. Read-only."""
    mask = balances[0].open_nodes()
    for each in balances[1:]:
        mask = mask & each.open_nodes()
    return mask


def cell_ranks(balances: Sequence[Balance], cells: Domains) -> list[Floats]:
    """`node_ranks` by cell, for cells of the policies' keys. Layers that rank nothing are left out."""
    layers: dict[int, Floats] = {}
    for each in balances:
        holder = cells.inside(each.domains)
        assert holder is not None
        for layer, counts in ((int(not each.policy.required), each.rank), (2, each.total)):
            layers[layer] = layers[layer] + counts[holder] if layer in layers else counts[holder]
    return [layers[layer] for layer in sorted(layers)]


def node_ranks(balances: Sequence[Balance]) -> Floats:
    """Three layers by node, lower is better: under required policies, under preferred ones, in total."""
    layers = np.zeros((3, len(balances[0].domains.of_row)))
    for each in balances:
        layers[0 if each.policy.required else 1] += each.rank[each.domains.of_row]
        layers[2] += each.total[each.domains.of_row]
    return layers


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
