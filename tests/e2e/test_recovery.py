"""What a PodSet does when it loses a member."""

import pytest

from reconciler.kube.resources import PODS, PODSETS
from tests.support.manifests import BY_RACK, podset, role, service
from tests.support.space import is_ready, name_of, uids


def grouped(policy):
    options = {"decode": {"recoveryPolicy": policy}} if policy else {}
    return service(role("decode", size=3, gpus=4), roleOptions=options, topologyPolicy=BY_RACK)


async def lose(space, pod, how):
    if how == "evicted":
        await space.sandbox.kubelet.fail_pod(space.name, name_of(pod))
    else:
        await space.delete(name_of(pod), PODS, grace=0 if how == "vanished" else None)


@pytest.mark.parametrize("how", ["deleted", "vanished", "evicted"])
@pytest.mark.parametrize(("policy", "replaced"), [("ReplaceUnhealthy", 1), ("Recreate", 3)])
async def test_a_lost_member_is_replaced_once(space, fleet, policy, replaced, how):
    old = await space.run(grouped(policy))
    await space.until(PODSETS, lambda found: found[0]["status"]["phase"] == "Ready")

    await lose(space, old[1], how)
    new = await space.ready_pods(3, but=uids(old if replaced == 3 else old[1:2]))
    await space.barrier()

    assert list(map(name_of, new)) == list(map(name_of, old))
    assert len(space.created) == 3 + replaced
    if how != "evicted":  # A node that failed a pod is avoided.
        assert sorted(pod["spec"]["nodeName"] for pod in new) == sorted(
            pod["spec"]["nodeName"] for pod in old
        )


async def test_a_restarted_member_goes_only_when_another_is_missing(space, fleet):
    old = await space.run(podset())
    await space.sandbox.kubelet.restart_container(space.name, "set-0")
    await space.barrier()
    assert uids(await space.ready_pods(3)) == uids(old)

    await space.delete("set-2", PODS)

    assert uids(old[1:2]) < uids(await space.ready_pods(3, but=uids([old[0], old[2]])))
    assert "set-0" in (await space.event("DeletingUnhealthyPods"))["message"]


async def test_a_terminating_member_is_never_ready(space, fleet):
    await space.run(podset())

    with space.sandbox.kubelet.silence(*(node.name for node in fleet)):
        await space.delete("set-1", PODS)
        await space.until(
            PODSETS, lambda found: found[0]["status"] == {"phase": "Running", "readyPods": 2, "totalPods": 3}
        )
    await space.ready_pods(3)


async def test_a_smaller_size_drops_the_highest_members(space, fleet):
    await space.run(podset(size=4))

    await space.apply(podset(size=2))

    assert list(map(name_of, await space.ready_pods(2))) == ["set-0", "set-1"]
    await space.event("ScalingDown")


async def test_the_policy_reaches_running_podsets_and_leaves_them_again(space, fleet):
    old = await space.run(grouped(None))

    for option, policy in (("Recreate", "Recreate"), (None, "ReplaceUnhealthy")):
        await space.run(grouped(option))
        await space.until(PODSETS, lambda found, policy=policy: found[0]["spec"]["recoveryPolicy"] == policy)

    pods = await space.pods()
    assert uids(pods) == uids(old)
    assert all(map(is_ready, pods))
