"""Claims that cannot be counted, and claims of what does not exist."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import Spread
from tests.placement.builders import GPU, ZONE, RoleSet, group, racks, role
from tests.placement.devices.clusters import EIGHT, claiming, cluster
from tests.placement.world import World, nodes_of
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

_SPECIAL = exactly(1, f"has({ATTRIBUTES}.special)")
_LIST = {"firstAvailable": [{"name": "a", "deviceClassName": DRIVER}]}
_ANYWHERE = resource_slice("pool", [device("far", type="gpu", special=True)])
_ANYWHERE["spec"] |= {"nodeName": "", "allNodes": True}


def special(**fields):
    return resource_slice("r1n0", [device("d", type="gpu", special=True) | fields], name="special")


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
        special(consumesCounters=[{"counterSet": "s"}]),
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


def test_an_extended_resource_that_partitions_serve_is_not_held_for_lack_of_it():
    world = cluster([[]], [[]], extended=GPU)
    world.put(special(consumesCounters=[{"counterSet": "s"}]))
    assert [each.kind for each in world.ask(group("g", 1, 1)).pins.values()] == ["None"]


def test_a_tainted_device_is_not_free():
    world = cluster([[]], [[]])
    world.put(special(taints=[{"key": "broken", "effect": "NoSchedule"}]))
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


def test_a_group_waits_for_the_driver_to_make_its_channels_template():
    decision = cluster([8]).ask(in_compute_domain("a", 1, 1, hold=False))
    assert decision.pins == {}
    assert (
        "waits for NVIDIA's driver to make ResourceClaimTemplate a-compute-domain-channel" in decision.message
    )
