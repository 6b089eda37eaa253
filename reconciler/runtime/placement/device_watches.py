"""The watches of DRA's four kinds, which a server may not have and a controller may not be allowed."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from reconciler.api import device_views
from reconciler.api.cluster_views import ClusterView
from reconciler.kube import resources
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.client import Client
from reconciler.kube.resources import Resource

Decoder = Callable[[bytes | Raw], ClusterView]

DECODERS: dict[Resource, Decoder] = {
    resources.RESOURCE_SLICES: device_views.decode_slice,
    resources.DEVICE_CLASSES: device_views.decode_device_class,
    resources.CLAIM_TEMPLATES: device_views.decode_claim_template,
    resources.RESOURCE_CLAIMS: device_views.decode_resource_claim,
}
_WITHOUT_RIGHT = "DRA devices are not counted; apply manifests/base/rbac.yaml"


class DeviceWatches:
    """Passes their objects on only while all four can be read. Without claims, devices would look free."""

    def __init__(
        self,
        client: Client,
        lenient: Callable[[str, Decoder], Decoder],
        observe: Callable[[ClusterView | None, ClusterView | None], None],
        set_visible: Callable[[bool], None],
    ) -> None:
        self._observe, self._set_visible, self._readable = observe, set_visible, False
        self.informers: dict[Resource, Informer[Any]] = {
            each: Informer(
                client,
                each,
                lenient(each.kind, decode),
                Store(self._changed),
                without_right=_WITHOUT_RIGHT,
                may_be_unserved=True,
            )
            for each, decode in DECODERS.items()
        }

    def review(self) -> None:
        informers = self.informers.values()
        readable = all(each.synced.is_set() and not each.forbidden for each in informers)
        if readable != self._readable:
            self._readable = readable
            for view in (view for each in informers for view in each.store):
                self._observe(*((None, view) if readable else (view, None)))
            self._set_visible(readable)

    def _changed(self, old: ClusterView | None, new: ClusterView | None) -> None:
        if self._readable:
            self._observe(old, new)
        self.review()
