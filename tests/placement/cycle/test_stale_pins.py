"""Pins that go bad, and nodes that fail pods."""

from itertools import pairwise

import pytest

from tests.placement.builders import group, node, racks
from tests.placement.world import TIMING, World, nodes_of


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        (lambda world: world.taint("r0n0"), "node r0n0 has the taint broken"),
        (lambda world: world.remove_node("r0n0"), "node r0n0 is gone"),
        (lambda world: world.stranger("thief", "r0n0", 6), "node r0n0 no longer has enough nvidia.com/gpu"),
    ],
    ids=["tainted", "removed", "taken"],
)
def test_a_pod_whose_node_goes_bad_before_binding_is_placed_elsewhere(mishap, why):
    world = World(racks([8, 8]))
    world.act(asked := group("g", 1, 4))
    mishap(world)
    world.run()
    assert not world.ask(asked).stale
    world.now += TIMING.misfit
    assert world.engine.tick(world.now) == {"g"}
    assert [(each.name, each.why) for each in world.ask(asked).stale] == [("g-w-0", why)]
    world.run(asked)
    assert world.hosts("g") == ["r0n1"]
    assert world.engine.stats().stale_pins_total == 1


def test_a_reservation_on_a_node_that_goes_bad_is_moved_before_the_pod_exists():
    world = World(racks([8, 8]))
    world.ask(asked := group("g", 1, 4))
    world.taint("r0n0")
    assert world.engine.tick(0) == {"g"}
    assert nodes_of(world.ask(asked)) == ["r0n1"]


def test_capacity_that_a_terminating_pod_is_about_to_free_does_not_make_a_pin_stale():
    world = World(racks([8, 8]))
    world.act(group("g", 1, 8))
    world.stranger("thief", "r0n0", 8)
    world.terminate("thief")
    world.wait(2 * TIMING.unbound)
    world.remove("thief")
    world.wait(1)
    assert (world.hosts("g"), len(world.created)) == (["r0n0"], 1)


@pytest.mark.parametrize("refused", [True, False])
def test_an_unbound_pod_is_stale_after_the_deadline_only_if_the_scheduler_refuses_it(refused):
    world = World(racks([8, 8]))
    world.act(asked := group("g", 1, 4))
    if refused:
        world.refuse("g-w-0")
    world.now = TIMING.unbound - 1
    assert not world.ask(asked).stale

    world.now += 1

    assert bool(world.ask(asked).stale) == refused


def test_a_slow_scheduler_costs_no_pin_across_a_restart():
    world = World(racks(*[[8]] * 20))
    groups = [group(f"g{number}", 2, 2) for number in range(40)]
    world.act(*groups)
    world.restart()
    for name in reversed(list(world.pods)):
        world.now += 1
        world.change(name, spec={"nodeName": world.pods[name].planned_node})
        world.act(*groups)

    assert len(world.created) == 80
    assert all(pod.node for pod in world.pods.values())


def test_a_refusal_that_a_terminating_pod_explains_does_not_count_once_that_has_gone():
    world = World(racks([8, 8]))
    world.act(asked := group("g", 1, 8))
    world.stranger("thief", "r0n0", 8)
    world.terminate("thief")
    world.wait(2 * TIMING.unbound)

    world.remove("thief")

    assert not world.ask(asked).stale


def test_a_node_is_not_avoided_because_its_capacity_was_taken():
    world = World(racks([8]))
    world.act(group("g", 1, 8))
    world.stranger("thief", "r0n0", 8)
    world.wait(5)

    world.remove("thief")
    world.wait(1)

    assert world.hosts("g") == ["r0n0"]


def test_a_pod_that_was_gated_for_minutes_gets_its_turn():
    world = World(racks([8, 8]))
    world.act(asked := group("g", 1, 8))
    world.change("g-w-0", spec={"schedulingGates": [{"name": "queue"}]})
    world.act(group("later", 1, 0))
    world.schedule()
    world.wait(2 * TIMING.unbound)

    world.change("g-w-0", spec={"schedulingGates": []})
    world.refuse("g-w-0")

    assert not world.ask(asked).stale
    world.run()
    assert [name for _, name, _ in world.created].count("g-w-0") == 1
    assert world.hosts("g") == ["r0n0"]


def begun_in_a_rack_that_then_fills(*layout: list[int], hold: bool = True) -> World:
    world = World(racks([8, 8], *layout))
    world.act(group("g", 2, 8, hold=hold))
    world.stranger("thief", "r0n1", 8)
    world.run(ready=False)
    return world


@pytest.mark.parametrize("hold", [True, False])
def test_a_group_that_was_never_ready_moves_whole(hold):
    world = begun_in_a_rack_that_then_fills([8, 8], hold=hold)
    world.wait(5, ready=False)
    assert [(pod.name, pod.terminating) for pod in world.members("g")] == [("g-w-0", True)]
    world.run(group("rival", 2, 8))
    world.remove("g-w-0")
    world.run(world.groups["g"])
    assert world.hosts("g") == ["r1n0", "r1n1"]


def test_hold_gives_up_a_partial_group_that_cannot_be_completed():
    world = begun_in_a_rack_that_then_fills()
    world.wait(5, ready=False)
    world.remove(*(pod.name for pod in world.members("g") if pod.terminating))
    world.run(world.groups["g"])
    assert (world.hosts("g"), world.decisions["g"].reason) == ([], "Held")
    assert world.engine.stats().free_gpus == 8


def test_a_ready_pod_is_never_given_up():
    world = begun_in_a_rack_that_then_fills([8, 8])
    world.make_ready("g-w-0")
    world.wait(2 * TIMING.unbound)
    assert [(pod.name, pod.terminating) for pod in world.members("g")] == [("g-w-0", False)]
    assert world.decisions["g"].message.startswith("needs 8 nvidia.com/gpu in rack r0; it has 0 free")


@pytest.mark.parametrize("hold", [True, False])
def test_a_node_that_fails_pods_at_admission_is_avoided(hold):
    world = World(racks([8], [8, 8]))
    world.rejecting = {"r0n0"}
    world.run(group("g", 2, 4, hold=hold))
    assert [pin.node for _, _, pin in world.created] == ["r0n0", "r0n0", "r1n0", "r1n0"]
    assert world.hosts("g") == ["r1n0", "r1n0"]


@pytest.mark.parametrize("hold", [True, False])
def test_repeated_failures_back_off_and_end_in_delegation(hold):
    world = World(node(f"n{number}") for number in range(8))
    world.rejecting = set(world.nodes)
    world.run(group("g", 1, 8, hold=hold))
    world.wait(31)
    assert [pin.node or pin.kind for *_, pin in world.created] == [
        *["n0", "n1", "n2", "n3", "n4"],
        *["Delegated"] * 2,
    ]
    assert [b[0] - a[0] for a, b in pairwise(world.created)] == [0, 1, 2, 4, 8, 16]


def test_failures_are_forgotten():
    world = World(racks([8]))
    world.rejecting = {"r0n0"}
    world.run(group("g", 1, 8))
    assert world.decisions["g"].message.endswith("not counting nodes ruled out by recent failures")
    world.rejecting = set()
    world.wait(TIMING.avoid)
    assert (world.hosts("g"), world.decisions["g"].reason) == (["r0n0"], "Planned")
