"""The control plane: what runs in it, and what it exposes."""

import asyncio
import ssl
import stat

import aiohttp
import psutil
import pytest

from reconciler.api.keys import ZONE
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict
from reconciler.kube.resources import NAMESPACES, NODES, PODS, PODSETS
from stormray.sandbox import CONTROLLER, GPU, RACK, Sandbox, SandboxError, SimNode, Topology
from tests.sandbox.pods import Pods, conditions
from tests.sandbox.processes import processes_of
from tests.support.waiting import eventually


def test_a_topology_names_each_rack_once():
    built = Topology(zones=2, racks=2, nodes=3, gpus=4).build()
    assert len({node.name for node in built}) == 12
    domains = {(node.labels[ZONE], node.labels[RACK]) for node in built}
    assert domains == {("z1", "r1"), ("z1", "r2"), ("z2", "r3"), ("z2", "r4")}
    assert {node.resources[GPU] for node in built} == {4}


async def test_the_scheduler_honours_resources_and_taints(pods, nodes):
    taint = {"key": "reserved", "effect": "NoSchedule"}
    offer = {"example.com/nic": 1}
    await nodes([SimNode("open", resources=offer), SimNode("tainted", resources=offer, taints=[taint])])
    needy = [{"name": "main", "image": "engine:1", "resources": {"limits": offer}}]

    assert (await pods.start("a", containers=needy))["spec"]["nodeName"] == "open"
    await pods.create("b", containers=needy)
    await pods.until(
        "b", lambda pod: conditions(pod).get("PodScheduled", {}).get("reason") == "Unschedulable"
    )


async def test_a_removed_node_takes_its_pods_along(pods, sandbox, client):
    await pods.start("a")
    await sandbox.remove_nodes(["n1"])
    assert (await pods.find("a"), await client.list(NODES), sandbox.nodes) == (None, [], [])


async def test_a_node_name_can_be_taken_only_once(nodes):
    with pytest.raises(Conflict):
        await nodes([SimNode("twin"), SimNode("twin")])


async def test_the_garbage_collector_knows_our_kinds_from_the_start(pods, client, namespace):
    spec = {"podGroupSize": 2, "template": {"spec": {"containers": [{"name": "main", "image": "engine:1"}]}}}
    head = {"apiVersion": PODSETS.api_version, "kind": PODSETS.kind}
    owner = await client.create(
        PODSETS, head | {"metadata": {"namespace": namespace, "name": "o"}, "spec": spec}
    )
    await pods.start("a")
    reference = head | {"name": "o", "uid": owner["metadata"]["uid"]}
    await client.patch(PODS, namespace, "a", {"metadata": {"ownerReferences": [reference]}})

    # Only the garbage collector completes a foreground deletion, and only for a kind that it watches.
    await client.delete(PODSETS, namespace, "o", propagation="Foreground")

    async with asyncio.timeout(10):
        await pods.until_gone("a")


async def test_the_audit_log_tells_the_controller_apart(sandbox, client, namespace):
    async with Client(sandbox.controller_access) as controller:
        await Pods(controller, namespace).create("a")
        await client.list(PODS, namespace)
        await controller.patch(PODS, namespace, "a", {"status": {"message": "hello"}}, "status")
        await controller.find(PODS, namespace, "b")
        watch = controller.transport.lines(PODS.path(namespace), {})
        await anext(watch)
        await watch.aclose()

    def logged():
        ours = [each for each in sandbox.requests(CONTROLLER) if each.namespace == namespace]
        assert sorted((r.verb, r.resource, r.subresource, r.name, r.code, r.is_write) for r in ours) == [
            ("create", "pods", "", "a", 201, True),
            ("get", "pods", "", "b", 404, False),
            ("patch", "pods", "status", "a", 200, True),
            ("watch", "pods", "", "", 200, False),
        ]
        return True

    await eventually(logged)


async def test_only_its_owner_can_get_in(sandbox):
    sockets = [each for process in processes_of(sandbox.folder) for each in process.net_connections()]
    listening = [f"https://{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == psutil.CONN_LISTEN]
    assert listening == [sandbox.server]
    assert sandbox.server.startswith("https://127.0.0.1:")

    paths = [sandbox.folder, *sandbox.folder.iterdir()]
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []

    trust = ssl.create_default_context(cafile=sandbox.folder / "server.crt")
    async with (
        aiohttp.ClientSession() as http,
        http.get(sandbox.server + NAMESPACES.path(), ssl=trust) as answer,
    ):
        assert answer.status == 401


async def test_a_program_that_cannot_start_is_explained_and_nothing_is_left():
    box = Sandbox(flags={"kube-apiserver": {"no-such-flag": 1}})
    with pytest.raises(SandboxError, match=r"kube-apiserver exited with status 1: .*--no-such-flag$"):
        await box.__aenter__()
    assert (processes_of(box.folder), box.folder.exists()) == ([], False)


def test_flags_for_an_unknown_program_are_refused():
    with pytest.raises(SandboxError, match="runs no apiserver"):
        Sandbox(flags={"apiserver": {}})
