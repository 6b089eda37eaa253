"""Random lives of a StormService whose RoleSets are stranded and rebalanced: a successor comes first."""

from collections.abc import Iterator
from functools import partial
from random import Random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.statuses import Condition
from reconciler.api.placement import RebalanceRequest, Relocation
from reconciler.api.views import Document
from reconciler.plan.deletion_safety import Limits
from reconciler.plan.stormservice.plan import ServiceSteps, is_ready
from reconciler.plan.stormservice.rebalance import RebalancePlanner, RebalanceState
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.snapshot import ObservedService
from tests.api.builders import service_spec
from tests.plan.builders import reported, stamp
from tests.plan.roleset.test_machine import SEEDED, seeds
from tests.plan.roleset.world import Write
from tests.plan.stormservice.test_machine import Troubles, troubles
from tests.plan.stormservice.world import ServiceWorld

COOLDOWN = 100
PLACED = Condition(type="Placed", status="True", reason="Planned")
STRANDED = Condition(type="Stranded", status="True", reason="Moving")


class MoveWorld(ServiceWorld):
    """The spec never changes, so every deletion ends a move or gives one up."""

    def __init__(self, replicas: int, tolerance: int) -> None:
        fields = {"rebalance": {"cooldownSeconds": COOLDOWN}, "updateStrategy": {"type": "RollingUpdate"}}
        super().__init__(
            service_spec(replicas=replicas, disruptionTolerance={"maxUnavailable": tolerance}, **fields)
        )
        self.replicas, self.tolerance = replicas, tolerance
        self.state, self.now, self.began = RebalanceState(), 0, -COOLDOWN
        # What placement says of any move, and the RoleSets that cannot be made whole where they are.
        self.gain = False
        self.stranded: set[str] = set()

    def tick(self, view: Document) -> None:
        if view.terminating:
            super().tick(view)
        elif view.name in self.stranded:
            self.rolesets.happen(view.name, reported(view, False, STRANDED))
        else:
            self.rolesets.happen(view.name, reported(view, True, PLACED))

    def _plan(self, observed: ObservedService) -> ServiceSteps:
        may_roll = Limits(self.frozen, self.outage).may_roll
        rebalancer = RebalancePlanner(observed, self.frozen, may_roll, True, stamp(self.now), self.now)
        plan = rebalancer.plan(self.state)
        if plan.request and self.placement_answers:
            plan = rebalancer.plan(self.state, self._answer(plan.request))
        self.state = plan.state
        return plan.steps or super()._plan(observed)

    def _answer(self, request: RebalanceRequest) -> tuple[Relocation, ...]:
        name = request.move[0] if request.move else request.groups[-1]
        return (Relocation(name, "Skewed", {}, {}),) if self.gain else ()

    def _writes_of(self, steps: ServiceSteps, revisions: Revisions) -> Iterator[Write]:
        if steps.repairs:
            assert not self.frozen, "a move began during a freeze"
            assert not self.outage.doubted, "a move began during an outage"
            assert list(map(is_ready, self.rolesets.seen.values())) == [True] * self.replicas, "not at rest"
            assert self.now >= self.began + COOLDOWN, "a move began too soon after the last"
            self.began = self.now
        yield from (partial(self._end_move, view) for view in steps.delete)
        for position, (revision, index) in enumerate(steps.create):
            self.serial += 1
            view = self._render(f"chat-roleset-{self.serial:05}", index, revision, revisions)
            marks = {keys.SUCCEEDS: steps.succeeded, keys.REBALANCES: steps.repairs}
            marks = {key: value for key, value in marks.items() if value and position == 0}
            yield partial(self._start, replace(view, annotations=view.annotations | marks))

    def _start(self, view: Document) -> None:
        self.rolesets.create(view)
        self.rolesets.update(view, created=stamp(self.now))
        assert len(self._live()) <= self.replicas + 1, "more than one move is under way"

    def _end_move(self, view: Document) -> None:
        others = [each for each in self._live() if each.name != view.name]
        successor = next((each for each in others if each.annotations.get(keys.SUCCEEDS) == view.name), None)
        assert successor or len(others) >= self.replicas, "one went before its successor existed"
        if is_ready(view):
            assert sum(map(is_ready, others)) >= self.replicas - self.tolerance, "it overran its tolerance"
        if successor and keys.REBALANCES in successor.annotations:
            if is_ready(view) and self.state.condition.reason == "Moving":
                assert is_ready(successor), "one that serves went before its successor did"
                assert self.placement_answers, "a move ended before placement had judged it"
                assert self.gain, "a move ended that is no gain"
        elif successor and b"Stranded" in view.status and all(b"Stranded" not in o.status for o in others):
            assert is_ready(successor), "a stranded one went before its successor was ready"
        self.rolesets.update(view, terminating=True)


class MovingLife(Troubles, RuleBasedStateMachine):
    world: MoveWorld | None = None

    @initialize(replicas=st.integers(1, 4), tolerance=st.integers(0, 1))
    def start(self, replicas: int, tolerance: int) -> None:
        self.world = MoveWorld(replicas, tolerance)
        self.world.settle()

    @rule(gain=st.sampled_from([True, True, False]), seconds=st.sampled_from([0, 30, 200, 4000]))
    def ask_later(self, gain: bool, seconds: int) -> None:
        self.world.gain, self.world.now = gain, self.world.now + seconds
        self.world.reconcile()

    @rule(trouble=troubles)
    def run_into_trouble_during_a_move(self, trouble: Json) -> None:
        self.calm_down(2)
        self.ask_later(gain=True, seconds=2 * COOLDOWN)
        self.run_into_trouble(trouble)
        for _ in range(2):
            self.world.round()

    @rule(gain=st.booleans(), random=seeds)
    def lose_one_as_a_move_ends(self, gain: bool, random: Random) -> None:
        self.calm_down(2)
        self.ask_later(gain=True, seconds=2 * COOLDOWN)
        for view in list(self.world.rolesets.true.values()):
            self.world.tick(view)
        self.world.gain = gain
        self.harm_a_roleset(random, "unready")

    @rule(random=seeds, fault=st.sampled_from(["unready", "unready", "stranded", "deleted"]))
    def harm_a_roleset(self, random: Random, fault: str) -> None:
        world = self.world
        live = [view for view in world.rolesets.true.values() if not view.terminating]
        for view in random.sample(live, min(len(live), 1)):
            if fault == "stranded":
                world.stranded.add(view.name)
                world.tick(view)
            elif fault == "deleted":
                world.rolesets.happen(view.name, replace(view, terminating=True))
            elif view.name not in world.stranded:
                world.rolesets.happen(view.name, reported(view, False, PLACED))
        world.rolesets.deliver()
        world.reconcile()

    @rule(random=seeds, news=st.none() | st.integers(0, 3), rounds=st.integers(1, 3))
    def run_unevenly(self, random: Random, news: int | None, rounds: int) -> None:
        for _ in range(rounds):
            for view in list(self.world.rolesets.true.values()):
                if random.random() < 0.6:
                    self.world.tick(view)
            self.world.rolesets.deliver(news)
            self.world.reconcile()

    def teardown(self) -> None:
        if world := self.world:
            world.calm_down()
            world.gain = False
            world.settle()
            world.assert_converged()
            assert world.stranded.isdisjoint(world.rolesets.true)


def test_a_successor_comes_first_and_every_move_ends():
    run_state_machine_as_test(MovingLife, settings=settings(SEEDED, max_examples=100))
