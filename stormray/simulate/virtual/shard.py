"""What a simulated shard reads and writes: caches that follow a watch, and its own writes at once."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.outage import Outage
from reconciler.api.pins import PlacementDefaults
from reconciler.api.views import Document, PodView, View, decode_document, decode_pod, decode_revision
from reconciler.kube.cache.store import Store
from reconciler.plan.deletion_safety import Limits
from reconciler.plan.roleset.node_loss import without_abandoned
from reconciler.plan.roleset.snapshot import Snapshot
from stormray.simulate.virtual.api_server import ApiServer, Refused

# Kind, namespace and name.
OwnerKey = tuple[str, str, str]
# Is told of each write before it is made: the verb, the object, and the planner's reason for a deletion.
Observer = Callable[[str, Json, str], None]

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "StormService": decode_document,
    "RoleSet": decode_document,
    "PodSet": decode_document,
    "RoleScaler": decode_document,
    "Pod": decode_pod,
    "ControllerRevision": decode_revision,
}


def marked(item: Json, /, **changes: Mapping[str, str | None]) -> Json:
    merged = {field: {**item["metadata"].get(field, {}), **each} for field, each in changes.items()}
    kept = {field: {k: v for k, v in each.items() if v is not None} for field, each in merged.items()}
    return item | {"metadata": item["metadata"] | kept}


class Shard:
    """The caches, the work queue and the writer of one shard that has every slot."""

    def __init__(self, api: ApiServer, observer: Observer, defaults: PlacementDefaults) -> None:
        self.defaults = defaults
        self.api, self._observer, self._watch = api, observer, api.watch("shard")
        self.stores = {
            kind: Store[Any](self._changed, {"owner": lambda view: view.owner_uid}) for kind in _DECODERS
        }
        self.queue: dict[OwnerKey, None] = {}
        self.outage = Outage()
        # The newest version of a pod that it knows of.
        self.pod_version = 0

    def catch_up(self) -> None:
        while self._watch:
            event = self._watch.popleft()
            if (store := self.stores.get(event.kind)) is not None:
                (store.put if event.present else store.remove)(_DECODERS[event.kind](event.encoded))
                store.version = event.version

    def queue_all(self) -> None:
        for kind in ("StormService", "RoleSet"):
            self.queue |= {(kind, each.namespace, each.name): None for each in self.stores[kind]}

    def children(self, kind: str, owner: View) -> list[Any]:
        return self.stores[kind].by("owner", owner.uid)

    def snapshot(self, roleset: View) -> Snapshot:
        podsets = self.children("PodSet", roleset)
        members = {each.uid: self.children("Pod", each) for each in podsets}
        return without_abandoned(Snapshot(self.children("Pod", roleset), podsets, members), self.outage.lost)

    def limits(self, owner: Document) -> Limits:
        service = self.stores["StormService"].get(owner.namespace, owner.owner_name or owner.name)
        return Limits(
            service is not None and keys.FROZEN in service.labels, self.outage, now=self.api.epoch_seconds
        )

    def create(self, body: Json) -> Any:
        """The view of the new object. Raises Refused."""
        self._observer("create", body, "")
        return self._learn(self.api.create(body))

    def change(self, kind: str, view: View, change: Callable[[Json], Json]) -> None:
        if (stored := self._stored(kind, view)) and (changed := change(stored)) != stored:
            self._observer("change", changed, "")
            self._learn(self.api.replace(changed))

    def mark(self, kind: str, view: View, **changes: Mapping[str, str | None]) -> None:
        """Sets `labels` and `annotations`. None removes one."""
        self.change(kind, view, partial(marked, **changes))

    def delete(self, kind: str, view: View, why: str = "", unchanged: bool = False) -> None:
        stored = self._stored(kind, view)
        if stored and not (unchanged and stored["metadata"]["resourceVersion"] != view.version):
            self._observer("delete", stored, why)
            with suppress(Refused):
                self._learn(self.api.delete(stored))

    def _stored(self, kind: str, view: View) -> Json | None:
        found = self.api.find(kind, view.namespace, view.name)
        return found if found and found["metadata"]["uid"] == view.uid else None

    def _learn(self, item: Json) -> Any:
        view = _DECODERS[item["kind"]](msgspec.json.encode(item))
        self.stores[item["kind"]].assume(view)
        return view

    def _changed(self, old: View | None, new: View | None) -> None:
        view = new or old
        assert view is not None
        if isinstance(view, PodView):
            self.pod_version = max(self.pod_version, int(view.version))
        if roleset := view.labels.get(keys.ROLESET_NAME):
            self.queue["RoleSet", view.namespace, roleset] = None
        elif view.owner_kind == "StormService":
            self.queue["StormService", view.namespace, view.owner_name] = None
        for kind in ("StormService", "RoleSet"):
            if self.stores[kind].get(view.namespace, view.name) or (
                new is None and isinstance(view, Document)
            ):
                self.queue[kind, view.namespace, view.name] = None
        if keys.FROZEN in view.labels or (old and keys.FROZEN in old.labels):
            self.queue_all()
