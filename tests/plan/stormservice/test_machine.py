"""Random lives of a StormService: the floor and the ceiling hold at every write, and every run converges."""

from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from msgspec.structs import replace

from reconciler.api.jsontypes import Json
from reconciler.api.outage import Outage
from tests.api.builders import RACK, role, roleset_spec, service_spec
from tests.plan.builders import reported
from tests.plan.kubelet import BROKEN
from tests.plan.roleset.test_machine import SEEDED, crashes, seeds
from tests.plan.stormservice.world import ServiceWorld

CHOICES = {
    "replicas": st.sampled_from([3, 5, 2, 1, 0]),
    "image": st.sampled_from(["engine:v1", "engine:v2", "engine:v3", BROKEN]),
    "pods": st.integers(1, 3),
    "type": st.sampled_from(["RollingUpdate", "InPlaceUpdate"]),
    "maxSurge": st.integers(0, 2),
    "maxUnavailable": st.integers(0, 2),
    "paused": st.booleans(),
    "partition": st.sampled_from([0, 0, 1, 3, "50%"]),
}
troubles = st.sampled_from(
    [
        {"frozen": True},
        {"outage": Outage(doubted=frozenset({"node"}))},
        {"outage": Outage(stale=True), "placement_answers": False},
        {"placement_answers": False},
        {"pdb_enforced": False},
        {"pdb_enforced": False, "pdb_written": False},
    ]
)


def spec_of(chosen: Json) -> Json:
    return service_spec(
        roleset_spec(
            role(replicas=chosen["pods"], image=chosen["image"]), spreadPolicy=chosen.get("spread", [])
        ),
        replicas=chosen["replicas"],
        paused=chosen["paused"],
        revisionHistoryLimit=1,
        updateStrategy={key: chosen[key] for key in ("type", "maxSurge", "maxUnavailable", "partition")},
    )


class ServiceLife(RuleBasedStateMachine):
    world: ServiceWorld | None = None

    def edit(self, **changes: object) -> None:
        self.chosen |= changes
        self.world.apply(spec_of(self.chosen))

    @initialize(chosen=st.fixed_dictionaries(CHOICES))
    def start(self, chosen: Json) -> None:
        self.chosen, self.world = chosen, ServiceWorld(spec_of(chosen))
        self.world.settle()

    @rule(image=CHOICES["image"], crash=crashes, random=seeds)
    def change_image(self, image: str, crash: int | None, random: Random) -> None:
        self.edit(image=image)
        self.world.reconcile(crash, random)

    @rule(image=CHOICES["image"], partition=CHOICES["partition"], rounds=st.integers(0, 6))
    def overtake_a_rollout(self, image: str, partition: int | str, rounds: int) -> None:
        for _ in range(rounds):
            self.world.round()
        self.edit(image=image, partition=partition)
        self.world.reconcile()

    @rule(random=seeds)
    def terminate_slowly(self, random: Random) -> None:
        self.world.lingering = {name for name in self.world.rolesets.true if random.random() < 0.5}

    @rule(random=seeds, rounds=st.integers(0, 3))
    def flap(self, random: Random, rounds: int) -> None:
        """The controller sees some RoleSets unready, which are ready again at their next tick."""
        world = self.world
        for _ in range(rounds):
            world.round()
        for view in list(world.rolesets.true.values()):
            if not view.terminating and random.random() < 0.5:
                world.rolesets.happen(view.name, reported(view, False))
        world.rolesets.deliver()
        world.reconcile()

    @rule(replicas=CHOICES["replicas"], crash=crashes, random=seeds)
    def scale(self, replicas: int, crash: int | None, random: Random) -> None:
        self.edit(replicas=replicas)
        self.world.reconcile(crash, random)

    @rule(field=st.sampled_from(list(CHOICES)), data=st.data())
    def change_any_field(self, field: str, data: st.DataObject) -> None:
        self.edit(**{field: data.draw(CHOICES[field])})

    @rule(random=seeds, deleted=st.booleans())
    def harm_a_roleset(self, random: Random, deleted: bool) -> None:
        present = list(self.world.rolesets.true.values())
        for view in random.sample(present, min(len(present), 1)):
            self.world.rolesets.happen(
                view.name, replace(view, terminating=True) if deleted else reported(view, False)
            )

    @rule(random=seeds, crash=crashes, news=st.none() | st.integers(0, 3), rounds=st.integers(1, 4))
    def run_unevenly(self, random: Random, crash: int | None, news: int | None, rounds: int) -> None:
        for _ in range(rounds):
            for view in list(self.world.rolesets.true.values()):
                if random.random() < 0.6:
                    self.world.tick(view)
            self.world.rolesets.deliver(news)
            self.world.reconcile(crash, random)

    def teardown(self) -> None:
        if self.world:
            self.world.settle()
            self.edit(paused=False, partition=0, image=self.chosen["image"].replace(BROKEN, "engine:v2"))
            self.world.settle()
            self.world.assert_converged()


class Troubles:
    """The rules of a life in which deletions are held back for a while. The world checks that they are."""

    world: ServiceWorld | None

    @rule(trouble=troubles)
    def run_into_trouble(self, trouble: Json) -> None:
        vars(self.world).update(trouble)

    @rule(rounds=st.integers(0, 3))
    def calm_down(self, rounds: int) -> None:
        self.world.calm_down()
        for _ in range(rounds):
            self.world.round()


class TroubledServiceLife(Troubles, ServiceLife):
    def __init__(self, fixed: Json) -> None:
        super().__init__()
        self.fixed = fixed

    @initialize(chosen=st.fixed_dictionaries(CHOICES))
    def start(self, chosen: Json) -> None:
        super().start(chosen | self.fixed)

    def edit(self, **changes: object) -> None:
        super().edit(**changes | self.fixed)

    @rule(trouble=troubles, replicas=CHOICES["replicas"], pods=CHOICES["pods"])
    def scale_in_trouble(self, trouble: Json, replicas: int, pods: int) -> None:
        self.calm_down(3)
        self.run_into_trouble(trouble)
        self.edit(replicas=replicas, pods=pods)
        self.world.reconcile()

    @rule(trouble=troubles, image=CHOICES["image"], random=seeds)
    def roll_and_flap_in_trouble(self, trouble: Json, image: str, random: Random) -> None:
        self.calm_down(3)
        self.run_into_trouble(trouble)
        self.edit(image=image)
        self.flap(random, rounds=0)

    def teardown(self) -> None:
        if self.world:
            self.world.calm_down()
        super().teardown()


def test_budgets_hold_and_every_run_converges():
    run_state_machine_as_test(ServiceLife, settings=settings(SEEDED, max_examples=200))


@pytest.mark.parametrize(
    "fixed",
    [
        pytest.param({}, id="anything"),
        pytest.param({"spread": [{"key": RACK}], "partition": 0}, id="spread"),
    ],
)
def test_deletions_are_held_back_in_trouble_and_every_run_converges_after_it(fixed):
    run_state_machine_as_test(lambda: TroubledServiceLife(fixed), settings=settings(SEEDED, max_examples=80))
