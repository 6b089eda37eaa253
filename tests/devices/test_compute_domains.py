"""`computeDomain`, with the driver's part simulated."""

from collections import defaultdict

import pytest

from reconciler.api import keys
from reconciler.kube.resources import CLAIM_TEMPLATES, COMPUTE_DOMAINS, PODS, RESOURCE_SLICES, ROLESETS
from stormray.sandbox import CLIQUE, Topology
from stormray.sandbox.dra import CHANNEL_DRIVER
from tests.support.devices import device, resource_slice
from tests.support.fixtures import no_crash, no_denial
from tests.support.manifests import role, roleset, service
from tests.support.shipped import MANIFESTS, kubectl
from tests.support.space import condition, is_ready, label, name_of, uids

__all__ = ["no_crash", "no_denial"]

pytestmark = pytest.mark.long

IMEX = {"computeDomain": {"claimName": "imex"}}
IN_CLIQUE = {"topologyPolicy": {"scope": "RoleSet", "key": CLIQUE, "mode": "Required"}}


@pytest.fixture
async def cliques(nodes):
    """Two of two nodes each."""
    return await nodes(Topology(1, 2, 2, dra=True).build())


def groups_by_node(pods):
    found = defaultdict(set)
    for pod in filter(is_ready, pods):
        found[pod["spec"]["nodeName"]].add(label(pod, keys.ROLESET_NAME))
    return found


async def test_the_example_runs_each_group_in_one_clique(space, cliques):
    applied = await kubectl(
        space.sandbox, "apply", "-n", space.name, "-f", MANIFESTS / "examples/nvlink-clique.yaml"
    )
    assert applied.status == 0, applied.stderr

    await space.settled("nvlink-clique")

    clique = {node.name: node.labels[CLIQUE] for node in cliques}
    places = {(label(pod, keys.ROLESET_NAME), clique[pod["spec"]["nodeName"]]) for pod in await space.pods()}
    assert (len(places), len(space.created)) == (2, 4)


async def test_each_group_has_one_from_before_its_pods_until_it_goes(space, cliques):
    roles = role("router"), role("decode", size=2, gpus=8)
    pods = await space.run(service(*roles, replicas=2, **IMEX, **IN_CLIQUE))

    groups, domains = await space.list(ROLESETS), await space.list(COMPUTE_DOMAINS)
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in domains] == [
        e["metadata"]["uid"] for e in groups
    ]
    templates = {name_of(each): each["spec"]["channel"]["resourceClaimTemplate"]["name"] for each in domains}
    for pod in pods:
        group, (main,) = label(pod, keys.ROLESET_NAME), pod["spec"]["containers"]
        claimed = [{"name": "imex", "resourceClaimTemplateName": templates[group]}], [{"name": "imex"}]
        found = pod["spec"].get("resourceClaims"), main["resources"].get("claims")
        assert found == ((None, None) if label(pod, keys.ROLE_NAME) == "router" else claimed)
    created = [each for each in space.writes() if each.verb == "create"]
    for group in templates:
        own = [
            each.resource for each in created if each.name.startswith(group) and each.resource != "rolesets"
        ]
        assert own[0] == "computedomains"
    assert len(space.created) == 6
    assert await space.unprompted_requests() == []

    await space.patch({"spec": {"replicas": 1}})
    await space.until(COMPUTE_DOMAINS, lambda found: len(found) == 1)
    await space.delete()
    await space.until(COMPUTE_DOMAINS, lambda found: not found)
    await space.until(CLAIM_TEMPLATES, lambda found: not found)


