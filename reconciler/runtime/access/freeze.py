"""The freeze: a label that stops every deletion, on one StormService or, for all, on their CRD."""

from collections.abc import Callable

from reconciler.api import keys
from reconciler.api.views import View
from reconciler.kube.cache.informer import metadata_informer
from reconciler.kube.client import Client
from reconciler.kube.resources import CRDS, STORMSERVICE_CRD, STORMSERVICES
from reconciler.render.metadata import service_of
from reconciler.runtime.access.caches import Caches


class Frozen(Exception):
    """A deletion was not made because of a freeze. Lifting the freeze brings another reconcile."""


class FreezeSwitch:
    """A shard's watch on the freeze label, which says whether an object may be deleted.

    Each shard watches the label for itself, since a service's RoleSets are on all of them.
    """

    def __init__(
        self, client: Client, caches: Caches, namespace: str | None, on_change: Callable[[], None]
    ) -> None:
        self._caches = caches

        def changed(old: View | None, new: View | None) -> None:
            if _is_on(old) != _is_on(new):
                on_change()

        services = metadata_informer(client, STORMSERVICES, changed, namespace, f"{keys.FROZEN}=true")
        crd = metadata_informer(client, CRDS, changed, fields=f"metadata.name={STORMSERVICE_CRD}")
        self.informers, self._services, self._crd = (services, crd), services.store, crd.store

    @property
    def holds_all(self) -> bool:
        return _is_on(self._crd.get("", STORMSERVICE_CRD))

    def holds_service(self, service: View) -> bool:
        labelled = self._services.get(service.namespace, service.name) is not None
        return self.holds_all or _is_on(service) or labelled

    def check(self, child: View) -> None:
        if self.holds(child):
            raise Frozen

    def holds(self, child: View) -> bool:
        """Whether `child` is frozen. Known owners decide, because its own label may have been stripped."""
        while child.owner_kind != "StormService" and (owner := self._caches.owner_of(child)):
            child = owner
        return self.holds_all or self._services.get(child.namespace, service_of(child)) is not None


def _is_on(view: View | None) -> bool:
    return view is not None and view.labels.get(keys.FROZEN) == "true"
