"""Groups whose GPUs come by DRA, through `stormray run` and the real kube-scheduler."""

import json

import pytest

from reconciler.api import keys
from reconciler.api.quotas import class_quota
from reconciler.kube.resources import (
    CLAIM_TEMPLATES,
    PODS,
    PRIORITY_CLASSES,
    QUOTAS,
    RESOURCE_CLAIMS,
    ROLESETS,
)
from stormray.sandbox import GPU, RACK, SimNode, Topology
from tests.support.command import stormray
from tests.support.devices import ATTRIBUTES, DRIVER, claim, claiming, exactly, template
from tests.support.dumps import as_yaml
from tests.support.fixtures import no_crash, no_denial
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service
from tests.support.shipped import kubectl
from tests.support.space import annotation, condition, is_ready, label, uids
from tests.support.waiting import eventually

__all__ = ["no_crash", "no_denial"]

pytestmark = pytest.mark.long
modes = pytest.mark.parametrize("mode", ["Hold", "Delegate"])


@pytest.fixture
async def templates(space):
    for count in (4, 8):
        await space.create(CLAIM_TEMPLATES, template(f"gpus-{count}", exactly(count)))


@pytest.fixture
async def one_rack_of_four(nodes, templates):
    """Only the two nodes of r3 have GPUs."""
    racks = ((rack, number) for rack in range(1, 5) for number in (1, 2))
    return await nodes(SimNode(f"r{r}-n{n}", {RACK: f"r{r}"}, dra_gpus=8 * (r == 3)) for r, n in racks)


async def take_four_gpus(space, controller):
    """With another owner's pod. Returns once placement counts 12 of the rack's 16 as free."""
    await space.create(PODS, {"metadata": {"name": "theirs"}} | claiming("x", 1, "gpus-4")["template"])
    await space.ready_pods(1)

    async def counted():
        return (await controller.metrics()).total("stormray_placement_free_gpus") == 12

    await eventually(counted)


