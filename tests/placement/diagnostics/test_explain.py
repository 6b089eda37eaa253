"""Why a group is where it is, or what it lacks."""

from reconciler.api.placement import Spread
from tests.placement.builders import ZONE, fleet, group, racks, zones
from tests.placement.world import World


def nearest(world: World, name: str) -> list[tuple[str, str]]:
    return [(each.domain, each.obstacle) for each in world.engine.explain(name, world.now).nearest]


def test_a_held_group_gets_the_nearest_domains_and_what_each_lacks():
    world = World(racks([1], [8], [8, 8], [2], [3], [4], [6]))
    world.taint("r2n0")
    decision = world.ask(group("g", 10, 1))
    assert world.engine.explain("g", 0).reasons[0] == decision.text
    assert [domain for domain, _ in nearest(world, "g")] == ["r1", "r2", "r6", "r5", "r4"]
    assert dict(nearest(world, "g"))["r2"] == (
        "needs 10 nvidia.com/gpu in rack r2; it has 8 free, not counting nodes ruled out by taints"
    )


def test_a_placed_group_is_compared_with_the_other_domains():
    world = World(racks([2], [4], [8]))
    world.run(group("g", 4, 1))
    assert nearest(world, "g") == [
        ("r1", ""),
        ("r2", ""),
        ("r0", "needs 4 nvidia.com/gpu in rack r0; it has 2 free"),
    ]


def test_a_zone_with_capacity_is_ruled_out_by_skew():
    world = World(zones(a=[8], b=[0]))
    world.run(*fleet("xy", Spread(ZONE, 1, True, ("a", "b", "c"))))
    assert dict(nearest(world, "y")) == {
        "a": "it would exceed maxSkew 1: zone a has 1 group of the service, and zone b has 0",
        "b": "needs 1 nvidia.com/gpu in zone b; it has 0 free",
        "c": "it has no node",
    }


def test_an_unknown_group_has_no_domains():
    assert nearest(World(racks([8])), "g") == []
