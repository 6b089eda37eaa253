"""Devices are capacity: which are free, for whom, and what a message says of them."""

import itertools
from random import Random

import pytest

from reconciler.api import keys
from reconciler.api.quotas import CLAIM_COUNT, Quota, QuotaLimit, class_quota
from reconciler.placement.diagnostics.stats import gpus_by_pool
from reconciler.placement.engine import Engine
from tests.placement.builders import GPU, RoleSet, group, node, role
from tests.placement.devices.clusters import EIGHT, bind, claiming, cluster, free
from tests.placement.world import TIMING, nodes_of
from tests.support.devices import (
    A100,
    ATTRIBUTES,
    DRIVER,
    H100,
    allocated,
    claims,
    device,
    device_class,
    exactly,
    gpus,
    resource_slice,
    template,
)

MIXED = ["H100", "H100", "A100", "A100"]


@pytest.mark.parametrize("hold", [True, False])
def test_a_group_is_pinned_to_the_nodes_that_have_its_devices(hold):
    decision = cluster([[], []], [[], []], [EIGHT, EIGHT], [[], []]).ask(claiming("g", 2, "8", hold=hold))
    assert (decision.message, nodes_of(decision)) == ("placed in rack r2", ["r2n0", "r2n1"])
    assert {pin.kind for pin in decision.pins.values()} == {"Node"}


def test_a_selector_chooses_the_rack_and_a_message_counts_only_its_devices():
    world = cluster([["A100"] * 8, ["A100"] * 8], [EIGHT])
    world.put(template("h", exactly(4, H100)))
    assert nodes_of(world.ask(claiming("first", 1, "h"))) == ["r1n0"]
    assert (
        world.ask(claiming("next", 2, "h")).message
        == f"needs 8 {DRIVER} in one rack; the best, r1, has 4 free"
    )


@pytest.mark.parametrize(
    ("request_", "obstacle"),
    [
        (exactly(1, A100), f"no node for role w has any devices of class {DRIVER} where {A100}"),
        (exactly(9), f"no node for role w has more than 8 devices of class {DRIVER}"),
    ],
)
def test_devices_that_no_node_has_are_named(request_, obstacle):
    world = cluster([EIGHT, EIGHT])
    world.put(template("t", request_))
    assert world.ask(claiming("g", 1, "t")).message.endswith(obstacle)
    # An autoscaler may add such a node.
    assert world.ask(claiming("d", 1, "t", hold=False)).reason == "Delegated"


def test_selectors_are_evaluated_once_for_each_kind_of_device():
    world = cluster(*[[EIGHT, ["A100"] * 8]] * 20)
    world.put(template("h", exactly(1, H100)), template("unused", exactly(1, f'{ATTRIBUTES}.uuid == "x"')))
    assert len(world.ask(claiming("g", 8, "h")).pins) == 8
    # The class's once, and the request's for each of the two products.
    assert world.engine.state.cache.resolver.devices.evaluations == 3


@pytest.mark.parametrize(
    "users", [(), (("unknown", "u"),), (("a", "a"), ("b", "b"))], ids=["no pod", "unseen pod", "shared"]
)
def test_devices_that_a_claim_holds_are_not_free_until_it_is_deallocated(users):
    world = cluster([EIGHT])
    world.stranger("a", "r0n0", 0)
    world.put(theirs := allocated("theirs", "r0n0", range(6), *users))

    decision = world.ask(claiming("g", 1, "4"))
    assert decision.text.endswith("has 2 free; the rest is held by ResourceClaim theirs; free or add 2 there")

    world.put(theirs | {"status": {}})
    assert world.engine.tick(0) == {"g"}
    assert nodes_of(world.ask(world.groups["g"])) == ["r0n0"]


def test_admin_access_holds_nothing():
    world, monitor = cluster([EIGHT]), allocated("monitor", "r0n0", range(8))
    for each in monitor["status"]["allocation"]["devices"]["results"]:
        each["adminAccess"] = True
    world.put(monitor)
    assert free(world) == 8


