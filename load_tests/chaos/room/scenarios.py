"""A pool of four racks of two nodes, and the ways to fill it so that groups must move or be preempted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from load_tests.chaos.workload import NAMESPACE
from reconciler.api.jsontypes import Json
from reconciler.api.keys import API_VERSION, ZONE
from stormray.sandbox import GPU, RACK, SimNode

PREFIX = "room-"
PRIORITIES = {"low": 10, "middle": 100, "high": 1000}
RACKS = ("r1", "r2", "r3", "r4")
_POOL = "example.com/pool"
_GPUS = 8
POOL = [
    SimNode(
        f"{PREFIX}{rack}-n{number}",
        {ZONE: f"z{1 + at // 2}", RACK: PREFIX + rack, _POOL: "room"},
        {GPU: _GPUS},
        [{"key": _POOL, "value": "room", "effect": "NoSchedule"}],
    )
    for at, rack in enumerate(RACKS)
    for number in (1, 2)
]


@dataclass(frozen=True)
class PoolService:
    """A service of the pool. Each of its groups fills `size` nodes of one rack."""

    name: str
    priority: str
    mode: str
    replicas: int = 1
    size: int = 1
    movable: bool = False
    # Each group is one PodSet, of two pods to a node.
    grouped: bool = False
    # Where it is started. The nodes of the services that come later are still cordoned then.
    nodes: tuple[str, ...] = ()
    # In seconds, or 0 for none.
    drain: int = 0

    def manifest(self) -> Json:
        gpus = _GPUS // 2 if self.grouped else _GPUS
        pod = {
            "containers": [{"name": "main", "image": "engine:1", "resources": {"limits": {GPU: gpus}}}],
            "priorityClassName": self.priority,
            "nodeSelector": {_POOL: "room"},
            "tolerations": [{"key": _POOL, "operator": "Exists"}],
        }
        form = {"replicas": 1, "podGroupSize": 2 * self.size} if self.grouped else {"replicas": self.size}
        drain = {"drain": {"timeoutSeconds": self.drain}} if self.drain else {}
        group = {
            "roles": [{"name": "engine", "template": {"spec": pod}, **form, **drain}],
            "topologyPolicy": {"scope": "RoleSet", "key": RACK, "mode": "Required"},
            "whenUnplaceable": self.mode,
            "preemptionPolicy": "PreemptLowerPriority",
        }
        spec = {
            "replicas": self.replicas,
            "movable": self.movable,
            "selector": {"matchLabels": {"app": self.name}},
            "template": {"metadata": {"labels": {"app": self.name}}, "spec": group},
        }
        metadata = {"namespace": NAMESPACE, "name": self.name}
        return {"apiVersion": API_VERSION, "kind": "StormService", "metadata": metadata, "spec": spec}


@dataclass(frozen=True)
class Scenario:
    """What runs in the pool, and what then happens to it."""

    # The highest priority comes first, so that none preempts another as it starts. The last must make way.
    residents: tuple[PoolService, ...]
    # It arrives, and must come to run.
    waiter: PoolService | None = None
    cordoned: tuple[str, ...] = ()
    # It arrives too, and is larger than any rack. Nothing may be done for it.
    hopeless: PoolService | None = None


class _Builder:
    """Makes the scenarios of one round. `a1` is a node of the first rack, in an order of the seed's."""

    def __init__(self, random: Random, number: int, drain: int) -> None:
        self._random, self._number, self._drain = random, number, drain
        self._racks = dict(zip("abcd", random.sample(RACKS, len(RACKS)), strict=True))

    def defragment(self) -> Scenario:
        """Half of every rack is taken."""
        residents = (
            self._resident("fixed", "high", "a1"),
            self._resident("lone", "middle", "b1", movable=True),
            self._resident("pair", self._random.choice(("low", "middle")), "c1 d1", movable=True),
        )
        return Scenario(residents, self._waiter(self._random.choice((1, 2))), hopeless=self._hopeless())

    def drain(self) -> Scenario:
        residents = (
            self._resident("fixed", "high", "a1"),
            self._resident("lone", "middle", "b1", movable=True),
            self._resident("pair", "low", "c1 d1", movable=True),
        )
        return Scenario(residents, cordoned=self._nodes("a1 b1 c1 d1"))

    def preempt(self) -> Scenario:
        """The pool is full. Only rack d is all of a lower priority, and rack c is half so."""
        residents = (
            self._resident("fixed", "high", "a1 a2 b1"),
            self._resident("equal", "middle", "b2 c1", movable=True),
            self._resident("spared", "low", "c2"),
            self._resident("victim", "low", "d1 d2", size=self._random.choice((1, 2))),
        )
        return Scenario(residents, self._waiter(), hopeless=self._hopeless())

    def move_and_preempt(self) -> Scenario:
        """Rack d can be cleared only by moving one group to the one free node, and preempting the other."""
        residents = (
            self._resident("fixed", "high", "a1 a2 b1 b2 c1"),
            self._resident("equal", "middle", "d1", movable=True),
            self._resident("victim", "low", "d2"),
        )
        return Scenario(residents, self._waiter())

    def _resident(
        self, name: str, priority: str, on: str, movable: bool = False, size: int = 1
    ) -> PoolService:
        nodes, grouped = self._nodes(on), self._random.random() < 0.5
        replicas = len(nodes) // size
        return PoolService(
            self._name(name), priority, self._mode(), replicas, size, movable, grouped, nodes, self._drain
        )

    def _waiter(self, replicas: int = 1) -> PoolService:
        # A second group waits its turn. Delegated meanwhile, it would have kube-scheduler preempt pod by pod.
        mode = self._mode() if replicas == 1 else "Hold"
        return PoolService(
            self._name("large"), "middle", mode, replicas, 2, grouped=self._random.random() < 0.5
        )

    def _hopeless(self) -> PoolService:
        return PoolService(self._name("hopeless"), "high", "Hold", size=3)

    def _mode(self) -> str:
        return self._random.choice(("Delegate", "Hold"))

    def _name(self, stem: str) -> str:
        return f"{PREFIX}{stem}-{self._number}"

    def _nodes(self, places: str) -> tuple[str, ...]:
        return tuple(f"{PREFIX}{self._racks[rack]}-n{number}" for rack, number in map(tuple, places.split()))


_MOVING = ("successor-created", "successor-bound", "successor-ready")
_GOING = ("draining", "deleted", "gone")
# Each scenario, with the points that it passes.
SCENARIOS: dict[str, tuple[Callable[[_Builder], Scenario], Sequence[str]]] = {
    "defragment": (_Builder.defragment, ("nominated", *_MOVING, *_GOING)),
    "drain": (_Builder.drain, (*_MOVING, *_GOING)),
    "preempt": (_Builder.preempt, ("nominated", *_GOING)),
    "move-and-preempt": (_Builder.move_and_preempt, ("nominated", *_MOVING, *_GOING, "preempted")),
}


def build_scenario(kind: str, random: Random, number: int, drain: int) -> Scenario:
    """`number` ends the names of its services, which are then those of no other round."""
    return SCENARIOS[kind][0](_Builder(random, number, drain))
