"""What one group's victims free beyond its needs goes to other waiting groups, which then harm nobody."""

import pytest

from reconciler.api import keys
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.workload import RACK
from tests.simulate.room.fleet import MODES, MOVABLE, PREEMPTS, Fleet, engines


def full(nodes=4):
    """Each node has one group of a low priority, whose pod takes 20 s to stop."""
    fleet = Fleet(r0=nodes)
    fleet.serve("old", groups=nodes, priority="low")
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (20, 20)
    return fleet


@MODES
@pytest.mark.parametrize(
    ("groups", "gpus", "victims"), [(4, 1, 1), (4, 2, 1), (5, 2, 2), (4, 3, 2), (3, 5, 3)]
)
def test_small_groups_take_no_more_victims_than_they_fill_and_all_at_once(mode, groups, gpus, victims):
    fleet = full()

    fleet.serve("new", gpus=gpus, groups=groups, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(38)

    assert fleet.ready() == {"new": groups, "old": 4 - victims}
    assert fleet.deleted == ["old"] * victims


@MODES
@pytest.mark.parametrize("after", range(0, 26, 2))
def test_one_that_arrives_at_any_moment_of_the_preemption_shares_it(mode, after):
    fleet = full()
    fleet.serve("first", gpus=4, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(after)

    fleet.serve("second", gpus=4, whenUnplaceable=mode, **PREEMPTS)
    fleet.settle()

    assert (fleet.ready(), fleet.deleted) == ({"first": 1, "second": 1, "old": 3}, ["old"])


@pytest.mark.parametrize("parts", [("shard",), ("placement",), ("shard", "placement")], ids="+".join)
@pytest.mark.parametrize("after", [1, 2, 3, 10])
@pytest.mark.parametrize("small", ["a", "z"])
def test_a_restart_costs_no_further_victim(parts, after, small):
    fleet = full()
    roles = [engines(name, gpus=gpus, priorityClassName="urgent") for name, gpus in (("p", 8), ("d", 4))]
    fleet.serve("large", roles=roles, **PREEMPTS)
    fleet.serve(small, gpus=2, groups=2, **PREEMPTS)
    fleet.run(after)

    fleet.restart(*parts)
    fleet.settle()

    assert (fleet.ready(), fleet.deleted) == ({"large": 1, small: 2, "old": 2}, ["old"] * 2)


def test_one_that_cannot_use_what_is_left_over_preempts_at_once():
    fleet = full(1)
    fleet.add(r1=1)
    fleet.serve("far", priority="middle")
    fleet.start_watching()
    fleet.serve("first", gpus=4, **PREEMPTS)
    fleet.run(3)

    only_r1 = engines(gpus=4, nodeSelector={RACK: "r1"}, priorityClassName="urgent")
    fleet.serve("second", roles=[only_r1], **PREEMPTS)
    fleet.run(4)

    assert fleet.deleted == ["old", "far"]


def test_the_one_that_waits_gets_the_room_if_the_other_is_deleted():
    fleet = full()
    for name in ("first", "second"):
        fleet.serve(name, gpus=4, **PREEMPTS)
        fleet.run(3)
    assert fleet.says("second", "Nominated").startswith("Terminating")

    fleet.edit("first", replicas=0)
    fleet.settle()

    assert (fleet.ready(), fleet.lowest["old"]) == ({"second": 1, "old": 3}, 3)


def behind_two_slow_moves(gpus):
    """`first` needs 7 GPUs of r0n0, which has 2 free. All else that is free is kept for the moves."""
    fleet = Fleet(r0=1)
    fleet.serve("mover", gpus=3, groups=2, priority="urgent", spec=MOVABLE)
    fleet.settle()
    fleet.add(r1=2)
    fleet.serve("old", gpus=5, groups=2, priority="low")
    fleet.start_watching()
    fleet.kubelets.start_seconds = (400, 400)
    fleet.serve("first", gpus=7, priority="urgent")
    fleet.run(3)
    fleet.serve("second", gpus=gpus, **PREEMPTS)
    return fleet


def test_what_is_free_already_and_will_be_left_over_is_taken_at_once():
    fleet = behind_two_slow_moves(gpus=1)

    fleet.run(5)
    assert fleet.says("second", "Placed") == "Planned: placed in rack r0"

    fleet.run(1300)
    assert (fleet.ready(), fleet.lowest["old"]) == ({"mover": 2, "old": 2, "first": 1, "second": 1}, 2)


def test_what_is_free_and_will_not_be_left_over_is_not_taken():
    fleet = behind_two_slow_moves(gpus=2)

    fleet.run(1300)

    assert (fleet.nodes_of("first"), fleet.racks_of("second")) == (["r0n0"], ["r1"])


@MODES
@pytest.mark.parametrize("apart", [0, 1, 3])
def test_serving_groups_that_lose_pods_together_share_a_victim(mode, apart):
    fleet = Fleet(r0=5)
    fleet.serve("prod", gpus=1, pods=2, groups=4, whenUnplaceable=mode, **PREEMPTS)
    fleet.settle()
    fleet.serve("old", groups=4, priority="low")
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (20, 20)

    own = (pod for pod in fleet.api.list("Pod") if facts.label(pod, keys.SERVICE_NAME) == "prod")
    for name, pod in {facts.label(pod, keys.ROLESET_NAME): pod for pod in own}.items():
        fleet.api.remove(pod)
        fleet.occupy(name, facts.node_of(pod), 1)
        fleet.run(apart)
    fleet.settle()

    assert (fleet.ready(), fleet.deleted) == ({"prod": 4, "old": 3}, ["old"])