@pytest.mark.parametrize("order", list(itertools.permutations(["claim", "bind", "restart"])), ids="-".join)
def test_a_pod_and_its_claim_count_once_in_whichever_order_they_are_seen(order):
    world = cluster([EIGHT])
    world.act(claiming("g", 1, "4"))
    known = [device_class(), template("4", exactly(4)), gpus("r0n0", *EIGHT)]
    for step in order:
        assert free(world) == 4
        if step == "claim":
            known.append(allocated("c", "r0n0", range(4), ("g-w-0", world.pods["g-w-0"].uid)))
            world.put(known[-1])
        elif step == "bind":
            world.change("g-w-0", spec={"nodeName": "r0n0"})
        else:
            world.restart()
            world.put(*reversed(known))
    assert free(world) == 4


def test_a_running_pod_keeps_what_it_was_given_although_its_template_changes():
    world = cluster([EIGHT])
    world.act(claiming("g", 1, "4"))
    bind(world, "g-w-0", "r0n0", range(4))
    world.put(template("4", exactly(8)))
    assert free(world) == 4
    world.drop(template("4"))
    assert free(world) == 4


@pytest.mark.parametrize("hold", [True, False])
def test_a_replacement_returns_to_its_node_while_the_old_claim_is_still_allocated(hold):
    world = cluster([EIGHT])
    world.act(ours := claiming("g", 1, "8", hold=hold))
    bind(world, "g-w-0", "r0n0", range(8))
    ours.has_been_ready = True
    world.ask(ours, claiming("waiting", 1, "8", service="other"))

    world.remove("g-w-0")

    assert [(pin.kind, pin.node) for pin in world.ask(ours).pins.values()] == [("Node", "r0n0")]
    assert world.ask(world.groups["waiting"]).pins == {}


def test_a_claim_that_outlives_its_pod_holds_its_devices():
    world = cluster([EIGHT])
    world.stranger("theirs", "r0n0", 0)
    world.put(allocated("c", "r0n0", range(8), ("theirs", "theirs")))
    world.remove("theirs")
    assert free(world) == 8
    world.engine.tick(TIMING.lag)
    assert free(world) == 0


def test_only_the_newest_generation_of_a_pool_counts():
    world = cluster([[]])
    world.put(gpus("r0n0", *EIGHT, name="old"), new := gpus("r0n0", "H100", "H100", name="new", generation=2))
    world.put(allocated("theirs", "r0n0", [1, 7]))
    assert free(world) == 1
    world.drop(new)
    assert free(world) == 6


def test_a_pin_goes_stale_when_its_devices_are_withdrawn():
    world = cluster([EIGHT], [EIGHT])
    world.act(ours := claiming("g", 1, "8"))
    world.drop(gpus("r0n0"))
    world.ask(ours)
    world.now += TIMING.misfit
    assert [each.name for each in world.ask(ours).stale] == ["g-w-0"]


def test_two_classes_of_the_same_devices_promise_each_once():
    world = cluster([EIGHT])
    world.put(device_class("hopper", H100), template("h", exactly(6, of="hopper")))
    assert world.ask(claiming("first", 1, "h")).placed
    assert not world.ask(claiming("second", 1, "4")).placed
    assert world.ask(claiming("third", 1, "2")).placed


def test_on_a_node_with_two_products_a_message_names_the_one_that_is_short():
    world = cluster([MIXED])
    world.put(template("h", exactly(1, H100)), allocated("theirs", "r0n0", [0]))
    assert world.ask(claiming("g", 2, "h")).message == (
        f"needs 2 devices of class {DRIVER} where {H100} in one rack; the best, r0, has 1 free"
    )


def can_be_matched(wanted, devices):
    """Whether each of the sets can be given a device of its own, by trying."""
    if not wanted:
        return True
    options = {kind for kind in devices if kind in wanted[0]}
    rests = (devices[: devices.index(kind)] + devices[devices.index(kind) + 1 :] for kind in options)
    return any(can_be_matched(wanted[1:], rest) for rest in rests)


def some_pods(chance, world, options):
    """Six templates `t0` and so on, and for each the products that each of its devices may be."""
    wanted = []
    for number in range(6):
        requests = [(chance.randint(1, 2), chance.choice(options)) for _ in range(chance.randint(1, 2))]
        selected = (exactly(count, f"{ATTRIBUTES}.productName in {list(of)}") for count, of in requests)
        world.put(template(f"t{number}", *selected))
        wanted.append([of for count, of in requests for _ in range(count)])
    return wanted


