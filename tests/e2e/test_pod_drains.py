"""Pods finish their requests before the controller removes them."""

import asyncio
import re

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, ROLESETS, STORMSERVICES
from tests.support.manifests import BY_RACK, role, service, three_forms
from tests.support.pod_drains import FOR_EVER, drain_keys, drained_for, draining, report_drained
from tests.support.space import annotation, by_group, condition, is_ready, label, name_of, uids

BRIEFLY = {"timeoutSeconds": 1}
IN_PLACE = {"type": "InPlaceUpdate"}


@pytest.mark.parametrize(
    ("strategy", "role_strategy"),
    [({"maxSurge": 1}, {}), (IN_PLACE, {}), (IN_PLACE, {"type": "InPlaceIfPossible"})],
    ids=["rolesets", "replicas", "in-place"],
)
async def test_a_rollout_drains_every_pod_first(space, fleet, strategy, role_strategy):
    def version(image):
        roles = three_forms(1, image=image, drain=BRIEFLY, updateStrategy=role_strategy)
        group = service(*roles, strategy=strategy, topologyPolicy=BY_RACK)
        group["spec"]["template"]["spec"]["updateStrategy"] = "Parallel"
        return group

    old = await space.run(version("engine:1"))
    await space.run(version("engine:2"))

    assert min(drained_for(space, pod) for pod in old) >= 3
    reasons = {pod.annotations.get(keys.DRAIN_REASON) for pods in space.history for pod in pods}
    assert reasons == {None, "rollout"}
    await space.until(PODS, lambda pods: not any(map(drain_keys, pods)))
    await space.event("PodDrainStarted")
    await space.event("PodDrainCompleted")


@pytest.mark.parametrize("level", ["service", "role"])
async def test_a_pod_that_is_wanted_again_stays_without_the_annotations(space, fleet, level):
    def sized(count):
        groups, replicas = (count, 1) if level == "service" else (1, count)
        return service(
            role(replicas=replicas, size=2, drain=FOR_EVER), replicas=groups, topologyPolicy=BY_RACK
        )

    old = await space.run(sized(2))
    await space.apply(sized(1))
    first, second = await draining(space, 2)

    assert label(first, keys.PODSET_NAME) == label(second, keys.PODSET_NAME)
    assert (annotation(first, keys.DRAIN_REASON), annotation(first, keys.DRAIN_ACTION)) == (
        "scale-in",
        "delete",
    )
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", annotation(first, keys.DRAIN_START))

    await report_drained(space, [first])
    await space.run(sized(2))
    pods = await space.until(PODS, lambda pods: not any(map(drain_keys, pods)))
    assert uids(pods) == uids(old)
    assert len(space.created) == 4


async def test_a_group_goes_together_once_all_its_engines_have_drained(space, fleet):
    roles = role("router"), role("prefill", drain=FOR_EVER), role("decode", size=2, drain=FOR_EVER)
    await space.run(service(*roles, replicas=2))
    await space.patch({"spec": {"replicas": 1}}, subresource="scale")
    going = await draining(space, 4)
    *others, last = (pod for pod in going if label(pod, keys.ROLE_NAME) != "router")

    await report_drained(space, others)
    await space.barrier()
    assert len({label(pod, keys.ROLESET_NAME) for pod in going}) == 1
    assert sum(map(is_ready, await space.pods())) == 8

    await report_drained(space, [last])
    await space.ready_pods(4, but=uids(going))


async def test_a_draining_group_counts_as_unavailable(space, fleet):
    def version(image):
        made = service(role(image=image, drain=FOR_EVER), replicas=3, strategy={"maxUnavailable": 1})
        return made | {"spec": made["spec"] | {"disruptionTolerance": {"maxUnavailable": 1}}}

    await space.run(version("engine:1"))
    await space.apply(version("engine:2"))
    await draining(space, 1)
    found = await space.says("DisruptionAllowed", "0 of 3 RoleSets")
    await space.barrier()

    assert condition(found, "DisruptionAllowed")["status"] == "False"
    assert max(sum(keys.DRAINING in pod.annotations for pod in pods) for pods in space.history) == 1
    assert space.extremes(len(space.history), by_group) == (3, 3)


