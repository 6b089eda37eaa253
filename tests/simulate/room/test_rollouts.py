"""A rollout keeps its own capacity."""

import pytest

from stormray.simulate.virtual import facts
from stormray.simulate.virtual.nodes import UNREACHABLE
from tests.simulate.room.fleet import MODES, Fleet

ONE_DOWN = {"updateStrategy": {"maxUnavailable": 1}}


def pool(spec=ONE_DOWN, **waiters):
    fleet = Fleet(r0=2, r1=2, r2=2)
    fleet.serve("prod", pods=2, groups=3, spec=spec)
    fleet.settle()
    fleet.serve("waiter", groups=2, **waiters)
    fleet.start_watching()
    return fleet


@MODES
@pytest.mark.parametrize("priority", ["low", ""])
@pytest.mark.parametrize("surge", [0, 1])
def test_each_successor_gets_its_predecessors_nodes(mode, priority, surge):
    spec = {"updateStrategy": {"maxUnavailable": 1, "maxSurge": surge}}
    fleet = pool(spec, priority=priority, whenUnplaceable=mode)

    fleet.set_image("prod", "engine:2")
    fleet.settle()

    assert (fleet.ready(), fleet.deleted, fleet.lowest) == ({"prod": 3}, ["prod"] * 3, {"prod": 2})


def test_a_waiting_group_of_a_higher_priority_goes_first():
    fleet = pool(priority="middle")

    fleet.set_image("prod", "engine:2")
    fleet.settle()

    assert fleet.ready() == {"prod": 2, "waiter": 2}


def test_the_nodes_with_the_cached_weights_outweigh_a_tighter_fit():
    fleet = Fleet(r0=3, r1=1)
    fleet.serve_in("r0", "prod", spec=ONE_DOWN)
    before = fleet.nodes_of("prod")

    fleet.set_image("prod", "engine:2")
    fleet.settle()

    assert (fleet.nodes_of("prod"), fleet.deleted) == (before, ["prod"])


def test_a_template_of_another_shape_inherits_too():
    fleet = pool()

    fleet.serve("prod", pods=4, gpus=4, groups=3, spec=ONE_DOWN)
    fleet.settle()

    assert fleet.ready() == {"prod": 3}


@MODES
def test_capacity_that_the_new_template_cannot_use_goes_to_the_waiting_groups(mode):
    fleet = pool(whenUnplaceable=mode)

    fleet.serve("prod", pods=3, gpus=7, groups=3, spec=ONE_DOWN)
    fleet.settle(longer=60)

    assert fleet.ready() == {"prod": 2, "waiter": 2}


def test_a_scale_in_keeps_nothing():
    fleet = pool()

    fleet.edit("prod", replicas=2)
    fleet.run(20)

    assert fleet.ready() == {"prod": 2, "waiter": 2}


@MODES
def test_a_starving_group_lets_a_surge_rollout_through(mode):
    fleet = Fleet(starvation_after=60, r0=3)
    fleet.serve(
        "a", groups=2, spec={"updateStrategy": {"maxSurge": 1, "maxUnavailable": 0}}, whenUnplaceable=mode
    )
    fleet.settle()
    fleet.serve("big", pods=2)
    fleet.run(70)
    fleet.start_watching()
    fleet.set_image("a", "engine:2")
    fleet.run(60)
    assert fleet.deleted == ["a", "a"]


@pytest.mark.parametrize(("mode", "groups"), [("Delegate", 1), ("Hold", 1), ("Hold", 2)])
def test_a_restart_of_placement_at_any_write_loses_no_successor_its_capacity(mode, groups):
    for writes in range(10 * groups):
        fleet = Fleet(**{f"r{rack}": 2 for rack in range(groups)})
        fleet.serve("prod", pods=2, groups=groups, spec=ONE_DOWN)
        fleet.settle()
        fleet.serve("waiter", pods=2, whenUnplaceable=mode)
        fleet.start_watching()
        fleet.controller.crashes.append((writes, ("placement",)))

        fleet.set_image("prod", "engine:2")
        fleet.settle()

        assert fleet.ready() == {"prod": groups}, writes


