"""Random lives of a RoleSet: the floor and the ceiling hold at every write, and every run converges."""

from random import Random

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.outage import Outage
from tests.api.builders import RACK
from tests.plan.kubelet import BROKEN, RETAGGED
from tests.plan.roleset.world import GroupWorld

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    # Shrinking one failure takes longer than the whole suite may.
    phases=[Phase.generate],
    max_examples=50,
    stateful_step_count=40,
    suppress_health_check=list(HealthCheck),
)
ORDERS = ["Sequential", "Parallel", "Interleave"]
FORMS = [(False, 1), (True, 1), (False, 2), (False, 3)]
CHOICES = {
    "replicas": st.sampled_from([3, 2, 4, 1, 0]),
    "image": st.sampled_from(["engine:v1", "engine:v2", "engine:v3", RETAGGED, BROKEN]),
    "helper": st.sampled_from(["helper:v1", "helper:v2"]),
    "gated": st.booleans(),
    "form": st.sampled_from(FORMS),
    "type": st.sampled_from(["Recreate", "InPlaceIfPossible"]),
    "maxSurge": st.integers(0, 2),
    "maxUnavailable": st.integers(0, 2),
    "upgradeOrder": st.sampled_from([None, 1, 2]),
    "recovery": st.sampled_from(["ReplaceUnhealthy", "Recreate"]),
}
IN_PLACE = {"type": "InPlaceIfPossible"}
SPREAD = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
role_names = st.sampled_from(["prefill", "decode"])
crashes = st.none() | st.integers(0, 3)
seeds = st.integers(0, 255).map(Random)


def role_spec(name: str, chosen: Json) -> Json:
    containers = [{"name": "engine", "image": chosen["image"]}, {"name": "helper", "image": chosen["helper"]}]
    gates = {"readinessGates": [{"conditionType": keys.IN_PLACE_GATE}]} if chosen["gated"] else {}
    return {
        "name": name,
        "replicas": chosen["replicas"],
        "upgradeOrder": chosen["upgradeOrder"],
        "stateful": chosen["form"][0],
        "podGroupSize": chosen["form"][1],
        "updateStrategy": {key: chosen[key] for key in ("type", "maxSurge", "maxUnavailable")},
        "template": {"spec": {"containers": containers, **gates}},
    }


class GroupLife(RuleBasedStateMachine):
    def __init__(self, order: str, fixed: Json) -> None:
        super().__init__()
        self.order, self.fixed = order, fixed
        self.roles: dict[str, Json] = {}
        self.world = GroupWorld({"roles": []})
        self.world.mirrored = fixed.get("mirrored", False)

    def apply(self) -> None:
        self.world.apply(
            {
                "updateStrategy": self.order,
                "topologySpreadConstraints": self.fixed.get("spread", []),
                "roles": [role_spec(name, chosen | self.fixed) for name, chosen in self.roles.items()],
                "roleOptions": {name: {"recoveryPolicy": c["recovery"]} for name, c in self.roles.items()},
            }
        )

    def edit(self, name: str, **changes: object) -> None:
        if name in self.roles:
            self.roles[name] |= changes
            self.apply()
            self.world.reconcile()

    @initialize(prefill=st.fixed_dictionaries(CHOICES), decode=st.fixed_dictionaries(CHOICES))
    def start(self, prefill: Json, decode: Json) -> None:
        self.roles = {"prefill": prefill, "decode": decode}
        self.apply()
        self.world.settle()

    @rule(images=st.tuples(CHOICES["image"], CHOICES["image"]), crash=crashes, random=seeds)
    def change_images(self, images: tuple[str, str], crash: int | None, random: Random) -> None:
        for chosen, image in zip(self.roles.values(), images, strict=False):
            chosen["image"] = image
        self.apply()
        self.world.reconcile(crash, random)

    @rule(name=role_names, image=CHOICES["image"], helper=CHOICES["helper"])
    def change_both_containers(self, name: str, image: str, helper: str) -> None:
        self.edit(name, image=image, helper=helper)

    @rule(name=role_names, image=CHOICES["image"])
    def change_image_and_undo(self, name: str, image: str) -> None:
        if name in self.roles:
            before = self.roles[name]["image"]
            self.edit(name, image=image)
            self.edit(name, image=before)

    @rule(name=role_names, replicas=CHOICES["replicas"])
    def scale(self, name: str, replicas: int) -> None:
        self.edit(name, replicas=replicas)

    @rule(name=role_names, form=CHOICES["form"])
    def switch_form(self, name: str, form: tuple[bool, int]) -> None:
        self.edit(name, form=form)

    @rule(name=role_names, field=st.sampled_from(list(CHOICES)), data=st.data())
    def change_any_field(self, name: str, field: str, data: st.DataObject) -> None:
        self.edit(name, **{field: data.draw(CHOICES[field])})

    @rule(order=st.sampled_from(ORDERS), router=st.none() | st.fixed_dictionaries(CHOICES))
    def reorganise(self, order: str, router: Json | None) -> None:
        self.order = order
        self.roles.pop("router", None)
        self.roles |= {"router": router} if router else {}
        self.apply()

    @rule(random=seeds, fault=st.sampled_from(["restart", "probe", "evict", "delete", "unschedulable"]))
    def harm_a_pod(self, random: Random, fault: str) -> None:
        pods, kubelet = self.world.pods, self.world.kubelet
        active = [pod for pod in pods.true.values() if pod.active]
        for pod in random.sample(active, min(len(active), 1)):
            if fault in ("restart", "probe"):
                pod = kubelet.sync(pod, ready=False, crash=fault == "restart")
            elif fault == "unschedulable":
                pod = replace(pod, unschedulable=pod.phase == "Pending")
            else:
                pod = replace(pod, ready=False, terminating=fault == "delete")
                pod = replace(pod, phase="Failed") if fault == "evict" else pod
            pods.happen(pod.name, pod)

    @rule(random=seeds, rounds=st.integers(0, 3))
    def flap(self, random: Random, rounds: int) -> None:
        """The controller sees some pods fail a probe, which are ready again at their next tick."""
        self.run_evenly(rounds)
        world = self.world
        for pod in list(world.pods.true.values()):
            if pod.ready and random.random() < 0.5:
                world.pods.happen(pod.name, world.kubelet.sync(pod, ready=False))
        world.pods.deliver()
        world.reconcile()

    @rule(random=seeds)
    def terminate_slowly(self, random: Random) -> None:
        self.world.lingering = {pod.uid for pod in self.world.pods.true.values() if random.random() < 0.5}

    @rule(random=seeds, crash=crashes, news=st.none() | st.integers(0, 4), rounds=st.integers(1, 4))
    def run_unevenly(self, random: Random, crash: int | None, news: int | None, rounds: int) -> None:
        """Only some nodes act, only some of the news arrives, and the controller may die midway."""
        world = self.world
        for _ in range(rounds):
            for pod in list(world.pods.true.values()):
                if random.random() < 0.6:
                    world.tick(pod)
            world.pods.deliver(news)
            world.reconcile(crash, random)
            for podset in list(world.podsets.seen.values()):
                if random.random() < 0.8:
                    world.reconcile_podset(podset, crash)

    @rule(rounds=st.integers(1, 4))
    def run_evenly(self, rounds: int) -> None:
        for _ in range(rounds):
            self.world.round()

    def teardown(self) -> None:
        for chosen in self.roles.values():
            chosen["image"] = "engine:v2" if chosen["image"] == BROKEN else chosen["image"]
        self.apply()
        self.world.settle()
        self.world.assert_converged()


