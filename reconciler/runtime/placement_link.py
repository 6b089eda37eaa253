"""A shard's side of placement. No reconcile waits for it: an answer brings another pass."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import msgpack

from reconciler.placement.messages import Decision, GroupRequest
from reconciler.runtime.port import Answer, Batch, PlacementPort, PlacementUnavailable

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.005
RETRY_SECONDS = 0.25
CALL_SECONDS = 60.0
BATCH_LIMIT = 512


@dataclass
class _Asked:
    request: GroupRequest
    decision: Decision | None = None
    spent: bool = False


class PlacementLink:
    def __init__(self, port: PlacementPort, shard: int, wake: Callable[[str, str], None]) -> None:
        self._port, self._shard, self._wake = port, shard, wake
        self._incarnation, self._epoch = uuid.uuid4().hex, ""
        self._asked: dict[str, _Asked] = {}
        self._unsent: dict[str, None] = {}
        self._has_unsent = asyncio.Event()
        self._pod_version = 0

    @property
    def waiting(self) -> int:
        return sum(asked.decision is None for asked in self._asked.values())

    def ask(self, request: GroupRequest) -> Decision | None:
        """The decision on exactly this request, or None while it is on its way."""
        asked = self._asked.get(request.uid)
        if asked is None or asked.spent or asked.request != request:
            asked = self._asked[request.uid] = _Asked(request)
            self._send(request.uid)
        return asked.decision

    def spend(self, uid: str) -> None:
        """Pins serve once: a pod that is wanted again under its old name needs new room."""
        if asked := self._asked.get(uid):
            asked.spent = True

    def release(self, uid: str) -> None:
        if self._asked.pop(uid, None):
            self._send(uid)

    def saw_pod(self, version: str) -> None:
        self._pod_version = max(self._pod_version, int(version))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._listen(), name="placement wake-ups")
            await self._talk()

    def _send(self, uid: str) -> None:
        self._unsent[uid] = None
        self._has_unsent.set()

    async def _talk(self) -> None:
        """One call at a time, because Ray does not keep concurrent calls in order."""
        self._has_unsent.set()  # Even an empty batch tells placement that the shard has restarted.
        while True:
            await self._has_unsent.wait()
            await asyncio.sleep(GATHER_SECONDS)
            uids = list(self._unsent)[:BATCH_LIMIT]
            for uid in uids:
                del self._unsent[uid]
            if not self._unsent:
                self._has_unsent.clear()
            sent = {uid: self._asked[uid] for uid in uids if uid in self._asked}
            requests, released = (
                [asked.request for asked in sent.values()],
                [uid for uid in uids if uid not in sent],
            )
            batch = Batch(self._shard, self._incarnation, requests, released, self._pod_version)
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    answer = msgpack.decode(await self._port.place(msgpack.encode(batch)), type=Answer)
            except (PlacementUnavailable, TimeoutError) as error:
                log.debug("placement gave no answer: %r", error)
                self._unsent |= dict.fromkeys(uids)
                self._has_unsent.set()
                await asyncio.sleep(RETRY_SECONDS)
                continue
            if self._pod_version == batch.pod_version:
                self._pod_version = 0
            self._heard(answer)
            for uid, asked in sent.items():
                if self._asked.get(uid) is asked and uid not in self._unsent:
                    asked.decision = answer.decisions[uid]
                    self._wake(asked.request.namespace, asked.request.name)

    async def _listen(self) -> None:
        while True:
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    self._heard(
                        msgpack.decode(await self._port.wakeups(self._shard, self._epoch), type=Answer)
                    )
            except PlacementUnavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except TimeoutError:
                self._epoch = ""  # Wake-ups may have been lost with the call.

    def _heard(self, answer: Answer) -> None:
        again = answer.woken if answer.epoch == self._epoch else list(self._asked)
        self._epoch = answer.epoch
        for uid in again:
            # A spent request is about to be replaced by the pass that is using its pins.
            if (asked := self._asked.get(uid)) and not asked.spent:
                asked.decision = None
                self._send(uid)