@pytest.mark.parametrize(("priority", "ready"), [("", {"prod": 3}), ("middle", {"prod": 2, "waiter": 2})])
def test_a_restart_while_a_predecessor_goes_keeps_the_order_of_priorities(priority, ready):
    fleet = pool(priority=priority)
    fleet.set_image("prod", "engine:2")
    fleet.run_until(lambda: fleet.deleted)
    going = sorted(facts.node_of(each) for each in fleet.api.list("Pod") if facts.is_terminating(each))
    fleet.slow_to_stop(**dict(zip(going, (1, 15), strict=True)))
    fleet.run(3)

    fleet.restart("placement")
    fleet.settle()

    assert fleet.ready() == ready


def test_after_a_restart_a_stalled_rollout_delays_other_groups_only_briefly():
    fleet = pool(pods=4)
    fleet.serve("prod", pods=3, gpus=7, groups=3, spec=ONE_DOWN)
    fleet.settle(longer=60)

    fleet.restart("placement")
    fleet.serve("new")
    fleet.run(12)
    assert fleet.nodes_of("new") == []

    fleet.run_until(lambda: fleet.ready()["new"], most=12)


def full(groups, mode):
    fleet = Fleet(**{f"r{rack}": 2 for rack in range(groups)})
    fleet.serve("prod", pods=2, groups=groups, spec=ONE_DOWN, whenUnplaceable=mode)
    fleet.settle()
    return fleet


def restart_while_one_pod_lingers(fleet, seconds):
    fleet.kubelets.stop_seconds = (5, 5)
    fleet.set_image("prod", "engine:2")
    fleet.run_until(lambda: fleet.deleted)
    fleet.run(1)
    going = sorted(facts.node_of(each) for each in fleet.api.list("Pod") if facts.is_terminating(each))
    fleet.slow_to_stop(**dict(zip(going, (1, seconds), strict=True)))
    fleet.run(3)
    fleet.restart("placement")


@MODES
@pytest.mark.parametrize("groups", [1, 3])
def test_a_restart_keeps_a_rollouts_capacity_from_a_group_that_arrives_after_it(mode, groups):
    fleet = full(groups, mode)
    restart_while_one_pod_lingers(fleet, 20)
    fleet.run(8)

    fleet.serve("waiter", whenUnplaceable=mode)
    fleet.settle(longer=60)

    assert fleet.ready() == {"prod": groups}


@MODES
@pytest.mark.parametrize("groups", [1, 3])
def test_a_restart_keeps_a_rollouts_capacity_while_a_pod_takes_45_s_to_stop(mode, groups):
    fleet = full(groups, mode)
    fleet.serve("waiter", whenUnplaceable=mode)
    fleet.start_watching()

    restart_while_one_pod_lingers(fleet, 45)
    fleet.settle(longer=60)

    assert fleet.ready() == {"prod": groups}


@pytest.mark.parametrize("lost", [True, False])
def test_a_predecessor_that_never_finishes_terminating_keeps_no_capacity(lost):
    fleet = Fleet(r0=2, r1=1)
    fleet.serve_in("r0", "prod", pods=2, spec=ONE_DOWN)
    fleet.serve("other")
    fleet.settle()
    fleet.serve("waiter")
    fleet.set_image("prod", "engine:2")
    fleet.run_until(lambda: any(map(facts.is_terminating, fleet.api.list("Pod"))))

    fleet.slow_to_stop(r0n0=10**6)
    if lost:
        fleet.set_taints("r0n0", [{"key": UNREACHABLE, "effect": "NoSchedule"}])
    fleet.run(120 if lost else 450)

    assert fleet.nodes_of("waiter") == ["r0n1"]
