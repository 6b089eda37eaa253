"""Updating the images of running pods."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESETS
from tests.support.manifests import pod_template, role, roleset
from tests.support.space import annotation, by_replica, condition, image_of, label, name_of, uids

GATED = {"readinessGates": [{"conditionType": keys.IN_PLACE_GATE}]}
PROBED = {"readinessProbe": {"httpGet": {"port": 80}}, "ports": [{"containerPort": 80}]}


def version(image, replicas=3, budget=None, size=None, container=None, **spec):
    template = pod_template(image, container=PROBED | (container or {}), **spec)
    strategy = {"type": "InPlaceIfPossible", **(budget or {})}
    return roleset(role(replicas=replicas, size=size, template=template, updateStrategy=strategy))


@pytest.mark.parametrize("spec", [{}, GATED], ids=["plain", "gated"])
async def test_an_image_change_keeps_the_pods_and_the_floor(space, fleet, spec):
    old = await space.run(version("engine:1", **spec))
    await space.patch({"metadata": {"annotations": {"cni.example.com/ip": "x"}}}, name_of(old[0]), PODS)
    since = await space.mark()

    with space.sandbox.kubelet.delay_start(0.2, lambda pod: image_of(pod) == "engine:2"):
        await space.run(version("engine:2", **spec))
    new = await space.ready_pods(3)

    assert uids(new) == uids(old)
    assert space.extremes(since, by_replica) == (2, 3)
    for pod in new:
        (status,) = pod["status"]["containerStatuses"]
        assert (image_of(pod), status["restartCount"]) == ("engine:2", 1)
        assert label(pod, keys.TEMPLATE_HASH) != label(old[0], keys.TEMPLATE_HASH)
        assert not [key for key in pod["metadata"]["annotations"] if "in-place" in key]
        assert condition(pod, keys.IN_PLACE_GATE).get("status") == ("True" if spec else None)
    await space.event("InPlaceUpdateStarted")
    await space.event("InPlaceUpdateCompleted")


async def test_a_reverted_image_is_patched_back(space, fleet):
    old = await space.run(version("engine:1", **GATED))
    space.sandbox.kubelet.crash_image("engine:bad")

    await space.apply(version("engine:bad", **GATED))
    pods = await space.until(
        PODS, lambda pods: any(annotation(pod, keys.IN_PLACE_PENDING) == "ContainerNotReady" for pod in pods)
    )
    (stuck,) = [pod for pod in pods if image_of(pod) == "engine:bad"]
    assert condition(stuck, keys.IN_PLACE_GATE)["status"] == "False"
    pods = await space.run(version("engine:1", **GATED))

    assert uids(pods) == uids(old)
    assert set(map(image_of, pods)) == {"engine:1"}


async def test_a_new_tag_of_the_same_image_completes(space, fleet):
    old = await space.run(version("engine:1"))
    space.sandbox.kubelet.share_image_id("engine:1", "engine:stable")

    new = await space.run(version("engine:stable"))

    def image_ids(pods):
        return {name_of(pod): pod["status"]["containerStatuses"][0]["imageID"] for pod in pods}

    assert image_ids(new) == image_ids(old)


@pytest.mark.parametrize(
    ("both", "change", "why"),
    [
        pytest.param({}, {"container": {"args": ["--fast"]}}, "more than container images", id="other-field"),
        pytest.param(
            {}, {"initContainers": [{"name": "fetch", "image": "f:1"}]}, "more than", id="init-container"
        ),
        pytest.param({"budget": {"maxSurge": 1}}, {}, "maxUnavailable is 0", id="no-unavailability"),
        pytest.param({"size": 2}, {}, "PodSets", id="grouped"),
    ],
)
async def test_anything_else_falls_back_to_replacing(space, fleet, both, change, why):
    old = await space.run(version("engine:1", 2, **both))
    await space.barrier()
    assert await space.events("InPlaceFallback") == []

    await space.apply(version("engine:2", 2, **both, **change))
    await space.ready_pods(len(old), but=uids(old))

    await space.settled("solo", ROLESETS)
    await space.event("InPlaceFallback")
    assert [why in event["message"] for event in await space.events("InPlaceFallback")] == [True]