def some_node(chance):
    products = [chance.choice("abcd") for _ in range(7)]
    world, taken = cluster([products]), chance.sample(range(7), chance.randrange(3))
    world.put(allocated("theirs", "r0n0", taken))
    return world, [each for number, each in enumerate(products) if number not in taken]


OVERLAPPING = ["".join(each) for size in (1, 2, 3) for each in itertools.combinations("abcd", size)]


@pytest.mark.parametrize("seed", range(60))
def test_one_pod_fits_exactly_if_each_of_its_requests_can_have_devices_of_its_own(seed):
    world, left = some_node(chance := Random(seed))
    for number, wanted in enumerate(some_pods(chance, world, OVERLAPPING)):
        assert world.ask(claiming("g", 1, f"t{number}")).placed == can_be_matched(wanted, left)
        world.release("g")


@pytest.mark.parametrize("seed", range(150))
def test_groups_are_never_promised_one_device_twice(seed):
    (world, left), promised = some_node(chance := Random(seed)), []
    for number, wanted in enumerate(some_pods(chance, world, OVERLAPPING)):
        world.act(claiming(f"g{number}", 1, f"t{number}"))
        promised += wanted * world.decisions[f"g{number}"].placed
        assert can_be_matched(promised, left)


@pytest.mark.parametrize("seed", range(60))
def test_groups_whose_selectors_do_not_overlap_are_admitted_exactly_while_they_fit(seed):
    (world, left), promised = some_node(chance := Random(seed)), []
    for number, wanted in enumerate(some_pods(chance, world, ["a", "bc", "d"])):
        world.act(claiming(f"g{number}", 1, f"t{number}"))
        assert world.decisions[f"g{number}"].placed == can_be_matched(promised + wanted, left)
        promised += wanted * world.decisions[f"g{number}"].placed


def any_and_choosy(**options):
    roles = {name: role(1, 0, resourceClaims=claims(each)) for name, each in (("any", "2"), ("choosy", "h"))}
    return RoleSet("g", roles, **options)


@pytest.mark.parametrize(("products", "fits"), [(MIXED, False), ([*MIXED, "H100", "H100"], True)])
def test_a_role_that_starts_later_must_fit_whichever_devices_the_earlier_one_gets(products, fits):
    world = cluster([products])
    world.put(template("h", exactly(2, H100)))
    decision = world.ask(any_and_choosy(waiting=("choosy",)))
    assert (decision.placed, "overlapping device selectors" in decision.message) == (fits, not fits)


@pytest.mark.parametrize(("wanted", "fits"), [("2", False), ("a", True)])
def test_no_pod_goes_where_it_could_be_given_what_is_kept_for_another(wanted, fits):
    world = cluster([MIXED])
    world.put(template("h", exactly(2, H100)), template("a", exactly(2, A100)))
    world.act(ours := claiming("g", 1, "h"))
    own = bind(world, "g-w-0", "r0n0", [0, 1])
    ours.has_been_ready = True
    world.ask(ours)
    world.remove("g-w-0")
    world.drop(own)
    assert world.ask(claiming("other", 1, wanted, service="other")).placed == fits


def test_of_two_pods_that_could_each_take_the_others_devices_one_waits_until_the_other_has_its_own():
    world = cluster([["a", "b", "c"]])
    world.put(
        *(
            template(each, exactly(n, f"{ATTRIBUTES}.productName in {list(each)}"))
            for each, n in (("ab", 1), ("bc", 2))
        )
    )
    world.act(claiming("first", 1, "ab"))
    assert not world.ask(claiming("second", 1, "bc")).placed
    world.engine.tick(0)

    bind(world, "first-w-0", "r0n0", [0])

    assert "second" in world.engine.tick(0)
    assert world.ask(world.groups["second"]).placed


