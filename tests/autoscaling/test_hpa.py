"""Kubernetes' own HPA controller against one `stormray run` on Ray, with two shards and the shipped RBAC."""

import asyncio

import pytest

from reconciler.kube.resources import PODS, ROLESETS
from stormray.sandbox import RACK
from tests.autoscaling.autoscaler import Autoscaler
from tests.support.command import Controller
from tests.support.fixtures import no_crash, no_denial
from tests.support.manifests import BY_RACK, role, service
from tests.support.metrics_api import HPAS
from tests.support.places import domains
from tests.support.scaling import scaler_at, scalers, serves, shared_as
from tests.support.space import image_of

__all__ = ["no_crash", "no_denial"]

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
async def controller(account):
    async with Controller(account.kubeconfig, *account.flags, "--shards", "2") as running:
        yield running


def chat(image="engine:1", **fields):
    """Two groups of four pods."""
    engine = {"image": image, "gpus": 1, "drain": {"timeoutSeconds": 1}}
    roles = role("prefill", 2, **engine), role("decode", size=2, **engine)
    return service(*roles, replicas=2, topologyPolicy=BY_RACK, **fields)


async def start_rollout(space, image):
    """Edits only the template, as a manifest without `replicas` does."""
    roles = chat(image)["spec"]["template"]["spec"]["roles"]
    await space.patch({"spec": {"template": {"spec": {"roles": roles}}}})


async def all_run(space, image, count):
    await space.until(
        PODS, lambda pods: [image_of(pod) for pod in pods] == [image] * count and all(map(serves, pods))
    )
    await space.settled()


async def test_two_groups_at_four_against_a_target_of_five_stay_two(space, metrics):
    await space.run(chat())

    hpa = await Autoscaler(space, metrics).start(8)

    await hpa.holds(2)
    assert {tuple(each.values()) for each in hpa.readings} == {(4, 4)}
    assert (await hpa.generation(), len(space.created)) == (1, 8)


async def holds_through_rollout(space, image, pods, counts):
    """`counts` has each autoscaler's. None of them may write while the rollout runs, or after it."""
    before = {each: (await each.generation(), len(each.readings)) for each in counts}
    await start_rollout(space, image)
    await all_run(space, image, pods)
    for each, (_, since) in before.items():
        assert len(each.readings) > since + 5
    await hold(counts)
    for each, (generation, _) in before.items():
        # The new template is itself an edit of the service.
        assert await each.generation() == generation + (each.role is None)


async def hold(counts):
    await asyncio.gather(*(each.holds(count) for each, count in counts.items()))


async def test_the_service_follows_its_load_and_holds_through_a_rollout(space, metrics):
    await space.run(chat(strategy={"maxSurge": 1, "maxUnavailable": 1}))
    hpa = await Autoscaler(space, metrics).start(12)
    await hpa.holds(3)

    await holds_through_rollout(space, "engine:2", 12, {hpa: 3})

    await start_rollout(space, "engine:3")
    hpa.load = 7
    await hpa.holds(2)
    await all_run(space, "engine:3", 8)
    assert len(await space.list(ROLESETS)) == 2


async def test_two_roles_follow_their_own_loads_and_hold_through_a_rollout(space, metrics):
    await space.run(chat(roleOptions=scalers("prefill", "decode")))
    await scaler_at(space, 4, "prefill")
    await scaler_at(space, 2, "decode")
    prefill = await Autoscaler(space, metrics, "prefill").start(7)
    decode = await Autoscaler(space, metrics, "decode").start(12)
    await hold({prefill: 2, decode: 3})
    await shared_as(space, [1, 1], "prefill")
    await shared_as(space, [2, 1], "decode", size=2)

    await holds_through_rollout(space, "engine:2", 8, {prefill: 2, decode: 3})

    await space.patch({"spec": {"updateStrategy": {"type": "InPlaceUpdate"}}})
    await start_rollout(space, "engine:3")
    prefill.load, decode.load = 12, 7
    await all_run(space, "engine:3", 7)
    await hold({prefill: 3, decode: 2})
    assert list(map(len, domains(space, await space.pods(), RACK).values())) == [1, 1]


async def test_kubernetes_stops_hpas_on_both_the_service_and_its_target_role(space, metrics):
    await space.run(chat(roleOptions=scalers("prefill")))
    await scaler_at(space, 4, "prefill")

    await Autoscaler(space, metrics).start(8)
    await Autoscaler(space, metrics, "prefill").start(17)

    for name in "chat", "chat-prefill":
        await space.says("ScalingActive", "AmbiguousSelector", name, HPAS)
