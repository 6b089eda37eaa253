"""From a seed to its rounds of making room."""

from dataclasses import dataclass
from random import Random

from load_tests.chaos.faults.scheduled import ScheduledFault
from load_tests.chaos.room.scenarios import SCENARIOS, Scenario, build_scenario

# The shard of the service that makes way, that of the waiting group, the placement actor, and the driver.
TARGETS = ("owner-shard", "waiter-shard", "placement", "job")
# Faults between the controller and the API server, which leave the cluster as it is.
_BESIDE = ("watch-410", "stale-watch", "http-5xx", "lost-answer")
# The kill comes at most this long after its point.
_JITTER_SECONDS = 0.1
# A drain in which a process is killed outlasts its restart. Others are short, or absent.
_LONG_DRAIN_SECONDS = 15
_SHORT_DRAINS = (0, 1, 1)


@dataclass(frozen=True)
class RoomRound:
    """One scenario, and the process that is killed at one point of it."""

    kind: str
    scenario: Scenario
    target: str
    point: str
    delay: float
    # Pods are slow to start and to go, so that the new process finds the work unfinished.
    slow: bool
    # The waiting service is deleted at the kill, so that what was begun for it is no longer needed.
    withdrawn: bool
    beside: ScheduledFault | None

    def __str__(self) -> str:
        extras = {"slow pods": self.slow, "the waiter withdrawn": self.withdrawn}
        named = [name for name, chosen in extras.items() if chosen] + (
            [self.beside.kind] if self.beside else []
        )
        return "; ".join([self.kind, f"kill {self.target} at {self.point}", *named])


def room_schedule(seed: int, passes: int, alone: bool = False) -> list[RoomRound]:
    """Each pass has every scenario and every target once, and one waiter that is withdrawn."""
    random, rounds = Random(f"room {seed}"), list[RoomRound]()
    for _ in range(passes):
        kinds, targets = random.sample(list(SCENARIOS), len(SCENARIOS)), random.sample(TARGETS, len(TARGETS))
        withdrawn = random.choice([kind for kind in kinds if kind != "drain"])
        for kind, target in zip(kinds, targets, strict=True):
            fault = ScheduledFault(random.choice(_BESIDE), 0, random.random(), random.randrange(2**32))
            point = random.choice(SCENARIOS[kind][1])
            drain = _LONG_DRAIN_SECONDS if point == "draining" else random.choice(_SHORT_DRAINS)
            rounds.append(
                RoomRound(
                    kind,
                    build_scenario(kind, random, len(rounds), drain),
                    "owner-shard" if (kind, target) == ("drain", "waiter-shard") else target,
                    point,
                    delay=random.choice((0, random.uniform(0, _JITTER_SECONDS))),
                    slow=random.random() < 0.5,
                    withdrawn=kind == withdrawn,
                    beside=fault if random.random() < 0.5 and not alone else None,
                )
            )
    return rounds
