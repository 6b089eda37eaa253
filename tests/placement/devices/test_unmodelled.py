"""Claims that cannot be counted, and claims of what does not exist."""

import re

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import Spread
from tests.placement.builders import GPU, ZONE, RoleSet, group, racks, role
from tests.placement.devices.clusters import EIGHT, claiming, cluster
from tests.placement.world import TIMING, World, nodes_of
from tests.support.devices import (
    ATTRIBUTES,
    DRIVER,
    claims,
    device,
    device_class,
    exactly,
    resource_slice,
    template,
)

TAINTED = {"taints": [{"key": "broken", "effect": "NoSchedule"}]}
_SPECIAL = exactly(1, f"has({ATTRIBUTES}.special)")
_LIST = {"firstAvailable": [{"name": "a", "deviceClassName": DRIVER}]}
_ANYWHERE = resource_slice("pool", [device("far", type="gpu", special=True)])
_ANYWHERE["spec"] |= {"nodeName": "", "allNodes": True}


def special(count=1, **fields):
    devices = [device(f"d{number}", type="gpu", special=True) | fields for number in range(count)]
    return resource_slice("r1n0", devices, name="special")


UNMODELLED = {
    "constraints between devices": [template("t", exactly(2), constraints=[{"matchAttribute": "a.b/c"}])],
    "a prioritised list of devices": [template("t", _LIST)],
    "a claim for admin access": [template("t", exactly(1, adminAccess=True))],
    "a claim that tolerates tainted devices": [
        template("t", exactly(1, tolerations=[{"operator": "Exists"}]))
    ],
    f"a selector for class {DRIVER} that fails (": [template("t", exactly(1, f"{ATTRIBUTES}.absent == 1"))],
    "a claim for partitionable devices": [
        template("t", _SPECIAL),
        special(2, consumesCounters=[{"counterSet": "s"}]),
    ],
    "a claim for devices that can be allocated several times": [
        template("t", _SPECIAL),
        special(allowMultipleAllocations=True),
    ],
    "a claim for devices that are not one node's own": [template("t", _SPECIAL), _ANYWHERE],
    "a shared claim, ours": [],
}


def unmodelled(reason, **options):
    world = cluster([EIGHT], [EIGHT])
    world.put(*UNMODELLED[reason])
    wanted = claims("t") if UNMODELLED[reason] else [{"name": "c", "resourceClaimName": "ours"}]
    return world, RoleSet("g", {"w": role(2, 0, resourceClaims=wanted), "router": role(1, 0)}, **options)


@pytest.mark.parametrize("pin", ["Auto", "Node", "Domain"])
@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("reason", UNMODELLED)
def test_such_a_group_gets_the_pods_that_pin_none_would_and_is_told_why(reason, hold, pin):
    world, ours = unmodelled(reason, hold=hold, pin=pin)
    decision = world.ask(ours)
    assert [each.kind for each in decision.pins.values()] == ["None"] * 3
    assert f"has {reason}" in decision.message
    assert "pin is None" not in decision.message


def test_a_spread_policy_still_gets_its_domain_as_under_pin_none():
    world, ours = unmodelled("constraints between devices", spread=(Spread(ZONE, required=True),))
    assert {(each.kind, ZONE in dict(each.labels)) for each in world.ask(ours).pins.values()} == {
        ("Domain", True)
    }


def test_the_counts_of_a_claim_with_constraints_are_still_needed():
    world, ours = unmodelled("constraints between devices")
    ours.roles["w"].replicas = 5
    assert world.ask(ours).message == f"needs 10 {DRIVER} in one rack; the best, r0, has 8 free"


def test_a_role_that_stands_apart_costs_the_others_no_pins():
    world, ours = unmodelled("a shared claim, ours", exempt=("w",))
    pins = world.ask(ours).pins
    assert (pins["g-router-0"].kind, pins["g-w-0"].labels) == ("Node", ())


def test_pins_follow_the_template_without_a_new_request():
    world, ours = unmodelled("constraints between devices")
    world.ask(ours)
    world.put(template("t", exactly(2)))
    assert world.engine.tick(0) == {"g"}
    assert {each.kind for each in world.engine.state.groups["ns", "g"].decision.pins.values()} == {"Node"}


def test_partitions_that_serve_an_extended_resource_get_no_pins_and_no_more_pods_than_there_are():
    world = cluster([[]], [[]], extended=GPU)
    world.put(special(consumesCounters=[{"counterSet": "s"}]))
    assert [each.kind for each in world.ask(group("g", 1, 1)).pins.values()] == ["None"]
    assert not world.ask(group("more", 1, 1)).placed


@pytest.mark.parametrize(
    "odd",
    [
        [special(consumesCounters=[{"counterSet": "s"}])],
        [special(allowMultipleAllocations=True)],
        [_ANYWHERE],
        [special(attributes={})],
    ],
    ids=["partitionable", "shared", "not local", "failing"],
)
def test_such_devices_cost_a_device_plugins_users_nothing(odd):
    world = cluster([8], [[]], extended=GPU)
    world.put(*odd)
    assert [(each.kind, each.node) for each in world.ask(group("g", 1, 8)).pins.values()] == [
        ("Node", "r0n0")
    ]
    assert not world.ask(group("more", 1, 1)).placed


@pytest.mark.parametrize(
    "reason", [each for each in UNMODELLED if re.search("list|fails|constraints|partition", each)]
)
def test_the_domain_of_a_spread_policy_is_one_that_may_have_the_devices(reason):
    world = cluster([[]], [EIGHT], [[]])
    world.put(*UNMODELLED[reason])
    decision = world.ask(claiming("g", 1, "t", spread=(Spread(ZONE),), colocation=None))
    assert [each.labels for each in decision.pins.values()] == [((ZONE, "r1"),)]