def test_a_pod_that_takes_any_device_is_created_after_a_choosier_one_has_its_own():
    world = cluster()
    world.engine = Engine(TIMING, defer_delegation=True)
    world.put_node(node("r0n0", 0))
    world.put(
        device_class(), gpus("r0n0", *MIXED), template("2", exactly(2)), template("h", exactly(2, H100))
    )
    world.act(ours := any_and_choosy())
    world.act(ours)
    assert list(world.pods) == ["g-choosy-0"]

    bind(world, "g-choosy-0", "r0n0", [0, 1])

    assert "g" in world.engine.tick(0)
    assert list(world.ask(ours).pins) == ["g-any-0"]


@pytest.mark.parametrize("sizes", [(8, 8, 8), (8, 4, 2)], ids=["alike", "differing"])
def test_all_takes_a_node_of_which_no_device_is_held_or_promised(sizes):
    world = cluster([["H100"] * each for each in sizes])
    world.put(template("all", exactly("All")), allocated("theirs", "r0n0", [7]))
    (first,) = nodes_of(world.ask(claiming("first", 1, "all")))
    (second,) = nodes_of(world.ask(claiming("second", 1, "all")))
    assert {first, second} == {"r0n1", "r0n2"}
    assert nodes_of(world.ask(claiming("small", 7, "1"))) == ["r0n0"] * 7
    assert not world.ask(claiming("more", 1, "1")).placed
    assert "exclusive" not in world.ask(claiming("third", 1, "all")).text


def test_all_finds_nothing_on_a_node_without_such_devices():
    world = cluster([[], ["A100"]])
    world.put(template("all", exactly("All", H100)))
    assert not world.ask(claiming("g", 1, "all")).placed


def test_an_extended_resource_comes_from_the_plugin_or_from_dra_and_counts_once():
    world = cluster([EIGHT, 8], extended=GPU)
    assert free(world) == 16
    world.act(group("g", 2, 6))
    assert sorted(pod.planned_node for pod in world.pods.values()) == ["r0n0", "r0n1"]
    by_dra = next(name for name, pod in world.pods.items() if pod.planned_node == "r0n0")

    bind(world, by_dra, "r0n0", range(6))

    assert free(world) == 4
    # A claim competes with it for the same devices, and cannot use the plugin's.
    assert world.ask(claiming("c", 2, "2")).message == f"needs 4 {GPU} in one rack; the best, r0, has 2 free"


def test_a_node_that_publishes_its_gpus_both_ways_has_them_once():
    world = cluster([8], extended=GPU)
    world.put(gpus("r0n0", *EIGHT))
    assert free(world) == 8


def test_a_second_extended_resource_of_the_same_devices_adds_none():
    world = cluster([EIGHT], extended=GPU)
    world.put(device_class("hopper", H100, extended="z.example.com/gpu"))
    limits = {"containers": [{"name": "main", "resources": {"limits": {"z.example.com/gpu": 6}}}]}
    assert world.ask(RoleSet("z", {"w": role(1, 0, **limits)})).placed
    assert free(world) == 2
    assert not world.ask(group("g", 1, 4)).placed


def test_without_a_class_that_serves_it_an_extended_resource_is_only_the_plugins():
    assert not cluster([EIGHT]).ask(group("g", 1, 1)).placed


def test_metrics_count_gpus_and_no_other_devices():
    world = cluster([EIGHT, 4])
    others = [device("mig-0", type="mig"), device("vfio-0", type="vfio")]
    world.put(
        resource_slice("r0n0", others, name="more"),
        resource_slice("r0n0", [device("nic")], driver="input.example.com"),
    )
    world.ask(claiming("g", 1, "2"))
    pools = gpus_by_pool(world.engine.state, keys.ZONE)
    assert {name: (each.total, each.free) for (name, _), each in pools.items()} == {
        DRIVER: (8, 6),
        f"{DRIVER}:mig": (1, 1),
        GPU: (4, 4),
    }


def quota(key, hard):
    return Quota("ns", "gpus", "q", "1", (QuotaLimit(key, key.removeprefix("requests."), False, hard, 0),))


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize(("key", "hard", "needs"), [(class_quota(DRIVER), 12, 8), (CLAIM_COUNT, 3, 2)])
def test_a_quota_on_claims_is_given_out_in_whole_groups(hold, key, hard, needs):
    world = cluster([EIGHT, EIGHT])
    world.engine.observe(None, quota(key, hard), 0)
    world.act(claiming("first", 2, "4", hold=hold))
    decision = world.ask(claiming("second", 2, "4", hold=hold))
    assert decision.pins == {}
    assert decision.message.startswith(
        f"needs {needs} {key} of ResourceQuota gpus, which has {hard - needs} of"
    )


