"""When and where pods are replaced: after a restart, ahead of a termination, and on their own nodes."""

import json

import pytest

from reconciler.api import keys
from reconciler.kube.resources import EVENTS, PODS, ROLESETS
from tests.support.manifests import BY_RACK, pod_template, role, service
from tests.support.places import PREFERRED, node_of
from tests.support.space import annotation, image_of, is_ready, label, name_of, uids

PLANNED = pytest.mark.parametrize("policy", [{"topologyPolicy": BY_RACK}, {}], ids=["planned", "unplanned"])
EARLY = {"podReplacementPolicy": "TerminationStarted"}
HISTORY = {"replacementScheduling": {"historicalNode": {"mode": "Preferred"}}}


def preferred_nodes(pod):
    terms = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED, ())
    return [(each["weight"], *each["preference"]["matchExpressions"][0].values()) for each in terms]


@PLANNED
async def test_both_ranks_are_recreated_once_on_their_nodes(space, fleet, policy):
    options = {"decode": {"onContainerRestart": "RecreateReplica"}}
    await space.run(service(role("router"), role(size=2, gpus=8), roleOptions=options, **policy))
    ranks, [router] = await space.pods("decode"), await space.pods("router")

    await space.sandbox.kubelet.restart_container(space.name, name_of(ranks[1]))
    await space.ready_pods(3, but=uids(ranks))
    await space.barrier()

    assert len(space.created) == 5
    assert uids(await space.pods("router")) == uids([router])
    assert sorted(map(node_of, await space.pods("decode"))) == sorted(map(node_of, ranks))
    [event] = [each for each in await space.list(EVENTS) if each["reason"] == "ContainerRestarted"]
    assert f"pod {name_of(ranks[1])} exited with code 137 (Error)" in event["message"]
    first_gone = next(pod for pods in space.history for pod in pods if pod.terminating)
    assert int(event["metadata"]["resourceVersion"]) < int(first_gone.version)


@PLANNED
async def test_a_whole_group_is_recreated_and_then_backs_off(space, fleet, policy):
    roles = role("prefill", gpus=8), role(stateful=True, gpus=8)
    old = await space.run(
        service(*roles, roleOptions={"decode": {"onContainerRestart": "RecreateGroup"}}, **policy)
    )
    [group], [decode] = await space.list(ROLESETS), await space.pods("decode")

    await space.sandbox.kubelet.restart_container(space.name, name_of(decode))
    new = await space.ready_pods(2, but=uids(old))
    await space.sandbox.kubelet.restart_container(space.name, name_of(decode))
    await space.says("Restarting", "waits until 10 s after the last", name_of(group), ROLESETS)

    assert {label(p, keys.ROLE_NAME): node_of(p) for p in new} == {
        label(p, keys.ROLE_NAME): node_of(p) for p in old
    }
    assert not any(
        {pod.uid for pod in pods} & uids(old) and {pod.uid for pod in pods} & uids(new)
        for pods in space.history
    )


async def test_earlier_restarts_and_those_of_an_update_in_place_recreate_nothing(space, fleet):
    def version(image, **options):
        engine = role(replicas=2, image=image, updateStrategy={"type": "InPlaceIfPossible"})
        return service(engine, strategy={"type": "InPlaceUpdate"}, roleOptions={"decode": options})

    old = await space.run(version("engine:1"))
    await space.sandbox.kubelet.restart_container(space.name, name_of(old[0]))
    await space.run(version("engine:1", onContainerRestart="RecreateGroup"))
    await space.run(version("engine:2", onContainerRestart="RecreateGroup"))
    new = await space.until(PODS, lambda pods: all(annotation(pod, keys.RESTARTS_SEEN) for pod in pods))
    await space.barrier()

    assert (uids(await space.pods()), set(map(image_of, new))) == (uids(old), {"engine:2"})
    await space.sandbox.kubelet.restart_container(space.name, name_of(old[0]))
    await space.ready_pods(2, but=uids(old))


@pytest.mark.parametrize("options", [EARLY, {}], ids=["TerminationStarted", "default"])
@pytest.mark.parametrize("resource", [PODS, ROLESETS], ids=["pod", "roleset"])
async def test_a_replacement_waits_for_a_termination_unless_told_otherwise(space, fleet, resource, options):
    engine = role(template=pod_template(gpus=8, terminationGracePeriodSeconds=600))
    [old] = await space.run(service(engine, topologyPolicy=BY_RACK, roleOptions={"decode": options}))
    [doomed] = await space.list(resource)

    with space.sandbox.kubelet.keep_terminating(name_of(old)):
        await space.delete(name_of(doomed), resource)
        if options:
            await space.until(PODS, lambda pods: len(pods) == 2 and sum(map(is_ready, pods)) == 1)
        else:
            await space.barrier()
            assert uids(await space.pods()) == uids([old])
    await space.ready_pods(1, but=uids([old]))
    assert len(space.created) == 2


async def test_aibrix_fields_restart_nothing_and_replacements_prefer_their_nodes(space, fleet):
    def version(image, mode=None, **fields):
        made = service(
            role("prefill", 2, image=image, gpus=8, stateful=True, **fields), role(image=image, **fields)
        )
        return made | {"spec": made["spec"] | ({"mode": mode} if mode else {})}

    old = await space.run(version("engine:1"))
    await space.run(version("engine:1", "Pooled", updateStrategy=HISTORY, drain={"timeoutSeconds": 0}))
    [group] = await space.until(ROLESETS, lambda found: annotation(found[0], keys.NODE_HISTORY))
    nodes = {(label(pod, keys.ROLE_NAME), label(pod, keys.REPLICA_INDEX)): node_of(pod) for pod in old}
    history = json.loads(annotation(group, keys.NODE_HISTORY))

    assert uids(await space.pods()) == uids(old)
    assert history["replicaSlots"] == {f"prefill/{index}": nodes["prefill", index] for index in "01"}
    assert history["roles"]["decode"] == [nodes["decode", None]]

    new = await space.run(version("engine:2", "Pooled", updateStrategy=HISTORY))
    assert uids(await space.list(ROLESETS)) == uids([group])
    for pod in new:
        was = nodes[label(pod, keys.ROLE_NAME), label(pod, keys.REPLICA_INDEX)]
        assert (node_of(pod), preferred_nodes(pod)) == (was, [(100, keys.HOSTNAME, "In", [was])])
