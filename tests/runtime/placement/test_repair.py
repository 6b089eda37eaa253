"""No timer stands between a lost pod and the pin for its replacement."""

import asyncio
from functools import partial

from reconciler.api.cluster_views import decode_cluster_pod, decode_node
from reconciler.api.placement import GroupRequest, PendingPod, RoleDemand
from reconciler.api.pods.shape import Shape
from reconciler.kube.client import Client
from reconciler.kube.resources import NODES, PODS
from reconciler.runtime.config import Config
from reconciler.runtime.placement import client, server
from stormray.sandbox.topology import SimNode
from tests.api.builders import stored, template

REQUEST = GroupRequest(
    *("uid", "prod", "group", "chat", None, "Auto", True),
    roles={"decode": RoleDemand(1, Shape(), {"app": "chat"})},
    wanted=(PendingPod("pod", "decode", Shape(), {}, "pod"),),
    has_been_ready=True,
)


async def test_a_repair_is_answered_as_soon_as_placement_has_seen_what_the_shard_saw(monkeypatch):
    for module, timer in (
        (client, "GATHER"),
        (server, "GATHER"),
        (server, "TICK"),
        (server, "CATCH_UP"),
    ):
        monkeypatch.setattr(module, f"{timer}_SECONDS", 3600)
    config, answered = Config(), asyncio.Event()
    placement = server.PlacementServer(config, Client(config.access))
    monkeypatch.setattr(placement, "_read_stored", partial(asyncio.sleep, 0, []))
    for informer in placement.informers.values():
        monkeypatch.setattr(informer, "run", asyncio.Event().wait)
        informer.synced.set()
    placement.informers[NODES].store.put(decode_node(stored(SimNode("n1").manifest(""))))
    asker = client.PlacementClient(placement, 0, lambda key: answered.set(), lambda outage: None)
    asker.saw_pod(7)
    asker.ask(REQUEST)
    tasks = [asyncio.create_task(part.run()) for part in (placement, asker)]
    try:
        for _ in range(50):
            await asyncio.sleep(0)
        assert not answered.is_set()
        pods = placement.informers[PODS].store
        pods.version = 7
        pods.put(
            decode_cluster_pod(stored(template() | {"metadata": {"name": "other", "namespace": "prod"}}))
        )
        await asyncio.wait_for(answered.wait(), 30)
    finally:
        for task in tasks:
            task.cancel()
    assert asker.ask(REQUEST).pins["pod"].node == "n1"
