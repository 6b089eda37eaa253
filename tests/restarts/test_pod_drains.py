"""A drain and a recreation are on record in the cluster, so a new controller carries them on."""

import asyncio

import pytest

from load_tests.chaos.proxy import FaultProxy, hold
from reconciler.api import keys
from reconciler.kube.events import timestamp
from reconciler.kube.resources import PODS, STORMSERVICES
from tests.support.manifests import BY_RACK, role, service
from tests.support.pod_drains import FOR_EVER, draining, report_drained
from tests.support.space import annotation, is_ready, name_of, uids
from tests.support.waiting import eventually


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


async def test_a_pod_that_gets_ready_just_before_it_is_marked_has_its_whole_drain(space, fleet, controller):
    def sized(groups):
        return service(role(replicas=2, drain=FOR_EVER), replicas=groups)

    def marks(exchange):
        return keys.DRAIN_START.encode() in exchange.body

    async with FaultProxy(space.sandbox) as proxy, controller(access=proxy.access, lease_seconds=12):
        late, _ = await space.run(sized(1))
        with space.sandbox.kubelet.keep_unready(name_of(late)):
            await space.until(STORMSERVICES, lambda found: not found[0]["status"].get("readyReplicas"))
            proxy.inject(hold(arrive := asyncio.Event()), "patch", "pods", marks, times=2)
            await space.apply(sized(0))
            await eventually(lambda: sum(map(marks, proxy.seen("patch", "pods"))) == 2)
        await space.ready_pods(2)
        planned = timestamp()
        await eventually(lambda: timestamp() > planned)
        arrive.set()

        async def both_count_from_their_marks():
            return all(annotation(pod, keys.DRAIN_START) > planned for pod in await draining(space, 2))

        await eventually(both_count_from_their_marks)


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
