"""A drain and a recreation are on record in the cluster, so a new controller carries them on."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS
from tests.support.manifests import BY_RACK, role, service
from tests.support.pod_drains import FOR_EVER, draining, report_drained
from tests.support.space import annotation, is_ready, name_of, uids


@pytest.mark.parametrize("strategy", ["RollingUpdate", "InPlaceUpdate"])
async def test_a_drain_neither_ends_nor_begins_again(space, fleet, controller, strategy):
    def version(image):
        engine = role(image=image, size=2, drain=FOR_EVER)
        return service(engine, strategy={"type": strategy}, topologyPolicy=BY_RACK)

    async with controller():
        old = await space.run(version("engine:1"))
        await space.apply(version("engine:2"))
        before = await draining(space, 2)
    since = await space.mark()

    async with controller(shards=3):
        await space.barrier()
        after = await space.pods()
        assert all(map(is_ready, after))
        assert all(keys.DRAINING in pod.annotations for pods in space.history[since - 1 :] for pod in pods)
        assert [annotation(pod, keys.DRAIN_START) for pod in after] == [
            annotation(pod, keys.DRAIN_START) for pod in before
        ]
        await report_drained(space, after)
        await space.ready_pods(2, but=uids(old))


async def test_a_recreation_is_finished_after_its_cause_has_gone(space, fleet, controller):
    options = {"decode": {"onContainerRestart": "RecreateGroup"}}
    async with controller():
        old = await space.run(service(role(replicas=2), roleOptions=options))
        lingering = space.sandbox.kubelet.keep_terminating(name_of(old[0]))
        await space.sandbox.kubelet.restart_container(space.name, name_of(old[1]))
        await space.until(PODS, lambda pods: len(pods) == 1 and not is_ready(pods[0]))

    async with controller():
        await space.barrier()
        assert uids(await space.pods()) == uids(old[:1])
        lingering.undo()
        await space.ready_pods(2, but=uids(old))
    assert len(space.created) == 4
