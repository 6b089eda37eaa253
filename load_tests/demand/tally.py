"""The terms on which an excerpt is played, and what is counted of it on either side."""

import statistics
from dataclasses import dataclass

from reconciler.runtime.config import Config

# Both sides are sampled this often in each step of the history.
SAMPLES_PER_STEP = 20


@dataclass(frozen=True)
class Terms:
    """The controller's settings and the pods' start, in the history's seconds, and how fast those pass."""

    # Seconds of the history in each second of the run.
    speed: float
    start_seconds: float
    starvation_after: float
    movable: bool
    max_moves: int | None

    @property
    def config(self) -> Config:
        """On the run's clock."""
        after = self.starvation_after / self.speed
        return Config(movable=self.movable, starvation_after=after, max_moves=self.max_moves)


@dataclass(frozen=True)
class Sample:
    """The GPUs of the wanted groups, of those among them that have no place, and of the fleet."""

    wanted: float
    waiting: float
    fleet: float


@dataclass(frozen=True)
class Tally:
    """The outcome of one playing of an excerpt."""

    # The groups that were placed, successors aside, and the successors that were created.
    starts: int
    moves: int
    samples: list[Sample]
    # The history's seconds in a step.
    step: float

    @property
    def waiting_gpu_hours(self) -> float:
        return sum(each.waiting for each in self.samples) * self._hours

    @property
    def avoidable_gpu_hours(self) -> float:
        return sum(each.waiting for each in self.samples if each.wanted <= each.fleet) * self._hours

    @property
    def placed_gpus(self) -> list[float]:
        """Those of the groups that have a place at the end of each step."""
        return [each.wanted - each.waiting for each in self.samples[SAMPLES_PER_STEP - 1 :: SAMPLES_PER_STEP]]

    def step_gap(self, other: "Tally") -> float:
        """By how many placed GPUs the two differ at the end of a step, on average."""
        return statistics.fmean(abs(a - b) for a, b in zip(self.placed_gpus, other.placed_gpus, strict=True))

    @property
    def _hours(self) -> float:
        return self.step / SAMPLES_PER_STEP / 3600
