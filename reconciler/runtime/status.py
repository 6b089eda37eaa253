"""Writing statuses only when they change, and a burst of changes as one."""

import time
from collections.abc import Callable, Collection

from reconciler.api.statuses import Status
from reconciler.api.views import Document, decode_document
from reconciler.kube.resources import Resource
from reconciler.runtime.writer import Writer

COALESCE_SECONDS = 0.5


class StatusGate:
    """The statuses that one reconcile key writes, by UID."""

    def __init__(self, writer: Writer, look_again: Callable[[float], None]) -> None:
        self._writer, self._look_again = writer, look_again
        self._due: dict[str, float] = {}
        # What was sent and what the server kept of it. AIBrix's CRDs prune our fields, and without
        # this the difference would be written again for ever.
        self._pruned: dict[str, tuple[Status, bytes]] = {}

    async def write(
        self,
        resource: Resource,
        view: Document,
        read: Callable[[bytes], Status],
        status: Status,
        urgent: bool,
    ) -> None:
        if status == read(view.status) or self._pruned.get(view.uid) == (status, view.status):
            self._due.pop(view.uid, None)
            return
        now = time.monotonic()
        due = self._due.setdefault(view.uid, now + COALESCE_SECONDS)
        if not urgent and now < due:
            self._look_again(due - now)
            return
        replacement = {"op": "add", "path": "/status", "value": status.to_json()}
        kept = decode_document(await self._writer.edit(resource, view, [replacement], "status")).status
        self._due.pop(view.uid, None)
        self._pruned.pop(view.uid, None)
        if read(kept) != status:
            self._pruned[view.uid] = status, kept

    def keep_only(self, uids: Collection[str]) -> None:
        self._due = {uid: due for uid, due in self._due.items() if uid in uids}
        self._pruned = {uid: pair for uid, pair in self._pruned.items() if uid in uids}


def verdict_changed(before: Status, after: Status) -> bool:
    """Budgets and users act on these conditions, so a change in one is written at once."""
    return any(
        before.holds(kind) != after.holds(kind) for kind in ("Ready", "ReplicaFailure", "Stranded", "Frozen")
    )
