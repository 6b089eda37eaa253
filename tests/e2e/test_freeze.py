"""Freezing, through the real commands."""

import pytest

from reconciler.kube.resources import PODS, ROLESETS, STORMSERVICES
from tests.support.command import stormray
from tests.support.manifests import role, service, three_forms
from tests.support.space import condition, name_of, uids

pytestmark = pytest.mark.long


@pytest.mark.parametrize("scope", ["one service", "all"])
async def test_a_freeze_stops_every_deletion_until_it_is_lifted(space, fleet, controller, scope):
    async def command(*words):
        outcome = await stormray(*words, "--kubeconfig", space.sandbox.kubeconfig)
        assert outcome.status == 0, outcome
        return outcome.stdout

    target = () if scope == "all" else ("chat", "-n", space.name)
    options = {
        "roleOptions": {"decode": {"recoveryPolicy": "Recreate"}},
        "strategy": {"type": "InPlaceUpdate"},
    }
    await space.run(service(name="other"))
    await space.run(service(*three_forms(), replicas=2, **options))

    await command("freeze", *target)
    try:
        await space.says("Frozen", "nothing is deleted")
        assert "frozen" in await command("status", "chat", "-n", space.name)
        scrape = await controller.metrics()
        assert scrape.total("stormray_frozen_services") == (2 if scope == "all" else 1)
        assert scrape.total("stormray_frozen") == (2 if scope == "all" else 0)

        # Each of these would delete something: a lost member, a failed pod, a smaller role, a new image.
        groups, (member, *_), (router, *_) = (
            await space.list(ROLESETS, "storm-service-name=chat"),
            await space.list(PODS, "storm-service-name=chat,role-name=decode"),
            await space.list(PODS, "role-name=router"),
        )
        await space.delete(name_of(member), PODS)
        await space.sandbox.kubelet.fail_pod(space.name, name_of(router))
        for group in groups:
            await space.patch({"spec": {"roles": three_forms(1, image="engine:2")}}, name_of(group), ROLESETS)
            await space.says("Reconciled", "generation 2", name_of(group), ROLESETS)
        await space.apply(service(*three_forms(1, image="engine:3"), replicas=1, **options))
        await space.until(STORMSERVICES, lambda found: found[0]["status"]["observedGeneration"] == 2)
        await space.delete("other")
        if scope == "all":
            await space.apply(service(role(replicas=0), name="later", replicas=2))
            await space.says("Ready", "Ready: ", "later")
        else:
            await space.until(STORMSERVICES, lambda found: len(found) == 1)

        deleted = [each.name for each in space.writes() if each.verb == "delete"]
        assert [name for name in deleted if scope == "all" or not name.startswith("other")] == []
        assert uids(await space.list(ROLESETS, "storm-service-name=chat")) == uids(groups)
    finally:
        await command("unfreeze", *target)

    await space.ready_pods(4)
    await space.until(STORMSERVICES, lambda found: not any(condition(each, "Frozen") for each in found))


async def test_freezing_a_namespace_is_refused_rather_than_widened(space):
    outcome = await stormray("freeze", "-n", space.name, "--kubeconfig", space.sandbox.kubeconfig)

    assert "name a StormService, or leave out -n" in outcome.complaint
