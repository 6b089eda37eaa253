"""Asking "what if" changes nothing."""

from random import Random

import pytest

from reconciler.api.placement import RebalanceRequest
from reconciler.placement.cluster.cache import ClusterEvents
from reconciler.placement.cycle.assign import schedule
from reconciler.placement.groups.simulation import simulate
from tests.placement.builders import GPU, ZONE, fleet, group, racks, within, zones
from tests.placement.test_properties import MISHAPS, ORDERLY, play
from tests.placement.test_shortcuts import service
from tests.placement.world import World


def contents(world):
    """All that a later decision could read."""
    state = world.engine.state
    held = (*state.groups.values(), *state.services.values())
    return (
        {name: set(state.cache.allocations(name)) for name in world.nodes},
        state.cache.table.free(GPU).tolist(),
        state.cache.assumed,
        (state.cache.events.capacity_freed, state.cache.events.counts_changed),
        [
            ({role: [*kept] for role, kept in each.reserved.by_role.items()}, each.reserved.expires)
            for each in held
        ],
        [
            (each.decision, each.fit_message, each.skew_check, {**each.reservations})
            for each in state.groups.values()
        ],
        (set(state.members), set(state.dirty), bool(state.deletions)),
    )


def survey(world, name):
    groups = tuple(each.name for each in world.groups.values() if each.service == name)
    return world.engine.survey(RebalanceRequest(name, "ns", name, groups), world.now, most=3)


@pytest.mark.parametrize("seed", range(20))
def test_explaining_and_looking_for_moves_leave_no_trace(seed):
    chance = Random(seed)
    layout = [[8, 8] for _ in range(4)]
    world, groups = World(racks(*layout)), service(chance, "s") + service(chance, "t")
    for _ in range(30):
        play(world, groups, layout, chance.choice((*ORDERLY, *ORDERLY, *MISHAPS)), chance.randrange(64))
        world.engine.tick(world.now)
        before = contents(world)

        survey(world, chance.choice("st"))
        world.engine.explain(chance.choice(groups).name, world.now)

        assert contents(world) == before


def test_moves_that_are_found_leave_no_trace():
    world = World(zones(a=[8]))
    world.run(*fleet("pqrs"))
    for each in zones(b=[8], c=[8]):
        world.put_node(each)
    world.wait(1)
    before = contents(world)

    assert len(survey(world, "chat")) == 2
    assert contents(world) == before


def test_a_simulated_group_uses_the_capacity_reserved_for_its_service_and_gives_it_back():
    world = World(zones(a=[8]))
    options = {"colocation": within(ZONE, "StormService"), "service_replicas": 2}
    world.run(group("first", 1, 4, **options))
    before = contents(world)
    assert world.engine.stats().free_gpus == 0

    with simulate(world.engine.state) as simulation:
        second = simulation.add(world.request(group("second", 1, 4, **options)), schedule, world.now)
        assert [pin.node for pin in second.pins().values()] == ["a0"]

    assert contents(world) == before


def test_a_simulation_that_raises_is_undone():
    world = World(racks([8]))
    world.run(group("g", 2, 4))
    state, before = world.engine.state, contents(world)

    def fail():
        with simulate(state, without=list(state.cache.allocations("r0n0"))):
            raise KeyError(world.engine.stats().free_gpus)

    with pytest.raises(KeyError, match="8"):
        fail()
    assert contents(world) == before


def test_a_failed_attempt_raises_no_event_and_a_committed_one_does():
    world = World(racks([8]))
    world.ask(group("too-large", 3, 4))
    world.engine.tick(1)
    world.ask(world.groups["too-large"])
    assert world.engine.state.cache.take_events() == ClusterEvents()

    world.ask(group("fits", 1, 4))
    assert world.engine.state.cache.take_events() == ClusterEvents(counts_changed=True)

    world.release("fits")
    assert world.engine.state.cache.take_events().capacity_freed
