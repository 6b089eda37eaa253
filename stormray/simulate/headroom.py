"""`stormray plan --headroom`: how many more groups of a workload fit, found by placing them."""

from collections.abc import Callable
from functools import cache
from itertools import count, takewhile

from msgspec import Struct
from msgspec.structs import replace

from reconciler.api.placement import GroupRequest
from reconciler.api.text import plural
from reconciler.placement.groups.colocation import is_service_wide
from reconciler.plan.roleset.placement_request import first_request
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.render import names
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.simulator import NOW, Simulator
from stormray.simulate.workloads import Workload

# Groups that ask for next to nothing would fit by the hundred thousand.
MOST_GROUPS = 10_000
_BATCH = 64
_NOTHING = Snapshot((), (), {})


class Headroom(Struct, frozen=True):
    """How far a workload could be scaled beyond its replicas. The field names are the keys of its JSON."""

    groups: int
    # How many of them would be split over domains that they only prefer to keep to.
    split: int
    # Why the next does not fit.
    limit: str
    # False if the count was given up, so that more would fit.
    exact: bool = True

    def __str__(self) -> str:
        more = f"{plural(self.groups, 'more group')} {'fits' if self.groups == 1 else 'fit'}"
        more += f", {self.split} of them split" if self.split else ""
        return f"{more}; the next: {self.limit}" if self.exact else f"at least {more}"


def headroom_of(
    workload: Workload, cluster: ClusterSnapshot, config: Config, applied: Callable[[], Simulator]
) -> Headroom | None:
    """`applied` makes a simulator in which the file's groups are placed. None if its groups have no pods."""
    admissions = cluster.admissions.get(workload.document.namespace, {})
    taken = {each.name for each in cluster.rolesets} | {workload.document.name}

    @cache
    def whole(number: int) -> GroupRequest:
        name = next(n for i in count() if (n := _name(workload, number, i)) not in taken)
        roleset = workload.roleset(name, workload.groups + number)
        roleset = replace(roleset, name=name, uid=f"{roleset.uid}/{number}")
        return first_request(roleset, workload.roleset_spec, config.defaults, _NOTHING, admissions)

    def extra(number: int, replicas: int) -> GroupRequest:
        return replace(whole(number), hold=True, service_replicas=replicas)

    if not (sample := extra(0, 1)).wanted:
        return None
    simulator, shared = applied(), is_service_wide(sample)
    placed: list[GroupRequest] = []
    if shared and not workload.groups:
        # The first groups choose the domain of all, by how many there will be.
        first = _most_at_once(simulator, extra)
        simulator.decide(placed := [extra(number, first) for number in range(first)])
    while len(placed) < MOST_GROUPS:
        # Under a service-wide scope, a group is given capacity for its siblings too.
        end = min(len(placed) + (1 if shared else min(len(placed) + 1, _BATCH)), MOST_GROUPS)
        simulator.decide(batch := [extra(n, workload.groups + end) for n in range(len(placed), end)])
        placed += (fitting := list(takewhile(simulator.fits, batch)))
        if len(fitting) < len(batch):
            limit = simulator.decision(batch[len(fitting)]).text
            return Headroom(len(placed), _split(simulator, placed), limit)
    return Headroom(len(placed), _split(simulator, placed), "", exact=False)


def _most_at_once(simulator: Simulator, extra: Callable[[int, int], GroupRequest]) -> int:
    """The most replicas that a service without groups could be given in one step."""

    def fits(replicas: int) -> bool:
        requests = [extra(number, replicas) for number in range(replicas)]
        simulator.decide(requests)
        simulator.decide([each for each in requests if not simulator.fits(each)])
        found = all(map(simulator.fits, requests))
        for each in requests:
            simulator.engine.release(each.uid, NOW)
        return found

    low, high = 0, 1
    while high <= MOST_GROUPS and fits(high):
        low, high = high, 2 * high
    high = min(high, MOST_GROUPS + 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def _name(workload: Workload, number: int, attempt: int) -> str:
    """They sort in the order in which they are asked for, which is how the engine takes equal groups."""
    return names.fit(workload.document.name, f"more{attempt or ''}-{number:05}")


def _split(simulator: Simulator, placed: list[GroupRequest]) -> int:
    return sum(simulator.decision(each).reason == "Split" for each in placed)
