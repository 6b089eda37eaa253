"""Holding delegated pods back while pinned ones are on their way to their nodes.

The scheduler knows nothing of promises. An unpinned pod that it meets first takes room that was
promised, and then two groups are partial instead of one.
"""

from itertools import takewhile

from msgspec.structs import replace

from reconciler.placement.messages import Decision

# On a cluster that is never quiet, autoscalers must still see the demand.
LONGEST_SECONDS = 10.0


class Deferrals:
    def __init__(self) -> None:
        # By UID, oldest first: until when the group may be held back.
        self._waiting: dict[str, float] = {}
        self._overdue: set[str] = set()

    def filter(self, uid: str, decision: Decision, promised: int, now: float) -> Decision:
        """`promised` counts the pods that have a pin and no node yet."""
        pinned = {name: pin for name, pin in decision.pins.items() if pin.kind != "Delegated"}
        if len(pinned) == len(decision.pins) or not promised:
            self.forget(uid)
        elif uid not in self._overdue:
            self._waiting.setdefault(uid, now + LONGEST_SECONDS)
            return replace(decision, pins=pinned)
        return decision

    def due(self, promised: int, now: float) -> list[str]:
        """The groups that should ask again. They are then held back no more."""
        ended = list(takewhile(lambda uid: not promised or self._waiting[uid] <= now, self._waiting))
        for uid in ended:
            del self._waiting[uid]
        self._overdue.update(ended)
        return ended

    def forget(self, uid: str) -> None:
        self._waiting.pop(uid, None)
        self._overdue.discard(uid)
