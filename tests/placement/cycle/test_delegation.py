"""Delegated pods wait for pinned ones, but not for ever."""

from reconciler.api.pins import Pin
from reconciler.api.placement import Decision
from reconciler.placement.cycle.delegation import LONGEST_SECONDS, Deferrals
from reconciler.placement.engine import Engine
from tests.placement.builders import group, racks
from tests.placement.world import World

MIXED = Decision("Delegated", False, "", {"a": Pin("Node", "n1"), "b": Pin("Delegated")})


def test_they_are_released_once_the_assumed_pods_are_bound():
    deferrals = Deferrals()

    assert list(deferrals.filter("g", MIXED, assumed=1, now=0).pins) == ["a"]
    assert deferrals.due(assumed=1, now=1) == []
    assert deferrals.due(assumed=0, now=2) == ["g"]
    assert deferrals.filter("g", MIXED, assumed=0, now=2) == MIXED


def test_they_are_released_at_the_deadline_whatever_is_assumed():
    deferrals = Deferrals()
    for now in (0, 5):
        deferrals.filter("g", MIXED, assumed=9, now=now)

    assert deferrals.due(assumed=9, now=LONGEST_SECONDS) == ["g"]
    assert deferrals.filter("g", MIXED, assumed=9, now=LONGEST_SECONDS) == MIXED
    assert deferrals.due(assumed=0, now=99) == []


def test_an_engine_that_defers_wakes_the_group_when_the_pinned_pods_are_bound():
    world = World()
    world.engine = Engine(defer_delegation=True)
    world.put_node(racks([8])[0])
    world.act(group("pinned", 1, 8), late := group("late", 1, 4, hold=False))
    assert (world.decisions["late"].reason, world.decisions["late"].pins) == ("Delegated", {})

    world.schedule()

    assert "late" in world.engine.tick(1)
    assert [pin.kind for pin in world.ask(late).pins.values()] == ["Delegated"]
