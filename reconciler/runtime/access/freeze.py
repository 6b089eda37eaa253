"""The brake: a label that stops every deletion, on one StormService or, for all, on their CRD."""

import asyncio
from collections.abc import Callable

from reconciler.api import keys
from reconciler.api.views import View, decode_view
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.client import Client
from reconciler.kube.resources import CRDS, STORMSERVICE_CRD, STORMSERVICES
from reconciler.render.metadata import service_of
from reconciler.runtime.access.caches import Caches


class Frozen(Exception):
    """A deletion was not made. Releasing the brake brings another pass."""


class FreezeSwitch:
    """Each shard watches it for itself, since a service's RoleSets are on all of them."""

    def __init__(
        self, client: Client, caches: Caches, namespace: str | None, on_change: Callable[[], None]
    ) -> None:
        self._caches = caches

        def changed(old: View | None, new: View | None) -> None:
            if _is_on(old) != _is_on(new):
                on_change()

        self._services: Store[View] = Store(changed)
        self._crd: Store[View] = Store(changed)
        self.informers = (
            Informer(
                client,
                STORMSERVICES,
                decode_view,
                self._services,
                namespace,
                f"{keys.FROZEN}=true",
                slim=True,
            ),
            Informer(
                client, CRDS, decode_view, self._crd, fields=f"metadata.name={STORMSERVICE_CRD}", slim=True
            ),
        )

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        for informer in self.informers:
            tasks.create_task(informer.run(), name=f"watch the brake on {informer.resource.plural}")
        for informer in self.informers:
            await informer.synced.wait()

    @property
    def holds_all(self) -> bool:
        return _is_on(self._crd.get("", STORMSERVICE_CRD))

    def holds_service(self, service: View) -> bool:
        return (
            self.holds_all
            or _is_on(service)
            or self._services.get(service.namespace, service.name) is not None
        )

    def check(self, child: View) -> None:
        if self.holds(child):
            raise Frozen

    def holds(self, child: View) -> bool:
        """By its owners where those are known, because its own label may have been stripped."""
        while child.owner_kind != "StormService" and (owner := self._caches.owner_of(child)):
            child = owner
        return self.holds_all or self._services.get(child.namespace, service_of(child)) is not None


def _is_on(view: View | None) -> bool:
    return view is not None and view.labels.get(keys.FROZEN) == "true"