def hosts(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


async def command(space, *arguments):
    outcome = await stormray(
        *arguments, "--kubeconfig", space.sandbox.kubeconfig, "-n", space.name, "-o", "json"
    )
    return outcome.status, json.loads(outcome.stdout)


@modes
async def test_a_group_runs_at_once_in_the_one_rack_that_has_devices(space, one_rack_of_four, mode):
    roles = claiming("prefill", 2, "gpus-4"), claiming("decode", 1, "gpus-8")

    pods = await space.run(service(*roles, topologyPolicy=BY_RACK, whenUnplaceable=mode))

    assert {host[:2] for host in hosts(pods)} == {"r3"}
    assert {annotation(pod, keys.PIN) for pod in pods} == {"Node"}
    assert len(space.created) == 3


async def test_commands_and_metrics_count_the_devices(space, one_rack_of_four, controller, tmp_path):
    def write(replicas):
        wanted = service(
            claiming("decode", 1, "gpus-8"), replicas=replicas, name="new", topologyPolicy=BY_RACK
        )
        (tmp_path / "app.yaml").write_text(as_yaml(wanted))
        return tmp_path / "app.yaml"

    await space.run(service(claiming("decode", 1, "gpus-4"), topologyPolicy=BY_RACK))
    dumped = await kubectl(
        space.sandbox,
        "get",
        "nodes,pods,resourceslices,deviceclasses,resourceclaims,resourceclaimtemplates",
        "-A",
        "-oyaml",
    )
    (tmp_path / "cluster.yaml").write_text(dumped.stdout)

    for source in ((), ("--cluster", tmp_path / "cluster.yaml")):
        status, planned = await command(space, "plan", "-f", write(2), *source)
        first, second = planned["items"][0]["groups"]
        assert (status, first["fits"], first["gpus"], second["fits"]) == (1, True, 8, False)
        assert second["message"].startswith(f"needs 8 {GPU} in one rack; the best, r3, has 4 free")
        _, drawn = await command(space, "topology", *source)
        assert drawn["cluster"]["gpus"] == {"total": 16, "used": 4, "free": 12, "unavailable": 0}
    _, explained = await command(space, "explain", "chat")
    assert [each["gpus"] for each in explained["items"][0]["groups"]] == [4]

    async def scraped():
        return (await controller.metrics()).total("stormray_placement_free_gpus") == 12

    await eventually(scraped)


@modes
async def test_a_rollout_of_a_full_cluster_reuses_the_devices_that_it_frees(space, one_rack_of_four, mode):
    def release(image):
        decode = claiming("decode", 1, "gpus-8", image=image)
        return service(decode, replicas=2, topologyPolicy=BY_RACK, whenUnplaceable=mode)

    old = await space.run(release("engine:1"))
    await space.apply(release("engine:2"))

    new = await space.ready_pods(2, but=uids(old))
    assert {annotation(pod, keys.PIN) for pod in new} == {"Node"}
    assert len(space.created) == 4


async def test_a_group_waits_for_the_devices_of_another_owners_pod(space, one_rack_of_four, controller):
    await take_four_gpus(space, controller)

    await space.apply(
        roleset(claiming("decode", 2, "gpus-8"), topologyPolicy=BY_RACK, whenUnplaceable="Hold")
    )
    await space.says("Placed", "has 12 free; the rest is held by pod theirs", "solo", ROLESETS)
    await space.delete("theirs", PODS)

    await space.settled("solo", ROLESETS)
    assert len(space.created) == 3


async def test_an_extended_resource_is_served_by_the_plugin_and_by_dra_in_one_rack(space, nodes):
    await nodes([SimNode("plugin", {RACK: "r"}, {GPU: 8}), SimNode("dra", {RACK: "r"}, dra_gpus=8)])
    options = {"topologyPolicy": BY_RACK, "whenUnplaceable": "Hold"}

    assert hosts(await space.run(service(role(replicas=2, gpus=6), **options))) == ["dra", "plugin"]
    assert len(await space.list(RESOURCE_CLAIMS)) == 1
    await space.run(service(role(replicas=2, gpus=2), name="rest", **options))
    await space.apply(roleset(role(gpus=1), **options))

    await space.says("Placed", "has 0 free", "solo", ROLESETS)
    assert len(space.created) == 4


@modes
async def test_a_template_that_does_not_exist_is_named_until_it_does(space, one_rack_of_four, mode):
    await space.apply(roleset(claiming("decode", 2, "later"), topologyPolicy=BY_RACK, whenUnplaceable=mode))
    await space.says("Placed", "names ResourceClaimTemplate later, which does not exist", "solo", ROLESETS)

    await space.create(CLAIM_TEMPLATES, template("later", exactly("All")))

    await space.settled("solo", ROLESETS)
    assert (hosts(await space.pods()), len(space.created)) == (["r3-n1", "r3-n2"], 2)


@modes
@pytest.mark.parametrize("reason", ["a shared claim", "constraints between devices", "a prioritised list"])
async def test_claims_that_are_not_modelled_run_at_once_without_a_pin(space, one_rack_of_four, mode, reason):
    decode = claiming("decode", 2, "t")
    if reason == "a shared claim":
        await space.create(RESOURCE_CLAIMS, claim("shared", exactly(2)))
        decode = role(
            "decode", 2, template=pod_template(resourceClaims=[{"name": "c", "resourceClaimName": "shared"}])
        )
    elif reason == "a prioritised list":
        never = {"name": "a", **exactly(1, f'{ATTRIBUTES}.productName == "none"')["exactly"]}
        await space.create(
            CLAIM_TEMPLATES,
            template("t", {"firstAvailable": [never, {"name": "b", **exactly(2)["exactly"]}]}),
        )
    else:
        same = [{"matchAttribute": f"{DRIVER}/productName"}]
        await space.create(CLAIM_TEMPLATES, template("t", exactly(2), constraints=same))

    pods = await space.run(service(decode, topologyPolicy=BY_RACK, whenUnplaceable=mode))

    assert [pod["spec"]["affinity"].get("nodeAffinity") for pod in pods] == [None, None]
    assert len(space.created) == 2
    await space.until(ROLESETS, lambda found: f"has {reason}" in condition(found[0], "Placed")["message"])


async def test_a_quota_on_a_device_class_admits_whole_groups(space, one_rack_of_four):
    await space.create(QUOTAS, {"metadata": {"name": "gpus"}, "spec": {"hard": {class_quota(DRIVER): "12"}}})
    await space.until(QUOTAS, lambda found: found[0].get("status", {}).get("used"))

    await space.apply(service(claiming("decode", 2, "gpus-4"), replicas=2, topologyPolicy=BY_RACK))

    said = f"needs 8 {class_quota(DRIVER)} of ResourceQuota gpus, which has 4 of 12 left"
    await space.until(
        ROLESETS, lambda found: any(said in condition(e, "Placed").get("message", "") for e in found)
    )
    await space.ready_pods(2)
    await space.patch({"spec": {"hard": {class_quota(DRIVER): "16"}}}, "gpus", QUOTAS)
    await space.settled()
    assert len(space.created) == 4


async def test_a_group_of_ours_is_preempted_for_its_devices_and_another_owners_pod_is_not(
    space, one_rack_of_four, controller
):
    """kube-scheduler would not preempt that pod, so counting on it would leave the group pending."""
    urgent = {"apiVersion": PRIORITY_CLASSES.api_version, "kind": PRIORITY_CLASSES.kind, "value": 100}
    await space.client.apply(PRIORITY_CLASSES, urgent | {"metadata": {"name": "urgent"}})
    await take_four_gpus(space, controller)
    await space.run(
        service(claiming("decode", 1, "gpus-8"), name="batch", topologyPolicy=BY_RACK, whenUnplaceable="Hold")
    )

    await space.apply(
        service(claiming("decode", 1, "gpus-8", priorityClassName="urgent"), topologyPolicy=BY_RACK)
    )

    await space.settled()
    assert {label(pod, keys.SERVICE_NAME) for pod in await space.pods() if is_ready(pod)} == {None, "chat"}
    assert len(space.created) == 3


async def test_a_movable_group_makes_room(space, nodes, templates):
    await nodes(Topology(1, 2, 1, dra=True).build())
    options = {"topologyPolicy": BY_RACK, "whenUnplaceable": "Hold"}
    small = service(
        claiming("decode", 1, "gpus-4"), name="small", replicas=2, spreadPolicy=[{"key": RACK}], **options
    )
    assert len(set(hosts(await space.run(small | {"spec": small["spec"] | {"movable": True}})))) == 2

    await space.run(service(claiming("decode", 1, "gpus-8"), **options))

    await space.ready_pods(3)
    assert len(space.created) == 4


@pytest.mark.parametrize("limit", [class_quota(DRIVER), f"requests.{GPU}"])
async def test_a_rollout_keeps_its_quota_from_a_smaller_group_that_waits(space, nodes, templates, limit):
    def release(replicas, image="engine:1", **fields):
        by_claims = limit == class_quota(DRIVER)
        decode = (
            claiming("decode", replicas, "gpus-4", image=image)
            if by_claims
            else role("decode", replicas, image=image, gpus=4)
        )
        return service(decode, topologyPolicy=BY_RACK, **fields)

    await nodes(Topology(1, 2, 2, dra=True).build())
    await space.create(QUOTAS, {"metadata": {"name": "gpus"}, "spec": {"hard": {limit: "8"}}})
    await space.until(QUOTAS, lambda found: found[0].get("status", {}).get("used"))
    old = await space.run(release(2))
    await space.apply(release(1, name="rival"))
    await space.until(
        ROLESETS,
        lambda found: any("ResourceQuota" in condition(e, "Placed").get("message", "") for e in found),
    )

    await space.apply(release(2, "engine:2"))

    await space.until(PODS, lambda pods: pods and all(map(is_ready, pods)) and not uids(pods) & uids(old))
    assert {each.labels[keys.SERVICE_NAME] for each in space.created} == {"chat"}
    await space.settled()
