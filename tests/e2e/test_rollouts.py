"""Rollouts of services and of roles, with their budgets judged from the pod watch."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, REVISIONS, ROLESETS, STORMSERVICES
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service, three_forms
from tests.support.space import (
    annotation,
    by_group,
    by_replica,
    condition,
    image_of,
    is_ready,
    label,
    name_of,
    tally,
    uids,
)

IN_PLACE = {"type": "InPlaceUpdate"}
SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def images(pods):
    return sorted(map(image_of, pods))


def running(image):
    return lambda pod: image_of(pod) == image


@pytest.mark.parametrize(
    ("strategy", "floor", "ceiling"),
    [
        pytest.param(None, 3, 4, id="default"),
        pytest.param({"maxSurge": 1}, 4, 5, id="surge"),
        pytest.param({"maxSurge": "30%", "maxUnavailable": "30%"}, 3, 6, id="percentages"),
    ],
)
async def test_a_rolling_update_replaces_groups_within_its_budget(space, fleet, strategy, floor, ceiling):
    def version(image):
        return service(role("prefill", image=image), role("decode", size=2), replicas=4, strategy=strategy)

    old = await space.run(version("engine:1"))
    since = await space.mark()

    with space.sandbox.kubelet.delay_start(0.2, lambda pod: pod["metadata"]["uid"] not in uids(old)):
        new = await space.run(version("engine:2"))

    assert not uids(old) & uids(new)
    assert images(await space.pods("prefill")) == ["engine:2"] * 4
    fewest, most = space.extremes(since, by_group, size=3)
    assert (fewest, most) == (floor, ceiling)
    assert len(space.created) == 24


@pytest.mark.parametrize("order", ["Sequential", "Parallel", "Interleave"])
@pytest.mark.parametrize(
    ("budget", "floor", "ceiling"), [({}, 2, 3), (SURGE, 3, 4)], ids=["default", "surge"]
)
async def test_roles_of_every_form_roll_within_their_budgets(space, fleet, order, budget, floor, ceiling):
    def version(image):
        roles = three_forms(3, image=image, updateStrategy=budget)
        return service(*roles, replicas=2, strategy=IN_PLACE, updateStrategy=order, topologyPolicy=BY_RACK)

    await space.run(version("engine:1"))
    groups, since = await space.list(ROLESETS), await space.mark()

    pods = await space.run(version("engine:2"))

    assert images(pods) == ["engine:2"] * 24
    assert uids(await space.list(ROLESETS)) == uids(groups)
    for group in map(name_of, groups):
        for name, size in (("router", 1), ("prefill", 1), ("decode", 2)):
            only = {keys.ROLESET_NAME: group, keys.ROLE_NAME: name}
            assert space.extremes(since, by_replica, size, only) == (floor, ceiling), only
    assert len(space.created) == 48


@pytest.mark.parametrize(
    ("order", "started"),
    [
        ("Sequential", {"second": 1}),
        ("Parallel", {"first": 1, "second": 1}),
        ("Interleave", {"first": 1, "second": 1}),
    ],
)
async def test_a_stuck_role_holds_up_the_others_as_the_order_says(space, fleet, order, started):
    def version(image):
        roles = role("first", 3, image=image), role("second", 3, image=image, upgradeOrder=1)
        return roleset(*roles, updateStrategy=order)

    await space.run(version("engine:1"))
    if order == "Parallel":
        started = started | {"first": 3}

    with space.sandbox.kubelet.keep_unready(
        lambda pod: image_of(pod) == "engine:2" and label(pod, keys.ROLE_NAME) == "second"
    ):
        await space.apply(version("engine:2"))
        await space.until(
            PODS, lambda pods: tally(filter(running("engine:2"), pods), keys.ROLE_NAME) == started
        )
        await space.barrier()
        assert tally(filter(running("engine:2"), await space.pods()), keys.ROLE_NAME) == started
    await space.settled("solo", ROLESETS)


async def test_an_autoscaler_that_rewrites_the_roles_replaces_no_pod(space, fleet):
    def sized(decode):
        return service(role("prefill"), role("decode", decode), replicas=2, topologyPolicy=BY_RACK)

    old = await space.run(sized(2))
    groups = await space.list(ROLESETS)

    # Once ready, pods of the same second are equally old, and a scale-in could take any of them.
    with space.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] not in uids(old)):
        for count in (3, 5, 4, 6, 3):
            await space.patch({"spec": {"template": sized(count)["spec"]["template"]}})
        await space.barrier()
        await space.until(PODS, lambda found: tally(found, keys.ROLE_NAME)["decode"] == 6)
    await space.settled()

    pods = await space.pods()
    assert tally(pods, keys.ROLE_NAME) == {"prefill": 2, "decode": 6}
    assert uids(old) < uids(pods)
    assert uids(await space.list(ROLESETS)) == uids(groups)


async def test_an_image_change_during_a_scale_up_keeps_the_floor(space, fleet):
    await space.run(service(role(replicas=1), replicas=3))
    old = uids(await space.pods())
    since = await space.mark()

    with space.sandbox.kubelet.keep_unready(lambda pod: pod["metadata"]["uid"] not in old):
        await space.apply(service(role(replicas=2), replicas=3))
        await space.until(
            ROLESETS, lambda found: all(condition(each, "Ready")["status"] == "False" for each in found)
        )
        await space.apply(service(role(replicas=2, image="engine:2"), replicas=3))
        await space.until(PODS, lambda pods: "engine:2" in images(pods))
        await space.barrier()
        assert space.extremes(since, by_group) == (2, 3)
    await space.settled()


async def test_in_place_update_rolls_only_the_changed_role_and_keeps_indexes_and_our_keys(space, fleet):
    def version(image):
        return service(role("prefill", image=image), role("decode"), replicas=4, strategy=IN_PLACE)

    await space.run(version("engine:1"))
    decode, groups = await space.pods("decode"), await space.list(ROLESETS)
    marks = {"annotations": {"stormray.dev/note": "kept", "example.com/note": "dropped"}}
    await space.patch({"metadata": marks}, name_of(groups[0]), ROLESETS)
    await space.barrier()

    with space.sandbox.kubelet.keep_unready(running("engine:2")):
        await space.apply(version("engine:2"))
        status = (await space.says("Progressing", "0 of 4 RoleSets"))["status"]
        assert "updatedReadyReplicas" not in status["roleStatuses"][1]
    await space.settled()

    after = await space.list(ROLESETS)
    assert uids(await space.pods("decode")) == uids(decode)
    assert images(await space.pods("prefill")) == ["engine:2"] * 4
    assert [annotation(each, keys.ROLESET_INDEX) for each in after] == [
        annotation(each, keys.ROLESET_INDEX) for each in groups
    ]
    assert [annotation(after[0], key) for key in marks["annotations"]] == ["kept", None]
    revisions = {label(pod, keys.ROLE_NAME): label(pod, keys.ROLE_REVISION) for pod in await space.pods()}
    assert revisions == {"prefill": "2", "decode": "1"}


@pytest.mark.parametrize("level", ["service", "role"])
async def test_a_crashing_image_and_two_more_edits_converge_on_the_latest(space, fleet, level):
    def version(image):
        if level == "service":
            return service(role(image=image), replicas=3, strategy=SURGE)
        return service(
            *three_forms(3, image=image, updateStrategy=SURGE), strategy=IN_PLACE, updateStrategy="Parallel"
        )

    await space.run(version("engine:1"))
    since = await space.mark()
    space.sandbox.kubelet.crash_image("engine:bad")

    for image in ("engine:bad", "engine:2"):
        await space.apply(version(image))
        await space.until(PODS, lambda pods, image=image: image in images(pods))
    pods = await space.run(version("engine:3"))

    assert set(images(pods)) == {"engine:3"}
    for name, size in tally(pods, keys.ROLE_NAME).items():
        assert space.extremes(since, by_replica, size // 3, {keys.ROLE_NAME: name}) == (3, 4)


async def test_excess_pending_pods_go_and_a_slow_surge_pod_stays(space, fleet):
    await space.apply(roleset(role(replicas=5, gpus=9, updateStrategy=SURGE)))
    await space.until(PODS, lambda pods: len(pods) == 5)
    await space.apply(roleset(role(replicas=2, gpus=9, updateStrategy=SURGE)))
    await space.until(PODS, lambda pods: len(pods) == 2)
    await space.run(roleset(role(replicas=2, updateStrategy=SURGE)))

    with space.sandbox.kubelet.keep_unready(running("engine:2")):
        await space.apply(roleset(role(replicas=2, image="engine:2", updateStrategy=SURGE)))
        surged = await space.until(PODS, lambda pods: len(pods) == 3)
        await space.barrier()
        assert uids(await space.pods()) == uids(surged)
    await space.settled("solo", ROLESETS)
    assert uids(filter(running("engine:2"), surged)) < uids(await space.pods())


async def test_a_paused_service_rolls_nothing_and_scales_in_proportion(space, fleet):
    def version(image, **fields):
        return service(role(image=image), **{"replicas": 4, "strategy": {"maxUnavailable": 2}} | fields)

    await space.run(version("engine:1"))
    with space.sandbox.kubelet.keep_unready(running("engine:2")):
        await space.apply(version("engine:2"))
        await space.until(PODS, lambda pods: images(pods) == ["engine:1"] * 2 + ["engine:2"] * 2)
        await space.apply(version("engine:2", paused=True))
        await space.says("Progressing", "paused")

    for half in (2, 4, 1):
        await space.apply(version("engine:2", paused=True, replicas=2 * half))
        assert images(await space.ready_pods(2 * half)) == ["engine:1"] * half + ["engine:2"] * half
        await space.says("Progressing", f"{half} of {2 * half} RoleSets")
        await space.until(
            STORMSERVICES,
            lambda found, n=2 * half: (
                found[0]["status"]["readyReplicas"] == found[0]["status"]["replicas"] == n
            ),
        )
    assert images(await space.run(version("engine:2", replicas=2))) == ["engine:2"] * 2


async def test_a_restored_template_reuses_its_revision_and_history_is_trimmed(space, fleet):
    def version(number):
        # The API server spells these characters its own way, and revisions are immutable byte for byte.
        manifest = service(
            role(template=pod_template(f"engine:{number}", container={"args": ["a && b > é\u2028"]}))
        )
        return manifest | {"spec": manifest["spec"] | {"revisionHistoryLimit": 1}}

    names = []
    for number in (1, 2, 3, 2):
        await space.run(version(number))
        names.append((await space.get())["status"]["currentRevision"])

    kept = await space.until(REVISIONS, lambda found: len(found) == 2)
    assert names[1] == names[3]
    assert {name_of(each): each["revision"] for each in kept} == {names[2]: 3, names[3]: 4}
    await space.delete(propagation="Orphan")
    await space.until(
        REVISIONS, lambda found: [each["metadata"].get("ownerReferences") for each in found] == [None] * 2
    )


async def test_a_taken_revision_name_raises_the_collision_count(space, fleet):
    await space.run(service())
    (first,) = await space.list(REVISIONS)
    await space.delete()
    await space.until(REVISIONS, lambda found: not found)
    await space.create(REVISIONS, {"metadata": {"name": name_of(first)}, "revision": 1, "data": {"other": 1}})

    await space.run(service())

    status = (await space.get())["status"]
    assert status["collisionCount"] == 1
    assert status["updateRevision"] != name_of(first)


async def test_roles_can_be_removed_renamed_and_change_form(space, fleet):
    await space.run(roleset(role("a"), role("b", size=2), role("c", size=2), role("d"), role("e", size=2)))

    pods = await space.run(roleset(role("renamed"), role("c"), role("d", size=2), role("e", size=3)))

    assert tally(await space.ready_pods(7), keys.ROLE_NAME) == {"renamed": 1, "c": 1, "d": 2, "e": 3}
    assert sorted(
        each["spec"]["podGroupSize"] for each in await space.until(PODSETS, lambda found: len(found) == 2)
    ) == [2, 3]
    assert all(map(is_ready, pods))


async def test_a_role_that_becomes_stateful_keeps_its_floor(space, fleet):
    await space.run(roleset(role(replicas=3)))
    since = await space.mark()

    pods = await space.run(roleset(role(replicas=3, stateful=True)))

    assert tally(pods, keys.REPLICA_INDEX) == {"0": 1, "1": 1, "2": 1}
    assert space.extremes(since, by_replica) == (2, 3)
