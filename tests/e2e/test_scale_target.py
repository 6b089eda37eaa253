"""The one pod of each group that a service's /scale selects. tests/autoscaling puts an HPA on it."""

from collections import Counter

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS
from tests.support.manifests import role, service
from tests.support.scaling import selected, serves
from tests.support.space import by_group, image_of, label, name_of, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("fleet")


def chat(image="engine:1", strategy=None, **fields):
    engine = {"image": image, "gpus": 1, **fields}
    roles = role("router"), role("prefill", 2, stateful=True, **engine), role("decode", size=2, **engine)
    return service(*roles, replicas=2, strategy=strategy)


async def targets(space, of="prefill", but=frozenset()):
    """Waits until /scale selects one serving pod of that role in each of the two groups, and no other."""

    async def check():
        pods = await selected(space)
        assert [label(pod, keys.ROLE_NAME) for pod in pods] == [of, of]
        assert len({label(pod, keys.ROLESET_NAME) for pod in pods}) == 2
        assert not uids(pods) & but
        return all(map(serves, pods)) and pods

    return await eventually(check)


def most_in_a_group(space):
    """At any event so far. An HPA leaves out terminating pods."""
    holders = (
        Counter(by_group(pod) for pod in pods if keys.SCALE_TARGET in pod.labels and not pod.terminating)
        for pods in space.history
    )
    return max(count for each in holders for count in each.values())


async def test_running_pods_gain_the_label_and_none_restarts(space):
    old = await space.run(chat())
    first = await targets(space)
    assert [label(pod, keys.REPLICA_INDEX) for pod in first] == ["0", "0"]
    revision = (await space.get())["status"]["updateRevision"]

    for pod in first:
        await space.patch({"metadata": {"labels": {keys.SCALE_TARGET: None}}}, name_of(pod), PODS)
    assert uids(await targets(space)) == uids(first)

    await space.patch({"spec": {"scaleTargetRole": "decode"}})
    assert [label(pod, keys.MEMBER_INDEX) for pod in await targets(space, "decode")] == ["0", "0"]

    status = (await space.settled())["status"]
    assert (status["updateRevision"], status["scalingTargetSelector"]) == (
        revision,
        "storm-service-name=chat",
    )
    assert uids(await space.pods()) == uids(old)
    assert (len(space.created), most_in_a_group(space)) == (len(old), 1)


async def test_the_label_leaves_a_pod_that_is_unready_terminating_or_failed(space):
    kubelet = space.sandbox.kubelet
    await space.run(chat())

    holder, _ = await targets(space)
    with kubelet.keep_unready(name_of(holder)):
        holder, _ = await targets(space, but=uids([holder]))
    await space.ready_pods(10)

    with kubelet.keep_terminating(name_of(holder)):
        await space.delete(name_of(holder), PODS)
        holder, _ = await targets(space, but=uids([holder]))
    await space.ready_pods(10)

    await kubelet.fail_pod(space.name, name_of(holder))
    await space.ready_pods(10, but=uids([holder]))
    await targets(space)
    assert most_in_a_group(space) == 1


@pytest.mark.parametrize("strategy", ["RollingUpdate", "InPlaceUpdate"])
async def test_each_group_keeps_one_through_a_rollout_with_drains(space, strategy):
    fields = {"strategy": {"type": strategy}, "drain": {"timeoutSeconds": 1}}
    await space.run(chat(**fields))
    await targets(space)

    await space.run(chat("engine:2", **fields))

    assert list(map(image_of, await targets(space))) == ["engine:2"] * 2
    assert most_in_a_group(space) == 1
