"""RoleScalers, set by hand. tests/autoscaling has an HPA set them, and takes their CRD away."""

from reconciler.api import keys
from reconciler.kube.resources import PODS, REVISIONS, ROLESCALERS, ROLESETS, STORMSERVICES
from stormray.sandbox import RACK
from tests.support.manifests import BY_RACK, role, service
from tests.support.places import domains, node, squat
from tests.support.scaling import scale, scale_of, scaler_at, scalers, selected, shared_as
from tests.support.shipped import kubectl
from tests.support.space import annotation, condition, image_of, is_ready, label, name_of, uids

ON = {"roleOptions": scalers("decode")}


async def test_a_count_is_shared_evenly_without_a_revision_or_a_restart(space, fleet):
    roles = role("prefill"), role("decode", 2)
    old = await space.run(service(*roles, replicas=3))
    assert await space.list(ROLESCALERS) == []
    await space.run(service(*roles, replicas=3, **ON))
    scaler, before = await scaler_at(space, 6), await space.get()
    revisions = uids(await space.list(REVISIONS))
    assert [each["uid"] for each in scaler["metadata"]["ownerReferences"]] == [before["metadata"]["uid"]]

    scaled = await kubectl(space.sandbox, "scale", "-n", space.name, "rolescaler/chat-decode", "--replicas=8")
    assert scaled.status == 0, scaled.stderr
    await shared_as(space, [3, 3, 2])
    await scaler_at(space, 8)
    assert uids(await selected(space, "decode")) == uids(await space.pods("decode"))
    assert uids(old) < uids(await space.pods())

    for count, shares in (4, [2, 1, 1]), (0, [0, 0, 0]), (1, [1, 0, 0]):
        await scale(space, count, "decode")
        await shared_as(space, shares)
        await scaler_at(space, count)

    after = await space.settled()
    assert (after["spec"], uids(await space.list(REVISIONS))) == (before["spec"], revisions)
    assert len(space.created) == len(old) + 3
    assert await space.unprompted_requests() == []


async def test_a_grouped_role_counts_podsets_and_selects_their_first_members(space, fleet):
    await space.run(service(role(size=3), replicas=2, **ON))
    await scaler_at(space, 2)

    await scale(space, 3, "decode")

    await shared_as(space, [2, 1], size=3)
    await scaler_at(space, 3)
    assert [label(pod, keys.MEMBER_INDEX) for pod in await selected(space, "decode")] == ["0"] * 3


async def test_scaling_the_service_keeps_each_groups_count(space, fleet):
    await space.run(service(replicas=2, **ON))
    await scaler_at(space, 2)
    await scale(space, 6, "decode")
    await shared_as(space, [3, 3])

    await scale(space, 3)
    await shared_as(space, [3, 3, 3])
    await scaler_at(space, 9)
    await scale(space, 1)
    await shared_as(space, [3])
    await scaler_at(space, 3)
    assert len(space.created) == 9

    await scale(space, 0)
    await shared_as(space, [])
    await scale(space, 2)
    await shared_as(space, [3, 3])
    await scaler_at(space, 6)


async def test_a_lost_group_returns_with_its_share_and_no_other_pod_moves(space, fleet):
    await space.run(service(replicas=3, **ON))
    await scaler_at(space, 3)
    await scale(space, 4, "decode")
    await shared_as(space, [2, 1, 1])
    (first,) = (each for each in await space.list(ROLESETS) if annotation(each, keys.ROLESET_INDEX) == "0")
    lost = [pod for pod in await space.pods() if label(pod, keys.ROLESET_NAME) == name_of(first)]
    others = uids(await space.pods()) - uids(lost)

    await space.delete(name_of(first), ROLESETS)

    await space.ready_pods(4, but=uids(lost))
    await scaler_at(space, 4)
    await space.settled()
    assert others < uids(await space.pods())


async def test_it_scales_a_paused_rollout_and_the_count_outlasts_the_rollout(space, fleet):
    await space.run(service(replicas=2, **ON))
    await scaler_at(space, 2)
    await space.apply(service(role(replicas=9, image="engine:2"), replicas=2, paused=True, **ON))

    await scale(space, 5, "decode")
    await shared_as(space, [3, 2])
    assert set(map(image_of, await space.pods())) == {"engine:1"}

    await space.patch({"spec": {"paused": False}})
    await space.settled()
    assert list(map(image_of, await space.ready_pods(5))) == ["engine:2"] * 5
    await scaler_at(space, 5)
    assert len(space.created) == 10


