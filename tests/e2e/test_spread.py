"""Spread, of whole groups and of single pods, and that it survives change."""

import asyncio

import pytest

from reconciler.api import keys
from reconciler.api.keys import HOSTNAME, ZONE
from reconciler.kube.resources import CLAIMS, NODES, PODS, ROLESETS, STORMSERVICES, VOLUMES
from stormray.sandbox import RACK, Topology
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service
from tests.support.places import count_by_domain, domains, node, node_of, pin_of
from tests.support.space import condition, image_of, is_ready, label, name_of, tally, uids

pytestmark = pytest.mark.long

HARD = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
BY_POD = {"topologySpreadConstraints": [HARD]}
BY_GROUP = {"spreadPolicy": [{"key": ZONE, "mode": "Required"}]}
IN_PLACE = {"type": "InPlaceUpdate"}
ZONES = ("z1", "z2", "z3")


@pytest.fixture
async def zones(nodes):
    return await nodes(Topology(3, 1, 2).build())


def counts(space, pods):
    found = count_by_domain(space, pods, ZONE)
    return sorted(found[zone] for zone in ZONES)


def shapes(spread):
    """The ways to ask for some pods: as that many groups, or as one group's role."""
    surge = {"maxSurge": 1, "maxUnavailable": 0}
    return {
        "groups": lambda count, image="engine:1", **more: service(
            role(image=image), replicas=count, strategy=surge, **spread, **more
        ),
        "stateless": lambda count, image="engine:1": service(
            role(replicas=count, image=image), strategy=IN_PLACE, **spread
        ),
        "stateful": lambda count, image="engine:1": service(
            role(replicas=count, image=image, stateful=True), strategy=IN_PLACE, **spread
        ),
    }


EVERY_WAY = pytest.mark.parametrize(
    "sized",
    [shapes(BY_GROUP)["groups"], *shapes(BY_POD).values()],
    ids=[
        "spreadPolicy",
        "constraint over groups",
        "constraint on a stateless role",
        "constraint on a stateful role",
    ],
)


