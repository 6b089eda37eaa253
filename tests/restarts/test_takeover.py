"""Starting on objects that AIBrix made."""

import re

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, REVISIONS, ROLESETS, SERVICES, STORMSERVICES
from stormray.sandbox import GPU
from tests.support.aibrix import AIBrix
from tests.support.command import Controller
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service, three_forms
from tests.support.space import annotation, by_group, by_replica, image_of, label, name_of, uids
from tests.support.waiting import eventually

IN_PLACE = {"type": "InPlaceUpdate"}
KINDS = STORMSERVICES, ROLESETS, PODSETS, PODS, REVISIONS, SERVICES


def mirrored(spec):
    """What a mesh and a registry mirror do at admission."""
    containers = [each | {"image": f"mirror.example.com/{each['image']}"} for each in spec["containers"]]
    return spec | {"containers": [*containers, {"name": "proxy", "image": "proxy:1"}]}


@pytest.mark.long
async def test_a_preview_writes_nothing_and_the_takeover_restarts_nothing(space, fleet):
    def version(image):
        return service(*three_forms(image=image), replicas=3, topologyPolicy=BY_RACK)

    await AIBrix(space).deploy(version("engine:1"), indexes=(0, 0, 1))
    old = await space.ready_pods(24)
    (revision,) = await space.list(REVISIONS)
    stored = [await space.list(kind) for kind in KINDS]
    flags = space.sandbox.controller_kubeconfig, "--namespace", space.name

    async with Controller(*flags, "--dry-run") as preview:

        def previewed():
            return set(re.findall(r"would (?:patch|write the status of) \w+ [^/]+/([^:\s]+)", preview.log))

        await eventually(lambda: previewed() >= {name_of(each) for found in stored for each in found})
        assert not re.search("would (create|delete)", preview.log)
        assert [await space.list(kind) for kind in KINDS] == stored
        await space.patch({"spec": {"replicas": 4}})
        await eventually(lambda: preview.log.count("would create Pod ") == 8)
        await space.patch({"spec": {"replicas": 2}})
        await eventually(lambda: "would delete RoleSet" in preview.log)
    assert not [each for each in space.requests() if each.is_write]
    assert "Traceback" not in preview.log
    await space.patch({"spec": {"replicas": 3}})

    async with Controller(*flags):
        found = await space.settled()
        await space.barrier()
        pods = await space.ready_pods(24)
        assert uids(pods) == uids(old)
        assert [label(pod, keys.TEMPLATE_HASH) for pod in pods] == [
            label(pod, keys.TEMPLATE_HASH) for pod in old
        ]
        assert found["status"]["updateRevision"] == name_of(revision)
        assert {each.verb for each in space.writes()} == {"patch"}

        since = await space.mark()
        assert list(map(image_of, await space.run(version("engine:2")))) == ["engine:2"] * 24
        assert space.extremes(since, by_group, size=8) == (2, 3)


async def test_a_rolling_update_left_halfway_is_finished(space, fleet, controller):
    aibrix, new = AIBrix(space), service(*three_forms(1, image="engine:2"), replicas=3)
    owner = await aibrix.service(new)
    first = await aibrix.revision(owner, service(*three_forms(1)), 1)
    second = await aibrix.revision(owner, new, 2)
    for revision, index in ((first, 0), (first, 1), (second, 0)):
        await aibrix.group(owner, revision, index)
    await aibrix.report(owner, first, second)
    done = [pod for pod in await space.ready_pods(12) if image_of(pod) == "engine:2"]
    since = await space.mark()

    async with controller():
        await space.settled()

    assert list(map(image_of, await space.pods())) == ["engine:2"] * 12
    assert uids(done) < uids(await space.pods())
    assert space.extremes(since, by_group, size=4) == (2, 3)


