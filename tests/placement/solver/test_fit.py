"""Where a new group goes."""

import pytest
from msgspec.json import encode

from reconciler.api.cluster_views import (
    decode_claim,
    decode_priority_class,
    decode_runtime_class,
    decode_volume,
)
from reconciler.api.pins import Pin
from tests.placement.builders import (
    GPU,
    HOST,
    PREFERRED,
    RACK,
    ZONE,
    RoleSet,
    apart,
    group,
    node,
    racks,
    role,
    within,
)
from tests.placement.world import World, nodes_of

KARPENTER = {"karpenter.sh/nodepool": "gpus"}


def test_two_roles_on_one_host_skip_the_host_that_fits_only_one():
    world = World([node("small", 4), node("large", 8)])
    world.run(RoleSet("g", {"prefill": role(1, 4), "decode": role(1, 4)}, within(HOST)))
    assert world.hosts("g") == ["large", "large"]
    decision = world.decisions["g"]
    assert (decision.reason, decision.placed, decision.domains) == ("Planned", True, {HOST: ["large"]})


@pytest.mark.parametrize(
    ("layout", "roles", "want"),
    [
        pytest.param([[8, 8], [8]], [(2, 4)], ["r1n0", "r1n0"], id="tightest-domain"),
        pytest.param([[8, 4]], [(1, 4)], ["r0n1"], id="tightest-node"),
        pytest.param([[6, 6], [8, 8]], [(3, 4)], ["r1n0", "r1n0", "r1n1"], id="free-but-in-pieces"),
        pytest.param([[8, 8]], [(2, 1), (1, 8)], ["r0n0", "r0n1", "r0n1"], id="largest-pod-first"),
        pytest.param([[7, 7]], [(2, 3), (4, 2)], ["r0n0"] * 3 + ["r0n1"] * 3, id="only-interleaving-fits"),
        pytest.param([[8, 0]], [(1, 4), (1, 0)], ["r0n0", "r0n1"], id="cpu-pod-keeps-off-gpus"),
        pytest.param([[0, 0, 0]], [(3, 0)], ["r0n0", "r0n1", "r0n2"], id="cpu-pods-spread"),
    ],
)
def test_packing(layout, roles, want):
    asked = RoleSet("g", {f"role{number}": role(*each) for number, each in enumerate(roles)})
    assert nodes_of(World(racks(*layout)).ask(asked)) == want


@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize("required", [False, True])
def test_anti_affinity_puts_one_router_on_each_host(required, gpus):
    world = World(racks([8, 8, 8]))
    routers = role(3, gpus, affinity=apart("router", required))
    world.run(RoleSet("g", {"router": routers, "decode": role(1, 4)}))
    assert {world.pods[f"g-router-{index}"].node for index in range(3)} == {"r0n0", "r0n1", "r0n2"}


def test_preferred_anti_affinity_outweighs_the_tightest_domain():
    asked = RoleSet("g", {"w": role(2, 1, affinity=apart("w"))})
    assert nodes_of(World(racks([2], [8, 8])).ask(asked)) == ["r1n0", "r1n1"]


def test_another_pods_anti_affinity_is_respected():
    world = World(racks([4, 8]))
    world.stranger("loner", "r0n0", 0, affinity=apart("w", required=True))
    assert nodes_of(world.ask(group("g", 1, 4))) == ["r0n1"]


LIKES_R1 = {
    "weight": 1,
    "preference": {"matchExpressions": [{"key": RACK, "operator": "In", "values": ["r1"]}]},
}


@pytest.mark.parametrize(
    ("taint", "fields", "want"),
    [
        pytest.param(None, {"nodeSelector": {RACK: "r1"}}, "r1n0", id="selector"),
        pytest.param(None, {"affinity": {"nodeAffinity": {PREFERRED: [LIKES_R1]}}}, "r1n0", id="preference"),
        pytest.param("NoSchedule", {}, "r1n0", id="taint"),
        pytest.param("PreferNoSchedule", {}, "r1n0", id="soft-taint"),
        pytest.param("NoSchedule", {"tolerations": [{"operator": "Exists"}]}, "r0n0", id="tolerated"),
    ],
)
def test_node_rules_come_before_tightness(taint, fields, want):
    world = World(racks([4], [8]))
    if taint:
        world.taint("r0n0", taint)
    assert nodes_of(world.ask(RoleSet("g", {"w": role(1, 4, **fields)}))) == [want]


