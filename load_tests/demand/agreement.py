"""Whether the live run and the simulator agree.

Placement is greedy, so the order in which one moment's changes are heard decides what fits later, and a live
control plane hears them in any order. The tolerance is therefore measured: it is the range of the simulator's
own outcomes when it hears the changes late and shuffled, widened by one decision.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from load_tests.demand.tally import Tally

UNITS = {
    "starts": "groups",
    "moves": "groups",
    "waiting_gpu_hours": "GPU-hours",
    "avoidable_gpu_hours": "GPU-hours",
    "placed_gpus_gap": "GPUs",
}


@dataclass(frozen=True)
class Tolerance:
    """The lowest and the highest that each figure of the live run may be."""

    low: dict[str, float]
    high: dict[str, float]

    def exceeded(self, figures: dict[str, float]) -> list[str]:
        return [name for name, value in figures.items() if not self.low[name] <= value <= self.high[name]]


def figures_of(tally: Tally, simulated: Tally) -> dict[str, float]:
    return {
        "starts": tally.starts,
        "moves": tally.moves,
        "waiting_gpu_hours": tally.waiting_gpu_hours,
        "avoidable_gpu_hours": tally.avoidable_gpu_hours,
        "placed_gpus_gap": tally.step_gap(simulated),
    }


def tolerance_of(simulated: Tally, shuffled: Sequence[Tally], largest_gpus: int) -> Tolerance:
    """One decision is worth two starts or moves, or the largest group's waiting for one step."""
    decision = {
        "groups": 2,
        "GPU-hours": largest_gpus * simulated.step / 3600,
        "GPUs": largest_gpus / len(simulated.placed_gpus),
    }
    outcomes = [figures_of(each, simulated) for each in (simulated, *shuffled)]
    return Tolerance(
        {name: max(min(each[name] for each in outcomes) - decision[unit], 0) for name, unit in UNITS.items()},
        {name: max(each[name] for each in outcomes) + decision[unit] for name, unit in UNITS.items()},
    )