@pytest.mark.parametrize("spread", [BY_GROUP, BY_POD], ids=["spreadPolicy", "constraint"])
async def test_twenty_services_stay_even_through_scaling_and_a_surge_rollout(space, nodes, spread):
    await nodes(Topology(3, 1, 2).build())
    names, sized = [f"s{number}" for number in range(20)], shapes(spread)["groups"]

    for count, image in ((9, "engine:1"), (3, "engine:1"), (5, "engine:1"), (5, "engine:2")):
        await asyncio.gather(*(space.apply(sized(count, image, name=name)) for name in names))

        def done(found):
            return all(
                condition(each, "Ready").get("status") == "True"
                and each["status"]["observedGeneration"] == each["metadata"]["generation"]
                for each in found
            )

        await space.until(STORMSERVICES, done, timeout=150)
        pods = await space.pods()
        even = sorted((count + place) // 3 for place in range(3))
        for name in names:
            assert counts(space, [pod for pod in pods if label(pod, keys.SERVICE_NAME) == name]) == even, (
                name,
                count,
            )
        assert set(map(image_of, pods)) == {image}


async def test_groups_that_would_share_a_rack_take_one_each(space, nodes):
    await nodes(Topology(1, 4, 2).build())

    pods = await space.run(
        service(role(replicas=4, gpus=1), replicas=4, topologyPolicy=BY_RACK, spreadPolicy=[{"key": RACK}])
    )

    assert sorted(map(sorted, domains(space, pods, RACK).values())) == [["r1"], ["r2"], ["r3"], ["r4"]]


async def test_groups_stay_in_one_rack_and_spread_over_zones(space, nodes):
    await nodes(Topology(3, 2, 1).build())

    pods = await space.run(service(role(size=2, gpus=2), replicas=3, topologyPolicy=BY_RACK, **BY_GROUP))

    assert counts(space, pods) == [2, 2, 2]
    assert all(len(racks) == 1 for racks in domains(space, pods, RACK).values())
    assert all(each["status"]["placement"].keys() == {ZONE, RACK} for each in await space.list(ROLESETS))


@EVERY_WAY
async def test_three_rollouts_with_one_halted_midway_each_end_even(space, zones, sized):
    await space.run(sized(5))
    assert counts(space, await space.run(sized(5, "engine:2"))) == [1, 2, 2]

    def third(pods):
        return [pod for pod in pods if image_of(pod) == "engine:3"]

    passed = set()

    def after_the_first_two(pod):
        if image_of(pod) == "engine:3" and len(passed) < 2:
            passed.add(pod["metadata"]["uid"])
        return image_of(pod) == "engine:3" and pod["metadata"]["uid"] not in passed

    with space.sandbox.kubelet.keep_unready(after_the_first_two):
        await space.apply(sized(5, "engine:3"))
        await space.until(PODS, lambda pods: sorted(map(is_ready, third(pods))) == [False, True, True])
        assert counts(space, await space.run(sized(5, "engine:4"))) == [1, 2, 2]


@EVERY_WAY
async def test_ten_scaled_to_three_leaves_one_in_each_zone(space, zones, sized):
    old = await space.run(sized(10))

    pods = await space.run(sized(3))

    assert counts(space, pods) == [1, 1, 1]
    assert uids(pods) < uids(old)


async def test_roles_on_several_shards_scale_in_evenly_together(space, zones):
    await space.run(service(role(replicas=4), replicas=6, **BY_POD))

    pods = await space.run(service(role(replicas=1), replicas=6, **BY_POD))

    assert counts(space, pods) == [2, 2, 2]


async def test_a_cordoned_zone_is_passed_over(space, zones):
    await space.run(service(replicas=3, **BY_GROUP))
    for each in zones[:2]:
        await space.client.patch(NODES, None, each.name, {"spec": {"unschedulable": True}})
    await space.barrier()

    pods = await space.run(service(replicas=9, **BY_GROUP))

    assert count_by_domain(space, pods, ZONE) == {"z1": 1, "z2": 4, "z3": 4}


async def test_a_constraint_without_a_selector_still_spreads(space, nodes):
    arch = "kubernetes.io/arch"
    await nodes([node(f"{kind}-{i}", **{arch: kind}) for kind in ("amd64", "arm64") for i in range(2)])
    template = pod_template(gpus=1, topologySpreadConstraints=[HARD | {"topologyKey": arch}])

    pods = await space.run(service(role(replicas=2, template=template)))

    assert count_by_domain(space, pods, arch) == {"amd64": 1, "arm64": 1}
    (constraint,) = pods[0]["spec"]["topologySpreadConstraints"]
    assert constraint["labelSelector"] == {
        "matchLabels": {keys.SERVICE_NAME: "chat", keys.ROLE_NAME: "decode"}
    }


@pytest.mark.parametrize("pin", ["Node", "Domain", "None"])
async def test_members_are_spread_and_bound_under_every_pin(space, zones, pin):
    demanding = HARD | {"minDomains": 3, "nodeTaintsPolicy": "Honor"}

    pods = await space.run(
        service(role(replicas=2, size=3, gpus=1), topologySpreadConstraints=[demanding], pin=pin)
    )

    assert counts(space, pods) == [2, 2, 2]
    assert len(space.created) == 6


async def test_a_required_spread_holds_a_group_rather_than_exceed_the_skew(space, nodes):
    await nodes([node("a", 8, **{ZONE: "z1"}), node("b", 1, **{ZONE: "z2"})])

    await space.apply(service(role(gpus=1), replicas=4, whenUnplaceable="Hold", **BY_GROUP))

    await space.until(
        STORMSERVICES, lambda found: found[0].get("status", {}).get("placement") == {"planned": 3, "held": 1}
    )
    assert count_by_domain(space, await space.ready_pods(3), ZONE) == {"z1": 2, "z2": 1}


async def test_a_group_is_delegated_to_a_named_zone_without_nodes(space, nodes):
    await nodes([node("a", **{ZONE: "z1"})])

    await space.apply(
        service(
            role(gpus=1),
            replicas=2,
            spreadPolicy=[{"key": ZONE, "mode": "Required", "domains": ["z1", "z2"]}],
        )
    )

    pods = await space.until(PODS, lambda found: sorted(map(is_ready, found)) == [False, True])
    (waiting,) = [pod for pod in pods if not is_ready(pod)]
    assert pin_of(waiting) == [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["z2"]}]}]
    await nodes([node("b", **{ZONE: "z2"})])
    assert uids(await space.ready_pods(2)) == uids(pods)


async def test_each_replica_keeps_to_one_inner_domain(space, nodes):
    await nodes([node(f"n{i}", 4, nvlink=f"d{i // 2}") for i in range(6)])
    options = {"decode": {"topologyPolicy": {"key": "nvlink", "mode": "Required"}}}

    pods = await space.run(
        service(role(replicas=3, size=3, gpus=2), topologyPolicy=BY_RACK, roleOptions=options)
    )

    assert sorted(map(len, domains(space, pods, "nvlink", keys.PODSET_NAME).values())) == [1, 1, 1]


