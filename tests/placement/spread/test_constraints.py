"""Topology spread constraints on single pods."""

from collections import Counter

import pytest

from reconciler.api import keys
from reconciler.api.pins import Pin
from tests.placement.builders import (
    HOST,
    RACK,
    ZONE,
    RoleSet,
    constraint,
    node,
    role,
    spreading,
    within,
    zones,
)
from tests.placement.world import World, nodes_of

OURS = {keys.SERVICE_NAME: "chat", keys.ROLE_NAME: "w"}


def three_zones() -> World:
    return World(zones(a=[8, 8], b=[8, 8], c=[8, 8]))


def zones_of(decision) -> str:
    return "".join(name[0] for name in nodes_of(decision))


@pytest.mark.parametrize("hard", [True, False])
def test_a_batch_of_groups_comes_out_even_and_so_does_each(hard):
    world = three_zones()
    world.ask(*(spreading(name, 4, constraint(hard=hard)) for name in "xyz"))
    found = [zones_of(decision) for decision in world.decisions.values()]
    assert Counter("".join(found)) == {"a": 4, "b": 4, "c": 4}
    assert all(set(each) == set("abc") for each in found)
    assert {pin.kind for pin in world.decisions["x"].pins.values()} == {"Node"}


def test_any_key_works():
    arch = "kubernetes.io/arch"
    world = World(node(f"n{n}", labels={arch: kind}) for n, kind in enumerate(["amd64", "amd64", "arm64"]))
    world.run(spreading("g", 2, constraint(arch)))
    assert world.pods_by(arch) == {"amd64": 1, "arm64": 1}


def test_a_hard_constraint_holds_pods_until_the_emptiest_domain_has_capacity():
    world = World(zones(a=[8], b=[8], c=[1]))
    world.run(spreading("g", 6))
    assert world.decisions["g"].message == (
        "needs 6 nvidia.com/gpu; role w would exceed maxSkew 1 by zone: "
        "the emptiest, c, has 1 matching pod and cannot take the next"
    )
    world.stranger("other", "c0", 0, OURS)
    world.run()
    assert world.pods_by(ZONE) == {"a": 3, "b": 2, "c": 2}


def test_a_soft_constraint_gives_way_and_uses_unlabelled_nodes_last():
    bare = node("bare")
    del bare["metadata"]["labels"][ZONE]
    world = World([*zones(a=[3], b=[1]), bare])
    assert nodes_of(world.ask(spreading("g", 5, constraint(hard=False)))) == ["a0"] * 3 + ["b0", "bare"]


def test_other_owners_pods_count_until_they_terminate():
    world = three_zones()
    for name, host in (("p", "a0"), ("q", "b0"), ("r", "c0")):
        world.stranger(name, host, 0, OURS)
    world.terminate("q")
    assert zones_of(world.ask(spreading("g", 1))) == "b"


def test_several_constraints_hold_at_once():
    world = three_zones()
    assert nodes_of(world.ask(spreading("g", 6, constraint(), constraint(HOST)))) == sorted(world.nodes)


def test_roles_that_share_a_constraint_take_turns():
    shared = [constraint(labelSelector={"matchLabels": {keys.SERVICE_NAME: "chat"}})]
    world = World(zones(a=[12], b=[3]))
    roles = {name: role(3, n, topologySpreadConstraints=shared) for name, n in (("big", 4), ("small", 1))}
    assert zones_of(world.ask(RoleSet("g", roles, colocation=None))) == "aaabbb"


def test_too_few_domains_cap_each_at_max_skew():
    world = World(zones(a=[8], b=[8]))
    assert zones_of(world.ask(spreading("g", 2, constraint(minDomains=3)))) == "ab"
    assert world.ask(spreading("h", 1, constraint(minDomains=3))).message.endswith(
        "it has 2 domains, and minDomains is 3"
    )


def test_colocated_groups_take_the_rack_in_the_emptiest_zone():
    world, groups = three_zones(), [spreading(name, 2, constraint(hard=False)) for name in "xyz"]
    for each in groups:
        each.colocation = within(RACK)
    world.run(*groups)
    assert world.groups_by(ZONE) == {"a": 1, "b": 1, "c": 1}


def outgoing_in_a(**fields: object) -> tuple[World, RoleSet]:
    """Zone a has two pods of the old template, and zone b one of the new and no capacity."""
    world, rolling = World(zones(a=[8], b=[0])), spreading("g", 1, constraint(**fields))
    for name, host, revision in (("p", "a0", "old"), ("q", "a0", "old"), ("r", "b0", "new")):
        world.stranger(name, host, 0, OURS | {keys.TEMPLATE_HASH: revision})
    rolling.roles["w"].revision = "new"
    return world, rolling


def test_outgoing_pods_do_not_count_under_a_node_pin():
    world, rolling = outgoing_in_a()
    assert zones_of(world.ask(rolling)) == "a"


def test_outgoing_pods_count_where_the_scheduler_counts_them():
    world, rolling = outgoing_in_a(nodeAffinityPolicy="Ignore")
    assert "kube-scheduler would hold role w to maxSkew 1 by zone" in world.ask(rolling).message


def test_an_adopted_pods_hash_is_read_from_its_annotation():
    world, rolling = outgoing_in_a()
    for name in "pq":
        world.change(name, metadata={"annotations": {keys.ADOPTED_HASH: "new"}})
    assert world.ask(rolling).reason == "Held"


def test_a_domain_pin_carries_the_zone_unless_that_would_break_min_domains():
    plain = three_zones().ask(spreading("g", 1, constraint(), constraint(HOST), pin="Domain"))
    assert list(plain.pins.values()) == [Pin("Domain", "a0", ((ZONE, "a"),))]
    counted = three_zones().ask(spreading("g", 6, constraint(minDomains=3), pin="Domain"))
    assert [pin.labels for pin in counted.pins.values()] == [()] * 6


@pytest.mark.parametrize("order", [range(7), range(6, -1, -1)], ids=["upward", "downward"])
def test_every_prefix_of_an_indexed_role_is_even_through_a_rollout(order):
    world, indexed = three_zones(), spreading("g", 7)
    pods = indexed.roles["w"]
    pods.indexed, pods.revision = True, "1"
    world.run(indexed)
    pods.revision, pods.numbers = "2", []
    for index in order:
        world.remove(f"g-w1-{index}")
        pods.numbers.append(index)
        world.run(indexed)
        found = [pod.node[0] for pod in sorted(world.pods.values(), key=lambda pod: pod.name[-1])]
        assert [len(set(found[start : start + 3])) for start in (0, 3, 6)] == [3, 3, 1]


def test_indexed_roles_of_several_rolesets_are_staggered():
    world, groups = three_zones(), [spreading(name, 3) for name in "xyz"]
    for each in groups:
        each.roles["w"].indexed = True
    world.run(*groups)
    for index in range(3):
        assert {world.pods[f"{name}-w-{index}"].node[0] for name in "xyz"} == set("abc")


@pytest.mark.parametrize(("hard", "reason"), [(True, "Held"), (False, "Planned")])
def test_a_key_that_no_node_has_is_named_with_similar_ones(hard, reason):
    decision = three_zones().ask(spreading("g", 1, constraint("zone", hard)))
    assert decision.reason == reason
    assert decision.message.endswith(f"no node has the label zone (similar: {ZONE})")
