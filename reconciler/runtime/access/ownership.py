"""What every owner goes through before it is reconciled, and how it ends."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

from reconciler.api import keys
from reconciler.api.models.parse import roleset_status
from reconciler.api.views import Document, PodView, View, decode_view
from reconciler.kube.errors import KubeError
from reconciler.kube.events import timestamp
from reconciler.kube.resources import OUR_KINDS, ROLESETS, Resource
from reconciler.kube.transport import is_transient
from reconciler.kube.verbs import Verbs
from reconciler.plan.conditions import condition, with_timestamps
from reconciler.plan.orphans import NAMED_BY, recorded_children
from reconciler.plan.roleset import node_loss
from reconciler.render.metadata import home_slot
from reconciler.runtime.access.caches import Cache, Caches
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.access.slot_labeller import slot_labels, slot_patch
from reconciler.runtime.access.writer import StaleCache, Writer

# How many terminating PodSets share one listing of their members. Their names must fit in a URL.
_LISTED_TOGETHER = 100


class Ownership:
    def __init__(self, verbs: Verbs, caches: Caches, writer: Writer) -> None:
        self._verbs, self._caches, self._writer = verbs, caches, writer
        self._children = caches.children
        # Owners, by UID, that lost a child to orphaning. Their own deletion may not have reached the cache.
        self.shaken: set[str] = set()
        # By UID, for terminating owners: the listing that brings all their children into the caches.
        self._listings: dict[str, asyncio.Event] = {}

    def forget(self, gone: View) -> None:
        self.shaken.discard(gone.uid)
        self._listings.pop(gone.uid, None)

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
                raise StaleCache("the owner is being deleted")
            self.shaken.discard(owner.uid)
            raise StaleCache("a child was orphaned")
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
        if recorded_children(kind, owner) > sum(len(cache.of(owner)) for cache in self._children[kind]):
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
            await self._list_once(kind, owner)
            if await self._delete_children(kind, owner):
                return
        others = [finalizer for finalizer in owner.finalizers if finalizer != keys.FINALIZERS[kind]]
        await self._writer.patch(OUR_KINDS[kind], owner, {"metadata": {"finalizers": others}}, unchanged=True)
        if not others:
            for cache in self._caches.holding(OUR_KINDS[kind]):
                cache.store.remove(owner)

    async def _delete_children(self, kind: str, owner: Document) -> bool:
        """False if it has none. One that cannot be deleted does not keep the others."""
        for cache in self._children[kind]:
            children = cache.of(owner)
            if not all(map(self._is_abandoned, children)):
                failures: list[Exception] = []
                delete = partial(self._delete, cache.resource, failures)
                await for_each((child for child in children if not child.terminating), delete)
                if failures:
                    raise failures[0]
                return True
        remaining = any(cache.of(owner) for cache in self._children[kind])
        if remaining and kind == "RoleSet":
            await self._report_abandoned(owner)
        return remaining

    async def _delete(self, resource: Resource, failures: list[Exception], child: View) -> None:
        """A child that has changed may have been orphaned. One that is still owned now never will be."""
        try:
            try:
                await self._writer.delete(resource, child, unchanged=True)
            except StaleCache:
                found = await self._verbs.find(resource, child.namespace, child.name)
                live = decode_view(found) if found else None
                if live is None or (live.uid, live.owner_uid) != (child.uid, child.owner_uid):
                    raise
                await self._writer.delete(resource, live)
        except StaleCache as error:
            failures.append(error)
        except KubeError as error:
            if is_transient(error):
                raise
            failures.append(error)

    async def _list_once(self, kind: str, owner: View) -> None:
        """A terminating owner gets no more children, so after one listing the caches hold them all."""
        if listing := self._listings.get(owner.uid):
            await listing.wait()
            if owner.uid not in self._listings:
                raise StaleCache("the listing of its children failed")
            return
        roleset = self._caches.owner_of(owner) if kind == "PodSet" else None
        siblings = (
            each
            for each in (self._caches.podsets.of(roleset) if roleset else ())
            if each.terminating and each.uid != owner.uid and each.uid not in self._listings
        )
        owners, listing = [owner, *islice(siblings, _LISTED_TOGETHER - 1)], asyncio.Event()
        self._listings |= {each.uid: listing for each in owners}
        try:
            await self._list_children(kind, owners)
        except BaseException:
            for each in owners:
                self._listings.pop(each.uid, None)
            raise
        finally:
            listing.set()

    def _is_abandoned(self, child: View) -> bool:
        lost = self._caches.outage.lost
        if isinstance(child, PodView):
            return node_loss.is_abandoned(child, lost)
        return node_loss.is_abandoned_set(child, self._caches.pods.of(child), lost)

    async def _report_abandoned(self, roleset: Document) -> None:
        """Tells its service's shard that it no longer counts toward the ceiling."""
        before = roleset_status(roleset.status)
        said = condition(node_loss.STRANDED, True, node_loss.ABANDONED, "only pods on lost nodes remain")
        conditions = with_timestamps(
            [*(each for each in before.conditions if each.type != said.type), said], before, timestamp()
        )
        if conditions != before.conditions:
            status = before.model_copy(update={"conditions": conditions}).to_json()
            await self._writer.edit(
                ROLESETS, roleset, [{"op": "add", "path": "/status", "value": status}], "status"
            )

    async def _gather(self, kind: str, owner: View, slot: str) -> None:
        """Bring every child of an adopted owner into the watch."""
        await self._list_children(kind, [owner])
        for cache in self._children[kind]:
            strays = [child for child in cache.of(owner) if not cache.watches(child)]
            await for_each(strays, partial(self._relabel, cache, slot))

    async def _relabel(self, cache: Cache[Any], slot: str, child: View) -> None:
        patch = slot_patch(cache.resource, child, slot_labels(cache.resource, child) or {keys.SLOT: slot})
        await self._writer.patch(cache.resource, child, patch, unchanged="finalizers" in patch["metadata"])

    async def _list_children(self, kind: str, owners: Sequence[View]) -> None:
        """Read them live into the caches, with those that have lost the label which names their owner."""
        label, namespace, uids = NAMED_BY[kind], owners[0].namespace, {each.uid for each in owners}
        # One that has a slot is in a cache, where its labels are repaired.
        selectors = {f"!{label},!{keys.SLOT}": True}
        if names := ",".join(each.name for each in owners if len(each.name) <= 63):
            selectors = {f"{label} in ({names})": False} | selectors
        for cache in self._children[kind]:
            for selector, slim in selectors.items():
                async for page in self._verbs.pages(cache.resource, namespace, selector, slim=slim):
                    for raw in page.items or ():
                        if (child := decode_view(raw)).owner_uid in uids:
                            whole = (
                                await self._verbs.find(cache.resource, namespace, child.name) if slim else raw
                            )
                            if whole:
                                self._caches.learn(cache.resource, whole)
