"""What every owner goes through before it is reconciled, and how it ends."""

from functools import partial
from typing import Any

from reconciler.api import keys
from reconciler.api.parse import podset_status, roleset_status, service_status
from reconciler.api.views import Document, PodView, View, decode_view
from reconciler.kube.events import timestamp
from reconciler.kube.resources import OUR_KINDS, ROLESETS
from reconciler.kube.verbs import Verbs
from reconciler.plan import losses
from reconciler.plan.conditions import condition, stamped
from reconciler.render.metadata import home_slot
from reconciler.runtime.batches import for_each
from reconciler.runtime.caches import Cache, Caches
from reconciler.runtime.labeller import slot_labels, slot_patch
from reconciler.runtime.writer import Outdated, Writer

# The label by which an owner's children name it.
_NAMED_BY = {"StormService": keys.SERVICE_NAME, "RoleSet": keys.ROLESET_NAME, "PodSet": keys.PODSET_NAME}


class Ownership:
    def __init__(self, verbs: Verbs, caches: Caches, writer: Writer) -> None:
        self._verbs, self._caches, self._writer = verbs, caches, writer
        # In the order of their deletion.
        self._children: dict[str, list[Cache[Any]]] = {
            "StormService": [caches.owned],
            "RoleSet": [caches.podsets, caches.pods],
            "PodSet": [caches.pods],
        }
        # Owners, by UID, that lost a child to orphaning. Their own deletion may not have reached the cache.
        self.shaken: set[str] = set()

    def is_settled(self, kind: str, owner: View) -> bool:
        return (
            keys.FINALIZERS[kind] in owner.finalizers
            and keys.ADOPTED not in owner.annotations
            and owner.uid not in self.shaken
            and slot_labels(OUR_KINDS[kind], owner).items() <= owner.labels.items()
        )

    async def settle(self, kind: str, owner: View) -> None:
        """One step towards `is_settled`. The write or the read that it makes brings the next pass."""
        resource, labels = OUR_KINDS[kind], slot_labels(OUR_KINDS[kind], owner)
        if owner.uid in self.shaken:
            live = await self._verbs.find(resource, owner.namespace, owner.name)
            if live is None or decode_view(live).terminating:
                raise Outdated("the owner is being deleted")
            self.shaken.discard(owner.uid)
            raise Outdated("a child was orphaned")
        if not labels.items() <= owner.labels.items():
            patch = slot_patch(resource, owner, labels)
        elif keys.FINALIZERS[kind] not in owner.finalizers:
            patch = {"metadata": {"finalizers": [*owner.finalizers, keys.FINALIZERS[kind]]}}
        else:
            await self._gather(kind, owner, labels[keys.SLOT])
            patch = {"metadata": {"annotations": {keys.ADOPTED: None}}}
        await self._writer.patch(resource, owner, patch, unchanged=True)

    async def recount(self, kind: str, owner: Document) -> None:
        """On first sight. A child that the status counts and the cache lacks may be in another slot."""
        if kind == "StormService":
            recorded = service_status(owner.status).replicas
        elif kind == "RoleSet":
            recorded = sum(role.replicas for role in roleset_status(owner.status).roles)
        else:
            recorded = podset_status(owner.status).total_pods
        if recorded > sum(len(cache.of(owner)) for cache in self._children[kind]):
            await self._gather(kind, owner, str(home_slot(owner)))
        for podset in self._caches.podsets.of(owner) if kind == "RoleSet" else ():
            await self.recount("PodSet", podset)

    async def tear_down(self, kind: str, owner: Document) -> None:
        """Delete a terminating owner's children, and let it go once the server shows none."""
        if keys.FINALIZERS[kind] not in owner.finalizers:
            return
        if "orphan" not in owner.finalizers:
            if await self._delete_children(kind, owner):
                return
            if await self._list_children(kind, owner):
                await self._delete_children(kind, owner)
                raise Outdated("the server shows children that the cache did not")
        others = [finalizer for finalizer in owner.finalizers if finalizer != keys.FINALIZERS[kind]]
        await self._writer.patch(OUR_KINDS[kind], owner, {"metadata": {"finalizers": others}}, unchanged=True)
        if not others:
            for cache in self._caches.holding(OUR_KINDS[kind]):
                cache.store.remove(owner)

    async def _delete_children(self, kind: str, owner: Document) -> bool:
        """False if it has none. A child that has changed may have been orphaned, so it is spared."""
        for cache in self._children[kind]:
            if children := [child for child in cache.of(owner) if not self._is_abandoned(child)]:
                delete = partial(self._writer.delete, cache.resource, unchanged=True)
                await for_each((child for child in children if not child.terminating), delete)
                return True
        remaining = any(cache.of(owner) for cache in self._children[kind])
        if remaining and kind == "RoleSet":
            await self._report_abandoned(owner)
        return remaining

    def _is_abandoned(self, child: View) -> bool:
        lost = self._caches.outage.lost
        if isinstance(child, PodView):
            return losses.is_abandoned(child, lost)
        return losses.is_abandoned_set(child, self._caches.pods.of(child), lost)

    async def _report_abandoned(self, roleset: Document) -> None:
        """Tells its service's shard that it no longer counts toward the ceiling."""
        before = roleset_status(roleset.status)
        said = condition(losses.STRANDED, True, losses.ABANDONED, "only pods on lost nodes remain")
        conditions = stamped(
            [*(each for each in before.conditions if each.type != said.type), said], before, timestamp()
        )
        if conditions != before.conditions:
            status = before.model_copy(update={"conditions": conditions}).to_json()
            await self._writer.edit(
                ROLESETS, roleset, [{"op": "add", "path": "/status", "value": status}], "status"
            )

    async def _gather(self, kind: str, owner: View, slot: str) -> None:
        """Bring every child of an adopted owner into the watch."""
        await self._list_children(kind, owner)
        for cache in self._children[kind]:
            strays = [child for child in cache.of(owner) if not cache.watches(child)]
            await for_each(strays, partial(self._relabel, cache, slot))

    async def _relabel(self, cache: Cache[Any], slot: str, child: View) -> None:
        patch = slot_patch(cache.resource, child, slot_labels(cache.resource, child) or {keys.SLOT: slot})
        await self._writer.patch(cache.resource, child, patch, unchanged="finalizers" in patch["metadata"])

    async def _list_children(self, kind: str, owner: View) -> int:
        """Read them live into the caches, with those that have lost the label which names their owner."""
        count, label = 0, _NAMED_BY[kind]
        # One that has a slot is in a cache, where its labels are repaired.
        strays = f"!{label},!{keys.SLOT}"
        for cache in self._children[kind]:
            for selector, slim in ((f"{label}={owner.name}", False), (strays, True)):
                if not slim and len(owner.name) > 63:
                    continue
                pages = self._verbs.pages(cache.resource, owner.namespace, selector, slim=slim)
                listed = [(decode_view(raw), raw) async for page in pages for raw in page.items or ()]
                for child, raw in listed:
                    if child.owner_uid == owner.uid:
                        count += 1
                        whole = (
                            await self._verbs.find(cache.resource, child.namespace, child.name)
                            if slim
                            else raw
                        )
                        if whole:
                            self._caches.learn(cache.resource, whole)
        return count