def test_pods_with_one_host_port_get_a_node_each():
    containers = [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    world = World(racks([8, 8, 8]))
    world.stranger("proxy", "r0n0", 0, containers=containers)
    assert nodes_of(world.ask(RoleSet("g", {"w": role(2, 0, containers=containers)}))) == ["r0n1", "r0n2"]


def test_a_bound_claim_takes_the_group_to_its_volume():
    world = World(racks([4], [8]))
    asked = RoleSet("g", {"w": role(1, 4, volumes=[{"persistentVolumeClaim": {"claimName": "weights"}}])})
    assert world.ask(asked).pins["g-w-0"].kind == "Domain"
    world.release("g")
    claim = {"metadata": {"name": "weights", "namespace": "ns"}, "spec": {"volumeName": "disk"}}
    reach = {"required": {"nodeSelectorTerms": [LIKES_R1["preference"]]}}
    volume = {"metadata": {"name": "disk"}, "spec": {"nodeAffinity": reach}}
    world.engine.observe(None, decode_claim(encode(claim | {"status": {"phase": "Bound"}})), 0)
    world.engine.observe(None, decode_volume(encode(volume)), 0)
    assert world.ask(asked).pins == {"g-w-0": Pin("Node", "r1n0")}


def test_a_runtime_class_adds_its_overhead():
    world = World(racks([8]))
    runtime = {"metadata": {"name": "vm"}, "overhead": {"podFixed": {"cpu": "64"}}}
    world.engine.observe(None, decode_runtime_class(encode(runtime)), 0)
    decision = world.ask(RoleSet("g", {"w": role(1, 1, runtimeClassName="vm")}))
    assert decision.message == "needs 65 cpu in one rack; the best, r0, has 64 free"


def test_a_batch_is_solved_by_priority_and_then_largest_first():
    world = World(racks([8]))
    world.ask(group("a-small", 1, 2), group("b-large", 1, 8))
    assert [name for name, each in world.decisions.items() if each.pins] == ["b-large"]

    world = World(racks([8]))
    world.engine.observe(None, decode_priority_class(encode({"metadata": {"name": "high"}, "value": 9})), 0)
    world.ask(group("large", 1, 8), RoleSet("urgent", {"w": role(1, 2, priorityClassName="high")}))
    assert [name for name, each in world.decisions.items() if each.pins] == ["urgent"]


def test_ties_go_away_from_sibling_groups():
    world = World(racks([8], [8]))
    world.run(group("first", 1, 4))
    world.stranger("other", "r1n0", 4)
    assert nodes_of(world.ask(group("second", 1, 2))) == ["r1n0"]


@pytest.mark.parametrize(
    ("mode", "labels", "fields", "want"),
    [
        ("Auto", {}, {}, Pin("Node", "n")),
        ("Auto", KARPENTER, {}, Pin("Domain", "n", ((RACK, "r0"),))),
        ("Node", KARPENTER, {}, Pin("Node", "n")),
        ("Domain", {}, {}, Pin("Domain", "n", ((RACK, "r0"),))),
        ("None", {}, {}, Pin("None")),
        ("Node", {}, {"schedulerName": "volcano"}, Pin("Domain", "n", ((RACK, "r0"),))),
    ],
)
def test_kind_of_pin(mode, labels, fields, want):
    world = World([node("n", labels=labels)])
    assert world.ask(RoleSet("g", {"w": role(1, 1, **fields)}, pin=mode)).pins == {"g-w-0": want}


def test_the_message_says_why_a_role_has_no_node_pin():
    decision = World(racks([8])).ask(RoleSet("g", {"w": role(1, 1, resourceClaims=[{"name": "gpu"}])}))
    assert (
        decision.message == "placed in rack r0; role w is not pinned to nodes because it has resource claims"
    )


def test_preferred_splits_over_as_few_domains_as_it_can():
    world = World(racks([8], [8, 8], [8], [8, 8]))
    world.run(group("g", 4, 8, colocation=within(required=False)))
    decision = world.decisions["g"]
    assert (decision.reason, decision.placed, decision.domains) == ("Split", True, {RACK: ["r1", "r3"]})
    assert decision.message == "does not fit in one rack; placed in rack r1, r3"


def test_role_scope_gives_each_role_one_zone_with_capacity_for_every_group():
    world = World(racks([8], [8, 8, 8], [6]))
    for number in range(3):
        roles = {"prefill": role(1, 2), "decode": role(1, 8)}
        world.ask(RoleSet(f"g{number}", roles, within(ZONE, "Role"), service_replicas=3))
        assert not world.ask(group("rival", 2, 8, service="other")).pins
    world.run(*world.groups.values())
    for name, zone in (("decode", "r1"), ("prefill", "r2")):
        assert {world.pods[f"g{number}-{name}-0"].node[:2] for number in range(3)} == {zone}


def test_capacity_kept_for_siblings_that_never_ask_expires():
    world = World(racks([8, 8]))
    world.run(group("g", 1, 8, colocation=within(scope="StormService"), service_replicas=2))
    world.run(group("rival", 1, 8, service="other"))
    assert world.hosts("rival") == []
    world.wait(61)
    assert world.hosts("rival") == ["r0n1"]


def test_a_service_that_fits_nowhere_whole_is_told_its_whole_demand():
    asked = group("g", 1, 8, colocation=within(scope="StormService"), service_replicas=3)
    decision = World(racks([8, 8], [8])).ask(asked)
    assert decision.message == f"needs 24 {GPU} in one rack; the best, r0, has 16 free"


def test_a_terminating_sibling_anchors_a_service_wide_scope():
    world = World(racks([8, 8], [8, 8, 8]))
    policy = within(scope="StormService")
    world.run(group("old", 1, 8, colocation=policy))
    world.terminate("old-w-0")
    world.release("old")
    world.put_node(node("tighter", 4, rack="r9"))
    world.run(group("new", 1, 4, colocation=policy))
    assert world.hosts("new") == ["r0n1"]


def test_a_roleset_without_a_service_is_its_own():
    world = World(racks([8], [8]))
    policy = within(scope="StormService")
    world.run(*(group(name, 2, 4, colocation=policy, service="") for name in "ab"))
    assert (world.hosts("a"), world.hosts("b")) == (["r0n0"] * 2, ["r1n0"] * 2)
