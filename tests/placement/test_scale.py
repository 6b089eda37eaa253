"""Work that must not be repeated for each of many services, or all be done in one call."""

import pytest

from reconciler.api.disruption import ServiceRequest
from reconciler.api.placement import Spread
from reconciler.placement.cycle import off_limits, scheduler
from reconciler.placement.disruption import orders, victims
from reconciler.placement.groups import quota, state
from tests.placement.builders import ZONE, group, racks
from tests.placement.cluster.test_quotas import limited
from tests.placement.world import TIMING, World

MANY = 8


@pytest.fixture
def calls(monkeypatch):
    def counted(owner, name):
        made, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *each: made.append(each) or real(*each))
        return made

    return counted


def tell(world, **fields):
    """By service, placement's answers. Each has the one RoleSet of its own name."""
    answers = {}
    for name in (f"s{number}" for number in range(MANY)):
        own = fields | ({"outgoing": (name,)} if "incoming" in fields else {})
        answers[name] = world.engine.decide_service(
            ServiceRequest(f"uid-{name}", "ns", name, **own), world.now
        )
    return answers


def serving(world, gpus):
    world.run(*(group(f"s{number}", 1, gpus, service=f"s{number}") for number in range(MANY)))
    world.now += 60
    world.engine.tick(world.now)
    return world


def waiting(gpus, **options):
    return [group(f"w{number}", 1, gpus, service=f"w{number}", **options) for number in range(MANY)]


def test_rollouts_share_one_look_at_the_pending_pods_until_those_change(calls):
    world = serving(World(racks(*[[8]] * MANY)), 8)
    world.act(*waiting(8, hold=False))
    looks = calls(off_limits.OffLimits, "reach")
    assert all(each.holds_rollout for each in tell(world, incoming=1).values())
    assert len(looks) == MANY
    world.remove(*(f"w{number}-w-0" for number in range(MANY)))
    assert not any(each.holds_rollout for each in tell(world, incoming=1).values())


def test_a_batch_of_groups_that_do_not_fit_looks_at_each_movable_service_once(calls):
    world = serving(World(racks(*[[8]] * MANY)), 5)
    tell(world, movable=True)
    looks = calls(victims, "is_modelled")
    assert world.ask(*waiting(8, hold=False)).reason == "Delegated"
    assert len(looks) == MANY


def test_a_batch_of_groups_adds_up_the_quota_of_rollouts_once(calls):
    world = serving(limited({"pods": str(MANY + 2)}), 1)
    tell(world, incoming=1)
    for number in range(MANY):
        world.engine.release(f"s{number}", world.now)
        world.remove(f"s{number}-w-0")
    charges = calls(quota, "_charged")
    world.ask(*(groups := waiting(1)))
    assert sum(world.decisions[each.name].placed for each in groups) == 2
    assert len(charges) < 3 * MANY


def test_a_tick_leaves_groups_beyond_its_limit_to_the_next(monkeypatch):
    world = serving(World(racks([8])), 1)
    monkeypatch.setattr(scheduler, "_GROUPS_PER_TICK", 5)
    world.taint("r0n0")
    left = [len(world.engine.state.dirty)]
    for _ in range(2):
        world.engine.tick(world.now)
        left.append(len(world.engine.state.dirty))
    assert left == [MANY, MANY - 5, 0]


def test_a_drain_of_many_services_is_looked_at_over_several_rounds(monkeypatch):
    world = serving(World(racks([8])), 1)
    monkeypatch.setattr(orders, "_SEARCHES_PER_ROUND", 5)
    tell(world, movable=True)
    world.put_node(racks([8])[0] | {"spec": {"unschedulable": True}})
    told = []
    for _ in range(2):
        world.now += 1
        told.append(sum(uid.startswith("uid-") for uid in world.engine.tick(world.now)))
    assert told == [5, MANY - 5]
    assert all("is to move" in each.waiting for each in tell(world, movable=True).values())


def test_every_service_of_a_drain_gets_its_turn_while_the_first_are_due_again(monkeypatch, calls):
    world = serving(World(racks([8])), 1)
    monkeypatch.setattr(orders, "_SEARCHES_PER_ROUND", 1)
    tell(world, movable=True)
    searches = calls(orders, "first_that_fits")
    world.put_node(racks([8])[0] | {"spec": {"unschedulable": True}})
    for _ in range(MANY):
        world.now += TIMING.review / 2
        world.engine.tick(world.now)
    assert {service[1] for _, service, *_ in searches} == {f"s{number}" for number in range(MANY)}


def test_a_service_that_spreads_no_more_forgets_its_past_groups(monkeypatch):
    monkeypatch.setattr(state, "_UNREAD", 2)
    world = World(racks([8], [8]))
    world.ask(group("first", 1, 1, spread=(Spread(ZONE),)))
    world.ask(group("first", 1, 1))
    for number in range(MANY):
        world.ask(group(f"g{number}", 1, 1))
        world.engine.release(f"g{number}", 0)
    counts = world.engine.state.services["ns", "chat"].group_counts
    assert sum(len(each.invalid) for each in counts.values()) <= 3
