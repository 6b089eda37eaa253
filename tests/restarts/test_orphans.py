"""Adopting what a restored backup or an orphaning deletion leaves without an owner."""

import contextlib

import pytest

from reconciler.api import keys
from reconciler.kube.resources import (
    DISRUPTION_BUDGETS,
    OUR_KINDS,
    PODS,
    PODSETS,
    REVISIONS,
    ROLESETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STORMSERVICES,
)
from reconciler.runtime.shard import restores
from tests.conftest import _purge
from tests.support.aibrix import AIBrix
from tests.support.backups import (
    OWNERS_FIRST,
    as_new,
    assert_adopted,
    contents,
    controller_of,
    pod_writes,
    pod_writes_after_orphaning,
    restore,
)
from tests.support.manifests import BY_RACK, podset, role, roleset, service, three_forms
from tests.support.space import DEFERRED_SECONDS, name_of, uids
from tests.support.waiting import eventually

long = pytest.mark.long
SHUFFLED = (PODSETS, STORMSERVICES, PODS, SERVICES, ROLESETS, DISRUPTION_BUDGETS, REVISIONS)


def guarded(**group):
    manifest = service(*three_forms(1, gpus=8), replicas=2, **group)
    return manifest | {"spec": manifest["spec"] | {"disruptionTolerance": {"maxUnavailable": 1}}}


def verdicts(item):
    return {each["type"]: each["status"] for each in item["status"].get("conditions", ())}


async def wipe(space):
    for kind in OWNERS_FIRST:
        await eventually(lambda kind=kind: _purge(space.client, kind, space.name))


@pytest.mark.parametrize(
    ("maker", "order", "running"),
    [
        pytest.param("stormray", OWNERS_FIRST, True, id="owners-first"),
        pytest.param("stormray", OWNERS_FIRST[::-1], True, id="children-first", marks=long),
        pytest.param("stormray", OWNERS_FIRST, False, id="controller-off", marks=long),
        pytest.param("aibrix", SHUFFLED, True, id="aibrix-shuffled", marks=long),
        pytest.param("aibrix", SHUFFLED, False, id="aibrix-controller-off", marks=long),
    ],
)
async def test_a_restored_backup_is_adopted(space, fleet, controller, monkeypatch, maker, order, running):
    if maker == "aibrix":
        # Its revisions and its Service have no slot, and are found only when the wait ends.
        monkeypatch.setattr(restores, "PATIENCE_SECONDS", 6 + 2 * DEFERRED_SECONDS)
        await AIBrix(space).deploy(service(*three_forms(1), replicas=2), indexes=(0, 1))
    else:
        async with controller():
            await space.run(guarded(whenUnplaceable="Hold"))
    backup = await contents(space)
    await wipe(space)
    since, restored = len(space.writes()), {}

    async with controller(3) if running else contextlib.nullcontext():
        for kind in order:
            restored |= await restore(space, backup, [kind])
            if running and kind in OUR_KINDS.values():
                await space.barrier()
        async with contextlib.nullcontext() if running else controller(3):
            await assert_adopted(space, restored)
    assert pod_writes(space, since) == []


@long
async def test_a_restored_owner_makes_the_children_that_do_not_arrive(space, fleet, controller, monkeypatch):
    monkeypatch.setattr(restores, "PATIENCE_SECONDS", 3)
    async with controller():
        await space.run(service(*three_forms(1), replicas=2))
    backup = await contents(space)
    await wipe(space)
    async with controller():
        await restore(space, {STORMSERVICES: backup[STORMSERVICES]}, [STORMSERVICES])
        await restore(space, {ROLESETS: backup[ROLESETS][:1]}, [ROLESETS])
        await space.event("AwaitingRestore")
        await space.settled()
        await space.ready_pods(8)


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(guarded(strategy={"type": "InPlaceUpdate"}), id="pool", marks=long),
        pytest.param(roleset(*three_forms(2, gpus=8), whenUnplaceable="Hold"), id="roleset", marks=long),
        pytest.param(podset(), id="podset", marks=long),
    ],
)
async def test_what_was_deleted_without_its_children_adopts_them_when_applied_again(
    space, fleet, controller, manifest
):
    top, name = OUR_KINDS[manifest["kind"]], name_of(manifest)
    async with controller(3):
        await space.run(manifest)
        await space.at_rest()
        before, since = await contents(space), len(space.writes())
        await space.delete(name, top, propagation="Orphan")
        await space.until(top, lambda found: not found)
        await space.barrier()

        await space.apply(manifest)

        await assert_adopted(space, before, top, name)
        assert pod_writes_after_orphaning(space, since) == []
        assert verdicts(await space.get(name, top)) == verdicts(before[top][0])
        assert await space.unprompted_requests() == []
        await space.delete(name, top)
        await space.until(PODS, lambda found: not found)


