"""Which of a service's equal RoleSets a scale-in deletes, so that what is free lies together."""

from random import Random

import pytest

from reconciler.api.disruption import MoveOrder, MoveUnderWay, ServiceRequest
from reconciler.api.placement import Spread
from reconciler.placement.disruption.packing import Packing
from tests.placement.builders import HOST, RACK, RoleSet, group, racks, role, within
from tests.placement.world import TIMING, World


def on(node: str, name: str, gpus: int, **options) -> RoleSet:
    return RoleSet(name, {"w": role(1, gpus, nodeSelector={HOST: node})}, **options)


def world_of(sizes: list[list[int]], ours: dict[str, str], others: dict[str, int], **options) -> World:
    """`ours` has the node of each group of two GPUs, and `others` the GPUs that strangers hold by node."""
    world = World(racks(*sizes))
    for node, gpus in others.items():
        world.stranger(f"on-{node}", node, gpus)
    world.run(*(on(node, name, 2, **options) for name, node in ours.items()))
    return world


PAIRS = [[8, 8], [8, 8]]


@pytest.mark.parametrize(
    ("sizes", "ours", "others", "going"),
    [
        pytest.param(PAIRS, {"x": "r0n0", "y": "r1n0"}, {}, "x", id="of equals the newest"),
        pytest.param(PAIRS, {"x": "r0n0", "y": "r1n0"}, {"r0n1": 1}, "y", id="the rack with most free"),
        pytest.param(PAIRS, {"x": "r0n0", "y": "r0n1"}, {"r0n0": 1}, "y", id="the node with most free"),
        pytest.param(
            PAIRS, {"x": "r0n0", "y": "r1n0"}, {"r0n1": 8, "r1n0": 6}, "y", id="the rack before the node"
        ),
        pytest.param(
            [[8], [8, 8]], {"x": "r0n0", "y": "r1n0"}, {"r1n1": 8}, "y", id="of two as free the larger rack"
        ),
        pytest.param(
            PAIRS, {"w": "r0n0", "x": "r1n0", "y": "r0n1", "z": "r1n1"}, {}, "wy", id="one rack at a time"
        ),
    ],
)
def test_the_group_goes_that_frees_the_most_useful_capacity(sizes, ours, others, going):
    assert world_of(sizes, ours, others).scale_in("chat", len(going), ours) == list(going)


def test_groups_that_need_no_domain_free_one_for_the_services_that_do():
    world = world_of(PAIRS, {"x": "r0n0", "y": "r1n0"}, {"r0n1": 6, "r1n0": 1}, colocation=None)
    assert world.scale_in("chat", 1, "yx") == ["x"]
    world.run(on("r0n1", "racked", 1, service="other", colocation=within(RACK)))
    assert world.scale_in("chat", 1, "xy") == ["y"]


def test_spread_outweighs_packing():
    ours = {"x": "r0n0", "y": "r1n0", "z": "r1n1"}
    world = world_of(PAIRS, ours, {"r1n0": 6, "r1n1": 5}, spread=(Spread(RACK),))
    assert world.scale_in("chat", 1, "xyz") == ["z"]


def test_a_group_on_nominated_nodes_goes_first():
    world = world_of([[8, 8], [8, 4, 4, 4, 4]], {"x": "r1n0", "y": "r0n0"}, {})
    world.run(group("large", 2, 8, service="other"))
    assert world.scale_in("chat", 1, "xy") == ["x"]
    world.now += TIMING.starvation_after
    world.run()
    assert world.decisions["large"].nominated.place.domain == "r0"
    assert world.scale_in("chat", 1, "xy") == ["y"]


def test_a_group_on_a_cordoned_node_goes_first():
    world = world_of(PAIRS, {"x": "r0n0", "y": "r1n0"}, {"r1n1": 8})
    world.put_node(racks(*PAIRS)[2] | {"spec": {"unschedulable": True}})
    assert world.scale_in("chat", 1, "xy") == ["y"]


def test_the_successor_of_a_move_under_way_goes_last():
    world = world_of(PAIRS, {"x": "r0n0", "y": "r1n0", "old": "r1n1"}, {})
    moving = MoveUnderWay(MoveOrder("old", "Requested"), "x")
    world.engine.decide_service(ServiceRequest("chat", "ns", "chat", moving=moving), world.now)
    assert world.scale_in("chat", 1, "xy") == ["y"]


@pytest.mark.parametrize("terminates", [False, True])
def test_what_another_service_is_deleting_counts_as_free(terminates):
    world = world_of(PAIRS, {"x": "r0n0", "y": "r1n0"}, {"r0n1": 1})
    world.run(on("r1n1", "theirs", 8, service="other"))
    assert world.scale_in("chat", 1, "yx") == ["x"]
    world.terminate("theirs-w-0") if terminates else world.scale_in("other", 1, ["theirs"])
    assert world.scale_in("chat", 1, "xy") == ["y"]


def test_groups_without_gpus_or_unknown_to_placement_go_in_the_given_order():
    world = World(racks(*PAIRS))
    world.run(on("r0n0", "x", 0), on("r1n0", "y", 0))
    world.now += TIMING.recovery
    assert world.scale_in("chat", 2, ["y", "unknown", "x"]) == ["y", "unknown"]


@pytest.mark.parametrize("seed", range(20))
def test_each_group_goes_from_a_rack_that_then_has_most_free_and_nothing_is_changed(seed):
    random, nodes = Random(seed), [f"r{rack}n{number}" for rack in range(4) for number in range(2)]
    places = random.sample(nodes * 3, random.randint(2, 20))
    ours = {f"g{number}": node for number, node in enumerate(places)}
    world = world_of([[8, 8]] * 4, ours, {node: random.randint(1, 2) for node in nodes})
    before = world.engine.state.cache.table.free("nvidia.com/gpu").tolist()
    chosen = world.scale_in("chat", random.randint(1, len(ours) - 1), ours)
    assert world.engine.state.cache.table.free("nvidia.com/gpu").tolist() == before
    assert world.scale_in("chat", len(chosen), ours) == chosen
    for name in chosen:
        free = {
            each: world.free(f"{node[:2]}n0") + world.free(f"{node[:2]}n1") for each, node in ours.items()
        }
        assert free[name] == max(free.values())
        world.delete(name)
        del ours[name]


def test_a_large_scale_in_ranks_its_candidates_a_bounded_number_of_times(monkeypatch):
    world, ranked, order = World(racks(*[[8] * 4] * 32)), [], Packing.order
    world.ask(*(group(f"g{number:04}", 1, 1) for number in range(1024)))
    monkeypatch.setattr(Packing, "order", lambda self: ranked.append(1) or order(self))
    chosen = world.scale_in("chat", 512, sorted(world.groups))
    emptied = {world.decisions[name].domains[RACK][0] for name in chosen}
    assert len(ranked) <= 100
    assert len(emptied) < 24