@pytest.mark.parametrize(
    "odd",
    [[device(f"d{n}", type="gpu") for n in range(25)], [device("d", type="gpu") | TAINTED]],
    ids=["33", "tainted"],
)
def test_all_keeps_off_a_node_on_which_it_cannot_be_allocated(odd):
    world = cluster([EIGHT], [EIGHT])
    world.put(template("all", exactly("All")), resource_slice("r0n0", odd, name="odd"))
    assert [(each.kind, each.node) for each in world.ask(claiming("g", 1, "all")).pins.values()] == [
        ("Node", "r1n0")
    ]
    assert not world.ask(claiming("more", 1, "all")).placed


def test_a_tainted_device_is_not_free():
    world = cluster([[]], [[]])
    world.put(special(**TAINTED))
    assert not world.ask(claiming("g", 1, "1")).placed


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize(
    ("present", "absent", "said"),
    [
        ([], template("t", exactly(1)), "role w names ResourceClaimTemplate t, which does not exist"),
        (
            [template("t", exactly(1, of="x"))],
            device_class("x"),
            "role w claims DeviceClass x, which does not exist",
        ),
    ],
    ids=["template", "class"],
)
def test_what_does_not_exist_is_named_and_awaited(hold, present, absent, said):
    world = cluster([EIGHT])
    world.put(*present)
    ours = RoleSet(
        "g",
        {"w": role(1, 0, resourceClaims=claims("t")), "v": role(1, 0, resourceClaims=claims("4"))},
        hold=hold,
    )
    decision = world.ask(ours)
    assert (decision.reason, decision.pins, decision.message.split(";")[0]) == ("Held", {}, said)

    world.put(absent)

    assert world.engine.tick(0) == {"g"}
    assert nodes_of(world.ask(ours)) == ["r0n0"] * 2


def test_under_pin_none_a_missing_template_is_named_too():
    decision = cluster([EIGHT]).ask(claiming("g", 1, "t", pin="None", hold=False))
    assert decision.pins
    assert decision.message.endswith("role w names ResourceClaimTemplate t, which does not exist")


def test_a_template_of_another_namespace_is_not_its_own():
    world = cluster([EIGHT])
    request = replace(world.request(claiming("g", 1, "1")), namespace="other")
    assert world.ask(claiming("first", 1, "1")).placed
    assert "does not exist" in world.engine.decide([request], 0)["g"].message


@pytest.mark.parametrize(("gpus", "kind"), [(8, "Domain"), (0, "None")])
def test_where_claims_cannot_be_read_only_a_plugins_gpus_choose_a_domain(gpus, kind):
    decision = World(racks([8])).ask(RoleSet("g", {"w": role(1, gpus, resourceClaims=claims("t"))}))
    assert [each.kind for each in decision.pins.values()] == [kind]
    assert decision.message.endswith("role w is not pinned to nodes because it has resource claims")


def in_compute_domain(name, replicas, gpus, **options):
    return RoleSet(
        name, {"w": role(replicas, gpus, resourceClaims=claims(name + keys.CHANNEL_SUFFIX))}, **options
    )


def test_groups_with_compute_domains_share_no_node_but_share_one_with_others():
    world = cluster([8, 8])
    world.put(*(template(each + keys.CHANNEL_SUFFIX) for each in "abc"))
    assert nodes_of(world.ask(in_compute_domain("a", 2, 1))) == ["r0n0"] * 2
    assert nodes_of(world.ask(in_compute_domain("b", 2, 1))) == ["r0n1"] * 2
    assert world.ask(in_compute_domain("c", 1, 1)).message.endswith("ruled out by other ComputeDomains")
    assert world.ask(group("plain", 2, 6)).placed

    world.release("a")

    assert world.engine.tick(0) == {"c"}


@pytest.mark.parametrize(("taken", "blamed"), [(1, True), (8, False)])
def test_another_compute_domain_is_blamed_for_the_free_gpus_of_the_node_whose_channel_it_has(taken, blamed):
    world = cluster([8])
    world.put(
        device_class("channel", "true"), resource_slice("r0n0", [device("c")], driver="channels.example.com")
    )
    world.put(*(template(each + keys.CHANNEL_SUFFIX, exactly(1, of="channel")) for each in "ab"))
    world.ask(in_compute_domain("a", 1, taken))
    assert ("other ComputeDomains" in world.ask(in_compute_domain("b", 1, 1)).message) == blamed


def test_a_template_that_is_named_as_in_nvidias_examples_is_the_users_own():
    decision = cluster([8]).ask(claiming("g", 1, "test-compute-domain-channel"))
    assert decision.message.endswith("which does not exist")


@pytest.mark.parametrize("hold", [True, False])
def test_a_group_keeps_its_nodes_while_the_driver_makes_its_template_but_not_for_ever(hold):
    world = cluster([8])
    world.act(ours := in_compute_domain("a", 1, 8, hold=hold))
    world.restart()
    world.put(device_class())
    world.ask(ours, waiting := group("waiting", 1, 8, service="other"))
    assert world.decisions["waiting"].pins == {}

    def wait(seconds):
        for _ in range(int(seconds)):
            world.now += 1
            world.engine.tick(world.now)
            world.act(ours, waiting)

    wait(TIMING.spare - 1)
    assert list(world.pods) == ["a-w-0"]
    wait(2 * TIMING.settle)
    assert list(world.pods) == ["waiting-w-0"]
    assert (
        "waits for NVIDIA's driver to make ResourceClaimTemplate a-stormray-channel"
        in world.decisions["a"].message
    )

    world.delete("waiting")
    world.put(template("a" + keys.CHANNEL_SUFFIX))
    assert nodes_of(world.ask(ours)) == ["r0n0"]
