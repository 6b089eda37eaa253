"""Each replica in one inner domain, inside its group's domain."""

import pytest

from reconciler.api.placement import Nesting
from tests.placement.builders import HOST, RACK, RoleSet, racks, role, within
from tests.placement.world import World


def nested(replicas: int, size: int, required: bool = True, key: str = HOST, **options) -> RoleSet:
    pods = role(replicas, 1, size)
    pods.nesting = Nesting(key, required)
    return RoleSet("g", {"w": pods}, **options)


def hosts_by_replica(world: World) -> list[list[str]]:
    found: dict[str, set[str]] = {}
    for pod in world.pods.values():
        found.setdefault(pod.name.rpartition("-")[0], set()).add(pod.node)
    return sorted(map(sorted, found.values()))


@pytest.mark.parametrize("required", [True, False])
def test_a_tighter_rack_is_passed_over_if_a_replica_would_straddle_its_hosts(required):
    world = World(racks([3, 5], [4, 3, 6]))
    world.run(nested(2, 4, required))
    assert hosts_by_replica(world) == [["r1n0"], ["r1n2"]]
    assert world.decisions["g"].reason == "Planned"


def test_a_domain_pin_carries_both_labels():
    decision = World(racks([1, 2])).ask(nested(1, 2, pin="Domain"))
    assert [pin.labels for pin in decision.pins.values()] == [((RACK, "r0"), (HOST, "r0n1"))] * 2


def test_preferred_uses_as_few_inner_domains_as_it_can():
    world = World(racks([1, 1, 3, 2]))
    world.run(nested(1, 5, required=False))
    assert hosts_by_replica(world) == [["r0n2", "r0n3"]]
    assert (world.decisions["g"].reason, world.decisions["g"].message) == (
        "Split",
        "a replica of role w does not fit in one host; placed in rack r0",
    )


def test_a_preferred_group_splits_before_a_replica_does():
    world = World(racks([4, 2, 2], [4]))
    world.run(nested(2, 4, required=False, colocation=within(required=False)))
    assert hosts_by_replica(world) == [["r0n0"], ["r1n0"]]


def test_a_lost_member_rejoins_its_replica_or_is_delegated_to_its_domain():
    world, group = World(racks([2, 1, 1])), nested(1, 2, hold=False)
    world.run(group)
    world.remove("g-w-0-1")
    world.restart()
    assert world.ask(group).pins["g-w-0-1"].node == "r0n0"
    world.stranger("other", "r0n0", 1)
    pin = world.ask(group).pins["g-w-0-1"]
    assert (pin.kind, pin.labels) == ("Delegated", ((RACK, "r0"), (HOST, "r0n0")))


@pytest.mark.parametrize(("colocation", "reason"), [(within(), "Held"), (None, "Delegated")])
def test_two_required_terms_are_not_left_to_the_scheduler(colocation, reason):
    decision = World(racks([3, 3])).ask(nested(1, 4, hold=False, colocation=colocation))
    assert decision.reason == reason
    assert "4 pods of role w (1 cpu, 1 nvidia.com/gpu each) in one host; the best, r0n0" in decision.message
    assert ("not delegated" in decision.message) == (reason == "Held")


@pytest.mark.parametrize("required", [True, False])
def test_a_key_that_no_node_has_is_named_with_similar_ones(required):
    decision = World(racks([8])).ask(nested(1, 2, required, "hostname"))
    assert decision.placed != required
    assert decision.message.endswith(f"no node has the label hostname (similar: {HOST})")
