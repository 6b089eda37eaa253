"""An excerpt played through `stormray simulate`, on the same compressed clock as the live run.

The engine has deadlines that no flag sets, such as the hour for which a group rests after a move. On one
clock they fall at the same point of the history on both sides.
"""

from bisect import bisect_right
from collections.abc import Iterator
from random import Random

from load_tests.demand.excerpt import Excerpt, Key, key_of
from load_tests.demand.tally import SAMPLES_PER_STEP, Sample, Tally, Terms
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.demand.history import Change
from stormray.simulate.demand.replay import replay


def simulate(excerpt: Excerpt, terms: Terms, start: ClusterSnapshot, lag: float = 0, seed: int = 0) -> Tally:
    """With a `lag`, in the run's seconds, each change is heard up to that much later, and so in any order."""
    tick, count = excerpt.step / SAMPLES_PER_STEP, excerpt.steps * SAMPLES_PER_STEP
    late = min(round(lag * terms.speed / tick), SAMPLES_PER_STEP // 2)
    history = list(_on_every_tick(excerpt, tick, count, late, Random(seed)))
    outcome = replay(
        start,
        [each.workload for each in excerpt.services.values()],
        [each._replace(seconds=each.seconds / terms.speed) for each in history],
        terms.config,
        terms.start_seconds / terms.speed,
    )
    begins, samples = [each.seconds * terms.speed for each in outcome.allocation], []
    for moment in ((number + 0.5) * tick for number in range(count)):
        interval = outcome.allocation[bisect_right(begins, moment) - 1]
        samples.append(Sample(interval.wanted_gpus, interval.waiting_gpus, interval.fleet_gpus))
    return Tally(outcome.starts, outcome.moves, samples, excerpt.step)


def _on_every_tick(excerpt: Excerpt, tick: float, count: int, late: int, random: Random) -> Iterator[Change]:
    """Every service's replicas at each tick, which makes the simulator report tick by tick."""
    heard: dict[int, dict[Key, int]] = {}
    last: dict[Key, int] = {}
    for each in excerpt.changes:
        # The first count of each service replaces that of its file, and no change overtakes an earlier one.
        key = key_of(each)
        at = max(round(each.seconds / tick) + random.randint(0, late), last[key]) if key in last else 0
        heard.setdefault(at, {})[key], last[key] = each.replicas, at
    replicas: dict[Key, int] = {}
    for number in range(count):
        replicas |= heard.get(number, {})
        yield from (Change(number * tick, *key, each) for key, each in replicas.items())
