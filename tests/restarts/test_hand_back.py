"""`stormray doctor --hand-back`, on fleets that each controller has made or changed."""

import json

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.kube.resources import ROLESETS
from stormray.doctor.examination import examine_hand_back, has_failed
from stormray.doctor.findings import Setup
from tests.cli.forked import stormray
from tests.support.aibrix import AIBrix
from tests.support.manifests import role, roleset, service

SURGE = {"maxSurge": 1, "maxUnavailable": 0}
IN_PLACE = {"type": "InPlaceUpdate"}


async def doctor(space):
    """The exit status, and each finding by the name of its object."""
    flags = "--hand-back", "-n", space.name, "--kubeconfig", space.sandbox.kubeconfig, "-o", "json"
    outcome = await stormray("doctor", *flags)
    assert outcome.stderr == ""
    faults = [each for each in json.loads(outcome.stdout)["items"] if each["status"] != "ok"]
    return outcome.status, {
        each["message"].split()[1].removeprefix(f"{space.name}/"): each for each in faults
    }


async def test_it_lists_what_stormray_made_or_resized_unless_every_role_surges(space, fleet, controller):
    aibrix = AIBrix(space)
    for name in ("adopted", "grown", "shrunk", "one-more-group"):
        await aibrix.deploy(service(role(replicas=2), name=name))
    changes = [
        service(role(replicas=3), name="grown"),
        service(role(replicas=1), name="shrunk"),
        service(role(replicas=2), name="one-more-group", replicas=2),
        service(role(replicas=2), name="made"),
        service(role(size=2), name="podsets"),
        service(role("router"), role(updateStrategy=SURGE), name="half-safe"),
        service(role(updateStrategy=SURGE), role("idle", 0), name="safe"),
        service(role(replicas=1), name="in-place-single", strategy=IN_PLACE),
        service(role(replicas=2), name="in-place", strategy=IN_PLACE),
        roleset(),
    ]
    async with controller():
        for each in changes:
            await space.apply(each)
        for each in changes[:-1]:
            await space.settled(each["metadata"]["name"])
        await space.settled("adopted")
        await space.settled("solo", ROLESETS)

    status, found = await doctor(space)

    failed = "grown", "shrunk", "one-more-group", "made", "podsets", "half-safe", "in-place-single", "solo"
    statuses = {name: each["status"] for name, each in found.items()}
    assert (status, statuses) == (1, dict.fromkeys(failed, "failed") | {"in-place": "warning"})
    assert "roll role router in every RoleSet" in found["half-safe"]["message"]
    assert all("maxSurge: 1, maxUnavailable: 0" in each["fix"] for each in found.values())


async def test_the_fix_counts_once_it_has_reached_the_rolesets_and_restarts_no_pod(space, fleet, controller):
    async with controller():
        pods = await space.run(service())
        await space.apply(service(role(updateStrategy=SURGE), paused=True))
        status, found = await doctor(space)
        assert status == 1
        assert "end any pause" in found["chat"]["fix"]

        assert await space.run(service(role(updateStrategy=SURGE))) == pods
        assert await doctor(space) == (0, {})


async def test_what_it_cannot_read_or_judge_does_not_pass(space):
    async with FaultProxy(space.sandbox) as proxy:
        proxy.inject(refuse(403), "list", "pods", times=None)
        assert has_failed(await examine_hand_back(proxy.access, Setup(space.name)))

    await space.apply(service(role(template={"spec": {}})))
    status, found = await doctor(space)
    assert status == 1
    assert "cannot be judged" in found["chat"]["message"]
