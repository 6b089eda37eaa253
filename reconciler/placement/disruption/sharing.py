"""Room in what other groups' nominations leave over.

A nomination closes whole nodes, and its victims go whole, so it often frees more than its group needs.
Without this search each of several small groups would have victims of its own.
"""

from collections.abc import Iterable

from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.cycle.kept_capacity import is_landing
from reconciler.placement.disruption.search import Room, RoomSearch
from reconciler.placement.disruption.victims import Victim, VictimSurvey
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.state import State


def shared_room(state: State, group: Group, search: RoomSearch, survey: VictimSurvey) -> Room | None:
    """The room that the group would have once other nominees' victims have gone and those nominees run."""
    others = {key: each for key, each in state.nominations.items() if each.planned and key != group.key}
    if not others:
        return None
    harmless = survey.harmless(group)
    doomed = {key: survey.doomed(each) for key, each in others.items()}
    planned = {key: () if _has_its_capacity(state, key) else each.planned for key, each in others.items()}
    left_over = search.with_room_left(
        going={one for each in (*harmless, *_joined(doomed.values())) for one in each.allocations},
        coming=[one for each in planned.values() for one in each],
    )
    opened = {key: each for key, each in others.items() if not each.nodes.isdisjoint(left_over)}
    if not opened:
        return None
    real, state.nominations = (
        state.nominations,
        {k: e for k, e in state.nominations.items() if k not in opened},
    )
    try:
        with Transaction(state.cache) as beside:
            for allocation in (one for key in opened for one in planned[key]):
                beside.apply(allocation, 1)
            room = search.without_harm([*harmless, *_joined(doomed[key] for key in opened)])
    finally:
        state.nominations = real
    return room and room._replace(shared=True)


def _has_its_capacity(state: State, key: Key) -> bool:
    return key in state.groups and is_landing(state, state.groups[key])


def _joined(lists: Iterable[list[Victim]]) -> list[Victim]:
    return [each for victims in lists for each in victims]
