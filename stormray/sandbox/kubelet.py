"""One simulated kubelet for every node. It runs no containers, and only reports as if it did."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, KubeError, NotFound
from reconciler.kube.informer import Informer
from reconciler.kube.queue import WorkQueue
from reconciler.kube.resources import PODS
from reconciler.kube.store import Key, Store
from stormray.sandbox import pod_status
from stormray.sandbox.controls import Controls

log = logging.getLogger(__name__)

WORKERS = 16


@dataclass(frozen=True, slots=True)
class _Pod:
    namespace: str
    name: str
    uid: str
    version: str
    body: Json


def _decode(raw: bytes | msgspec.Raw) -> _Pod:
    body = msgspec.json.decode(raw)
    meta = body["metadata"]
    meta.pop("managedFields", None)
    # So that a test's predicate can look at any pod's labels.
    meta.setdefault("labels", {})
    meta.setdefault("annotations", {})
    return _Pod(meta["namespace"], meta["name"], meta["uid"], meta["resourceVersion"], body)


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Kubelet(Controls):
    def __init__(self, client: Client) -> None:
        super().__init__(on_change=self._look_at_all)
        self._client = client
        self._queue: WorkQueue[Key] = WorkQueue(longest_retry=2.0)
        self._pods: Store[_Pod] = Store(self._changed)
        self._informer = Informer(client, PODS, _decode, self._pods, fields="spec.nodeName!=")
        # By UID, when the pod was bound or last restarted a container. Start delays count from here.
        self._cold_since: dict[str, float] = {}
        self.synced = self._informer.synced

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run(), name="kubelet watch")
            for _ in range(WORKERS):
                tasks.create_task(self._work(), name="kubelet worker")

    async def restart_container(self, namespace: str, name: str, container: str | None = None) -> None:
        """The container, by default the first, dies: its restart count rises and it is briefly unready."""
        await self.rewrite_status(
            namespace,
            name,
            lambda pod: pod_status.restarted(pod, container, self.behaviour(pod), timestamp()),
        )

    async def fail_pod(self, namespace: str, name: str, reason: str = "Evicted") -> None:
        """The pod ends in phase Failed, and stays until someone deletes it."""
        await self.rewrite_status(namespace, name, lambda pod: pod_status.failed(pod, reason, timestamp()))

    async def rewrite_status(self, namespace: str, name: str, change: Callable[[Json], Json]) -> None:
        while True:
            pod = _decode(await self._client.raw.get(PODS, namespace, name))
            if "nodeName" not in pod.body["spec"]:
                raise LookupError(f"pod {namespace}/{name} is on no node yet")
            try:
                return await self._report(pod, change(pod.body))
            except Conflict:
                continue

    def _changed(self, old: _Pod | None, new: _Pod | None) -> None:
        if new is not None:
            restarts = pod_status.restart_counts
            if old is None or restarts(old.body["status"]) != restarts(new.body["status"]):
                self._cold_since[new.uid] = time.monotonic()
            self._queue.add((new.namespace, new.name))
        elif old is not None:
            del self._cold_since[old.uid]

    def _look_at_all(self) -> None:
        for pod in self._pods:
            self._queue.add((pod.namespace, pod.name))

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            try:
                if pod := self._pods.get(*key):
                    await self._sync(pod)
                self._queue.succeeded(key)
            except (Conflict, NotFound):
                pass  # The pod has changed, and the watch is about to say how.
            except Exception as error:  # One pod, or one faulty predicate, must not stop the others.
                log.warning("kubelet: %s/%s: %r", *key, error, exc_info=not isinstance(error, KubeError))
                self._queue.retry(key)
            finally:
                self._queue.done(key)

    async def _sync(self, pod: _Pod) -> None:
        behaviour = self.behaviour(pod.body)
        if behaviour.silent:
            return
        meta = pod.body["metadata"]
        if "deletionTimestamp" in meta:
            # With no grace period left, only a finalizer holds the pod.
            if meta.get("deletionGracePeriodSeconds") and not behaviour.terminating:
                await self._client.raw.delete(PODS, pod.namespace, pod.name, uid=pod.uid, grace=0)
            return
        cold_for = self._cold_since[pod.uid] + behaviour.delay - time.monotonic()
        if cold_for > 0:
            self._queue.add_after((pod.namespace, pod.name), cold_for)
        await self._report(pod, pod_status.next_status(pod.body, behaviour, timestamp(), warm=cold_for <= 0))

    async def _report(self, pod: _Pod, status: Json) -> None:
        old = pod.body["status"]
        if changes := {field: value for field, value in status.items() if old.get(field) != value}:
            # Lists are replaced whole, so the version keeps this from undoing a readiness gate just set.
            patch = {"metadata": {"resourceVersion": pod.version}, "status": changes}
            await self._client.raw.patch(PODS, pod.namespace, pod.name, patch, "status")
