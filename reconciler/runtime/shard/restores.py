"""Holding back a restored owner's first reconcile while its children are still arriving.

A backup is restored in any order of kinds. An owner that acted at once would make children of its own, and
then have too many.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

from reconciler.api.views import Document, View
from reconciler.plan.orphans import Claimant, expected_budgets, expected_children, has_status, may_be_restored
from reconciler.plan.roleset.status_summary import epoch_seconds
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.controllers import orphans
from reconciler.runtime.controllers.context import ReconcileContext

# How long it waits after the last arrival.
PATIENCE_SECONDS = 20.0


@dataclass
class _Wait:
    arrived: int
    until: float


class Restores:
    """Tells a restored or recreated owner how long to wait for its children."""

    def __init__(self, context: ReconcileContext) -> None:
        self._context = context
        self._waits: dict[Claimant, _Wait] = {}
        # Owners that have gone while the caches still show their children, which may be orphans by now.
        self._predecessors: OrderedDict[Claimant, tuple[View, float]] = OrderedDict()

    def gone(self, kind: str, owner: View) -> None:
        key = kind, owner.namespace, owner.name
        self._waits.pop(key, None)
        self._predecessors.pop(key, None)
        while self._predecessors and next(iter(self._predecessors.values()))[1] < time.monotonic():
            self._predecessors.popitem(last=False)
        if self._children(kind, owner):
            self._predecessors[key] = owner, time.monotonic() + PATIENCE_SECONDS

    async def delay(self, kind: str, owner: Document) -> float:
        """For how long its first reconcile must wait, unless a child's arrival brings a reconcile."""
        key, now = (kind, owner.namespace, owner.name), time.monotonic()
        predecessor, until = self._predecessors.get(key, (owner, 0.0))
        if predecessor.uid != owner.uid and until > now and self._children(kind, predecessor):
            return until - now
        if may_be_restored(owner) and (delay := await self._await_children(key, owner)):
            return delay
        self._waits.pop(key, None)
        return 0.0

    async def _await_children(self, key: Claimant, owner: Document) -> float:
        context, kind, wait = self._context, key[0], self._waits.get(key)
        if kind == "RoleSet":
            live = (each for each in context.caches.podsets.of(owner) if not each.terminating)
            unsettled = [each for each in live if not context.ownership.is_settled("PodSet", each)]
            await for_each(unsettled, partial(context.ownership.settle, "PodSet"))
        if self._is_whole(kind, owner):
            return 0.0
        if wait is None or wait.until <= time.monotonic():
            await orphans.adopt_listed(context, kind, owner)
        children = self._descendants(kind, owner)
        if self._is_whole(kind, owner) or (wait is None and not self._is_arriving(kind, owner, children)):
            return 0.0
        if wait is None:
            message = f"waiting up to {PATIENCE_SECONDS:g} s for each of its children to be restored"
            context.events.normal(kind, owner, "AwaitingRestore", message)
        if wait is None or len(children) > wait.arrived:
            wait = self._waits[key] = _Wait(len(children), time.monotonic() + PATIENCE_SECONDS)
        return max(wait.until - time.monotonic(), 0.0)

    def _is_arriving(self, kind: str, owner: Document, children: list[View]) -> bool:
        if self._context.config.dry_run:
            return False
        if has_status(owner):
            # It may have been served before, so its children's ages say nothing about a restore.
            return self._is_short(kind, owner) and _age(owner) < PATIENCE_SECONDS
        return min(map(_age, (owner, *children))) < PATIENCE_SECONDS

    def _is_whole(self, kind: str, owner: Document) -> bool:
        caches = self._context.caches
        if kind == "StormService" and (
            not caches.headless.of(owner)
            or orphans.lacks_revisions(self._context, owner)
            or len(caches.budgets.of(owner)) < expected_budgets(owner)
        ):
            return False
        return not self._is_short(kind, owner)

    def _is_short(self, kind: str, owner: Document) -> bool:
        count = self._context.caches.count_children(kind, owner)
        return count < expected_children(kind, owner) or any(
            self._is_short("PodSet", each) for each in self._context.caches.podsets.of(owner)
        )

    def _children(self, kind: str, owner: View) -> list[View]:
        caches = self._context.caches.children[kind]
        return [child for cache in caches for child in cache.of(owner) if not child.terminating]

    def _descendants(self, kind: str, owner: View) -> list[View]:
        caches = self._context.caches
        members = (pod for each in caches.podsets.of(owner) for pod in caches.pods.of(each))
        return [*self._children(kind, owner), *members]


def _age(view: View) -> float:
    return time.time() - epoch_seconds(view.created, time.time())
