"""What the simulated kubelet reports for healthy pods."""

import pytest

from reconciler.kube.resources import PODS
from tests.sandbox.pods import conditions, containers, is_ready

INITS = "initContainerStatuses"


async def test_a_scheduled_pod_runs_and_is_then_left_alone(pods):
    pod = await pods.start("a")

    assert (pod["spec"]["nodeName"], pod["status"]["phase"]) == ("n1", "Running")
    assert {each["status"] for each in conditions(pod).values()} == {"True"}
    assert containers(pod)["main"]["imageID"].startswith("engine@sha256:")
    assert containers(pod)["main"]["restartCount"] == 0
    await pods.let_kubelet_catch_up()
    assert await pods.find("a") == pod


async def test_init_containers_complete_and_sidecars_keep_running(pods):
    inits = [
        {"name": "fetch", "image": "tool:1"},
        {"name": "proxy", "image": "tool:1", "restartPolicy": "Always"},
    ]
    pod = await pods.start("a", initContainers=inits)

    assert containers(pod, INITS)["fetch"]["state"]["terminated"]["exitCode"] == 0
    assert "running" in containers(pod, INITS)["proxy"]["state"]


async def test_a_readiness_gate_decides_ready(pods, client, namespace):
    async def set_gate(status):
        patch = {"status": {"conditions": [{"type": "example.com/gate", "status": status}]}}
        await client.patch(PODS, namespace, "a", patch, "status", "strategic")

    await pods.create("a", readinessGates=[{"conditionType": "example.com/gate"}])
    pod = await pods.until("a", lambda pod: pod["status"]["phase"] == "Running")
    assert conditions(pod)["ContainersReady"]["status"] == "True"
    assert conditions(pod)["Ready"]["reason"] == "ReadinessGatesNotReady"

    await set_gate("True")
    await pods.until("a", is_ready)
    await set_gate("False")
    await pods.until("a", lambda pod: not is_ready(pod))


async def test_an_image_patch_restarts_only_that_container(pods):
    both = [{"name": "main", "image": "engine:1"}, {"name": "other", "image": "tool:1"}]
    before = containers(await pods.start("a", containers=both))

    await pods.set_image("a", "engine:2")

    after = containers(await pods.until("a", lambda p: containers(p)["main"]["restartCount"] and is_ready(p)))
    assert (after["main"]["image"], after["main"]["restartCount"]) == ("engine:2", 1)
    assert after["main"]["imageID"] != before["main"]["imageID"]
    assert "terminated" in after["main"]["lastState"]
    assert after["other"] == before["other"]


async def test_another_tag_of_the_same_image_shows_only_in_the_restart_count(pods, sandbox):
    sandbox.kubelet.share_image_id("engine:1", "engine:stable")
    before = containers(await pods.start("a"))["main"]

    await pods.set_image("a", "engine:stable")

    pod = await pods.until("a", lambda pod: containers(pod)["main"]["restartCount"] and is_ready(pod))
    after = containers(pod)["main"]
    assert (after["image"], after["imageID"], after["restartCount"]) == ("engine:1", before["imageID"], 1)


@pytest.mark.parametrize(
    ("image", "start"),
    [
        pytest.param("localhost:5000/team/engine:1", "localhost:5000/team/engine@sha256:", id="port"),
        pytest.param("engine:1@sha256:" + "a" * 64, "engine@sha256:" + "a" * 64, id="digest"),
    ],
)
async def test_image_ids_name_the_repository(pods, image, start):
    assert containers(await pods.start("a", image))["main"]["imageID"].startswith(start)


async def test_a_deletion_is_finished_but_waits_for_finalizers(pods, client, namespace):
    await pods.start("a")
    await client.patch(PODS, namespace, "a", {"metadata": {"finalizers": ["example.com/hold"]}})

    await pods.delete("a")
    await pods.until("a", lambda pod: pod["metadata"]["deletionGracePeriodSeconds"] == 0)

    await client.patch(PODS, namespace, "a", {"metadata": {"finalizers": None}})
    await pods.until_gone("a")