class TroubledGroupLife(GroupLife):
    """A life in which deletions are held back for a while. The world checks that each rule holds."""

    @rule(random=seeds)
    def freeze_and_lose_a_pod(self, random: Random) -> None:
        self.world.frozen = True
        self.harm_a_pod(random, "evict")
        self.run_evenly(1)

    @rule(random=seeds)
    def lose_touch_with_nodes(self, random: Random) -> None:
        """The control plane calls their pods unready, although they go on serving."""
        pods = self.world.pods
        doubted = [pod for pod in pods.true.values() if pod.ready and random.random() < 0.6]
        for pod in doubted:
            pods.happen(pod.name, replace(pod, ready=False, lost_readiness=True))
        pods.deliver()
        self.world.outage = Outage(doubted=frozenset(pod.node for pod in doubted))

    @rule(stale=st.booleans())
    def silence_placement(self, stale: bool) -> None:
        """A shard finds the outage stale only some time after its requests have gone unanswered."""
        self.world.placement_answers, self.world.outage = False, replace(self.world.outage, stale=stale)

    @rule(name=role_names)
    def scale_in_unanswered(self, name: str) -> None:
        self.calm_down(4)
        self.silence_placement(stale=False)
        self.edit(name, replicas=max(self.roles[name]["replicas"] - 1, 1))

    @rule(rounds=st.integers(0, 4))
    def calm_down(self, rounds: int) -> None:
        self.world.calm_down()
        self.run_evenly(rounds)

    def teardown(self) -> None:
        self.world.calm_down()
        super().teardown()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "fixed",
    [
        pytest.param({}, id="anything"),
        pytest.param(IN_PLACE | {"form": (False, 1), "gated": False}, id="in-place-stateless"),
        pytest.param(IN_PLACE | {"form": (True, 1), "gated": True}, id="in-place-stateful-gated"),
        pytest.param(IN_PLACE | {"form": (False, 1), "mirrored": True}, id="in-place-under-a-webhook"),
    ],
)
def test_budgets_hold_and_every_run_converges(order, fixed):
    run_state_machine_as_test(lambda: GroupLife(order, fixed), settings=SEEDED)


@pytest.mark.parametrize(
    "fixed",
    [
        pytest.param({}, id="anything"),
        pytest.param({"form": (False, 1), "spread": [SPREAD]}, id="spread"),
    ],
)
def test_deletions_are_held_back_in_trouble_and_every_run_converges_after_it(fixed):
    run_state_machine_as_test(
        lambda: TroubledGroupLife("Parallel", fixed), settings=settings(SEEDED, max_examples=100)
    )