def test_a_quota_on_the_extended_resource_is_not_charged_for_claims():
    world = cluster([EIGHT, EIGHT], extended=GPU)
    world.engine.observe(None, quota(f"requests.{GPU}", 8), 0)
    world.act(claiming("claims", 1, "8"))
    assert world.ask(group("limits", 1, 8)).placed
    assert "ResourceQuota" in world.ask(group("more", 1, 1)).message


RENAMINGS = {
    "another selector": [template("also", exactly(2, f"{H100} && true"))],
    "an extended resource": [device_class(extended=GPU), template("also", exactly(2, H100))],
}


@pytest.mark.parametrize("change", RENAMINGS)
@pytest.mark.parametrize("promise", ["pin", "replacement"])
def test_promised_devices_stay_promised_when_they_come_to_be_counted_otherwise(change, promise):
    world = cluster([MIXED])
    world.put(template("h", exactly(2, H100)))
    first = world.ask(ours := claiming("g", 1, "h"))
    if promise == "replacement":
        world.act(ours)
        own = bind(world, "g-w-0", "r0n0", [0, 1])
        ours.has_been_ready = True
        world.ask(ours)
        world.remove("g-w-0")
        world.drop(own)

    world.put(*RENAMINGS[change])

    assert not world.ask(claiming("other", 1, "also", service="other")).placed
    assert world.ask(ours).pins == first.pins


def test_a_message_shows_no_selector_of_another_group():
    world = cluster([MIXED])
    world.put(template("h", exactly(2, H100)), template("secret", exactly(2, f'{H100} && "secret" != ""')))
    world.ask(claiming("first", 1, "secret"))
    assert "secret" not in world.ask(claiming("g", 1, "h")).text


def test_a_pin_goes_stale_when_its_node_gets_other_devices():
    world = cluster([EIGHT], [EIGHT])
    world.put(template("h", exactly(8, H100)))
    world.act(ours := claiming("g", 1, "h"))
    world.put(gpus("r0n0", *["A100"] * 8))
    world.ask(ours)
    world.now += TIMING.misfit
    assert [each.why for each in world.ask(ours).stale] == [
        "node r0n0 no longer has the devices that the pod claims"
    ]


def test_a_pod_is_the_plugins_again_once_that_has_restarted():
    world = cluster([8], [8], extended=GPU)
    world.put_node(node("r0n0", 0))
    world.engine.tick(0)
    world.stranger("theirs", "r0n0", 8)
    world.put_node(node("r0n0", 8))
    assert world.engine.state.pod("ns", "theirs").pod == world.pods["theirs"]


def test_a_node_that_joins_and_a_class_that_is_written_again_have_no_group_reviewed():
    world = cluster([EIGHT])
    world.ask(claiming("g", 1, "8"))
    world.put_node(node("new", 0))
    for each in (gpus("new", "H100"), gpus("new", *EIGHT), device_class(), template("unused")):
        world.put(each)
        assert not world.engine.state.dirty


def test_the_columns_of_selectors_that_are_no_longer_used_are_dropped():
    world = cluster([MIXED])
    for number in range(120):
        world.put(template("t", exactly(1, f"{H100} && {number} >= 0")))
        assert world.ask(claiming("g", 1, "t")).placed
        world.release("g")
    assert len(world.engine.state.cache.table._free) < 80


@pytest.mark.parametrize(("version", "served"), [("v1.34.3-eks-1", False), ("v1.35.0", True)])
def test_a_resource_that_a_removed_plugin_left_at_zero_is_served_from_kubernetes_1_35(version, served):
    world, upgraded = cluster([EIGHT], extended=GPU), node("r0n0", 0)
    world.put_node(upgraded | {"status": upgraded["status"] | {"nodeInfo": {"kubeletVersion": version}}})
    assert world.ask(group("limits", 1, 4)).placed == served
    assert world.ask(claiming("claims", 1, "4")).placed
