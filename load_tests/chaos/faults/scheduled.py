"""One fault in a schedule."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from load_tests.chaos.environment import ChaosEnvironment


@dataclass(frozen=True)
class ScheduledFault:
    """A kind of fault, with when it is injected and for how long."""

    kind: str
    # Seconds from the start of its round.
    delay: float
    # From 0 to 1: how long it lasts, between its kind's shortest and longest.
    length: float
    # Seeds the fault's other choices.
    seed: int

    def between(self, shortest: float, longest: float) -> float:
        return shortest + self.length * (longest - shortest)


# It returns when the fault is over. One that ends only after the controller has recovered from it returns
# the seconds which that took.
FaultAction = Callable[[ChaosEnvironment, ScheduledFault], Awaitable[float | None]]
