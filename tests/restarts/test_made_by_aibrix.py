"""Taking over a fleet that AIBrix's real controller made."""

import json

import pytest

from reconciler.api import keys
from reconciler.kube.resources import OUR_KINDS, PODS, PODSETS, REVISIONS, ROLESETS, SERVICES, STORMSERVICES
from reconciler.runtime.access.parallel import for_each
from stormray.sandbox import SimNode
from tests.support.backups import as_new
from tests.support.command import Controller
from tests.support.space import by_group, by_replica, condition, image_of, is_ready, label, name_of, uids
from tests.support.third_party import paths

pytestmark = pytest.mark.long

# Those caught in a rollout to the node pool `new`: the role that rolls, its unit and size, floor and ceiling.
MOVING = {
    "halfway": (None, by_group, 6, (3, 4)),
    "groupmid": ("grouped", by_replica, 2, (2, 3)),
    "poolmid": ("stateless", by_replica, 1, (1, 2)),
    "poolmidtrunc": ("stateless", by_replica, 1, (1, 2)),
}
PATCHING = ("inplace-mid", "inplace-mid-stateful")
# One is paused, one's pods are not valid, and one's fit no node.
UNFINISHED = {"paused", "neuron-pool", "vllm-ascend-job"}
# The takeover costs the API server over half a minute of processor time, which other tests compete for.
PATIENCE = 240


async def load(space, items):
    """Owners go first, since their children need their new UIDs. The kubelet gives pods their status."""
    renewed = {}
    for resource in (STORMSERVICES, ROLESETS, PODSETS, PODS, REVISIONS, SERVICES):

        async def create(item, resource=resource):
            body = as_new(item)
            references = item["metadata"].get("ownerReferences", ())
            body["metadata"]["ownerReferences"] = [
                each | {"uid": renewed[each["uid"]]} for each in references
            ]
            renewed[item["metadata"]["uid"]] = (await space.create(resource, body))["metadata"]["uid"]
            if resource.kind in OUR_KINDS:
                await space.patch({"status": item["status"]}, name_of(item), resource, subresource="status")

        await for_each((each for each in items if each["kind"] == resource.kind), create)


def of(pods, service, role=None):
    return [
        pod
        for pod in pods
        if label(pod, keys.SERVICE_NAME) == service and role in (None, label(pod, keys.ROLE_NAME))
    ]


def restarts(pod):
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))


async def test_settled_pods_are_kept_and_rollouts_finish_within_their_budgets(space, nodes):
    (path,) = paths("made-by-aibrix.json")
    items = json.loads(path.read_bytes())["items"]
    await nodes(
        SimNode(name_of(each), each["metadata"]["labels"], each["status"]["allocatable"])
        for each in items
        if each["kind"] == "Node"
    )
    await load(space, items)
    old = await space.until(
        PODS, lambda pods: all(is_ready(pod) for pod in pods if "nodeName" in pod["spec"]), timeout=PATIENCE
    )
    revisions, since = await space.list(REVISIONS), await space.mark()

    async with Controller(space.sandbox.controller_kubeconfig, "--namespace", space.name) as controller:
        await space.until(
            ROLESETS, lambda found: all(condition(each, "Reconciled") for each in found), timeout=PATIENCE
        )
        await nodes([SimNode("new", {"pool": "new"})])
        for each in await space.list(STORMSERVICES):
            if name_of(each) not in UNFINISHED:
                await space.settled(name_of(each), timeout=PATIENCE)
        await space.barrier()
        pods = await space.pods()
    assert "Traceback" not in controller.log

    def staying(found):
        moving = [pod for name, (role, *_) in MOVING.items() for pod in of(found, name, role)]
        return uids(found) - uids(moving)

    assert len(old) == 318
    assert staying(pods) == staying(old)
    assert {label(pod, keys.SERVICE_NAME) for pod in pods if restarts(pod)} == set(PATCHING)
    assert uids(revisions) <= uids(await space.list(REVISIONS))
    assert await space.events("AdoptedInDoubt") == []
    for name, (role, unit, size, budget) in MOVING.items():
        only = {keys.SERVICE_NAME: name} | ({keys.ROLE_NAME: role} if role else {})
        assert {pod["spec"]["nodeName"] for pod in of(pods, name, role or "stateless")} == {"new"}, name
        assert uids(pod for pod in of(old, name) if "nodeSelector" in pod["spec"]) < uids(pods), name
        assert space.extremes(since, unit, size, only) == budget, name
    for name in PATCHING:
        assert list(map(image_of, of(pods, name))) == ["v2"] * 3
        assert space.extremes(since, by_replica, 1, {keys.SERVICE_NAME: name})[0] >= 2
