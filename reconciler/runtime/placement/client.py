"""A shard's side of placement. No reconcile waits for it: an answer brings another pass."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from msgspec import msgpack

from reconciler.api.outage import Outage
from reconciler.api.placement import (
    BATCH_PODS,
    Decision,
    GroupRequest,
    RebalanceRequest,
    Relocation,
    ScaleInRequest,
)
from reconciler.runtime.placement.protocol import (
    PlacementAnswer,
    PlacementCall,
    PlacementPort,
    PlacementUnavailable,
    is_repair,
)

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.005
RETRY_SECONDS = 0.25
CALL_SECONDS = 60.0
BATCH_LIMIT = 512
# Each may rehearse several placements.
SURVEY_LIMIT = 16


@dataclass
class _Asked:
    request: GroupRequest
    decision: Decision | None = None
    spent: bool = False
    # The decision that would call for no pass.
    expected: Decision | None = None


@dataclass
class _Culling:
    cull: ScaleInRequest
    victims: tuple[str, ...] | None = None


@dataclass
class _Surveying:
    survey: RebalanceRequest
    moves: tuple[Relocation, ...] | None = None


class PlacementClient:
    def __init__(
        self,
        port: PlacementPort,
        shard: int,
        wake: Callable[[tuple[str, str, str]], None],
        on_outage: Callable[[Outage | None], None],
    ) -> None:
        """`wake` takes the kind, namespace and name of an owner whose answer has come."""
        self._port, self._shard, self._wake, self._on_outage = port, shard, wake, on_outage
        # By UID, since when a group has been without a decision.
        self._unanswered_since: dict[str, float] = {}
        self._incarnation, self._epoch = uuid.uuid4().hex, ""
        self._cursor = ""
        self._asked: dict[str, _Asked] = {}
        self._cullings: dict[str, _Culling] = {}
        self._surveys: dict[str, _Surveying] = {}
        # Those without an answer, in the order of their turns.
        self._open_surveys: dict[str, _Surveying] = {}
        self._unsent: dict[str, None] = {}
        self._has_unsent = asyncio.Event()
        self._pod_version = 0

    @property
    def waiting(self) -> int:
        return sum(asked.decision is None for asked in self._asked.values())

    def ask(self, request: GroupRequest, expected: Decision | None = None) -> Decision | None:
        """The decision on exactly this request, or None while it is on its way.

        Its arrival brings a pass, unless it is the one `expected`.
        """
        asked = self._asked.get(request.uid)
        if asked is None or asked.spent or asked.request != request:
            asked = self._asked[request.uid] = _Asked(request)
            self._send(request.uid)
        asked.expected = expected
        if asked.decision is None:
            self._unanswered_since.setdefault(request.uid, time.monotonic())
        return asked.decision

    def waited(self, uid: str) -> float:
        """How long the group has been asking, with whatever requests, and not been answered."""
        return time.monotonic() - self._unanswered_since.get(uid, time.monotonic())

    def spend(self, uid: str) -> None:
        """Pins serve once: a pod that is wanted again under its old name needs new room."""
        if asked := self._asked.get(uid):
            asked.spent = True

    def victims(self, uid: str, cull: ScaleInRequest | None) -> tuple[str, ...] | None:
        """The answer to exactly this cull, or None while it is on its way. No cull withdraws the last."""
        if cull is None:
            self._cullings.pop(uid, None)
            return None
        culling = self._cullings.get(uid)
        if culling is None or culling.cull != cull:
            culling = self._cullings[uid] = _Culling(cull)
            self._has_unsent.set()
        return culling.victims

    def survey(self, survey: RebalanceRequest) -> tuple[Relocation, ...] | None:
        """The answer to exactly this survey, or None while it is on its way."""
        surveying = self._surveys.get(survey.uid)
        if surveying is None or surveying.survey != survey:
            surveying = self._surveys[survey.uid] = self._open_surveys[survey.uid] = _Surveying(survey)
            self._has_unsent.set()
        return surveying.moves

    def forget_survey(self, uid: str) -> None:
        self._surveys.pop(uid, None)
        self._open_surveys.pop(uid, None)

    def release(self, uid: str) -> None:
        self._cullings.pop(uid, None)
        self._unanswered_since.pop(uid, None)
        if self._asked.pop(uid, None):
            self._send(uid)

    def saw_pod(self, version: int) -> None:
        self._pod_version = max(self._pod_version, version)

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
        retry: asyncio.TimerHandle | None = None
        while True:
            await self._has_unsent.wait()
            if not any(
                is_repair(self._asked[uid].request) for uid in self._next_batch() if uid in self._asked
            ):
                await asyncio.sleep(GATHER_SECONDS)
            uids = self._next_batch()
            for uid in uids:
                del self._unsent[uid]
            if not self._unsent:
                self._has_unsent.clear()
            try:
                complete = await self._exchange(uids)
            except (PlacementUnavailable, TimeoutError) as error:
                log.debug("placement gave no answer: %r", error)
                self._unsent |= dict.fromkeys(uids)
                self._has_unsent.set()
                await asyncio.sleep(RETRY_SECONDS)
            else:
                if retry:
                    retry.cancel()
                if not complete:
                    retry = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._has_unsent.set)

    def _next_batch(self) -> list[str]:
        """Placement solves a batch without yielding, and must still renew its Lease."""
        uids, pods = [], 0
        for uid in islice(self._unsent, BATCH_LIMIT):
            pods += self._asked[uid].request.missing if uid in self._asked else 0
            uids.append(uid)
            if pods >= BATCH_PODS:
                break
        return uids

    async def _exchange(self, uids: list[str]) -> bool:
        """False if a cull or a survey has yet to be answered."""
        sent = {uid: self._asked[uid] for uid in uids if uid in self._asked}
        cullings = [each for each in self._cullings.values() if each.victims is None]
        surveys = list(islice(self._open_surveys.values(), SURVEY_LIMIT))
        batch = PlacementCall(
            self._shard,
            self._incarnation,
            [asked.request for asked in sent.values()],
            [uid for uid in uids if uid not in sent],
            self._pod_version,
            [each.cull for each in cullings],
            [each.survey for each in surveys],
        )
        async with asyncio.timeout(CALL_SECONDS):
            answer = msgpack.decode(await self._port.place(msgpack.encode(batch)), type=PlacementAnswer)
        if self._pod_version == batch.pod_version:
            self._pod_version = 0
        self._heard(answer)
        for uid, asked in sent.items():
            self._unanswered_since.pop(uid, None)
            if self._asked.get(uid) is asked and uid not in self._unsent:
                asked.decision = answer.decisions[uid]
                if asked.decision != asked.expected:
                    # The status is about to change, so a return to what it said would be news too.
                    asked.expected = None
                    self._wake(("RoleSet", asked.request.namespace, asked.request.name))
        for culling in cullings:
            cull = culling.cull
            culling.victims = answer.victims[cull.uid]
            if culling.victims is not None:
                self._wake(("RoleSet" if cull.kind == "Pod" else "StormService", cull.namespace, cull.name))
        for surveying in surveys:
            self._surveyed(surveying, answer.moves[surveying.survey.uid])
        return None not in answer.victims.values() and not self._open_surveys

    def _surveyed(self, surveying: _Surveying, moves: tuple[Relocation, ...] | None) -> None:
        survey = surveying.survey
        if self._open_surveys.get(survey.uid) is surveying:
            del self._open_surveys[survey.uid]
            if moves is None:
                self._open_surveys[survey.uid] = surveying
            else:
                surveying.moves = moves
                self._wake(("StormService", survey.namespace, survey.name))

    async def _listen(self) -> None:
        while True:
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    self._heard(
                        msgpack.decode(
                            await self._port.wakeups(self._shard, self._cursor), type=PlacementAnswer
                        )
                    )
            except PlacementUnavailable:
                self._lose_touch()
                await asyncio.sleep(RETRY_SECONDS)
            except TimeoutError:
                self._lose_touch()

    def _lose_touch(self) -> None:
        """Nothing that placement said can be relied on, and all is asked again when it is back."""
        self._epoch = self._cursor = ""
        for asked in self._asked.values():
            asked.decision = None
        self._on_outage(None)

    def _heard(self, answer: PlacementAnswer) -> None:
        again = answer.woken if answer.epoch == self._epoch else list(self._asked)
        self._epoch = answer.epoch
        if answer.outage is not None:
            self._cursor = answer.cursor
            self._on_outage(answer.outage)
        for uid in again:
            # A spent request is about to be replaced by the pass that is using its pins.
            if (asked := self._asked.get(uid)) and not asked.spent:
                asked.decision = None
                self._send(uid)
