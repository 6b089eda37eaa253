"""Whole groups over domains, and groups that a volume ties down."""

import pytest

from reconciler.api.placement import Spread
from tests.placement.builders import RACK, ZONE, RoleSet, constraint, fleet, node, racks, role, within, zones
from tests.placement.world import TIMING, World

CLAIM = [{"persistentVolumeClaim": {"claimName": "weights"}}]


def test_groups_that_would_share_a_rack_get_one_each():
    world = World(racks(*[[8, 8]] * 4))
    world.run(*fleet("wxyz", Spread(RACK, required=True), pods=4, colocation=within(RACK)))
    assert world.pods_by(RACK) == {"r0": 4, "r1": 4, "r2": 4, "r3": 4}
    assert world.groups_by(RACK).total() == 4


def test_a_group_keeps_to_one_rack_while_groups_spread_over_zones():
    world = World(zones(a=[8, 4], b=[8, 4]))
    world.run(*fleet("wxyz", pods=4, colocation=within(RACK)))
    assert world.groups_by(RACK) == {"a0": 1, "a1": 1, "b0": 1, "b1": 1}
    assert world.decisions["w"].domains == {RACK: ["a1"], ZONE: ["a"]}
    assert world.decisions["w"].message == "placed in rack a1 and in zone a"


def test_several_keys_hold_at_once():
    world = World(zones(a=[8, 8], b=[8, 8]))
    world.run(*fleet("wxyz", Spread(ZONE, required=True), Spread(RACK, required=True), pods=2))
    assert world.groups_by(RACK) == {"a0": 1, "a1": 1, "b0": 1, "b1": 1}


@pytest.mark.parametrize(("named", "each"), [((), 3), (("a", "b", "c"), 2)], ids=["default", "named"])
def test_a_cordoned_zone_sets_the_minimum_only_if_it_is_named(named, each):
    world, groups = World(zones(a=[8], b=[8], c=[8])), fleet("tuvwxyz", Spread(ZONE, 1, True, named))
    world.run(*groups[:3])
    world.taint("c0")
    world.run(*groups[3:])
    assert world.groups_by(ZONE) == {"a": each, "b": each, "c": 1}


def test_required_holds_a_group_and_places_it_when_a_sibling_goes():
    world = World(zones(a=[8], b=[1]))
    world.run(*fleet("wxyz"))
    assert world.decisions["z"].message == (
        "needs 1 nvidia.com/gpu in zone b; it has 0 free; spreadPolicy allows only zone b (maxSkew 1)"
    )
    world.release("y")
    world.run()
    assert world.hosts("z") == ["a0"]


def test_delegated_groups_require_one_zone_each_and_count_there_after_a_restart():
    world = World(zones(a=[1], b=[1]))
    groups = fleet("uvwxyz", Spread(ZONE, 1, True, ("a", "b", "c")), hold=False)
    world.run(*groups[:4])
    world.restart()
    world.run(*groups)
    required = sorted(pin.labels for _, _, pin in world.created if pin.kind == "Delegated")
    assert required == [((ZONE, zone),) for zone in "abcc"]
    world.put_node(node("c0", 8, "c0", "c"))
    world.run()
    assert world.groups_by(ZONE) == {"a": 1, "b": 1, "c": 2}


def test_preferred_goes_beyond_max_skew_and_says_so_while_it_is():
    world = World(zones(a=[8], b=[1]))
    world.stranger("other", "b0", 1)
    world.run(*fleet("xy", Spread(ZONE)))
    assert (world.decisions["y"].reason, world.decisions["y"].message) == (
        "Planned",
        "placed in zone a; beyond maxSkew 1 of spreadPolicy: "
        "zone a has 2 groups of the service, and zone b has 0",
    )
    world.delete("x")
    world.wait(TIMING.message + 1)
    assert world.decisions["y"].message == "placed in zone a"