async def test_a_pod_and_its_group_go_where_its_volume_is(space, zones):
    disk = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "example.com", "volumeHandle": "1"},
    }
    where = {
        "required": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["z3"]}]}]
        }
    }
    volume = {"metadata": {"name": space.name}, "spec": disk | {"nodeAffinity": where}}
    await space.client.create(VOLUMES, {"apiVersion": "v1", "kind": "PersistentVolume"} | volume)
    wanted = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": space.name,
    }
    bound = {"name": "weights", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    await space.create(CLAIMS, {"metadata": bound, "spec": wanted})
    await space.patch({"status": {"phase": "Bound"}}, "weights", CLAIMS, subresource="status")
    await space.barrier()
    mounting = pod_template(
        gpus=1, volumes=[{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]
    )
    roles = role("prefill", template=mounting, stateful=True), role("decode", gpus=1)

    old = await space.run(service(*roles, topologyPolicy=BY_RACK | {"key": ZONE}))
    (prefill,) = await space.pods("prefill")
    await space.delete(name_of(prefill), PODS)

    assert (
        count_by_domain(space, old, ZONE)
        == count_by_domain(space, await space.ready_pods(2, but=uids([prefill])), ZONE)
        == {"z3": 2}
    )


async def test_a_key_that_no_node_carries_is_named_with_those_like_it(space, zones):
    await space.apply(roleset(spreadPolicy=[{"key": "topology.kubernetes.io/zones", "mode": "Required"}]))

    found = await space.says("Placed", "no node has the label topology.kubernetes.io/zones", "solo", ROLESETS)

    assert ZONE in condition(found, "Placed")["message"].replace("zones", "")


async def test_a_spread_field_that_the_server_does_not_know_is_named(space, zones):
    await space.apply(service(topologySpreadConstraints=[HARD | {"maxSkewPerNode": 1}]))

    await space.says("ReplicaFailure", 'unknown field "spec.topologySpreadConstraints[0].maxSkewPerNode"')


async def test_the_generation_label_reaches_running_pods_and_follows_an_in_place_update(space, zones):
    def version(image, **fields):
        roles = (
            role("prefill", 2, image=image, updateStrategy={"type": "InPlaceIfPossible"}),
            role("decode", size=2),
        )
        return service(*roles, replicas=2, strategy=IN_PLACE, **fields)

    old = await space.run(version("engine:1"))
    assert tally(old, keys.GENERATION) == {None: 8}
    labelled = await space.run(version("engine:1", podTemplateGenerationLabel=True))
    (generation,) = tally(labelled, keys.GENERATION)

    with space.sandbox.kubelet.keep_unready(lambda pod: image_of(pod) == "engine:2"):
        await space.apply(version("engine:2", podTemplateGenerationLabel=True))
        midway = await space.until(PODS, lambda pods: "engine:2" in map(image_of, pods))
        assert tally(midway, keys.GENERATION) == {generation: 8}
    await space.settled()

    assert uids(await space.pods()) == uids(old)
    assert tally(await space.pods("decode"), keys.GENERATION) == {generation: 4}
    (updated,) = tally(await space.pods("prefill"), keys.GENERATION)
    assert updated != generation
    assert len(bytes.fromhex(updated)) == 8


async def test_a_pod_made_in_an_outgoing_group_is_marked_for_removal(space, zones):
    def version(image):
        matching = [HARD | {"topologyKey": HOSTNAME, "matchLabelKeys": [keys.GENERATION]}]
        roles = role("prefill", image=image), role("decode", size=2)
        return service(
            *roles,
            strategy={"maxSurge": 1},
            podTemplateGenerationLabel=True,
            topologySpreadConstraints=matching,
        )

    old = await space.run(version("engine:1"))

    with space.sandbox.kubelet.keep_unready(lambda pod: image_of(pod) == "engine:2"):
        await space.apply(version("engine:2"))
        await space.until(PODS, lambda pods: len(pods) == 6 and all(map(node_of, pods)))
        await space.barrier()
        outgoing = await space.get(label(old[0], keys.ROLESET_NAME), ROLESETS)
        grown = [each | {"replicas": 2} for each in outgoing["spec"]["roles"]]
        await space.patch({"spec": {"roles": grown}}, name_of(outgoing), ROLESETS)
        pods = await space.until(
            PODS, lambda pods: len(pods) == 6, f"{keys.ROLESET_NAME}={name_of(outgoing)}"
        )
        assert {
            pod["metadata"]["uid"] for pod in pods if label(pod, keys.GENERATION) != keys.MARKED_FOR_REMOVAL
        } == uids(old)
    await space.settled()
    assert keys.MARKED_FOR_REMOVAL not in tally(await space.pods(), keys.GENERATION)
