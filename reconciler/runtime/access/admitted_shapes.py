"""Learning what admission does to each pod template, from a server-side dry run."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from msgspec.json import Decoder, encode

from reconciler.api import keys
from reconciler.api.encoded import interner
from reconciler.api.jsontypes import Json
from reconciler.api.pods.requests import requests_of
from reconciler.api.pods.shape import Shape
from reconciler.api.pods.spec import PodSpec, Wire
from reconciler.api.views import as_json
from reconciler.kube.errors import KubeError, exceeds_quota
from reconciler.kube.resources import PODS
from reconciler.kube.verbs import Verbs
from reconciler.plan.admitted import (
    admission_of,
    admission_seen_in,
    admission_without_devices,
    asking_no_devices,
)
from reconciler.runtime.access.admission_check import VERDICT_SECONDS
from reconciler.runtime.access.writer import Writer

log = logging.getLogger(__name__)

# A group that is held has no pod that could disagree with the answer, so it asks again this often.
REFRESH_SECONDS = 60.0
# A slow webhook holds reconciles up for this long. They then go on with the last answer.
PATIENCE_SECONDS = 5.0
# The answers to so many of the latest dry runs stay without a group too: it may soon be created again.
_KEPT = 256


class _Pod(Wire):
    spec: PodSpec


_pods = Decoder(_Pod)
# Most templates differ only in what these leave out.
_shared_shape: Callable[[Shape], Shape] = interner(256)
_shared_traits: Callable[[bytes], bytes] = interner(256)


@dataclass
class _Answer:
    shape: Shape | None = None
    traits: bytes = b""
    asked_at: float = -math.inf
    # False if the last dry run failed, or a real pod has come out otherwise since.
    trusted: bool = False
    # Nothing refused the last dry run, or only a quota, which placement knows of.
    accepted: bool = False
    # The dry run that is under way, if any. It began at `asked_at`.
    asking: asyncio.Task[None] | None = None

    def is_due(self, refresh: bool) -> bool:
        age = time.monotonic() - self.asked_at
        return age >= (REFRESH_SECONDS if self.trusted else VERDICT_SECONDS) and (refresh or not self.trusted)


class AdmittedShapes:
    """The answers by namespace and template hash. Each is asked for once, and again if it is in doubt."""

    def __init__(self, verbs: Verbs, writer: Writer) -> None:
        self._verbs, self._writer = verbs, writer
        self._answers = WeakValueDictionary[tuple[str, str], _Answer]()
        self._newest = deque[_Answer](maxlen=_KEPT)

    def close(self) -> None:
        for answer in self._answers.values():
            if answer.asking:
                answer.asking.cancel()

    def keep(self, namespace: str, hashes: Iterable[str]) -> object:
        """A handle on the answers for these templates, present and future. They last while it is held."""
        return [self._answer(namespace, hashed) for hashed in hashes]

    def _answer(self, namespace: str, hashed: str) -> _Answer:
        if (answer := self._answers.get((namespace, hashed))) is None:
            self._answers[namespace, hashed] = answer = _Answer()
        return answer

    async def ask(
        self,
        namespace: str,
        samples: Mapping[str, Callable[[], Json]],
        examples: Mapping[str, str],
        refresh: bool,
    ) -> None:
        """Makes the dry runs that are due. Both maps are by hash, and `examples` is from `examples_of`."""
        asking, deadline = [], -math.inf
        for hashed, sample in samples.items():
            answer = self._answer(namespace, hashed)
            if answer.asking is None and answer.is_due(refresh):
                answer.asking = asyncio.create_task(self._ask(answer, sample(), examples.get(hashed)))
                answer.asked_at = time.monotonic()
            if answer.asking:
                asking.append(answer.asking)
                deadline = max(deadline, answer.asked_at + PATIENCE_SECONDS)
        if (patience := deadline - time.monotonic()) > 0:
            await asyncio.wait(asking, timeout=patience)

    def known(self, namespace: str, hashes: Iterable[str]) -> dict[str, Shape]:
        answers = ((hashed, self._answers.get((namespace, hashed))) for hashed in hashes)
        return {hashed: answer.shape for hashed, answer in answers if answer and answer.shape}

    def accepted_at(self, namespace: str, hashed: str) -> float:
        """When a dry run last passed, quotas aside, unless one has failed since."""
        answer = self._answers.get((namespace, hashed))
        return answer.asked_at if answer and answer.accepted and not answer.asking else -math.inf

    def compare(self, sent: Json, stored: bytes) -> None:
        """Puts an answer in doubt if a real pod has come out otherwise."""
        metadata = sent["metadata"]
        answer = self._answers.get((metadata["namespace"], metadata["labels"].get(keys.TEMPLATE_HASH, "")))
        if answer and answer.trusted and answer.traits != _traits(stored):
            answer.trusted = False

    async def _ask(self, answer: _Answer, sent: Json, example: str | None) -> None:
        try:
            stored = await self._writer.dry_run_create(PODS, sent)
            answer.shape, answer.traits = _shared_shape(admission_of(sent, as_json(stored))), _traits(stored)
            answer.trusted = answer.accepted = True
        except (KubeError, ValueError) as error:
            # A real create will meet the same refusal, and report it. Until then the last answer serves.
            log.debug("no answer to the dry run of pod %s: %s", sent["metadata"]["name"], error)
            answer.trusted, answer.accepted = False, exceeds_quota(error)
            with suppress(KubeError, ValueError):
                answer.shape = answer.shape or await self._infer(sent, example)
        finally:
            answer.asked_at, answer.asking = time.monotonic(), None
            self._newest.append(answer)

    async def _infer(self, sent: Json, example: str | None) -> Shape:
        """A full quota refuses even a dry run, and repair must still know where the pods could go."""
        if example:
            return admission_seen_in(
                sent, as_json(await self._verbs.get(PODS, sent["metadata"]["namespace"], example))
            )
        try:
            return await self._asking_less(sent, ())
        except KubeError as error:
            if not exceeds_quota(error):
                raise
        # Second, because a LimitRange's minimum may refuse this one.
        return await self._asking_less(sent, ("cpu", "memory", "ephemeral-storage"))

    async def _asking_less(self, sent: Json, nor: tuple[str, ...]) -> Shape:
        stored = await self._writer.dry_run_create(PODS, asking_no_devices(sent, nor))
        return admission_without_devices(sent, as_json(stored), nor)


def _traits(pod: bytes) -> bytes:
    """What admission most often changes, and a pin never does."""
    spec = _pods.decode(pod).spec
    found = (
        requests_of(spec),
        spec.tolerations,
        spec.node_selector,
        spec.scheduler_name,
        spec.scheduling_gates,
    )
    return _shared_traits(encode(found, order="sorted"))
