"""A role's rollout keeps its domain and its capacity."""

import pytest
from msgspec.structs import replace

from reconciler.api.pins import Pin
from tests.placement.builders import HOST, RoleSet, group, node, racks, role, spec, within
from tests.placement.world import TIMING, World, nodes_of


def next_pod(world: World, asked: RoleSet, name: str):
    """Asks for one pod of another revision, as a rollout does."""
    request = world.request(asked)
    demand = request.roles["w"]
    pod = replace(world.request(group("any", 1, 0)).wanted[0], name=name, replica=name)
    pod = replace(pod, shape=demand.shape, labels=demand.labels)
    return pod, world.engine.decide([replace(request, wanted=(pod,))], world.now)[asked.name]


@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("replicas", [1, 3])
def test_a_rollout_on_a_full_cluster_reuses_each_node(replicas, hold, required):
    world = World(racks([8] * replicas))
    world.run(asked := group("g", replicas, 8, hold=hold, colocation=within(required=required)))
    world.run(group("rival", 1, 8))
    for index in range(replicas):
        old, new = world.pods[f"g-w-{index}"], f"new-{index}"
        world.terminate(old.name)
        _, waiting = next_pod(world, asked, new)
        assert (waiting.pins, waiting.message) == ({}, "waits for its own terminating pods to go")
        world.remove(old.name)
        assert world.engine.tick(world.now) == {"g"}
        pod, decision = next_pod(world, asked, new)
        assert decision.pins == {new: Pin("Node", old.node)}
        world.create(asked, pod, decision.pins[new])
        world.schedule()
    assert world.hosts("g") == sorted(world.nodes)


def test_places_freed_together_stay_kept_while_they_are_taken_one_by_one():
    world = World(racks([8, 8, 8]))
    world.run(asked := group("g", 3, 8))
    world.remove("g-w-0", "g-w-1", "g-w-2")
    for index in range(3):
        assert not world.ask(group("rival", 1, 8)).pins
        pod, decision = next_pod(world, asked, f"new-{index}")
        world.create(asked, pod, decision.pins[pod.name])
    world.schedule()
    assert world.hosts("g") == ["r0n0", "r0n1", "r0n2"]


def test_a_replacement_returns_to_its_node_although_another_is_tighter():
    world = World(racks([8]))
    world.run(asked := group("g", 1, 4))
    world.put_node(node("tight", 4))
    world.put_node(node("elsewhere", 4, rack="r1"))
    world.remove("g-w-0")
    assert nodes_of(world.ask(asked)) == ["r0n0"]


def test_a_larger_replacement_adds_free_capacity_to_the_capacity_that_was_kept():
    world = World(racks([8]))
    world.run(asked := group("g", 1, 4))
    world.remove("g-w-0")
    asked.roles["w"].spec = spec(8)
    assert nodes_of(world.ask(asked)) == ["r0n0"]


def test_a_pod_marked_as_surge_may_fill_its_own_roles_vacancy():
    world = World(racks([8, 8]))
    world.run(asked := group("g", 2, 8, hold=False))
    world.remove("g-w-1")
    request = world.request(asked)
    request = replace(request, wanted=(replace(request.wanted[0], surge=True),))
    assert world.engine.decide([request], 0)["g"].pins == {"g-w-1": Pin("Node", "r0n1")}


def test_reserved_capacity_expires():
    world = World(racks([8]))
    world.run(group("g", 1, 8))
    world.run(group("rival", 1, 8))
    world.remove("g-w-0")
    del world.groups["g"]
    world.wait(TIMING.spare - 1)
    assert world.hosts("rival") == []
    world.wait(1)
    assert world.hosts("rival") == ["r0n0"]


def test_no_capacity_is_reserved_for_a_pod_that_was_scaled_away():
    world = World(racks([8, 8]))
    world.run(group("g", 2, 8))
    world.run(group("g", 1, 8), group("rival", 1, 8))
    world.remove("g-w-1")
    world.run()
    assert world.hosts("rival") == ["r0n1"]


@pytest.mark.parametrize("catches_up", [True, False])
def test_a_replacement_waits_a_moment_when_the_shard_saw_the_old_pod_go_first(catches_up):
    world = World(racks([8]))
    world.run(asked := group("g", 1, 8, hold=False))
    assert next_pod(world, asked, "new")[1].pins == {}
    if catches_up:
        world.remove("g-w-0")
    else:
        world.now += TIMING.lag
    assert world.engine.tick(world.now) == {"g"}
    assert next_pod(world, asked, "new")[1].pins["new"].kind == ("Node" if catches_up else "Delegated")


def test_the_shard_is_woken_when_a_namesake_that_it_saw_go_first_has_gone():
    world = World(racks([8]))
    world.run(asked := group("g", 1, 8))
    assert next_pod(world, asked, "g-w-0")[1].pins == {}
    world.remove("g-w-0")
    assert world.engine.tick(world.now) == {"g"}


def test_a_terminating_pod_anchors_its_group_until_it_is_gone():
    world = World([node("small", 4), node("large", 8)])
    world.run(asked := RoleSet("g", {"w": role(1, 4)}, within(HOST), hold=False))
    world.terminate("g-w-0")
    asked.roles["w"].spec = spec(8)
    assert next_pod(world, asked, "new")[1].pins == {}
    world.remove("g-w-0")
    assert nodes_of(next_pod(world, asked, "new")[1]) == ["large"]


def test_a_pod_that_never_finishes_terminating_is_not_awaited_for_ever():
    world = World(racks([8]))
    world.run(asked := group("g", 1, 8, hold=False))
    world.terminate("g-w-0")
    next_pod(world, asked, "new")
    world.now = TIMING.terminating
    assert world.engine.tick(world.now) == {"g"}
    assert next_pod(world, asked, "new")[1].reason == "Delegated"


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("unready_first", [True, False])
def test_a_waiting_group_does_not_take_the_place_of_an_evicted_pod(hold, unready_first):
    world = World(racks([8, 8]))
    world.run(group("g", 2, 8, hold=hold))
    world.run(group("waiter", 1, 8, service="other"))

    if unready_first:
        world.change("g-w-1", status={"conditions": []})
    world.change("g-w-1", status={"phase": "Failed", "conditions": []})
    world.wait(TIMING.avoid + 1)

    assert (world.hosts("g"), world.hosts("waiter")) == (["r0n0", "r0n1"], [])
