"""Which pods and groups go, and what that means for those that come."""

from reconciler.api.placement import Candidates, ScaleInRequest
from tests.placement.builders import HOST, ZONE, constraint, fleet, spreading, zones
from tests.placement.world import TIMING, World, nodes_of


def running(*groups) -> World:
    world = World(zones(a=[8, 8], b=[8, 8], c=[8, 8]))
    world.run(*groups)
    return world


def by_zone(world: World, group: str) -> list[str]:
    """The order that would empty one zone after another."""
    return [pod.name for pod in sorted(world.members(group), key=lambda pod: pod.node)]


def test_ten_pods_scaled_to_three_leave_one_in_each_zone():
    world = running(spreading("g", 10))
    world.remove(*world.scale_in("g", 7, by_zone(world, "g")))
    assert world.pods_by(ZONE) == {"a": 1, "b": 1, "c": 1}


def test_ten_groups_scaled_to_three_leave_one_in_each_zone():
    world = running(*fleet("qrstuvwxyz"))
    world.delete(*world.scale_in("chat", 7, sorted(world.groups, key=world.hosts)))
    assert world.groups_by(ZONE) == {"a": 1, "b": 1, "c": 1}


def test_ties_go_in_the_given_order_and_doomed_ones_count_as_gone():
    world = running(*fleet("uvwxyz"))
    assert world.scale_in("chat", 1, "zyxw") == ["z"]
    assert world.hosts("w") == world.hosts("z")
    assert world.scale_in("chat", 1, "zyx", doomed="w") == ["y"]


def test_each_choice_gives_up_exactly_its_count():
    world = running(*fleet("uvwxyz"))
    asked = ScaleInRequest(
        "chat", "ns", "chat", "RoleSet", (Candidates(1, ("u",)), Candidates(2, ("x", "y", "z")))
    )
    assert world.engine.cull(asked, 0) == ("u", "y", "z")


def test_a_hard_constraint_outweighs_a_soft_one():
    world = World(zones(a=[8], b=[8, 8, 8]))
    world.run(spreading("g", 5, constraint(), constraint(HOST, hard=False)))
    assert world.pods_by(HOST) == {"a0": 2, "b0": 1, "b1": 1, "b2": 1}
    assert world.pods[world.scale_in("g", 1, by_zone(world, "g"))[0]].node == "b0"


def test_shards_that_choose_before_any_deletes_come_out_even():
    world = running(*(spreading(name, 3) for name in "xyz"))
    world.remove(*(pod for name in "xyz" for pod in world.scale_in(name, 2, by_zone(world, name))))
    assert world.pods_by(ZONE) == {"a": 1, "b": 1, "c": 1}


def test_pending_deletions_count_as_gone_until_they_are_replaced_or_expire():
    def next_zone(world: World) -> str:
        return nodes_of(world.ask(spreading("h", 1)))[0][0]

    worlds = chosen, replaced, expired = [running(spreading("g", 3)) for _ in range(3)]
    for world in worlds:
        world.scale_in("g", 1, by_zone(world, "g")[2:])
    replaced.scale_in("g", 1, by_zone(replaced, "g")[1:2])
    expired.now += TIMING.victim
    assert [next_zone(world) for world in (chosen, replaced, expired)] == ["c", "b", "a"]


def test_a_roleset_that_is_a_pending_deletion_still_spreads_its_own_pods():
    world = running(doomed := spreading("g", 1))
    world.scale_in("chat", 1, "g")
    doomed.roles["w"].replicas = 3
    world.run(doomed)
    assert world.pods_by(ZONE) == {"a": 1, "b": 1, "c": 1}


def test_a_pending_deletions_namesake_counts():
    world = running(group := spreading("g", 3))
    world.remove(*world.scale_in("g", 1, by_zone(world, "g")[2:]))
    world.run(group)
    assert nodes_of(world.ask(spreading("h", 1))) == ["a0"]


def test_after_a_start_it_waits_briefly_for_the_groups_to_ask():
    world = running(*fleet("xy"))
    world.restart()
    asked = ScaleInRequest("chat", "ns", "chat", "RoleSet", (Candidates(1, ("x", "y")),))
    assert world.engine.cull(asked, 0) is None
    assert world.engine.cull(asked, TIMING.recovery) == ("x",)
