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


def apart_from(service, **role):
    term = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {keys.SERVICE_NAME: service}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return engines(priorityClassName="urgent", affinity=affinity, **role)


@MODES
@pytest.mark.parametrize(("shunned", "groups"), [("nobody", 2), ("small", 1)])
def test_what_is_freed_first_is_not_taken_from_the_group_that_it_is_freed_for(mode, shunned, groups):
    fleet = full(2)
    fleet.add(r1=1)
    fleet.serve("far", priority="middle")
    fleet.start_watching()
    fleet.serve("large", roles=[apart_from(shunned, replicas=2, gpus=5)], whenUnplaceable=mode, **PREEMPTS)
    fleet.run(3)

    fleet.serve("small", gpus=3, groups=groups, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(3)
    fleet.slow_to_stop(r0n0=5, r0n1=25)
    fleet.run(40)

    assert (fleet.nodes_of("large"), fleet.ready()["small"]) == (["r0n0", "r0n1"], groups)
    assert fleet.lowest["far"] == (shunned == "nobody")


@MODES
def test_groups_that_keep_apart_from_each_other_preempt_all_at_once(mode):
    fleet = full()

    fleet.serve("new", roles=[apart_from("new", gpus=1)], groups=4, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(38)

    assert fleet.ready() == {"new": 4}


@pytest.mark.parametrize("spread", ["Required", "Preferred"])
def test_groups_that_spread_do_not_share_with_their_siblings(spread):
    fleet = Fleet(r0=1, r1=1, r2=1)
    fleet.serve("old", groups=3, priority="low")
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (20, 20)

    fleet.serve("new", gpus=2, groups=3, spreadPolicy=[{"key": RACK, "mode": spread}], **PREEMPTS)
    fleet.run(38)

    assert fleet.racks_of("new") == ["r0", "r1", "r2"]


def test_one_that_can_no_longer_use_the_node_preempts_as_soon_as_the_victim_there_has_gone():
    fleet = full(2)
    tolerant = engines(
        gpus=4, priorityClassName="urgent", tolerations=[{"key": "closed", "operator": "Exists"}]
    )
    fleet.serve("first", roles=[tolerant], **PREEMPTS)
    fleet.run(3)
    fleet.serve("second", gpus=4, **PREEMPTS)
    fleet.run(3)

    fleet.set_taints("r0n0", [{"key": "closed", "effect": "NoSchedule"}])
    fleet.run(22)

    assert fleet.deleted == ["old", "old"]


@MODES
def test_groups_do_not_trade_victims_that_drain_without_end(mode):
    fleet = Fleet(r0=2, r1=1)
    fleet.serve_in("r0", "prod", pods=2, gpus=2, priority="urgent")
    for rack, seconds in (("r0", 30), ("r1", 90)):
        victim = engines(replicas=2, gpus=4, priorityClassName="low") | {"drain": {"timeoutSeconds": seconds}}
        fleet.serve_in(rack, f"in-{rack}", roles=[victim])
    fleet.serve_in("r0", "filler", gpus=4, priority="urgent")
    fleet.start_watching()
    fleet.serve("first", gpus=4, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(16)

    fleet.serve("later", gpus=4, groups=2, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(130)

    assert (fleet.ready()["first"], fleet.ready()["later"]) == (1, 2)


@MODES
def test_one_that_has_victims_keeps_to_them_and_takes_nothing_from_a_lower_nominee(mode):
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r1", "whole", priority="low")
    fleet.serve_in("r1", "part", gpus=6, priority="low")
    fleet.serve_in("r1", "fixed", gpus=2, priority="urgent")
    fleet.serve("old", groups=2, priority="low")
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (20, 20)
    fleet.serve("large", pods=2, gpus=5, whenUnplaceable=mode, **PREEMPTS | {"priority": "middle"})

    fleet.serve("small", gpus=3, whenUnplaceable=mode, **PREEMPTS)
    fleet.run(38)

    assert (fleet.racks_of("large"), fleet.ready()["small"]) == (["r1"], 1)


@MODES
def test_what_is_left_over_is_kept_from_other_nominees(mode):
    def serve(name, racks, replicas, gpus, groups=1):
        term = {"matchExpressions": [{"key": RACK, "operator": "In", "values": racks}]}
        affinity = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        }
        only = engines(replicas=replicas, gpus=gpus, priorityClassName="urgent", affinity=affinity)
        fleet.serve(name, roles=[only], groups=groups, whenUnplaceable=mode, **PREEMPTS)
        fleet.run(3)

    fleet = full(2)
    fleet.add(r1=1, r2=1)
    fleet.serve("far", groups=2, priority="middle")
    fleet.start_watching()
    serve("large", ["r0"], 1, 5, groups=2)
    serve("pair", ["r0", "r2"], 2, 3)
    serve("late", ["r0", "r1"], 1, 3)

    fleet.slow_to_stop(r0n0=3, r0n1=20, r1n0=20)
    fleet.settle()

    assert (fleet.racks_of("pair"), fleet.racks_of("late"), fleet.lowest["far"]) == (["r0"], ["r1"], 1)


def test_one_that_has_victims_does_not_trade_them_for_those_of_a_lower_nominee():
    fleet = Fleet(r0=1, r1=2)
    for rack, gpus in (("r0", 4), ("r1", 8)):
        victim = engines(replicas=2, gpus=gpus, priorityClassName="low") | {"drain": {"timeoutSeconds": 90}}
        fleet.serve_in(rack, f"in-{rack}", roles=[victim])
    fleet.start_watching()
    fleet.serve("high", gpus=6, **PREEMPTS)
    fleet.serve("lower", pods=2, gpus=2, pin="Domain", **PREEMPTS | {"priority": "middle"})
    fleet.serve("small", pods=2, gpus=1, **PREEMPTS | {"priority": "middle"})

    for _ in range(60):
        fleet.run(1)
        assert fleet.says("high", "Nominated").startswith(f"Preempting: {RACK}=r0")
    fleet.run(55)

    assert [fleet.ready()[name] for name in ("high", "lower", "small")] == [1, 1, 1]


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
