"""Drains that outlast every other wait of the controller, on the virtual clock."""

from copy import deepcopy

import pytest

from reconciler.api import keys
from reconciler.plan.roleset import drain
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.trial import run_trial
from tests.simulate.room.fleet import MODES, MOVABLE, PREEMPTS, Fleet

# Longer than a nomination may stand still, and than a terminating pod is waited for.
LONG = 700


def with_drain(fleet, name, seconds=LONG, **fields):
    template = deepcopy(fleet.service(name)["spec"]["template"])
    template["spec"]["roles"][0] |= {"drain": {"timeoutSeconds": seconds}, **fields}
    fleet.edit(name, template=template)


def drain_starts(fleet):
    pods = (pod for pod in fleet.api.list("Pod") if facts.is_active(pod))
    return [start for pod in pods if (start := facts.annotation(pod, keys.DRAIN_START))]


def preempting(mode):
    fleet = Fleet(r0=2)
    fleet.serve("batch", pods=2, priority="low")
    with_drain(fleet, "batch")
    fleet.start_watching()
    fleet.serve("chat", pods=2, whenUnplaceable=mode, **PREEMPTS)
    fleet.run_until(lambda: drain_starts(fleet))
    return fleet


@MODES
@pytest.mark.parametrize("restarted", [(), ("shard",), ("placement",), ("shard", "placement")])
def test_a_victim_drains_once_and_in_full(mode, restarted):
    fleet = preempting(mode)
    starts = drain_starts(fleet)

    fleet.run(100)
    if restarted:
        fleet.restart(*restarted)
    fleet.run(LONG - 100)
    assert (drain_starts(fleet), fleet.deleted) == (starts, [])

    fleet.run(30)
    assert (fleet.ready()["chat"], fleet.deleted) == (1, ["batch"])


@pytest.mark.parametrize("change", ["the preemptor goes", "nodes arrive", "a freeze"])
def test_a_victim_that_is_no_longer_needed_serves_again(change):
    fleet = preempting("Hold")

    if change == "nodes arrive":
        fleet.add(r1=2)
    elif change == "a freeze":
        fleet.freeze("batch")
    else:
        fleet.edit("chat", replicas=0)
    fleet.run(15)

    assert drain_starts(fleet) == []
    fleet.settle()
    assert "batch" not in fleet.deleted


@MODES
def test_nobody_is_preempted_for_capacity_that_a_scale_in_is_draining(mode):
    fleet = Fleet(r0=1, r1=1)
    fleet.serve("batch", priority="low")
    fleet.serve("other", priority="middle")
    with_drain(fleet, "other")
    fleet.start_watching()

    fleet.edit("other", replicas=0)
    fleet.run(3)
    fleet.serve("chat", whenUnplaceable=mode, **PREEMPTS)
    fleet.settle()

    assert (fleet.ready()["chat"], fleet.deleted) == (1, ["other"])


@MODES
def test_a_move_for_a_waiting_group_outlasts_its_drain(mode):
    fleet = Fleet(r0=2, r1=1)
    fleet.serve_in("r0", "small", spec=MOVABLE)
    with_drain(fleet, "small")
    fleet.start_watching()

    fleet.serve("chat", pods=2, whenUnplaceable=mode)
    fleet.run_until(lambda: drain_starts(fleet))
    fleet.run(5)
    assert fleet.says("small", "Moving").endswith("it goes once it has drained")
    fleet.settle()

    assert (fleet.racks_of("chat"), fleet.racks_of("small")) == (["r0"], ["r1"])
    assert (fleet.deleted, fleet.traffic.drained, fleet.lowest["small"]) == (["small"], 1, 1)


@MODES
@pytest.mark.parametrize("level", ["RollingUpdate", "InPlaceUpdate"])
def test_a_rollout_in_a_full_cluster_waits_for_its_own_drains(mode, level):
    """Its surge fits only where the draining pods are, which is no reason to preempt or to move."""
    budgets = {"maxSurge": 1, "maxUnavailable": 1}
    fleet = Fleet(r0=2, r1=2)
    fleet.serve(
        "chat", pods=2, spec={"updateStrategy": {"type": level, **budgets}}, whenUnplaceable=mode, **PREEMPTS
    )
    fleet.serve("batch", pods=2, priority="low")
    with_drain(fleet, "chat", 200, updateStrategy=budgets)
    fleet.start_watching()

    fleet.set_image("chat", "engine:2")
    fleet.settle()

    assert (fleet.ready()["chat"], fleet.traffic.drained) == (1, 2)
    assert fleet.deleted == (["chat"] if level == "RollingUpdate" else [])


def test_the_old_group_serves_again_if_its_replacement_fails_during_the_drain():
    fleet = Fleet(r0=2)
    fleet.serve("chat", spec={"updateStrategy": {"maxSurge": 1}})
    with_drain(fleet, "chat")
    fleet.start_watching()
    fleet.set_image("chat", "engine:2")
    fleet.run_until(lambda: drain_starts(fleet))

    [new] = [pod for pod in fleet.api.list("Pod") if not facts.annotation(pod, keys.DRAINING)]
    fleet.kubelets.start_seconds = (60, 60)
    fleet.kubelets.set_ready(new, False)
    fleet.run(3)

    assert (drain_starts(fleet), fleet.deleted) == ([], [])


# In 50 a group is completed as it would be given up, and in 54 a deleted one is heard of before its pods.
@pytest.mark.parametrize(
    ("seed", "room"),
    [(4, False), (67, False), (72, False), (221, False), (50, True), (232, True), (54, True)],
)
def test_random_fleets_keep_their_promises_with_the_fields_on(seed, room):
    result = run_trial(seed, 40, room=room, serving=True)

    assert not result.failure, result.failure
    assert result.drained


def test_a_drain_that_is_cut_short_is_caught(monkeypatch):
    monkeypatch.setattr(drain, "_MARGIN_SECONDS", -4)

    assert "is ready, and has drained for" in run_trial(1, 40, serving=True).failure