@pytest.mark.parametrize(("required", "reason"), [(True, "Held"), (False, "Split")])
def test_only_preferred_lets_a_group_straddle_zones(required, reason):
    world = World(zones(a=[2], b=[2], c=[1]))
    decision = world.ask(*fleet("g", Spread(ZONE, required=required), pods=4))
    assert (decision.reason, decision.domains) == (reason, {} if required else {ZONE: ["a", "b"]})


def test_a_group_grows_and_heals_in_its_own_zone():
    world, groups = World(zones(a=[8], b=[8], c=[8])), fleet("xy")
    world.run(*groups)
    groups[1].cohort = "next"
    world.remove("y-w-0")
    world.run(groups[1])
    groups[1].roles["w"].replicas = 3
    world.run(groups[1])
    assert world.hosts("y") == ["b0"] * 3


def test_a_service_in_one_zone_spreads_over_that_zones_racks():
    world = World(zones(a=[2, 2], b=[8, 8]))
    policy = within(ZONE, "StormService")
    world.run(*fleet("wxyz", Spread(RACK, required=True), colocation=policy, service_replicas=4))
    assert world.groups_by(RACK) == {"b0": 2, "b1": 2}


def test_a_service_in_one_rack_cannot_spread_over_zones_and_is_told_both():
    world = World(zones(a=[8], b=[8]))
    world.run(*fleet("xy", colocation=within(RACK, "StormService"), hold=False))
    assert world.decisions["y"].reason == "Held"
    assert world.decisions["y"].message.startswith(
        "topologyPolicy (scope StormService) keeps the service in rack a0, "
        "but spreadPolicy allows only zone b (maxSkew 1)"
    )


@pytest.mark.parametrize(("required", "reason"), [(True, "Held"), (False, "Planned")])
def test_a_key_that_no_node_has_is_named_with_similar_ones(required, reason):
    decision = World(zones(a=[8])).ask(*fleet("g", Spread("example.com/rakc", required=required), hold=False))
    assert decision.reason == reason
    assert f"no node has the label example.com/rakc (similar: {RACK})" in decision.message


@pytest.mark.parametrize(
    ("options", "constraints"),
    [
        pytest.param({"colocation": within(ZONE)}, [], id="colocated"),
        pytest.param({"colocation": None, "spread": (Spread(ZONE, required=True),)}, [], id="spread"),
        pytest.param({"colocation": within(ZONE)}, [constraint()], id="constraint"),
    ],
)
def test_a_group_and_its_replacement_pods_go_where_the_volume_is(options, constraints):
    world = World(zones(a=[8], b=[8], c=[8]))
    world.bind_claim("weights", ZONE, "b")
    world.run(*fleet("x", Spread(ZONE, 1, True, ("b",))))
    roles = {"w": role(1, 1, volumes=CLAIM, topologySpreadConstraints=constraints), "other": role(1, 1)}
    world.run(disk := RoleSet("g", roles, **options))
    assert world.hosts("g") == ["b0", "b0"]
    world.remove("g-w-0", "g-other-0")
    world.now += 2 * TIMING.spare
    world.run(disk)
    assert world.hosts("g") == ["b0", "b0"]
    assert ("its volume keeps it there" in world.decisions["g"].message) == ("spread" in options)


@pytest.mark.parametrize("options", [{"colocation": within(ZONE)}, {"spread": (Spread(ZONE, 1, True),)}])
def test_a_delegated_group_requires_its_volumes_zone(options):
    world = World(zones(a=[8], b=[0]))
    world.bind_claim("weights", ZONE, "b")
    roles = {"w": role(1, 1, volumes=CLAIM), "other": role(1, 0)}
    decision = world.ask(RoleSet("g", roles, hold=False, **({"colocation": None} | options)))
    assert [(pin.kind, pin.labels) for pin in decision.pins.values()] == [("Delegated", ((ZONE, "b"),))] * 2
