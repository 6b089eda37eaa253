"""A message names only places that the group could use, who holds them, and what would help."""

import pytest

from reconciler.api.placement import Spread
from tests.placement.builders import GPU, RACK, ZONE, RoleSet, fleet, group, node, racks, role, zones
from tests.placement.world import World


def two_pools():
    pools = {"r0": "a100", "r1": "a100", "r2": "h100", "r3": "h100"}
    return [node(f"{rack}n0", 8, rack, labels={"pool": pool}) for rack, pool in pools.items()]


def cpu_node(name, **labels):
    return node(name, 0) | {"metadata": {"name": name, "labels": {"pool": "cpu", **labels}}}


def routed(**options):
    return RoleSet("g", {"router": role(1, 0, nodeSelector={"pool": "cpu"}), "w": role(2, 8)}, **options)


def test_only_domains_of_the_groups_own_pool_are_named():
    world = World(two_pools())
    world.stranger("one", "r2n0", 8)
    world.stranger("two", "r3n0", 8)

    decision = world.ask(RoleSet("g", {"w": role(1, 8, nodeSelector={"pool": "h100"})}))

    assert decision.message == f"needs 8 {GPU} in one rack; the best, r2, has 0 free"
    assert [each.domain for each in world.engine.explain("g", 0).nearest] == ["r2", "r3"]


def test_the_advice_names_who_holds_the_capacity_and_how_much_is_missing():
    world = World(racks([8, 8]))
    world.run(group("theirs", 1, 8, service="batch"))
    world.stranger("notebook", "r0n1", 2)

    decision = world.ask(group("g", 2, 8))

    assert decision.advice == "the rest is held by StormService batch, pod notebook; free or add 10 there"


def test_of_another_namespace_only_its_name_is_given():
    world = World(racks([8]))
    world.stranger("secret", "r0n0", 8)
    world.change("secret", metadata={"namespace": "finance"})
    world.restart()

    assert world.ask(group("g", 1, 8)).advice == "the rest is held by namespace finance; free or add 8 there"


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("policy", [{}, {"colocation": None, "spread": (Spread(RACK, required=True),)}])
def test_a_router_on_nodes_without_a_rack_is_told_to_stand_apart(hold, policy):
    world = World([*racks([8, 8]), cpu_node("cpu")])

    world.run(routed(hold=hold, **policy))

    decision = world.decisions["g"]
    assert f"the nodes that role router selects (pool=cpu) lack the label {RACK}" in decision.message
    assert decision.advice.endswith("set colocate: false in roleOptions.router")
    assert world.created == []


def test_roles_whose_nodes_are_in_different_racks_are_named():
    decision = World([*racks([8, 8]), cpu_node("cpu", **{RACK: "r9"})]).ask(
        RoleSet(
            "g",
            {"router": role(1, 0, nodeSelector={"pool": "cpu"}), "w": role(2, 8, nodeSelector={RACK: "r0"})},
        )
    )

    assert decision.message.endswith("no rack has nodes for each of the roles router, w")
    assert decision.advice.endswith("set colocate: false in roleOptions.router")


@pytest.mark.parametrize("labels", [{}, {RACK: "r9", ZONE: "r9"}])
@pytest.mark.parametrize("pin", ["Node", "Domain"])
def test_an_exempt_role_runs_apart_and_is_not_the_groups_domain(labels, pin):
    world = World([*racks([8, 8]), cpu_node("cpu", **labels)])

    world.run(routed(exempt=("router",), pin=pin, spread=(Spread(ZONE, required=True),)))

    assert world.hosts("g") == ["cpu", "r0n0", "r0n1"]
    decision = world.decisions["g"]
    assert (decision.reason, decision.domains) == ("Planned", {RACK: ["r0"], ZONE: ["r0"]})


def test_a_group_is_held_whole_if_its_exempt_role_has_no_node():
    decision = World(racks([8, 8])).ask(routed(exempt=("router",)))

    assert (decision.pins, decision.reason) == ({}, "Held")
    assert decision.message.endswith("of role router")


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("third", [[0, 0], [4, 4]], ids=["no-gpus", "small-nodes"])
def test_a_zone_that_could_never_hold_the_group_does_not_count(hold, third):
    world = World(zones(a=[8, 8], b=[8, 8], c=third))

    world.run(*fleet("wxyz", gpus=8, hold=hold))

    assert world.groups_by(ZONE) == {"a": 2, "b": 2}


def test_such_a_zone_counts_if_the_policy_names_it():
    world = World(zones(a=[8, 8], b=[8, 8], c=[0]))

    world.run(*fleet("wxyz", Spread(ZONE, required=True, domains=("a", "b", "c")), gpus=8))

    assert world.groups_by(ZONE) == {"a": 1, "b": 1}
