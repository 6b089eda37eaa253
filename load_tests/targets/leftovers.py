"""Removing what runs labelled, and nothing else."""

import contextlib
from dataclasses import dataclass

from load_tests.targets.target import RUN_LABEL, SIMULATED
from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resources import LEASES, NAMESPACES, NODES, OUR_KINDS, Resource
from stormray.sandbox.concurrently import for_each
from stormray.sandbox.nodes import LEASE_NAMESPACE, delete_pods_on


@dataclass(frozen=True)
class Leftovers:
    """The metadata of each."""

    nodes: list[Json]
    namespaces: list[Json]


async def find_leftovers(client: Client, run_id: str | None = None) -> Leftovers:
    """One run's, or every run's. A node must have the taint too, so a label alone deletes no real one."""
    selector = RUN_LABEL if run_id is None else f"{RUN_LABEL}={run_id}"
    nodes = [
        node["metadata"]
        for node in await client.list(NODES, labels=selector)
        if any(taint["key"] == SIMULATED for taint in node["spec"].get("taints", ()))
    ]
    return Leftovers(nodes, [each["metadata"] for each in await client.list(NAMESPACES, labels=selector)])


async def remove_leftovers(client: Client, found: Leftovers) -> None:
    """The namespaces are then Terminating, with nothing left to hold them."""

    async def delete_node(meta: Json) -> None:
        await client.delete(NODES, None, meta["name"], uid=meta["uid"])
        await client.delete(LEASES, LEASE_NAMESPACE, meta["name"])

    # Namespaces go first, so that no controller can replace the pods that go with the nodes.
    for meta in found.namespaces:
        if "deletionTimestamp" not in meta:
            await client.delete(NAMESPACES, None, meta["name"], uid=meta["uid"])
    await for_each(found.nodes, delete_node)
    await delete_pods_on(client, {meta["name"] for meta in found.nodes})
    for meta in found.namespaces:
        for resource in OUR_KINDS.values():
            await _release(client, resource, meta["name"])


async def _release(client: Client, resource: Resource, namespace: str) -> None:
    """The controller that would take its finalizers off may have gone with the run."""

    async def release(meta: Json) -> None:
        # Deleted first, because an object that is being deleted can gain no finalizer.
        await client.delete(resource, namespace, meta["name"])
        with contextlib.suppress(NotFound):
            await client.patch(resource, namespace, meta["name"], {"metadata": {"finalizers": None}})

    with contextlib.suppress(NotFound):  # The CRD has gone.
        await for_each([each["metadata"] for each in await client.list(resource, namespace)], release)
