"""PodGroups, for whichever gang schedulers have their CRD installed at the moment."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from reconciler.api import keys
from reconciler.api.views import Document, View, as_json, decode_document
from reconciler.kube.cache.informer import metadata_informer, start_informers
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, NotFound
from reconciler.kube.events import Recorder
from reconciler.kube.resources import CRDS, Resource
from reconciler.kube.retry import wait_up_to
from reconciler.render.canonical import canonical
from reconciler.render.gangs import SCHEDULERS, Gang, GangScheduler, pod_group
from reconciler.runtime.access.caches import Cache, Caches
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.writer import Writer

SYNC_SECONDS = 5.0


class PodGroups:
    """Keeps each owner's PodGroups in sync, and watches the gang schedulers' CRDs come and go."""

    def __init__(
        self, client: Client, caches: Caches, writer: Writer, events: Recorder, on_install: Callable[[], None]
    ) -> None:
        self._client, self._caches, self._writer, self._events = client, caches, writer, events
        self._on_install = on_install
        self._installed: dict[GangScheduler, Cache[Document]] = {}

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """A PodGroup CRD that cannot be listed delays the start a little, and no more."""
        started = [asyncio.Event() for _ in SCHEDULERS]
        for scheduler, event in zip(SCHEDULERS, started, strict=True):
            tasks.create_task(self._follow(scheduler, event), name=f"follow {scheduler.api_version}")
        await wait_up_to(SYNC_SECONDS, asyncio.gather(*(event.wait() for event in started)))

    async def sync(self, kind: str, owner: View, gangs: Sequence[Gang]) -> str:
        """Returns what went wrong, if anything. That must not stop the repair of pods."""
        wanted = {gang.scheduler: gang for gang in gangs}
        try:
            for scheduler, cache in list(self._installed.items()):
                present = next((each for each in cache.of(owner) if not each.terminating), None)
                if gang := wanted.get(scheduler):
                    await self._keep(kind, owner, gang, cache.resource, present)
                elif present:
                    with contextlib.suppress(Frozen):
                        await self._writer.delete(cache.resource, present)
        except KubeError as error:
            return f"PodGroup {owner.name}: {error}"
        return ""

    async def _keep(
        self, kind: str, owner: View, gang: Gang, resource: Resource, present: Document | None
    ) -> None:
        body = pod_group(kind, owner, gang)
        if present is None:
            try:
                present = decode_document(await self._writer.create(resource, body))
            except NotFound:
                return  # The CRD is not served yet, or no longer.
            self._events.normal(kind, owner, "PodGroupSynced", f"synced PodGroup {gang.name}")
        metadata = {field: body["metadata"][field] for field in ("labels", "annotations")}
        # The scheduler adds defaults, so only the fields that the strategy sets are compared.
        if (
            present.annotations.get(keys.STRATEGY_HASH) != metadata["annotations"][keys.STRATEGY_HASH]
            or not metadata["labels"].items() <= present.labels.items()
            or any(canonical(as_json(present.spec)).get(k) != v for k, v in canonical(body["spec"]).items())
        ):
            others = {key: value for key, value in as_json(present.spec).items() if key not in gang.fields}
            replacement = {"op": "add", "path": "/spec", "value": others | body["spec"]}
            await self._writer.edit(resource, present, [replacement])
            await self._writer.patch(resource, present, {"metadata": metadata})
            self._events.normal(kind, owner, "PodGroupSynced", f"synced PodGroup {gang.name}")

    async def _follow(self, scheduler: GangScheduler, started: asyncio.Event) -> None:
        changed = asyncio.Event()
        name = f"metadata.name=podgroups.{scheduler.api_version.partition('/')[0]}"
        crd = metadata_informer(
            self._client, CRDS, lambda old, new: None if old and new else changed.set(), fields=name
        )
        async with asyncio.TaskGroup() as tasks:
            await start_informers(tasks, crd)
            while True:
                changed.clear()
                serving = tasks.create_task(self._serve(scheduler, started)) if len(crd.store) else None
                if serving is None:
                    started.set()
                await changed.wait()
                if serving:
                    serving.cancel()
                    await asyncio.wait([serving])

    async def _serve(self, scheduler: GangScheduler, started: asyncio.Event) -> None:
        resource = Resource(scheduler.api_version, "podgroups", "PodGroup")
        cache = self._caches.add(resource, decode_document, self._caches.has_owner)
        self._installed[scheduler] = cache
        try:
            async with asyncio.TaskGroup() as tasks:
                await start_informers(tasks, cache.informer)
                started.set()
                self._on_install()
        finally:
            del self._installed[scheduler]
            self._caches.drop(resource)