async def test_a_deleted_scaler_returns_and_one_that_is_turned_off_does_not(space, fleet):
    await space.run(service(replicas=2, **ON))
    await scaler_at(space, 2)
    await scale(space, 5, "decode")
    old = await scaler_at(space, 5)

    await space.delete("chat-decode", ROLESCALERS)
    assert uids([await scaler_at(space, 5)]) != uids([old])
    await shared_as(space, [3, 2])
    assert len(space.created) == 5

    await space.apply(service(replicas=2))
    await shared_as(space, [1, 1])
    await space.until(ROLESCALERS, lambda found: not found)
    assert len(space.created) == 5


async def test_a_scaler_goes_with_its_service(space, fleet):
    await space.run(service(**ON))
    await scaler_at(space, 1)
    await space.delete()
    await space.until(ROLESCALERS, lambda found: not found)


async def test_a_service_that_is_orphaned_and_applied_again_keeps_its_scaler(space, fleet):
    await space.run(service(replicas=2, **ON))
    await scaler_at(space, 2)
    await scale(space, 5, "decode")
    old = await scaler_at(space, 5)

    deleted = await kubectl(
        space.sandbox, "delete", "-n", space.name, "stormservice/chat", "--cascade=orphan"
    )
    assert deleted.status == 0, deleted.stderr
    await space.run(service(replicas=2, **ON))

    await scale(space, 6, "decode")
    await shared_as(space, [3, 3])
    assert uids([await scaler_at(space, 6)]) == uids([old])
    assert len(space.created) == 6


async def test_a_name_that_is_taken_and_a_count_that_is_absurd_are_reported_and_change_nothing(space, fleet):
    await space.create(ROLESCALERS, {"metadata": {"name": "chat-decode"}, "spec": {"replicas": 7}})
    await space.run(service(replicas=2, **ON))
    await space.says("Scalable", "chat-decode")
    await space.delete("chat-decode", ROLESCALERS)
    await scaler_at(space, 2)

    await scale(space, 2**31 - 1, "decode")

    await space.says("Ready", "pods in one RoleSet", "chat-decode", ROLESCALERS)
    await space.says("Scalable", "pods in one RoleSet")
    await scale(space, 3, "decode")
    await shared_as(space, [2, 1])
    await space.until(STORMSERVICES, lambda found: not condition(found[0], "Scalable"))
    assert len(space.created) == 3


async def test_a_role_grows_in_its_groups_rack_and_says_where_there_is_no_room(space, nodes):
    await nodes([node("a", rack="r1"), node("b", rack="r2"), node("spare", gpus=4, rack="r3")])
    roles = role("prefill", gpus=4), role("decode", gpus=2)
    old = await space.run(service(*roles, replicas=2, topologyPolicy=BY_RACK, **ON))
    await scaler_at(space, 2)
    await squat(space, "squatter", "b", 2)

    await scale(space, 4, "decode")

    await space.says("Ready", "CannotGrow", "chat-decode", ROLESCALERS)
    (scaler,) = await space.until(ROLESCALERS, lambda found: found[0]["status"]["readyReplicas"] == 3)
    said = condition(scaler, "Ready")
    assert (said["status"], said["reason"]) == ("False", "CannotGrow")
    (full,) = {label(pod, keys.ROLESET_NAME) for pod in old if pod["spec"]["nodeName"] == "b"}
    assert full in said["message"]
    assert (await scale_of(space, "decode"))["spec"]["replicas"] == 4
    await space.barrier()
    assert uids(old) < uids(filter(is_ready, await space.pods()))

    await space.delete("squatter", PODS)

    await scaler_at(space, 4)
    pods = await space.ready_pods(6)
    assert uids(old) < uids(pods)
    assert sorted(map(sorted, domains(space, pods, RACK).values())) == [["r1"], ["r2"]]


async def test_a_scaler_says_that_an_invalid_service_does_not_follow_it(space, fleet):
    await space.run(service(**ON))
    await scaler_at(space, 1)
    await space.apply(service(role(template={"spec": {}}), **ON))
    await space.says("ReplicaFailure", "containers")

    await scale(space, 2, "decode")

    await space.says("Ready", "StormService chat is not valid", "chat-decode", ROLESCALERS)
    await space.apply(service(**ON))
    await scaler_at(space, 2)
