"""PodGroups, for whichever gang schedulers have their CRD installed at the moment."""

import contextlib
from collections.abc import Callable, Sequence

from reconciler.api import keys
from reconciler.api.views import Document, View, as_json, decode_document
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, NotFound
from reconciler.kube.events import Recorder
from reconciler.kube.resources import Resource
from reconciler.render.canonical import canonical
from reconciler.render.gangs import SCHEDULERS, Gang, pod_group
from reconciler.runtime.access.caches import Caches
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.optional_kind import OptionalKind
from reconciler.runtime.access.writer import Writer


class PodGroups:
    """Keeps each owner's PodGroups in sync."""

    def __init__(
        self, client: Client, caches: Caches, writer: Writer, events: Recorder, on_install: Callable[[], None]
    ) -> None:
        self._writer, self._events = writer, events
        self.kinds = {
            each: OptionalKind(
                client, caches, Resource(each.api_version, "podgroups", "PodGroup"), on_install
            )
            for each in SCHEDULERS
        }

    async def sync(self, kind: str, owner: View, gangs: Sequence[Gang]) -> str:
        """Returns what went wrong, if anything. That must not stop the repair of pods."""
        wanted = {gang.scheduler: gang for gang in gangs}
        try:
            for scheduler, followed in self.kinds.items():
                if (cache := followed.cache) is None:
                    continue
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
