"""What happens to a group that does not fit, and what it is told."""

import pytest

from reconciler.api.pins import Pin
from tests.placement.builders import GPU, RACK, ZONE, RoleSet, apart, group, node, racks, role, within
from tests.placement.world import TIMING, World


@pytest.mark.parametrize("policy", [None, within()], ids=["anywhere", "one-rack"])
def test_hold_serves_whole_groups_and_gives_the_others_no_pods(policy):
    world = World(racks([1, 1, 1, 1]))
    world.run(*(group(name, 2, 1, colocation=policy) for name in "abcd"))
    assert [len(world.hosts(name)) for name in "abcd"] == [2, 2, 0, 0]
    for name in "cd":
        decision = world.decisions[name]
        assert (decision.reason, decision.placed) == ("Held", False)
        assert decision.message.startswith(f"needs 2 {GPU}")
        assert decision.message.endswith("has 0 free")


def test_a_terminating_pod_holds_its_capacity_and_a_held_group_starts_when_it_goes():
    world = World(racks([8]))
    world.stranger("old", "r0n0", 8)
    world.terminate("old")
    assert world.ask(group("g", 1, 8)).reason == "Held"
    world.run()
    assert (world.decisions["g"].pins, world.decisions["g"].nominated.reason) == ({}, "Terminating")
    world.remove("old")
    assert world.engine.tick(world.now) == {"g"}
    assert world.ask(world.groups["g"]).pins == {"g-w-0": Pin("Node", "r0n0")}


def test_freed_capacity_goes_to_the_group_that_waited_not_to_the_shard_that_asks_first():
    world = World(racks([8]))
    world.stranger("old", "r0n0", 8)
    world.ask(group("waiting", 1, 8))
    world.now += 1
    world.remove("old")
    assert not world.ask(group("newcomer", 1, 8)).pins
    assert world.engine.tick(world.now) == {"waiting"}


def test_every_group_of_a_long_queue_is_retried():
    world = World()
    world.run(*(group(f"g{number}", 1, 1) for number in range(80)))
    world.put_node(node("n", 80) | {"status": {"allocatable": {GPU: 80, "cpu": 80, "pods": 80}}})
    world.wait(1)
    assert len(world.pods) == 80


def test_delegated_pods_appear_at_once_and_are_kept_until_nodes_arrive():
    world = World()
    world.run(group("g", 2, 4, colocation=within(ZONE), hold=False))
    decision = world.decisions["g"]
    assert (decision.reason, decision.placed) == ("Delegated", False)
    assert decision.message == f"needs 8 {GPU} in one zone; the cluster has no nodes"
    world.wait(2 * TIMING.terminating)
    world.put_node(node("n"))
    world.wait(1)
    assert world.created == [(0, "g-w-0", Pin("Delegated")), (0, "g-w-1", Pin("Delegated"))]
    assert world.hosts("g") == ["n", "n"]
    assert (world.decisions["g"].reason, world.decisions["g"].placed) == ("Delegated", True)


def test_pin_none_with_delegate_never_waits_and_with_hold_waits_for_a_fit():
    world = World(racks([8]))
    assert list(world.ask(group("a", 2, 8, pin="None", hold=False)).pins.values()) == [Pin("None")] * 2
    assert world.ask(group("b", 2, 8, pin="None")).pins == {}
    world.act(group("c", 1, 8, pin="None"))
    assert world.created == [(0, "c-w-0", Pin("None"))]
    assert world.ask(group("d", 1, 8, pin="None")).reason == "Held"


def test_a_group_that_has_been_ready_grows_by_whole_replicas():
    world = World(racks([8, 8, 8, 8, 8]))
    world.run(asked := RoleSet("g", {"w": role(1, 8, size=2)}))
    asked.roles["w"].replicas = 3
    decision = world.ask(asked)
    assert sorted(decision.pins) == ["g-w-1-0", "g-w-1-1"]
    assert (decision.reason, decision.message) == ("Held", f"needs 16 {GPU} in rack r0; it has 8 free")


def test_a_surge_pod_never_takes_capacity_from_a_desired_one():
    world = World(racks([8, 8, 8]))
    world.run(surging := group("a", 1, 8), growing := group("b", 1, 8))
    surging.roles["w"].surge, growing.roles["w"].replicas = 1, 2
    assert list(world.ask(surging, growing).pins) == ["b-w-1"]
    assert not world.decisions["a"].pins


@pytest.mark.parametrize(("hold", "reason"), [(True, "Held"), (False, "Delegated")])
def test_a_surge_on_a_full_cluster_names_the_missing_capacity(hold, reason):
    world = World(racks([8, 8]))
    world.run(old := group("old", 2, 8, hold=hold))
    serving = dict(world.pods)
    old.roles["w"].surge = 1
    world.run(old, group("new", 2, 8, hold=hold))
    world.wait(2 * TIMING.unbound)
    assert serving.items() <= world.pods.items()
    assert {name: (each.reason, each.placed, each.message) for name, each in world.decisions.items()} == {
        "old": (reason, False, f"needs 8 {GPU} in rack r0; it has 0 free"),
        "new": (reason, False, f"needs 16 {GPU} in one rack; the best, r0, has 0 free"),
    }
    delegated = [pin for _, name, pin in world.created if name == "old-w-2"]
    assert delegated == ([] if hold else [Pin("Delegated", labels=((RACK, "r0"),))])


@pytest.mark.parametrize(
    ("asked", "want"),
    [
        (group("g", 3, 6), f"needs 18 {GPU} in one rack; the best, r1, has 12 free"),
        (group("g", 3, 8, colocation=None), f"needs 24 {GPU}; the cluster has 20 free"),
        (group("g", 3, 8, colocation=within(required=False)), f"needs 24 {GPU}; the cluster has 20 free"),
        (
            group("g", 3, 4),
            f"needs room for 3 pods of role w (1 cpu, 4 {GPU} each) in one rack; "
            "the best, r0, has room for 2",
        ),
        (
            group("g", 1, 1, colocation=within("x.io/row")),
            f"needs 1 {GPU} in one row; no node has the label x.io/row",
        ),
        (
            RoleSet("g", {"w": role(1, 1, nodeSelector={"gpu": "h100"})}),
            f"needs 1 {GPU} in one rack; "
            "no node matches the node selector, node affinity or volumes of role w",
        ),
        (
            RoleSet("g", {"w": role(3, 1, affinity=apart("w", required=True))}),
            f"needs 3 {GPU} in one rack; anti-affinity or host ports need more nodes than have room",
        ),
    ],
)
def test_message(asked, want):
    assert World(racks([8], [6, 6])).ask(asked).message == want


def test_the_message_accounts_for_capacity_that_looks_free():
    world = World(racks([8, 8]))
    world.taint("r0n0")
    assert world.ask(group("g", 2, 8)).message == (
        f"needs 16 {GPU} in one rack; the best, r0, has 8 free, not counting nodes ruled out by taints"
    )


def test_the_message_does_not_follow_every_change_of_free_capacity():
    world = World(racks([8]))
    first = world.ask(group("g", 3, 4))
    world.stranger("other", "r0n0", 1)
    assert world.engine.tick(1) == set()
    assert world.ask(world.groups["g"]) == first
    world.wait(TIMING.message)
    assert world.decisions["g"].message == f"needs 12 {GPU} in one rack; the best, r0, has 7 free"
