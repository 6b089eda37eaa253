"""Which shard asked for each group, and the wake-ups that wait for that shard's long poll."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

from reconciler.runtime.placement.protocol import PlacementCall

# A restarted shard asks again for every group that still exists. The others are dropped after this.
ABANDONED_SECONDS = 120.0


@dataclass
class Mailbox:
    """What one shard has yet to hear. `news` counts the posts, and `changed` is set by the next."""

    incarnation: str = ""
    woken: set[str] = field(default_factory=set)
    news: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def post(self) -> None:
        self.news += 1
        self.changed.set()
        self.changed = asyncio.Event()


class Subscriptions:
    """The groups and services that each shard wants to hear about, by UID. Asking for one subscribes."""

    def __init__(self) -> None:
        self.mailboxes: dict[int, Mailbox] = defaultdict(Mailbox)
        self._shard_of: dict[str, int] = {}
        # When each group that a restarted shard has not asked for again is dropped, soonest first.
        self._expiries: dict[str, float] = {}

    def subscribe(self, call: PlacementCall, now: float) -> None:
        mailbox = self.mailboxes[call.shard]
        if mailbox.incarnation != call.incarnation:
            mailbox.incarnation = call.incarnation
            inherited = (uid for uid, shard in self._shard_of.items() if shard == call.shard)
            self._expiries |= {uid: now + ABANDONED_SECONDS for uid in inherited if uid not in self._expiries}
        for uid in [each.uid for each in call.requests] + [each.uid for each in call.services]:
            self._shard_of[uid] = call.shard
            self._expiries.pop(uid, None)
            mailbox.woken.discard(uid)

    def unsubscribe(self, uid: str) -> None:
        if (shard := self._shard_of.pop(uid, None)) is not None:
            self.mailboxes[shard].woken.discard(uid)
        self._expiries.pop(uid, None)

    def abandoned(self, now: float) -> list[str]:
        """The groups that a restarted shard has not asked for again in time."""
        return list(takewhile(lambda uid: self._expiries[uid] <= now, self._expiries))

    def wake(self, uid: str) -> None:
        """Tells the group's shard to ask again."""
        if (shard := self._shard_of.get(uid)) is not None:
            self.mailboxes[shard].woken.add(uid)
            self.mailboxes[shard].post()

    def post_to_all(self) -> None:
        for mailbox in self.mailboxes.values():
            mailbox.post()
