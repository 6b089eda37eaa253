"""Kubernetes holds all state, so a new controller carries on where the last one stopped."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, ROLESETS, STORMSERVICES
from reconciler.render.slots import SLOTS
from tests.support.manifests import BY_RACK, role, service, three_forms
from tests.support.space import by_group, image_of, label, name_of, uids


async def test_a_restart_with_any_number_of_shards_writes_nothing(space, fleet, controller):
    async with controller(shards=1):
        await space.run(service(*three_forms(), replicas=3, topologyPolicy=BY_RACK))
        await space.at_rest()
    before = len(space.writes())

    async with controller(shards=3):
        await space.barrier()

    assert space.writes()[before:] == []


@pytest.mark.parametrize(("policy", "replaced"), [("ReplaceUnhealthy", 1), ("Recreate", 3)])
async def test_a_member_lost_meanwhile_is_replaced_once(space, fleet, controller, policy, replaced):
    async with controller():
        old = await space.run(service(role(size=3), roleOptions={"decode": {"recoveryPolicy": policy}}))
        await space.until(PODSETS, lambda found: found[0]["status"]["phase"] == "Ready")
    await space.delete(name_of(old[1]), PODS)
    await space.ready_pods(2)

    async with controller():
        new = await space.ready_pods(3, but=uids(old if replaced == 3 else old[1:2]))
        await space.barrier()

    assert list(map(name_of, new)) == list(map(name_of, old))
    assert len(space.created) == 3 + replaced


async def test_an_old_group_is_rebuilt_from_its_own_revision_in_a_halted_rollout(space, fleet, controller):
    def version(image, size, **fields):
        return service(role(image=image, size=size, gpus=1), replicas=3, topologyPolicy=BY_RACK, **fields)

    async with controller():
        await space.run(version("engine:1", 2))
        since = await space.mark()
        with space.sandbox.kubelet.keep_unready(lambda pod: image_of(pod) == "engine:2"):
            await space.apply(version("engine:2", 3))
            await space.until(
                PODS, lambda pods: sorted(map(image_of, pods)) == ["engine:1"] * 4 + ["engine:2"] * 3
            )
            await space.apply(version("engine:2", 3, paused=True))
            await space.says("Progressing", "paused")
        halted = await space.ready_pods(7)
        victim = next(pod for pod in halted if image_of(pod) == "engine:1")
        await space.delete(name_of(victim), PODS)

    async with controller():
        pods = await space.ready_pods(7, but=uids([victim]))
        assert {name_of(pod): image_of(pod) for pod in pods} == {
            name_of(pod): image_of(pod) for pod in halted
        }
        assert len(uids(pods) - uids(halted)) == 1
        assert list(map(image_of, await space.run(version("engine:2", 3)))) == ["engine:2"] * 9
    assert space.extremes(since, by_group, size=2) == (2, 3)


@pytest.mark.parametrize("damage", ["stripped", "another slot"])
async def test_labels_damaged_meanwhile_cause_no_create_or_delete(space, fleet, controller, damage):
    async with controller():
        pods = await space.run(service(*three_forms(1), replicas=2))
    for resource in (PODS, PODSETS, ROLESETS, STORMSERVICES):
        for each in await space.list(resource):
            elsewhere = {keys.SLOT: str((int(label(each, keys.SLOT)) + 1) % SLOTS)}
            await space.patch(
                {"metadata": {"labels": None if damage == "stripped" else elsewhere}}, name_of(each), resource
            )
    before = len(space.writes())

    async with controller():
        labels = [pod["metadata"]["labels"] for pod in pods]
        await space.until(PODS, lambda found: [pod["metadata"].get("labels") for pod in found] == labels)
        await space.settled()
        await space.barrier()

    assert [each for each in space.writes()[before:] if each.verb != "patch"] == []


async def test_a_deletion_begun_meanwhile_is_finished(space, fleet, controller):
    async with controller():
        await space.run(service(*three_forms(1)))
    await space.delete()

    async with controller():
        await space.until(STORMSERVICES, lambda found: not found)

    assert await space.pods() == []


async def test_a_group_whose_status_lags_is_not_deleted_as_unready(space, fleet, controller):
    """The status says that every group is down, as it would if their shard had stopped at a bad time."""
    async with controller():
        await space.run(service(replicas=4))
        await space.barrier()
    for group in await space.list(ROLESETS):
        down = {"conditions": [{"type": "Ready", "status": "False"}]}
        await space.patch({"status": down}, name_of(group), ROLESETS, subresource="status")
    await space.apply(service(role(image="engine:2"), replicas=4))
    since = await space.mark()

    async with controller():
        await space.settled()

    assert space.extremes(since, by_group) == (3, 4)


async def test_a_ready_controller_starts_no_watch_for_its_first_service(space, controller):
    """What it listed only then would be missing from that service's first reconcile."""
    async with controller(3):
        before = len(space.requests())
        await space.barrier()
        await space.run(service(role(replicas=0)))
    assert [
        each for each in space.requests()[before:] if "labelSelector=&" in each.uri and each.verb == "list"
    ] == []