@pytest.mark.parametrize(
    ("maker", "mode"),
    [
        ("stormray", "Hold"),
        pytest.param("stormray", "Delegate", marks=long),
        pytest.param("aibrix", "Hold", marks=long),
    ],
)
async def test_a_podset_deleted_without_its_members_returns_to_them(space, fleet, controller, maker, mode):
    """The groups fill the cluster, so there is no capacity for other members."""
    manifest = service(role(size=2, gpus=8), replicas=4, topologyPolicy=BY_RACK)
    async with controller(when_unplaceable=mode) if maker == "stormray" else contextlib.nullcontext():
        if maker == "aibrix":
            manifest = service(role(size=2, gpus=8), replicas=4)
            await AIBrix(space).deploy(manifest, indexes=range(4))
        else:
            await space.run(manifest)
    pods, since = await space.ready_pods(8), len(space.writes())

    async with controller(when_unplaceable=mode):
        await space.settled()
        first, *_ = await space.list(PODSETS)
        await space.delete(name_of(first), PODSETS, propagation="Orphan")
        await space.until(
            PODSETS, lambda found: len(found) == 4 and not uids([first]) & uids(found), timeout=20
        )
        await assert_adopted(
            space, {PODS: pods, PODSETS: await space.list(PODSETS), ROLESETS: await space.list(ROLESETS)}
        )
    assert pod_writes_after_orphaning(space, since) == []


async def test_only_a_pod_without_a_controller_is_adopted(space, fleet, controller):
    account = await space.get("default", SERVICE_ACCOUNTS)
    other = {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "name": "default",
        "uid": account["metadata"]["uid"],
    }
    async with controller():
        taken, shared, unlabelled = await space.run(roleset(role(replicas=3)))
        for pod, metadata in (
            (taken, {"ownerReferences": [other | {"controller": True}]}),
            (shared, {"ownerReferences": [other]}),
            (unlabelled, {"ownerReferences": None, "labels": {keys.ROLESET_NAME: None}}),
        ):
            await space.patch({"metadata": metadata}, name_of(pod), PODS)
        await space.ready_pods(5)
        await space.barrier()

    owner = (await space.get("solo", ROLESETS))["metadata"]["uid"]
    taken, shared, unlabelled = [await space.get(name_of(each), PODS) for each in (taken, shared, unlabelled)]
    assert [controller_of(each) for each in (taken, shared, unlabelled)] == [other["uid"], owner, None]
    assert other in shared["metadata"]["ownerReferences"]


async def test_an_owner_that_is_being_deleted_adopts_nothing(space, fleet, controller):
    manifest = roleset(role())
    async with controller():
        (pod,) = await space.run(manifest)
        finalizers = [keys.FINALIZERS["RoleSet"], "example.com/keep"]
        await space.patch({"metadata": {"finalizers": finalizers}}, "solo", ROLESETS)
        await space.delete("solo", ROLESETS)
        await space.until(PODS, lambda found: not found)
        orphan = await space.create(PODS, as_new(pod))
        await space.barrier()
    (found,) = await space.pods()
    assert (uids([found]), controller_of(found)) == (uids([orphan]), None)
