"""Slowing down the creation of pods that keep failing, or that the API server keeps refusing."""

import time
from dataclasses import dataclass

from reconciler.api.backoff import backoff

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

    def fail(self, refusal: str = "") -> None:
        now = time.monotonic()
        self.failures = 1 if now - self.failed_at > FORGET_SECONDS else self.failures + 1
        self.failed_at, self.refusal = now, refusal

    @property
    def remaining(self) -> float:
        """The seconds until the next create. A first failure is retried at once."""
        pause = backoff(FIRST_SECONDS, LONGEST_SECONDS, self.failures - 2) if self.failures > 1 else 0
        return max(self.failed_at + pause - time.monotonic(), 0.0)
