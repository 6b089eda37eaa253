"""Room for which groups are moved or preempted goes to the group that it is made for."""

import pytest

from reconciler.api import keys
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.trial import run_trial
from stormray.simulate.virtual.workload import RACK
from tests.simulate.room.fleet import MODES, MOVABLE, PREEMPTS, Fleet, engines
from tests.support.manifests import BY_RACK, role, roleset


def preempting_from_a_partial_start():
    """`big` has given up the one pod that kube-scheduler had bound, and `rival` would fit in its place."""
    fleet = Fleet(r0=2)
    fleet.serve("old", gpus=7, priority="low")
    fleet.settle()
    fleet.occupy("other", *fleet.nodes_of("old"), 1)
    fleet.freeze("old")
    pair = engines(priorityClassName="urgent") | {"podGroupSize": 2}
    for name in ("big", "rival"):
        fleet.serve(name, roles=[pair], whenUnplaceable="Delegate")
        fleet.start_watching()
    fleet.freeze("old", False)
    fleet.run_until(lambda: fleet.deleted)
    return fleet


@pytest.mark.parametrize("seconds", [5, 200])
def test_a_nomination_stands_while_its_groups_own_pods_go(seconds):
    fleet = preempting_from_a_partial_start()
    fleet.run(1)
    fleet.slow_to_stop(r0n0=seconds, r0n1=seconds)

    for _ in range(seconds - 1):
        fleet.run(1)
        assert fleet.says("big", "Nominated").startswith("Preempting")
    fleet.settle()

    assert (fleet.ready(), fleet.deleted) == ({"big": 1}, ["old"])


def test_a_nomination_ends_if_its_groups_own_pod_never_goes():
    fleet = preempting_from_a_partial_start()
    fleet.run(1)
    fleet.slow_to_stop(r0n1=10_000)

    fleet.run(450)

    assert not fleet.says("big", "Nominated").startswith("Preempting")


@MODES
def test_a_standalone_victim_gives_up_what_is_reserved_for_roles_that_have_yet_to_start(mode):
    fleet = Fleet(r0=2)
    fleet.kubelets.start_seconds = (600, 600)
    order = {"decode": {"startsAfter": ["router"]}}
    options = {"roleOptions": order, "topologyPolicy": BY_RACK | {"key": RACK}, "whenUnplaceable": mode}
    fleet.apply(roleset(role("router"), engines(replicas=2), **options), "default")
    fleet.run(10)

    fleet.serve("big", pods=2, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(60)

    own = [pod for pod in fleet.api.list("Pod") if facts.label(pod, keys.SERVICE_NAME) == "big"]
    assert sorted(map(facts.node_of, own)) == ["r0n0", "r0n1"]
    assert fleet.disruptions.preemptions <= 1


def lose_a_pod(fleet, gpus):
    """Of `short`. Another owner takes its place."""
    lost = next(pod for pod in fleet.api.list("Pod") if facts.label(pod, keys.SERVICE_NAME) == "short")
    fleet.api.remove(lost)
    fleet.occupy("other", facts.node_of(lost), gpus)


def with_a_short_group(mode, priority, victims=1):
    """`short` serves, and lacks a pod of 2 GPUs for which it may not preempt. The cluster is full."""
    fleet = Fleet(r0=victims + 1)
    fleet.serve("old", groups=victims, priority="low")
    fleet.settle()
    options = {"priority": priority, "preemptionPolicy": "Never", "whenUnplaceable": mode}
    fleet.serve("short", pods=4, gpus=2, **options)
    fleet.settle()
    lose_a_pod(fleet, gpus=2)
    fleet.run(90)
    fleet.start_watching()
    return fleet


@MODES
@pytest.mark.parametrize("priority", ["middle", "urgent"])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_serving_group_that_was_short_already_does_not_take_it(mode, priority, restarted):
    fleet = with_a_short_group(mode, priority)
    fleet.kubelets.stop_seconds = (15, 15)

    fleet.serve("big", **PREEMPTS | {"priority": "middle"})
    fleet.run_until(lambda: fleet.deleted)
    if restarted:
        fleet.restart()
    fleet.settle()

    assert (fleet.ready()["big"], fleet.deleted, len(fleet.nodes_of("short"))) == (1, ["old"], 3)


@MODES
@pytest.mark.parametrize("priority", ["middle", "urgent"])
def test_such_a_group_is_repaired_in_place_if_there_is_enough_for_both(mode, priority):
    fleet = with_a_short_group(mode, priority)
    fleet.kubelets.stop_seconds = (15, 15)

    fleet.serve("big", gpus=6, **PREEMPTS | {"priority": "middle"})
    fleet.run(28)

    assert (fleet.ready()["big"], fleet.deleted, len(fleet.nodes_of("short"))) == (1, ["old"], 4)


@MODES
def test_nor_does_its_successor_take_the_node_that_is_cleared_first(mode):
    fleet = with_a_short_group(mode, "urgent", victims=2)
    fleet.kubelets.stop_seconds = (15, 15)

    fleet.serve("big", pods=2, **PREEMPTS | {"priority": "middle"})
    fleet.run(4)
    fleet.slow_to_stop(r0n0=2, r0n1=28)
    fleet.settle()

    assert (fleet.ready()["big"], fleet.deleted) == (1, ["old", "old"])


@MODES
def test_a_move_may_last_long_and_so_keeps_no_serving_group_short(mode):
    fleet = Fleet(r0=2)
    fleet.serve("mover", pods=2, gpus=3, spec=MOVABLE)
    fleet.settle()
    leaving = fleet.occupy("leaving", "r0n0", 2)
    fleet.serve("short", pods=8, gpus=1, whenUnplaceable=mode)
    fleet.settle()
    fleet.add(r1=2)
    for name, gpus in (("r1n0", 4), ("r1n1", 5)):
        fleet.occupy(name, name, gpus)
    fleet.kubelets.start_seconds = (500, 500)
    fleet.serve("big", gpus=5)
    fleet.run(2)
    lose_a_pod(fleet, gpus=1)
    fleet.run(30)
    assert (len(fleet.rolesets("mover")), len(fleet.nodes_of("short"))) == (2, 7)

    fleet.kubelets.start_seconds = (2, 2)
    fleet.api.remove(leaving)
    fleet.run(5)

    assert len(fleet.nodes_of("short")) == 8


@pytest.mark.parametrize(("priority", "first"), [("middle", "big"), ("urgent", "late")])
def test_a_moves_successor_is_preempted_only_for_a_higher_priority_than_the_move_is_for(priority, first):
    fleet = Fleet(r0=2, r1=1)
    fleet.serve_in("r0", "mover", priority="low", spec=MOVABLE)
    fleet.start_watching()
    fleet.kubelets.start_seconds = (40, 40)
    fleet.serve("big", pods=2, priority="middle")
    fleet.run_until(lambda: "mover" in fleet.created)
    fleet.run(3)

    only_r1 = engines(nodeSelector={RACK: "r1"}, priorityClassName=priority)
    fleet.serve("late", roles=[only_r1], preemptionPolicy="PreemptLowerPriority")
    fleet.run_until(lambda: fleet.nodes_of("big") or fleet.nodes_of("late"))

    assert fleet.ready()[first] == 1


@pytest.mark.parametrize(
    ("seed", "fleet"), [(7115, "room"), (7201, "room"), (9019, "serving"), (9054, "serving")]
)
def test_nothing_is_harmed_in_vain_in_a_history_with_such_a_rival(seed, fleet):
    assert run_trial(seed, 40, **{fleet: True}).failure == ""
