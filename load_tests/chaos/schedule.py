"""From a seed to its rounds of edits and faults. Nothing that happens in a run changes them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from random import Random

from load_tests.chaos.faults import LANES
from load_tests.chaos.faults.scheduled import ScheduledFault
from load_tests.chaos.workload import Edit, EditGenerator, crowd

# Within this many seconds of a round's first edits, its faults have begun and its late edits are made.
ONSET_SECONDS = 1.0
# How long after that a service is left on a crashing image.
STALL_SECONDS = 2.0


@dataclass(frozen=True)
class Round:
    """The edits and the faults between two moments at which everything has converged."""

    edits: list[Edit]
    faults: list[ScheduledFault]
    # Made in the thick of it, the first to a service that is still busy with the edit before.
    late_edits: list[Edit]
    # Made last, to the services that were given a crashing image. Until then their pods flap.
    fixes: list[Edit] = field(default_factory=list)

    def __str__(self) -> str:
        faults = ", ".join(f"{each.kind} at {each.delay:.2f} s" for each in self.faults)
        return f"{', '.join(map(str, self.edits + self.late_edits + self.fixes))}; {faults or 'no fault'}"


def schedule(seed: int, kinds: Collection[str], alone: bool = False) -> list[Round]:
    """Each of `kinds` strikes once. The first round only creates the services."""
    random = Random(seed)
    workload = EditGenerator(random)
    lanes = [[kind for kind in lane if kind in kinds] for lane in LANES]
    if alone:
        lanes = [[kind for lane in lanes for kind in lane]]
    length = max(map(len, lanes))
    columns = [random.sample(lane + [""] * (length - len(lane)), length) for lane in lanes]
    crowding = Random(f"crowd {seed}")
    rounds = [Round(workload.first() + crowd(crowding, first=True), [], [])]
    for row in zip(*columns, strict=True):
        faults = [
            ScheduledFault(kind, random.uniform(0, ONSET_SECONDS), random.random(), random.randrange(2**32))
            for kind in filter(None, row)
        ]
        edits, late_edits, fixes = workload.next()
        rounds.append(Round(edits + crowd(crowding, first=False), faults, late_edits, fixes))
    return rounds
