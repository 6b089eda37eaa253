"""Delegated pods wait for pinned ones, but not for ever."""

from reconciler.api.pins import Pin
from reconciler.api.placement import Decision
from reconciler.placement.cycle.delegation import LONGEST_SECONDS, Deferrals

MIXED = Decision("Delegated", False, "", {"a": Pin("Node", "n1"), "b": Pin("Delegated")})


def test_they_are_released_once_the_promised_pods_are_bound():
    deferrals = Deferrals()

    assert list(deferrals.filter("g", MIXED, promised=1, now=0).pins) == ["a"]
    assert deferrals.due(promised=1, now=1) == []
    assert deferrals.due(promised=0, now=2) == ["g"]
    assert deferrals.filter("g", MIXED, promised=0, now=2) == MIXED


def test_they_are_released_at_the_deadline_whatever_is_promised():
    deferrals = Deferrals()
    for now in (0, 5):
        deferrals.filter("g", MIXED, promised=9, now=now)

    assert deferrals.due(promised=9, now=LONGEST_SECONDS) == ["g"]
    assert deferrals.filter("g", MIXED, promised=9, now=LONGEST_SECONDS) == MIXED
    assert deferrals.due(promised=0, now=99) == []
