"""A writer that logs each write and only pretends to make it.

The pretended result overlays the caches, so the shard goes on to the writes that would follow. It
stops where it would wait for the cluster: for a pod to become ready, or for a deleted one to go.
"""

import logging
import uuid
from typing import Any

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.api.views import View
from reconciler.kube.errors import Conflict
from reconciler.kube.events import timestamp
from reconciler.kube.resources import Resource
from reconciler.kube.verbs import PatchType, Verbs
from reconciler.runtime.access.caches import Caches
from reconciler.runtime.access.freeze import FreezeSwitch
from reconciler.runtime.access.writer import Writer

log = logging.getLogger(__name__)

# Older than every real version, so the watch overrides a pretended object.
_PRETENDED = "0"


def is_pretended(view: View) -> bool:
    return view.version == _PRETENDED


class DryRunWriter(Writer):
    def __init__(self, verbs: Verbs, caches: Caches, brake: FreezeSwitch) -> None:
        super().__init__(verbs, caches, brake)
        self._objects: dict[str, Json] = {}
        self._said: set[str] = set()
        # Each object's kind, what would be done to it, and its namespace and name.
        self.written: set[tuple[str, str, tuple[str, str]]] = set()
        # By UID.
        self.deleted: set[str] = set()

    @property
    def said(self) -> int:
        """How many different writes it has logged."""
        return len(self._said)

    async def rehearse(self, resource: Resource, body: Json) -> bytes:
        """Even a server-side dry run needs the right to write, so none is sent."""
        return msgspec.json.encode(body)

    async def rehearse_patch(self, view: View, patch: Json) -> None:
        """Nor is this one."""

    def _learn(self, resource: Resource, answer: bytes) -> None:
        for cache in self._caches.holding(resource):
            cache.store.overwrite(cache.informer.decode(answer))

    async def _create(self, resource: Resource, body: Json) -> bytes:
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        if await self._verbs.find(resource, namespace, name):
            raise Conflict(409, "AlreadyExists", f"{resource.kind} {name} exists")
        self._say(f"create {resource.kind} {namespace}/{name}")
        self.written.add((resource.kind, "create", (namespace, name)))
        assigned = {
            "uid": str(uuid.uuid4()),
            "resourceVersion": _PRETENDED,
            "generation": 1,
            "creationTimestamp": timestamp(),
        }
        return self._keep(body | {"metadata": body["metadata"] | assigned})

    async def _patch(
        self, resource: Resource, view: View, patch: Json | list[Json], kind: PatchType, subresource: str
    ) -> bytes:
        target = f"{resource.kind} {view.namespace}/{view.name}"
        self._say(f"write the status of {target}" if subresource else f"patch {target}: {_summary(patch)}")
        self.written.add((resource.kind, "status" if subresource else "patch", (view.namespace, view.name)))
        present = await self._present(resource, view)
        if isinstance(patch, dict):
            unguarded = {k: v for k, v in patch["metadata"].items() if k not in ("uid", "resourceVersion")}
            return self._keep(_merged(present, patch | {"metadata": unguarded}, kind == "strategic"))
        for operation in patch:
            present = present if operation["op"] == "test" else _edited(present, _steps(operation), operation)
        return self._keep(present)

    async def _delete(self, resource: Resource, view: View, version: str | None) -> bytes:
        self._say(f"delete {resource.kind} {view.namespace}/{view.name}")
        self.written.add((resource.kind, "delete", (view.namespace, view.name)))
        self.deleted.add(view.uid)
        present = await self._present(resource, view)
        return self._keep(_merged(present, {"metadata": {"deletionTimestamp": timestamp()}}, False))

    async def _present(self, resource: Resource, view: View) -> Json:
        kept = self._objects.get(view.uid)
        if kept is None or kept["metadata"]["resourceVersion"] != view.version:
            kept = msgspec.json.decode(await self._verbs.get(resource, view.namespace, view.name), type=Json)
        return kept

    def _keep(self, body: Json) -> bytes:
        self._objects[body["metadata"]["uid"]] = body
        return msgspec.json.encode(body)

    def _say(self, action: str) -> None:
        if action not in self._said:
            self._said.add(action)
            log.info("would %s", action)


def _summary(patch: Json | list[Json]) -> str:
    """Which fields change. Values stay out of the log, because a spec may hold secrets."""
    if isinstance(patch, list):
        return ", ".join(".".join(_steps(operation)) for operation in patch if operation["op"] != "test")
    metadata = patch["metadata"]
    fields = [f"{field}.{key}" for field in ("labels", "annotations") for key in metadata.get(field, ())]
    fields += ["finalizers"] * ("finalizers" in metadata) + ["revision"] * ("revision" in patch)
    return ", ".join(fields + [f"spec.{key}" for key in patch.get("spec", ())])


def _steps(operation: Json) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:]]


def _edited(value: Json, steps: list[str], operation: Json) -> Json:
    if len(steps) > 1:
        return value | {steps[0]: _edited(value.get(steps[0]) or {}, steps[1:], operation)}
    others = {key: item for key, item in value.items() if key != steps[0]}
    return others if operation["op"] == "remove" else others | {steps[0]: operation["value"]}


def _merged(value: Any, patch: Any, strategic: bool) -> Any:
    """Our strategic patches touch only containers, merged by name, and conditions, merged by type."""
    if strategic and isinstance(patch, list) and isinstance(value, list):
        items = {item.get("name") or item["type"]: item for item in value}
        for item in patch:
            key = item.get("name") or item["type"]
            items[key] = _merged(items.get(key), item, strategic)
        return list(items.values())
    if not isinstance(patch, dict):
        return patch
    base = value if isinstance(value, dict) else {}
    changed = {key: _merged(base.get(key), item, strategic) for key, item in patch.items()}
    return {key: item for key, item in (base | changed).items() if item is not None}
