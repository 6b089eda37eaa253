"""Room in what other groups' nominations leave over.

A nomination closes whole nodes, and its victims go whole, so it often frees more than its group needs.
Without this search each of several small groups would have victims of its own.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.placement.cluster.allocations import TERMINATING, Allocation
from reconciler.placement.cluster.cache import Transaction
from reconciler.placement.cycle.kept_capacity import is_landing
from reconciler.placement.disruption.search import Room, RoomSearch
from reconciler.placement.disruption.victims import VictimSurvey
from reconciler.placement.groups.group import Group, Key
from reconciler.placement.groups.shortage import Nomination
from reconciler.placement.groups.state import State


def shared_room(state: State, group: Group, search: RoomSearch, survey: VictimSurvey) -> Room | None:
    """The room that the group would have once other nominees' victims have gone and those nominees run."""
    real = state.nominations
    if not (others := {key: each for key, each in real.items() if each.planned and key != group.key}):
        return None
    if group.key in real and real[group.key].harms:
        return None  # Others may count on its victims, whose drains would be called off.
    harmless = survey.harmless(group)
    doomed = {key: survey.doomed(each) for key, each in others.items() if each.harms}
    coming = {key: _coming(state, key, each) for key, each in others.items()}
    going = {one for each in chain(harmless, *doomed.values()) for one in each.allocations}
    left_over = search.with_room_left(going, list(chain(*coming.values())))
    # A spread policy counts only the groups that have a place, so it would not keep nominees apart.
    siblings = {(group.key[0], name) for name in group.service.names} if group.request.spread else ()
    opened = [key for key, each in others.items() if each.nodes & left_over and key not in siblings]
    if not opened:
        return None
    # The rest keep it out, whether or not they are shared.
    state.nominations = {
        key: replace(each, shared=False) if each.shared else each for key, each in real.items()
    }
    try:
        with Transaction(state.cache) as beside:
            for key in opened:
                del state.nominations[key]
                for allocation in coming[key]:
                    beside.apply(allocation, 1)
            room = search.without_harm([*harmless, *(each for key in opened for each in doomed.get(key, ()))])
    finally:
        state.nominations = real
    return room and room._replace(shared=True)


def is_being_freed(state: State, own: Nomination) -> bool:
    """Whether victims have yet to leave its nodes, which will then hold all that is planned there.

    It only counts, which is cheaper than a search.
    """
    if not own.nodes <= (table := state.cache.table).row.keys():
        return False
    beside = {key: each for key, each in state.nominations.items() if not each.nodes.isdisjoint(own.nodes)}
    named = ((*each.vacating, *each.preemptions, *each.pods) for each in beside.values() if not each.shared)
    doomed = set(chain(*named))

    def is_going(allocation: Allocation) -> bool:
        names = allocation.name, allocation.labels.get(keys.ROLESET_NAME, "")
        return allocation.status is TERMINATING or any((allocation.namespace, e) in doomed for e in names)

    going = [each for node in own.nodes for each in state.cache.allocations(node) if is_going(each)]
    coming = (one for key, each in beside.items() for one in _coming(state, key, each))
    lacking = _amounts(each for each in coming if each.node in own.nodes) - _amounts(going)
    return bool(going) and all(n <= table.free(name)[table.row[node]] for (node, name), n in lacking.items())


def _amounts(allocations: Iterable[Allocation]) -> Counter[tuple[str, str]]:
    """By node and resource."""
    amounts = Counter[tuple[str, str]]()
    for allocation in allocations:
        amounts.update({(allocation.node, name): amount for name, amount in allocation.requests})
    return amounts


def _coming(state: State, key: Key, nomination: Nomination) -> Sequence[Allocation]:
    """What is planned for the nominee, unless it has taken that already."""
    group = state.groups.get(key)
    return () if group and is_landing(state, group) else nomination.planned
