"""A server that loses answers, a placement actor that is silent, and objects that could break an actor."""

import asyncio

import pytest

from load_tests.chaos.proxy import FaultProxy, lose_response
from reconciler.api import keys
from reconciler.kube.access import Access
from reconciler.kube.resources import PODS, PODSETS, ROLESETS
from reconciler.render.slots import SLOTS
from reconciler.runtime.placement.protocol import PlacementUnavailable
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service, three_forms
from tests.support.space import annotation, by_group, condition, label, name_of, uids

pytestmark = pytest.mark.long

RECREATE = {"decode": {"recoveryPolicy": "Recreate"}}


@pytest.mark.parametrize("fault", ["lost answers", "silent watches"])
async def test_nothing_is_created_twice_when_the_shard_is_not_told(space, fleet, controller, fault):
    async with FaultProxy(space.sandbox) as proxy, controller(access=proxy.access, watch_seconds=3):
        await space.barrier()
        for resource in ("pods", "podsets", "rolesets", "controllerrevisions"):
            if fault == "lost answers":
                proxy.inject(lose_response, verb="create", resource=resource, times=4)
            elif resource != "rolesets":
                proxy.mute_watches(resource)

        await space.run(service(*three_forms(), replicas=3, roleOptions=RECREATE, topologyPolicy=BY_RACK))

    assert len(space.created) == 24


async def test_while_placement_is_down_only_delegate_groups_go_on_after_a_wait(space, fleet, controller):
    async def down(*_):
        raise PlacementUnavailable("down")

    async with controller(placement_deadline=1) as (placement, *_):
        placement.place = down
        await space.apply(roleset(name="held", topologyPolicy=BY_RACK, whenUnplaceable="Hold"))
        await space.run(service(name="plain"))
        await space.run(service(name="delegated", topologyPolicy=BY_RACK))
        await space.says("Placed", "Held: the placement actor does not answer", "held", ROLESETS)
        del placement.place

        await space.settled("held", ROLESETS)

    assert [annotation(pod, keys.PIN) for pod in await space.pods()] == ["Delegated", "Node", None]


async def test_a_huge_service_does_not_hold_up_a_small_one(space, controller):
    slow = Access(space.sandbox.controller_kubeconfig, qps=60, burst=1)
    async with controller(1, slow):
        await space.apply(service(role(replicas=0), name="huge", replicas=5000))
        await space.until(ROLESETS, lambda found: len(found) > 50)

        await space.apply(service(role(replicas=0), name="small"))

        await space.says("Ready", "Ready: ", "small")
        assert len(await space.list(ROLESETS)) < 1000


async def test_absurd_numbers_stop_no_actor(space, fleet, controller):
    term = {"weight": 10**19, "preference": {"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}}
    templates = {
        "weight": pod_template(
            affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
        ),
        "hostport": pod_template(container={"ports": [{"containerPort": 80, "hostPort": 10**20}]}),
    }
    greedy = pod_template(container={"resources": {"requests": {"cpu": "1" * 130 + "m"}}})

    async with controller():
        await space.create(PODS, {"metadata": {"name": "foreign"}} | greedy)
        for name, template in templates.items():
            await space.apply(roleset(role(template=template), name=name, topologyPolicy=BY_RACK))
            await space.says("ReplicaFailure", name[-4:].replace("port", "Port"), name, ROLESETS)

        await space.run(service(topologyPolicy=BY_RACK))


async def test_our_records_in_a_template_are_not_taken_for_our_own(space, fleet, controller):
    copied = pod_template() | {
        "metadata": {"annotations": {keys.ADOPTED_HASH: "abcdef", keys.IN_PLACE_TARGET: "x"}}
    }
    async with controller():
        await space.run(roleset(role(template=copied)))
    assert len(space.created) == 1


async def test_a_broken_podset_does_not_stop_its_roleset(space, fleet, controller):
    async with controller():
        await space.run(roleset(role("router"), role("decode", size=2)))
        (broken,), (router,) = await space.list(PODSETS), await space.pods("router")
        await space.patch({"spec": {"template": {"spec": None}}}, name_of(broken), PODSETS)

        await asyncio.gather(space.delete(f"{name_of(broken)}-0", PODS), space.delete(name_of(router), PODS))

        await space.says("ReplicaFailure", "spec.template.spec is missing", "solo", ROLESETS)
        await space.ready_pods(2, but=uids([router]))


async def test_an_invalid_group_that_loses_its_pods_does_not_count_toward_the_floor(space, fleet, controller):
    async with controller():
        first, _ = await space.run(service(replicas=2))
        group = label(first, keys.ROLESET_NAME)
        await space.patch({"spec": {"roles": [role(template={"spec": {}})]}}, group, ROLESETS)
        await space.says("ReplicaFailure", "containers is missing", group, ROLESETS)
        await space.delete(name_of(first), PODS)
        assert (
            condition(await space.says("Ready", "not valid", group, ROLESETS), "Ready")["status"] == "False"
        )
        since = await space.mark()

        await space.run(service(role(image="engine:2"), replicas=2))

    assert space.extremes(since, by_group) == (1, 2)


async def test_a_group_lost_under_a_rejected_template_returns_at_the_one_that_ran(space, fleet, controller):
    async with controller():
        (old,) = await space.run(service())
        await space.apply(service(role(template=pod_template(restartPolicy="Sometimes"))))
        await space.says("ReplicaFailure", "Sometimes")

        await space.delete(label(old, keys.ROLESET_NAME), ROLESETS)

        await space.ready_pods(1, but=uids([old]))


async def test_pods_moved_to_another_shards_slot_meanwhile_are_not_missed(space, fleet, controller):
    async with controller():
        old = await space.run(service(*three_forms(1), roleOptions=RECREATE))
        await space.barrier()
    for pod in old[1:]:
        elsewhere = {keys.SLOT: str((int(label(pod, keys.SLOT)) + 1) % SLOTS)}
        await space.patch({"metadata": {"labels": elsewhere}}, name_of(pod), PODS)

    async with controller():
        await space.barrier()

    assert uids(await space.ready_pods(4)) == uids(old) == {pod.uid for pod in space.created}