async def test_unready_pods_and_a_deleted_service_do_not_wait(space, fleet):
    old = await space.run(service(role(replicas=2, drain=FOR_EVER), replicas=2))
    with space.sandbox.kubelet.keep_unready(name_of(old[0])):
        await space.until(PODS, lambda pods: sum(map(is_ready, pods)) == 3)
        await space.apply(service(role(replicas=1, drain=FOR_EVER), replicas=2))
        await space.until(PODS, lambda pods: len(pods) == 3)
    await space.patch({"spec": {"replicas": 1}})
    await space.until(ROLESETS, lambda found: any(annotation(each, keys.DRAIN_REQUEST) for each in found))

    await space.delete()
    await space.until(STORMSERVICES, lambda found: not found)

    assert await space.pods() == []
    assert drained_for(space, old[0]) == 0


@pytest.mark.parametrize("resource", [ROLESETS, PODSETS], ids=["roleset", "podset"])
async def test_what_a_user_deletes_under_a_live_service_drains(space, fleet, resource):
    old = await space.run(service(role(size=2, drain=FOR_EVER)))
    [owner] = await space.list(resource)

    await space.delete(name_of(owner), resource)
    going = await draining(space, 2)
    await space.barrier()
    assert sum(map(is_ready, await space.pods())) == 2

    await report_drained(space, going)
    await space.ready_pods(2, but=uids(old))


async def test_a_dropped_role_keeps_its_timeout(space, fleet):
    await space.run(service(role("prefill"), role(drain=FOR_EVER), strategy=IN_PLACE))

    await space.apply(service(role("prefill"), strategy=IN_PLACE))
    going = await draining(space, 1)
    await space.barrier()
    assert all(map(is_ready, await space.pods()))

    await report_drained(space, going)
    await space.ready_pods(1)


@pytest.mark.parametrize("by", ["rollout", "user"])
async def test_a_timeout_of_zero_hurries_a_group_that_drains(space, fleet, by):
    old = await space.run(service(role(size=2, drain=FOR_EVER)))
    image = "engine:2" if by == "rollout" else "engine:1"
    await space.apply(service(role(size=2, image=image, drain=FOR_EVER)))
    if by == "user":
        await space.delete(label(old[0], keys.ROLESET_NAME), ROLESETS)
    await draining(space, 2)

    await space.apply(service(role(size=2, image=image, drain={"timeoutSeconds": 0})))

    await space.ready_pods(2, but=uids(old))


@pytest.mark.parametrize("by", ["scale-in", "user"])
async def test_a_deleted_podset_joins_the_drain_of_its_group(space, fleet, by):
    old = await space.run(service(role(size=2, drain=FOR_EVER)))
    await space.delete(label(old[0], keys.PODSET_NAME), PODSETS)
    await draining(space, 2)

    if by == "user":
        await space.delete(label(old[0], keys.ROLESET_NAME), ROLESETS)
    else:
        await space.patch({"spec": {"replicas": 0}})
    await space.until(PODS, lambda pods: {annotation(pod, keys.DRAIN_SCOPE) for pod in pods} == {"RoleSet"})
    since = await space.mark()
    await asyncio.sleep(2.5)

    assert await space.mark() == since
    assert sum(map(is_ready, await space.pods())) == 2
    await report_drained(space, old)
    await space.until(PODS, lambda pods: not uids(pods) & uids(old))


@pytest.mark.parametrize("resource", [STORMSERVICES, ROLESETS], ids=["service", "roleset"])
async def test_pods_that_are_orphaned_during_a_drain_serve_again(space, fleet, resource):
    old = await space.run(service(role("prefill", drain=FOR_EVER), role(size=2)))
    await space.patch({"spec": {"replicas": 0}})
    await draining(space, 3)
    [owner] = await space.list(resource)

    await space.delete(name_of(owner), resource, propagation="Orphan")
    await space.until(resource, lambda found: not found)

    await space.until(PODS, lambda pods: uids(pods) == uids(old) and not any(map(drain_keys, pods)))