@pytest.mark.parametrize("history", ["kept", "lost"])
async def test_a_role_rollout_left_halfway_is_finished(space, fleet, controller, history):
    aibrix, new = AIBrix(space), service(*three_forms(3, image="engine:2"), strategy=IN_PLACE)
    aibrix.admit = mirrored
    owner = await aibrix.service(new)
    first = await aibrix.revision(owner, service(*three_forms(3)), 1)
    second = await aibrix.revision(owner, new, 2)
    await aibrix.group(owner, second, 0, running=lambda _, index: first if index else None)
    done = [pod for pod in await space.ready_pods(12) if image_of(pod).endswith(":2")]
    for revision in (first, second) if history == "lost" else ():
        await space.delete(name_of(revision), REVISIONS)
    since = await space.mark()

    async with controller():
        await space.settled()

    pods = await space.pods()
    assert [image_of(pod)[-2:] for pod in pods] == [":2"] * 12
    assert uids(done) < uids(pods)
    for name, size in (("router", 1), ("prefill", 1), ("decode", 2)):
        assert space.extremes(since, by_replica, size, {keys.ROLE_NAME: name}) == (2, 3)


@pytest.mark.parametrize(
    "done", [pytest.param(1, id="halfway"), pytest.param(0, id="not-begun", marks=pytest.mark.long)]
)
async def test_a_rollout_that_only_changes_gpus_is_finished_without_its_old_revision(
    space, fleet, controller, done
):
    def version(gpus):
        return service(*three_forms(3, gpus=gpus), strategy=IN_PLACE)

    aibrix = AIBrix(space)
    aibrix.admit = mirrored
    owner = await aibrix.service(version(2))
    first, second = await aibrix.revision(owner, version(1), 1), await aibrix.revision(owner, version(2), 2)
    group = await aibrix.group(owner, second, 0, running=lambda _, index: first if index >= done else None)
    if not done:
        roles = [{"name": each["name"], "replicas": 3, "readyReplicas": 3} for each in three_forms()]
        await space.patch({"status": {"roles": roles}}, name_of(group), ROLESETS, subresource="status")
    await space.delete(name_of(first), REVISIONS)
    updated = [pod for pod in await space.ready_pods(12) if gpus_of(pod) == "2"]
    since = await space.mark()

    async with controller():
        await space.settled()

    pods = await space.pods()
    assert list(map(gpus_of, pods)) == ["2"] * 12
    assert uids(updated) < uids(pods)
    for name, size in (("router", 1), ("prefill", 1), ("decode", 2)):
        assert space.extremes(since, by_replica, size, {keys.ROLE_NAME: name}) == (2, 3)


def gpus_of(pod):
    return pod["spec"]["containers"][0]["resources"]["limits"][GPU]


async def test_a_pod_in_doubt_is_kept_with_a_warning(space, fleet, controller):
    aibrix, sized = (
        AIBrix(space),
        role(template=pod_template(container={"resources": {"limits": {"cpu": "2"}}})),
    )
    aibrix.admit = lambda spec: (
        spec | {"containers": [spec["containers"][0] | {"resources": {"limits": {"cpu": "3"}}}]}
    )
    manifest = roleset(sized)
    manifest["metadata"]["finalizers"] = [keys.FINALIZERS["RoleSet"]]
    await aibrix.replica(await space.apply(manifest), sized, 0)
    old = await space.ready_pods(1)

    async with controller():
        await space.settled("solo", ROLESETS)
        assert "spec.containers.resources.limits.cpu" in (await space.event("AdoptedInDoubt"))["message"]

    assert uids(await space.pods()) == uids(old)


async def test_adopted_pods_are_updated_in_place(space, fleet, controller):
    def version(image):
        return service(
            role(replicas=2, image=image, updateStrategy={"type": "InPlaceIfPossible"}), strategy=IN_PLACE
        )

    await AIBrix(space).deploy(version("engine:1"))
    old = await space.ready_pods(2)

    async with controller():
        await space.settled()
        pods = await space.run(version("engine:2"))

    assert uids(pods) == uids(old)
    assert [(image_of(pod), annotation(pod, keys.ADOPTED_HASH)) for pod in pods] == [("engine:2", None)] * 2
