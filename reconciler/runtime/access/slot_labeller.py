"""Giving objects their slot, without which no shard sees them."""

import asyncio
import logging
from functools import partial

from msgspec import Raw
from msgspec.structs import replace
from tenacity import retry, retry_if_exception_type, wait_fixed

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import View, decode_view
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.cache.workqueue import WorkQueue
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import PODS, PODSETS, REVISIONS, ROLESETS, SERVICES, STORMSERVICES, Resource
from reconciler.plan.orphans import claimant
from reconciler.render.metadata import RESERVED, home_slot
from reconciler.render.slots import SLOTS, outside, slot_of
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.access.writer import StaleCache, Writer
from reconciler.runtime.log_context import about

log = logging.getLogger(__name__)

# Children before parents, so that a shard which sees an owner can also see what it owns.
_LABELS = (
    (PODS, keys.SLOT),
    (PODSETS, keys.SLOT),
    (ROLESETS, keys.SLOT),
    (ROLESETS, keys.OWNER_SLOT),
    (REVISIONS, keys.SLOT),
    (SERVICES, keys.SLOT),
    (STORMSERVICES, keys.SLOT),
)
_WORKERS = 8
SWEEP_RETRY_SECONDS = 2.0
_KEPT = (keys.SLOT, keys.OWNER_SLOT, keys.SERVICE_REVISION, *RESERVED)


def slot_labels(resource: Resource, view: View) -> dict[str, str]:
    """What its slot labels should be. Empty if it is not ours, or if only its PodSet can tell."""
    owner_slot = str(slot_of(view.namespace, view.owner_name))
    if resource.kind in keys.FINALIZERS:
        served = resource is ROLESETS and view.owner_kind == "StormService"
        if adopter := claimant(resource.kind, view):
            served, owner_slot = True, str(slot_of(*adopter[1:]))
        return {keys.SLOT: str(home_slot(view))} | ({keys.OWNER_SLOT: owner_slot} if served else {})
    return {keys.SLOT: owner_slot} if view.owner_kind in ("StormService", "RoleSet") else {}


def slot_patch(resource: Resource, view: View, labels: dict[str, str]) -> Json:
    """An owner gets its finalizer in the same write, and a mark if it may have children already."""
    metadata: Json = {"labels": labels}
    finalizer = keys.FINALIZERS.get(resource.kind)
    if finalizer and view.labels.get(keys.SLOT) != labels[keys.SLOT]:
        if finalizer in view.finalizers or view.generation > 1:
            metadata["annotations"] = {keys.ADOPTED: "true"}
        if finalizer not in view.finalizers and not view.terminating:
            metadata["finalizers"] = [*view.finalizers, finalizer]
            if keys.SLOT not in view.labels and not claimant(resource.kind, view):
                metadata["annotations"] = metadata.get("annotations", {}) | {keys.UID: view.uid}
    return {"metadata": metadata}


class SlotLabeller:
    """A small controller that writes the slot labels of objects which lack them or have wrong ones."""

    def __init__(self, client: Client, writer: Writer, namespace: str | None) -> None:
        self._client, self._writer, self._namespace = client, writer, namespace
        self._queue: WorkQueue[tuple[Resource, str]] = WorkQueue()
        self._pending: dict[tuple[Resource, str], View] = {}

    def offer(self, resource: Resource, view: View) -> None:
        self._pending[resource, view.uid] = view
        self._queue.add((resource, view.uid))

    @retry(
        retry=retry_if_exception_type(KubeError),
        wait=wait_fixed(SWEEP_RETRY_SECONDS),
        before_sleep=lambda state: log.warning(
            "looking for objects without a slot: %s", state.outcome and state.outcome.exception()
        ),
    )
    async def sweep(self) -> None:
        """Label all that has no slot now. A shard does this before it lists, or it would miss those."""
        for resource, label in _LABELS:
            pages = self._client.raw.pages(resource, self._namespace, outside(label, range(SLOTS)), slim=True)
            views: list[View] = []
            async for page in pages:
                views += (view for view in map(_decode, page.items or ()) if _ours(resource, view))
            await for_each(views, partial(self._label_or_defer, resource))

    async def run(self, watching: bool) -> None:
        """One shard watches. The others only correct the wrong slots that they are offered."""
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WORKERS):
                tasks.create_task(self._work(), name="label")
            for resource, label in _LABELS if watching else ():
                store: Store[View] = Store(partial(self._arrived, resource))
                scope = self._namespace, outside(label, range(SLOTS))
                informer = Informer(self._client, resource, _decode, store, *scope, slim=True)
                tasks.create_task(informer.run(), name=f"watch unlabelled {resource.plural}")

    def _arrived(self, resource: Resource, _: View | None, view: View | None) -> None:
        if view and _ours(resource, view):
            self.offer(resource, view)

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            if view := self._pending.pop(key, None):
                await self._label_or_defer(key[0], view)
            self._queue.done(key)

    async def _label_or_defer(self, resource: Resource, view: View) -> None:
        """One object that cannot be labelled must not hold up the rest."""
        key = (resource, view.uid)
        try:
            await self._label(resource, view)
        except KubeError as error:
            with about(resource.kind, view.namespace, view.name):
                log.warning("labelling %s %s/%s: %s", resource.kind, view.namespace, view.name, error)
            self._pending.setdefault(key, view)
            self._queue.retry(key)
        else:
            self._queue.succeeded(key)

    async def _label(self, resource: Resource, first: View) -> None:
        view: View | None = first
        while view and view.uid == first.uid:
            labels = slot_labels(resource, view) or _orphan_labels(resource, view)
            labels = labels or await self._member_labels(view)
            if labels.items() <= view.labels.items():
                return
            try:
                patch = slot_patch(resource, view, labels)
                unchanged = resource is not PODS or not view.owner_kind
                await self._writer.patch(resource, view, patch, unchanged=unchanged)
                return
            except StaleCache:
                newer = await self._client.raw.find_view(resource, view.namespace, view.name)
                if newer and newer.version == view.version:
                    raise KubeError("the API server refuses the patch") from None
                view = newer

    async def _member_labels(self, view: View) -> dict[str, str]:
        if not view.owner_kind:
            return {}
        podset = await self._client.raw.find_view(PODSETS, view.namespace, view.owner_name)
        return {keys.SLOT: str(home_slot(podset))} if podset and podset.uid == view.owner_uid else {}


def _ours(resource: Resource, view: View) -> bool:
    return bool(view.owner_kind or _orphan_labels(resource, view)) or resource.kind in keys.FINALIZERS


def _orphan_labels(resource: Resource, view: View) -> dict[str, str]:
    """An orphaned pod goes to the shard that would adopt it."""
    if resource is not PODS or not (adopter := claimant("Pod", view)):
        return {}
    return {keys.SLOT: str(slot_of(view.namespace, view.labels.get(keys.ROLESET_NAME) or adopter[2]))}


def _decode(raw: bytes | Raw) -> View:
    """The selector also matches every foreign pod in the cluster, so keep little of each."""
    view = decode_view(raw)
    ours = {key: view.labels[key] for key in _KEPT if key in view.labels}
    return replace(view, labels=ours, annotations={})
