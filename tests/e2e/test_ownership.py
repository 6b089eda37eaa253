"""Orphans and rivals, through the real command and with the shipped rights."""

import pytest

from reconciler.kube.resources import NAMESPACES, PODS, ROLESETS, STORMSERVICES
from tests.support.aibrix import rival
from tests.support.backups import assert_adopted, contents, pod_writes_after_orphaning
from tests.support.command import stormray
from tests.support.manifests import service, three_forms
from tests.support.space import image_of, name_of, uids
from tests.support.waiting import eventually


async def test_a_service_deleted_without_its_children_adopts_them_when_applied_again(space, fleet):
    manifest = service(*three_forms(1), replicas=2)
    manifest["spec"]["disruptionTolerance"] = {"maxUnavailable": 1}
    await space.run(manifest)
    before, since = await contents(space), len(space.writes())
    await space.delete(propagation="Orphan")
    await space.until(STORMSERVICES, lambda found: not found)
    await space.delete(name_of(before[ROLESETS][0]), ROLESETS, propagation="Orphan")
    await space.until(ROLESETS, lambda found: len(found) == 1)

    group = before[ROLESETS][0]
    kept = {key: group["metadata"][key] for key in ("name", "labels", "annotations")}
    await space.create(ROLESETS, {"metadata": kept, "spec": group["spec"]})
    before[ROLESETS] = await space.list(ROLESETS)
    await space.apply(manifest)

    await assert_adopted(space, before)
    assert pod_writes_after_orphaning(space, since) == []


@pytest.mark.long
async def test_a_rollout_waits_until_a_rival_has_stopped(space, fleet, controller):
    pods = await space.run(service(*three_forms(1), replicas=2))

    async with rival(space, "manager", name_of((await space.list(ROLESETS))[0]), ROLESETS):
        await space.says("Contested", "RivalController")
        await space.event("RivalController")
        await space.apply(service(*three_forms(1, image="engine:2"), replicas=2))
        await space.barrier()
        assert uids(await space.pods()) == uids(pods)
        assert (await controller.metrics()).total("stormray_contested_services") == 1

    assert list(map(image_of, await space.ready_pods(8, but=uids(pods)))) == ["engine:2"] * 8
    assert (await controller.metrics()).total("stormray_contested_services") == 0


@pytest.mark.long
@pytest.mark.parametrize("scope", ["one service", "all"])
async def test_the_namespace_of_a_frozen_service_can_be_deleted(space, fleet, client, scope):
    async def is_gone():
        found = await client.find(NAMESPACES, None, space.name)
        assert found is None, found["status"]
        return True

    target = () if scope == "all" else ("chat", "-n", space.name)
    flags = "--kubeconfig", space.sandbox.kubeconfig
    await space.run(service(*three_forms(1), replicas=2))
    assert (await stormray("freeze", *target, *flags)).status == 0
    try:
        await space.says("Frozen", "Frozen")
        with space.sandbox.kubelet.keep_terminating(namespace=space.name):
            await client.delete(NAMESPACES, None, space.name)
            await space.until(PODS, lambda pods: all("deletionTimestamp" in pod["metadata"] for pod in pods))
        await eventually(is_gone, 90)
    finally:
        await stormray("unfreeze", *target, *flags)
