"""A cluster that outlives the run, and has real nodes and a full control plane."""

import contextlib
import functools
from collections.abc import AsyncIterator

from load_tests.results import Cluster
from load_tests.targets.daemon_sets import require_no_daemons
from load_tests.targets.leftovers import find_leftovers, remove_leftovers
from load_tests.targets.limits import limits_of
from load_tests.targets.target import WORKER_LABEL, Target, alongside, server_version
from reconciler.api.errors import StormrayError
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.install import require_crds, require_version
from reconciler.kube.resources import NODES
from stormray.sandbox import SimNode
from stormray.sandbox.cluster import unlimited_client
from stormray.sandbox.kubelet import Kubelet
from stormray.sandbox.nodes import Nodes

# A real kubelet's.
HEARTBEAT_SECONDS = 10.0


@contextlib.asynccontextmanager
async def existing_target(
    name: str, kubeconfig: str, context: str | None, real_nodes: bool
) -> AsyncIterator[Target]:
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(unlimited_client(kubeconfig, context))
        await require_version(client)
        await require_crds(client)
        version, limits = await server_version(client), await limits_of(client)
        target = Target(
            client=client,
            kubeconfig=kubeconfig,
            controller_kubeconfig=kubeconfig,
            context=context,
            cluster=Cluster(target=name, version=version, real_nodes=real_nodes, limits=limits),
            simulated=None,
            workers=await _workers(client) if real_nodes else [],
            vet=functools.partial(require_no_daemons, client),
        )
        stack.push_async_callback(_clean_up, target)
        if not real_nodes:
            node_client = await stack.enter_async_context(unlimited_client(kubeconfig, context))
            kubelet = Kubelet(node_client, only=target.labels)
            target.simulated = Nodes(node_client, kubelet)
            await stack.enter_async_context(alongside(kubelet.run()))
            await stack.enter_async_context(alongside(target.simulated.send_heartbeats(HEARTBEAT_SECONDS)))
        yield target


async def _clean_up(target: Target) -> None:
    try:
        await remove_leftovers(target.client, await find_leftovers(target.client, target.run_id))
    except KubeError as error:
        raise StormrayError(
            f"run {target.run_id} could not clean up ({error}); `stormray-load clean` removes what is left"
        ) from error


async def _workers(client: Client) -> list[SimNode]:
    nodes = await client.list(NODES, labels=f"{WORKER_LABEL}=true")
    if not nodes:
        raise StormrayError(f"--real-nodes uses the nodes labelled {WORKER_LABEL}=true, and there is none")
    return [
        SimNode(node["metadata"]["name"], node["metadata"]["labels"], node["status"].get("allocatable", {}))
        for node in nodes
    ]
