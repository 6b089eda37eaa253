"""Seeded runs of the simulator, and that its checks can fail."""

import pytest

from reconciler.placement.cycle import scheduler
from reconciler.placement.groups.group import Group
from reconciler.plan import deletion_safety
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.search import Unit, fits
from stormray.simulate.virtual.trial import run_trial


def first_failure():
    return next(filter(None, (run_trial(seed, 40).failure for seed in range(1, 60))), "")


# The later seeds reach rare states, such as a quota that is lowered beneath a partial group.
@pytest.mark.parametrize("seed", [1, 2, 58, 75, 257, 284, 287, 292, 375, 713, 758])
def test_every_group_ends_whole(seed):
    result = run_trial(seed, 40)

    assert not result.failure, result.failure
    assert result.faults == 40


@pytest.mark.parametrize("seed", [2, 55, 56, 106])
def test_making_room_harms_nobody_in_vain(seed):
    result = run_trial(seed, 40, room=True)

    assert not result.failure, result.failure
    assert result.moves + result.preemptions > 0


def test_a_seed_fixes_the_whole_run():
    one, other = VirtualCluster(3), VirtualCluster(3)

    assert run_trial(3, 15, one) == run_trial(3, 15, other)
    assert one.api.list("Pod") == other.api.list("Pod") != []


@pytest.mark.long
@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ("review_shortage", "and could be whole"),
        ("repair", "could be whole"),
        ("reclaim", "without the partial"),
    ],
)
def test_without_a_step_of_repair_the_promise_is_broken(monkeypatch, step, complaint):
    monkeypatch.setattr(scheduler, step, lambda *_: None)

    heading, *history = first_failure().splitlines()

    assert heading.startswith("seed ")
    assert complaint in heading
    assert history


def test_giving_up_a_group_that_serves_is_caught(monkeypatch):
    monkeypatch.setattr(Group, "may_serve", lambda self: False)
    monkeypatch.setattr(deletion_safety, "may_serve", lambda *_: False)

    assert "gave up a pod of a group that has served" in first_failure()


@pytest.mark.parametrize(("gpus", "fit"), [((5, 4, 4, 3), True), ((5, 5, 4, 2), False), ((6, 6, 2, 2), True)])
def test_the_search_tries_every_arrangement(gpus, fit):
    both = frozenset("ab")

    assert fits([Unit(((each, both),), (both,)) for each in gpus], {"a": 8, "b": 8}) == fit