@pytest.mark.parametrize(
    "options", [IN_CLIQUE | {"whenUnplaceable": "Hold"}, IN_CLIQUE, {}], ids=["Hold", "Delegate", "unplanned"]
)
async def test_no_two_groups_share_a_node_although_it_has_gpus_and_channels_for_both(space, nodes, options):
    fleet = await nodes(Topology(1, 1, 2, dra=True).build())
    more = [device(f"channel-{number}", type="channel") for number in range(1, 4)]
    slices = [
        resource_slice(node.name, more, name=f"{node.name}-more", driver=CHANNEL_DRIVER) for node in fleet
    ]
    try:
        for each in slices:
            await space.client.create(RESOURCE_SLICES, each)

        await space.apply(service(role(gpus=1), replicas=3, **IMEX, **options))

        await space.until(PODS, lambda pods: sum(map(is_ready, pods)) >= 2)
        if options:
            said = "ruled out by other ComputeDomains"
            await space.until(
                ROLESETS, lambda found: any(said in condition(e, "Placed").get("message", "") for e in found)
            )
        if "whenUnplaceable" not in options:
            await space.until(
                PODS,
                lambda pods: any(
                    "anti-affinity" in condition(e, "PodScheduled").get("message", "") for e in pods
                ),
            )
        assert list(map(len, groups_by_node(await space.pods()).values())) == [1, 1]
    finally:
        for each in slices:
            await space.client.delete(RESOURCE_SLICES, None, name_of(each))


@pytest.mark.parametrize("strategy", ["RollingUpdate", "InPlaceUpdate"])
async def test_setting_it_and_removing_it_rolls_the_gpu_pods(space, cliques, strategy):
    def release(**field):
        roles = role("router"), role("decode", size=2, gpus=8)
        return service(*roles, replicas=2, strategy={"type": strategy}, **field, **IN_CLIQUE)

    async def rolled(**field):
        old = await space.pods("decode")
        await space.apply(release(**field))
        await space.until(
            PODS, lambda pods: len(pods) == 6 and all(map(is_ready, pods)) and not uids(pods) & uids(old)
        )
        await space.settled()
        return {"resourceClaims" in pod["spec"] for pod in await space.pods("decode")}

    await space.run(release())
    routers = uids(await space.pods("router"))

    assert await rolled(**IMEX) == {True}
    assert await rolled() == {False}

    await space.until(COMPUTE_DOMAINS, lambda found: not found)
    assert (uids(await space.pods("router")) == routers) == (strategy == "InPlaceUpdate")


async def test_one_that_is_deleted_is_made_again_and_no_pod_goes(space, cliques):
    pods = await space.run(roleset(role(gpus=8), **IMEX, whenUnplaceable="Hold"))
    before = await space.list(COMPUTE_DOMAINS)

    await space.delete("solo", COMPUTE_DOMAINS)

    await space.until(COMPUTE_DOMAINS, lambda found: found and uids(found) != uids(before))
    await space.barrier()
    assert uids(await space.pods()) == uids(pods)


async def test_one_that_was_orphaned_is_adopted(space, cliques):
    manifest = roleset(role(gpus=8), **IMEX, whenUnplaceable="Hold")
    pods, before = await space.run(manifest), await space.list(COMPUTE_DOMAINS)
    await space.delete("solo", ROLESETS, propagation="Orphan")
    await space.until(ROLESETS, lambda found: not found)

    assert uids(await space.run(manifest)) == uids(pods)

    after = await space.until(COMPUTE_DOMAINS, lambda found: found[0]["metadata"].get("ownerReferences"))
    assert uids(after) == uids(before)


async def test_one_that_lingers_keeps_only_gpu_pods_from_being_replaced_and_is_named(space, cliques):
    manifest = roleset(role("router"), role(gpus=8), **IMEX, whenUnplaceable="Hold")
    await space.run(manifest)
    await space.patch({"metadata": {"finalizers": ["example.com/driver"]}}, "solo", COMPUTE_DOMAINS)
    await space.delete("solo", COMPUTE_DOMAINS)
    said = "ComputeDomain solo is being deleted"
    await space.says("ReplicaFailure", said, "solo", ROLESETS)

    (router,) = await space.pods("router")
    await space.delete(name_of(router), PODS)
    await space.ready_pods(2, but=uids([router]))

    await space.delete("solo", ROLESETS)
    await space.until(ROLESETS, lambda found: not found)
    await space.apply(manifest)
    await space.says("Placed", f"Held: {said}", "solo", ROLESETS)
    await space.patch({"metadata": {"finalizers": None}}, "solo", COMPUTE_DOMAINS)
    await space.settled("solo", ROLESETS)
