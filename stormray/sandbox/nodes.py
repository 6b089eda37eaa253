"""The Node objects of a sandbox, and what a cluster's other components would do to them."""

import asyncio
import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime

from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.resources import NODES, PODS, Resource
from stormray.sandbox import pod_status
from stormray.sandbox.controls import Rule
from stormray.sandbox.kubelet import Kubelet, timestamp
from stormray.sandbox.topology import SimNode, ready_condition

HEARTBEAT_SECONDS = 2.0

_LEASES = Resource("coordination.k8s.io/v1", "leases", "Lease")
_UNREACHABLE = "node.kubernetes.io/unreachable"


class Nodes:
    def __init__(self, client: Client, kubelet: Kubelet) -> None:
        self._client = client
        self._kubelet = kubelet
        self._lost: dict[str, Rule] = {}
        self.by_name: dict[str, SimNode] = {}

    async def add(self, nodes: Iterable[SimNode]) -> None:
        async def register(node: SimNode) -> None:
            await self._client.raw.create(NODES, node.manifest(timestamp()))
            self.by_name[node.name] = node

        # Every request ends before an error is raised, so that `by_name` is true.
        for outcome in await asyncio.gather(*map(register, nodes), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def remove(self, names: Iterable[str]) -> None:
        gone = set(names)
        await asyncio.gather(*(self._client.delete(NODES, None, name) for name in gone))
        pods = await self._client.list(PODS, fields="spec.nodeName!=") if gone else []
        await asyncio.gather(*(self._force_delete(pod) for pod in pods if pod["spec"]["nodeName"] in gone))
        for name in gone:
            self.by_name.pop(name, None)
            if rule := self._lost.pop(name, None):
                rule.undo()

    async def lose(self, name: str) -> None:
        if name in self._lost:
            self._lost[name].undo()
        self._lost[name] = self._kubelet.silence(name)
        await self._mark(name, reachable=False)
        for pod in await self._client.list(PODS, fields=f"spec.nodeName={name}"):
            with contextlib.suppress(NotFound):
                await self._kubelet.rewrite_status(
                    pod["metadata"]["namespace"],
                    pod["metadata"]["name"],
                    lambda live: pod_status.unreachable(live, timestamp()),
                )

    async def recover(self, name: str) -> None:
        await self._mark(name, reachable=True)
        if rule := self._lost.pop(name, None):
            rule.undo()

    async def send_heartbeats(self) -> None:
        """Renews each node's Lease, for Kubernetes' node lifecycle controller."""
        missed: set[str] = set()
        while True:
            heard = {name for name in self.by_name if not self._kubelet.is_silent(name)}
            await asyncio.gather(*(self._heartbeat(name, name in missed) for name in heard))
            missed = self.by_name.keys() - heard
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _heartbeat(self, name: str, returning: bool) -> None:
        lease = {
            "apiVersion": _LEASES.api_version,
            "kind": _LEASES.kind,
            "metadata": {"namespace": "kube-node-lease", "name": name},
            "spec": {"holderIdentity": name, "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"},
        }
        await self._client.raw.apply(_LEASES, lease, "kubelet")
        if returning:
            with contextlib.suppress(NotFound):
                await self._mark(name, reachable=True)

    async def _mark(self, name: str, reachable: bool) -> None:
        now = timestamp()
        status = {"status": {"conditions": [ready_condition(reachable, now)]}}
        node = await self._client.patch(NODES, None, name, status, "status", "strategic")
        taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != _UNREACHABLE]
        if not reachable:
            taints += [
                {"key": _UNREACHABLE, "effect": e, "timeAdded": now} for e in ("NoSchedule", "NoExecute")
            ]
        await self._client.patch(NODES, None, name, {"spec": {"taints": taints}})

    async def _force_delete(self, pod: Json) -> None:
        meta = pod["metadata"]
        with contextlib.suppress(Conflict):  # A successor has its name.
            await self._client.delete(PODS, meta["namespace"], meta["name"], uid=meta["uid"], grace=0)
