"""Whether a group's pods could run, by trying every way to place them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from reconciler.api.jsontypes import Json


class Unit(NamedTuple):
    """Pods that are placed together: one pod, or the members of a replica that must share a domain."""

    # For each pod: its GPUs, and the nodes that would let it in.
    pods: tuple[tuple[int, frozenset[str]], ...]
    # The alternative sets of nodes to keep them all in.
    areas: tuple[frozenset[str], ...]


def fits(units: Sequence[Unit], free: Mapping[str, int]) -> bool:
    ordered = sorted(units, key=lambda unit: -sum(gpus for gpus, _ in unit.pods))
    seen: set[tuple[int, tuple[int, ...]]] = set()

    def place(done: int, left: dict[str, int]) -> bool:
        if done == len(ordered):
            return True
        if (state := (done, tuple(left.values()))) in seen:
            return False
        seen.add(state)
        return any(place(done + 1, after) for after in _ways(ordered[done], left))

    asked = sum(gpus for unit in units for gpus, _ in unit.pods)
    return asked <= sum(max(count, 0) for count in free.values()) and place(0, dict(free))


def _ways(unit: Unit, free: dict[str, int]) -> Iterator[dict[str, int]]:
    """What would be free after each way to place the unit."""
    for area in unit.areas:
        choices = [
            sorted(n for n in nodes & area if not gpus or free[n] >= gpus) for gpus, nodes in unit.pods
        ]
        for chosen in product(*choices):
            after = dict(free)
            for (gpus, _), node in zip(unit.pods, chosen, strict=True):
                after[node] -= gpus
            if all(after[node] >= 0 for (gpus, _), node in zip(unit.pods, chosen, strict=True) if gpus):
                yield after


def domains_of(nodes: Sequence[Json], key: str) -> dict[str, frozenset[str]]:
    """The names of the nodes that have each value of the label."""
    values = {node["metadata"]["name"]: node["metadata"]["labels"].get(key) for node in nodes}
    return {
        value: frozenset(name for name in values if values[name] == value)
        for value in sorted(filter(None, set(values.values())))
    }
