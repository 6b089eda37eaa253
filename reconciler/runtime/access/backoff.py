"""Slowing down the creation of pods that keep failing, or that the API server keeps refusing."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from reconciler.api.backoff import backoff
from reconciler.api.views import View

FIRST_SECONDS = 0.25
LONGEST_SECONDS = 30.0
FORGET_SECONDS = 120.0


@dataclass
class Backoff:
    """The run of failures of one role or PodSet, and how long its next create must wait."""

    failures: int = 0
    failed_at: float = float("-inf")
    # Why the last create was refused, until one succeeds.
    refusal: str = ""
    # The UIDs of the failed pods that have been counted.
    counted: frozenset[str] = frozenset()

    def observe(self, failed: Iterable[View]) -> None:
        """Counts one failure if any of the pods is new. A failed pod that lingers fails only once."""
        before, self.counted = self.counted, frozenset(pod.uid for pod in failed)
        if not self.counted <= before:
            self.fail()

    def fail(self, refusal: str = "") -> None:
        now = time.monotonic()
        self.failures = 1 if now - self.failed_at > FORGET_SECONDS else self.failures + 1
        self.failed_at, self.refusal = now, refusal

    @property
    def remaining(self) -> float:
        """The seconds until the next create. A first failure is retried at once."""
        pause = backoff(FIRST_SECONDS, LONGEST_SECONDS, self.failures - 2) if self.failures > 1 else 0
        return max(self.failed_at + pause - time.monotonic(), 0.0)
