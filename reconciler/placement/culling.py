"""Chooses what goes in a scale-in or a rollout, so that what stays is spread evenly."""

from collections import Counter

from reconciler.placement.messages import Cull
from reconciler.placement.state import State


def choose(state: State, cull: Cull, now: float) -> tuple[str, ...] | None:
    names = [name for choice in cull.choices for name in choice.candidates]
    groups = [state.groups.get((cull.namespace, name)) for name in names if cull.kind == "RoleSet"]
    places = {
        group.request.name: {
            (policy.key, state.ledger.table.label(occupant.node, policy.key))
            for policy in group.request.spread
            for _, occupant in group.seats()
        }
        for group in groups
        if group
    }
    counts = Counter(place for each in places.values() for place in each)
    chosen: list[str] = []
    for choice in cull.choices:
        left = list(choice.candidates)
        for _ in range(min(choice.count, len(left))):
            victim = max(left, key=lambda name: sum(counts[place] for place in places.get(name, ())))
            left.remove(victim)
            counts.subtract(places.get(victim, ()))
            chosen.append(victim)
    return tuple(chosen)
