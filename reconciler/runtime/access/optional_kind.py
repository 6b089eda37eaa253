"""The cache of a kind whose CRD may come and go while the shard runs."""

import asyncio
from collections.abc import Callable

from reconciler.api.views import Document, decode_document
from reconciler.kube.cache.informer import metadata_informer, start_informers
from reconciler.kube.client import Client
from reconciler.kube.resources import CRDS, Resource
from reconciler.kube.retry import wait_up_to
from reconciler.runtime.access.caches import Cache, Caches

SYNC_SECONDS = 5.0


class OptionalKind:
    """Watches one CRD, and for as long as that is installed, the shard's objects of its kind."""

    def __init__(
        self,
        client: Client,
        caches: Caches,
        resource: Resource,
        on_change: Callable[[], None],
        without_right: str = "",
    ) -> None:
        """`without_right` says what is lost if the kind may not be listed. Otherwise that is an error."""
        self._client, self._caches, self.resource = client, caches, resource
        self._on_change, self._without_right = on_change, without_right
        # None unless the CRD is installed and its objects have been listed.
        self.cache: Cache[Document] | None = None
        # Set once it is known whether there is a cache.
        self.started = asyncio.Event()

    async def follow(self) -> None:
        changed = asyncio.Event()
        name = f"metadata.name={self.resource.plural}.{self.resource.api_version.partition('/')[0]}"
        crd = metadata_informer(
            self._client, CRDS, lambda old, new: None if old and new else changed.set(), fields=name
        )
        async with asyncio.TaskGroup() as tasks:
            await start_informers(tasks, crd)
            while True:
                changed.clear()
                serving = tasks.create_task(self._serve()) if len(crd.store) else None
                if serving is None:
                    self.started.set()
                await changed.wait()
                if serving:
                    serving.cancel()
                    await asyncio.wait([serving])
                    self._on_change()

    async def _serve(self) -> None:
        caches = self._caches
        cache = caches.add(
            self.resource, decode_document, caches.has_owner, without_right=self._without_right
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                await start_informers(tasks, cache.informer)
                self.cache = cache
                self.started.set()
                self._on_change()
        finally:
            self.cache = None
            caches.drop(self.resource)


async def start_optional_kinds(tasks: asyncio.TaskGroup, *kinds: OptionalKind) -> None:
    """One that cannot be listed delays the start a little, and no more."""
    for kind in kinds:
        tasks.create_task(kind.follow(), name=f"follow {kind.resource.api_version}")
    await wait_up_to(SYNC_SECONDS, asyncio.gather(*(kind.started.wait() for kind in kinds)))
