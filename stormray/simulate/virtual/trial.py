"""One seed's run: rounds of overlapping faults, each followed by quiet and a check of the promise."""

import traceback
from dataclasses import dataclass
from itertools import chain
from random import Random

from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.facts import condition
from stormray.simulate.virtual.faults import FAULTS
from stormray.simulate.virtual.promise import Promise
from stormray.simulate.virtual.room import workload as room_workload
from stormray.simulate.virtual.safety import Violation
from stormray.simulate.virtual.serving import workload as serving_workload
from stormray.simulate.virtual.workload import populate


@dataclass
class TrialResult:
    """What one seed came to."""

    seed: int
    faults: int = 0
    rounds: int = 0
    # Summed over the rounds: the groups that were short, for a reason that the search confirmed.
    waiting: int = 0
    moves: int = 0
    preemptions: int = 0
    # The ready pods that went after a drain.
    drained: int = 0
    # What went wrong, with the history that led to it. Empty if nothing did.
    failure: str = ""


def run_trial(
    seed: int, faults: int, cluster: VirtualCluster | None = None, room: bool = False, serving: bool = False
) -> TrialResult:
    """Ends at the first violation. The same seed always gives the same run.

    With `room` the fleet is full and fragmented, and the faults are those that bear on making room.
    With `serving` either fleet also has drains, scalers and recreations.
    """
    random, result, cluster = Random(seed), TrialResult(seed), cluster or VirtualCluster(seed)
    weights = (room_workload.FAULTS if room else FAULTS) | (serving_workload.FAULTS if serving else {})
    try:
        (room_workload.populate if room else populate)(cluster, random)
        if serving:
            serving_workload.turn_on(cluster, random)
        while result.faults < faults:
            for fault in random.choices(list(weights), list(weights.values()), k=random.randint(1, 4)):
                cluster.run(random.choice((0, 1, 3, 10, 35)))
                if result.faults < faults and (what := fault(cluster, random)):
                    cluster.note(what)
                    result.faults += 1
                    if fault not in room_workload.INTERRUPTIONS:
                        cluster.disruptions.owed.clear()
            cluster.settle()
            promise = Promise(cluster.history)
            for problem in chain(promise.broken(), cluster.disruptions.in_vain(), cluster.traffic.broken()):
                raise Violation(problem)
            result.rounds, result.waiting = result.rounds + 1, result.waiting + len(promise.short)
        # A loop that has reached its longest back-off would pass for quiet above.
        cluster.settle(longer=2 * cluster.timing.max_backoff)
    except Violation as violation:
        result.failure = _report(seed, str(violation), cluster)
    except Exception:
        result.failure = _report(seed, traceback.format_exc(), cluster)
    result.moves, result.preemptions = cluster.disruptions.moves, cluster.disruptions.preemptions
    result.drained = cluster.traffic.drained
    return result


def _report(seed: int, violation: str, cluster: VirtualCluster) -> str:
    lines = [f"seed {seed}, at {cluster.api.now:g} s: {violation}", *cluster.log]
    for group in cluster.history.groups():
        for said in filter(
            None, (condition(group.roleset, kind) for kind in ("Placed", "Nominated", "Stranded"))
        ):
            if said["reason"] != "Planned":
                lines.append(f"{group}: {said['reason']}: {said.get('message', '')}")
    return "\n".join(lines)
