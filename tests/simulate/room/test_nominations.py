"""Nominations: whom they keep out, that they survive, and that they lapse."""

from random import Random

import pytest

from reconciler.api import keys
from stormray.simulate.virtual import facts
from tests.simulate.room.fleet import MODES, MOVABLE, Fleet, engines


def starving(mode="Hold"):
    """The large group has been nominated rack r0, and the only other free node is in r1."""
    fleet = Fleet(starvation_after=100, r0=2, r1=2)
    fleet.serve_in("r0", "a", gpus=4)
    fleet.serve_in("r1", "b", pods=2)
    fleet.serve("big", pods=2, whenUnplaceable=mode)
    fleet.run(90)
    assert fleet.says("big", "Nominated") == ""
    fleet.run(15)
    assert fleet.says("big", "Nominated").startswith("Starving: example.com/rack=r0")
    return fleet


def nominations(fleet, seconds):
    """What `Nominated` says of the large group's reason and domain in that time, second by second."""
    said = set()
    for _ in range(seconds):
        fleet.run(1)
        said.add(" ".join(fleet.says("big", "Nominated").replace("example.com/rack=", "").split(": ")[:2]))
    return said


def ready_pods(fleet, name):
    own = (pod for pod in fleet.api.list("Pod") if facts.label(pod, keys.SERVICE_NAME) == name)
    return list(filter(facts.is_ready, own))


@MODES
@pytest.mark.parametrize("restarted", [(), ("shard",), ("placement",), ("shard", "placement")], ids="+".join)
def test_a_small_group_is_kept_out_and_the_large_one_starts(mode, restarted):
    fleet = starving(mode)

    fleet.serve("a-small", gpus=4, whenUnplaceable=mode)
    for part in restarted:
        fleet.restart(part)
    fleet.run(60)
    assert fleet.nodes_of("a-small") == []
    assert "ruled out by nominations" in fleet.says("a-small", "Placed")

    fleet.edit("a", replicas=0)
    fleet.settle()
    assert (fleet.racks_of("big"), fleet.says("big", "Nominated")) == (["r0"], "")


def test_a_group_of_a_higher_priority_is_let_in():
    fleet = starving()

    fleet.serve("small", priority="middle")
    fleet.run(15)

    assert fleet.racks_of("small") == ["r0"]


def test_a_group_that_serves_on_a_nominated_node_replaces_its_pod_there():
    fleet = starving()
    before = fleet.nodes_of("a")

    fleet.api.delete(next(pod for pod in fleet.api.list("Pod") if pod["metadata"]["name"].startswith("a-")))
    fleet.run(20)

    assert fleet.nodes_of("a") == before


@MODES
def test_it_stands_while_capacity_is_reserved_there_for_a_lost_pod(mode):
    fleet = starving(mode)
    fleet.occupy("neighbour", *fleet.nodes_of("a"), 2)
    fleet.serve("small", gpus=4, whenUnplaceable=mode)
    fleet.run(15)

    fleet.controller.stalled_until["shard"] = fleet.api.now + 25
    fleet.api.delete(*ready_pods(fleet, "a"))

    assert nominations(fleet, 60) == {"Starving r0"}
    assert (fleet.racks_of("a"), fleet.racks_of("small")) == (["r0"], [])


def test_it_stands_while_capacity_is_kept_there_for_a_rollout():
    fleet = Fleet(starvation_after=100, r0=2, r1=2)
    fleet.serve_in("r1", "b", pods=2)
    fleet.serve("a", pods=2, gpus=5, spec={"updateStrategy": {"maxSurge": 0, "maxUnavailable": 1}})
    fleet.run(15)
    fleet.serve("big", pods=2)
    fleet.run(105)

    fleet.set_image("a", "engine:2")
    fleet.run(1)
    fleet.slow_to_stop(r0n0=1, r0n1=20)

    assert nominations(fleet, 60) == {"Starving r0"}
    assert (fleet.deleted, fleet.nodes_of("a")) == (["a"], ["r0n0", "r0n1"])


def test_a_group_that_has_capacity_reserved_for_itself_can_starve():
    """Both pods of a replica are lost, and another owner takes the node of one."""
    fleet = Fleet(starvation_after=4, r0=3)
    fleet.serve("big", roles=[engines("prefill"), engines() | {"podGroupSize": 2}])
    fleet.settle()
    lost = [pod for pod in ready_pods(fleet, "big") if facts.label(pod, keys.ROLE_NAME) == "decode"]

    for pod in lost:
        fleet.api.delete(pod)
    fleet.occupy("squatter", facts.node_of(lost[0]), 8)

    assert "Starving r0" in nominations(fleet, 20)


def test_it_stands_until_kube_scheduler_has_bound_the_delegated_group():
    fleet = starving("Delegate")
    fleet.serve("small", gpus=4, whenUnplaceable="Delegate")
    fleet.run(15)

    fleet.edit("a", replicas=0)

    assert nominations(fleet, 40) <= {"Starving r0", "Terminating r0", ""}
    assert (fleet.racks_of("big"), fleet.racks_of("small")) == (["r0"], [])


@MODES
def test_it_keeps_to_a_node_that_a_surge_fills_for_a_while(mode):
    fleet = Fleet(starvation_after=100, r0=2)
    fleet.occupy("stays", "r0n1", 7)
    fleet.serve("a", gpus=4, spec={"updateStrategy": {"maxSurge": 1, "maxUnavailable": 0}})
    fleet.run(15)
    fleet.serve("big", whenUnplaceable=mode)
    fleet.run(105)
    fleet.serve("small", gpus=4, whenUnplaceable=mode)
    fleet.run(15)

    fleet.set_image("a", "engine:2")
    fleet.run(60)
    fleet.edit("a", replicas=0)
    fleet.run(60)

    assert (fleet.nodes_of("big"), fleet.nodes_of("small")) == (["r0n0"], [])


def test_it_changes_to_a_node_of_its_domain_that_has_come_nearer():
    fleet = Fleet(starvation_after=100, r0=2)
    fleet.occupy("stays", "r0n0", 5)
    first, last = fleet.occupy("first", "r0n1", 4), fleet.occupy("last", "r0n1", 3)
    fleet.serve("big")
    fleet.run(105)

    fleet.api.delete(first)
    fleet.run(15)
    fleet.serve("small", gpus=4)
    fleet.run(15)
    fleet.api.delete(last)
    fleet.run(30)

    assert (fleet.nodes_of("big"), fleet.nodes_of("small")) == (["r0n1"], [])


@MODES
def test_it_changes_from_a_node_that_another_owner_has_filled(mode):
    fleet = Fleet(starvation_after=100, r0=2)
    fleet.occupy("stays", "r0n0", 1)
    job = fleet.occupy("job", "r0n1", 2)
    fleet.serve("big", whenUnplaceable=mode)
    fleet.run(105)

    fleet.occupy("other", "r0n0", 7)
    fleet.run(15)
    fleet.serve("small", gpus=4)
    fleet.run(15)
    fleet.api.delete(job)
    fleet.run(30)

    assert (fleet.nodes_of("big"), fleet.nodes_of("small")) == (["r0n1"], [])


def test_being_driven_from_domain_to_domain_is_no_progress():
    fleet = Fleet(starvation_after=100, r0=1, r1=1)
    fleet.occupy("x", "r0n0", 2)
    fleet.occupy("y", "r1n0", 4)
    fleet.serve("big")
    fleet.run(105)

    said = set()
    for node in ["r0n0", "r1n0"] * 2:
        fleet.cordon(node)
        said |= nominations(fleet, 15)
        fleet.set_taints(node, [])
        said |= nominations(fleet, 80)

    assert said == {"Starving r0", "Starving r1", ""}


def test_a_pod_that_comes_and_goes_on_its_node_is_no_progress():
    fleet = Fleet(starvation_after=100, r0=2)
    fleet.occupy("stays", "r0n0", 4)
    fleet.occupy("stays-too", "r0n1", 6)
    fleet.serve("big")
    fleet.run(105)

    said = set()
    for turn in range(4):
        job = fleet.occupy(f"job-{turn}", "r0n0", 3)
        said |= nominations(fleet, 20)
        fleet.api.delete(job)
        said |= nominations(fleet, 70)

    assert said == {"Starving r0", ""}


@MODES
def test_a_second_starving_group_is_not_nominated_where_a_move_for_the_first_will_land(mode):
    fleet = Fleet(starvation_after=100, r0=2, r1=2, r2=1)
    fleet.serve_in("r0", "a", gpus=5, groups=2)
    for node, taken in {"r1n0": 1, "r1n1": 1, "r2n0": 3}.items():
        fleet.occupy(node, node, taken)
    fleet.serve("big", pods=2, groups=2, whenUnplaceable=mode)
    fleet.run(110)

    fleet.edit("a", movable=True)
    fleet.run(120)

    assert fleet.ready() == {"a": 2, "big": 1}


def test_nor_is_one_that_would_fit_beside_that_successor():
    fleet = Fleet(starvation_after=100, r0=2, r1=1, r2=1)
    fleet.serve_in("r0", "a", gpus=1, groups=2)
    fleet.occupy("x", "r1n0", 4)
    fleet.occupy("y", "r2n0", 8)
    fleet.serve("big", pods=2)
    fleet.run(105)
    fleet.serve("medium", gpus=6)
    fleet.run(105)

    fleet.edit("a", movable=True)
    fleet.run(120)

    assert fleet.ready() == {"a": 2, "big": 1}


@MODES
def test_it_stays_in_its_domain_when_a_move_lands_on_another_node_there(mode):
    fleet = Fleet(starvation_after=100, r0=2, r1=3, r2=2)
    fleet.serve_in("r0", "a", gpus=3, spec=MOVABLE)
    for node, taken in {"r1n0": 4, "r1n1": 3, "r1n2": 3, "r2n0": 7, "r2n1": 6}.items():
        fleet.occupy(node, node, taken)
    for node in ("r0n0", "r0n1"):
        fleet.set_taints(node, [{"key": "pool", "effect": "NoSchedule"}])
    fleet.serve("big", roles=[engines("prefill", gpus=1), engines()], whenUnplaceable=mode)
    fleet.run(105)

    tolerant = engines(replicas=2, tolerations=[{"key": "pool", "operator": "Exists"}])
    fleet.serve("second", roles=[tolerant], whenUnplaceable=mode)

    assert nominations(fleet, 60) == {"Starving r1"}
    assert (fleet.racks_of("second"), fleet.racks_of("a")) == (["r0"], ["r1"])


def test_progress_counts_in_a_domain_that_it_has_had_to_change_to():
    fleet = Fleet(starvation_after=100, r0=2, r1=2)
    fleet.serve_in("r0", "a", gpus=4)
    fleet.serve_in("r1", "b", gpus=4, groups=4)
    fleet.serve("big", pods=2)
    fleet.run(105)
    assert nominations(fleet, 1) == {"Starving r0"}

    fleet.cordon("r0n0")
    fleet.run(15)

    for left in (3, 2, 1):
        fleet.edit("b", replicas=left)
        assert nominations(fleet, 200) == {"Starving r1"}


@MODES
def test_one_that_makes_no_progress_lapses_and_returns_ever_more_rarely(mode):
    fleet = starving()
    fleet.serve("small", whenUnplaceable=mode)

    fleet.run(330)
    assert (fleet.says("big", "Nominated"), fleet.racks_of("small")) == ("", ["r0"])

    pauses, run = [], 0
    for _ in range(170):
        fleet.run(10)
        nominated = fleet.says("big", "Nominated")
        pauses, run = ([*pauses, run] if nominated and run else pauses), 0 if nominated else run + 10
    assert pauses[1:3] == [200, 400]


def test_no_domain_is_nominated_for_a_group_that_none_could_hold():
    fleet = Fleet(starvation_after=10, r0=2, r1=2)
    fleet.serve("a", groups=2)

    fleet.serve("huge", pods=3)
    fleet.run(60)

    assert fleet.says("huge", "Nominated") == ""


@MODES
def test_a_stream_of_small_groups_does_not_starve_a_large_one(mode):
    fleet = Fleet(starvation_after=100, r0=2, r1=2, r2=2)
    for number in range(10):
        fleet.serve(f"s{number}", gpus=4, whenUnplaceable=mode)
    fleet.run(15)
    fleet.serve("big", pods=2, whenUnplaceable=mode)

    for turn in range(25):
        fleet.edit(f"s{turn * 3 % 10}", replicas=0)
        fleet.run(8)
        fleet.edit(f"s{turn * 3 % 10}", replicas=1)
        fleet.run(2)
        assert turn > 8 or not fleet.ready()["big"]

    assert fleet.ready()["big"] == 1


@MODES
@pytest.mark.parametrize("seed", range(6))
def test_it_keeps_to_one_domain_while_small_groups_end_and_lose_pods(mode, seed):
    fleet, random = Fleet(starvation_after=100, r0=2, r1=2), Random(seed)
    fleet.serve("small", gpus=4, groups=7, whenUnplaceable=mode)
    fleet.run(20)
    fleet.serve("big", pods=2, whenUnplaceable=mode)
    fleet.run(105)
    said = nominations(fleet, 1)

    while not fleet.ready()["big"] and fleet.api.now < 600:
        pods = ready_pods(fleet, "small")
        running = {facts.label(pod, keys.ROLESET_NAME) for pod in pods}
        oldest = next(each for each in fleet.rolesets("small") if facts.name_of(each) in running)
        fleet.controller.stalled_until["shard"] = fleet.api.now + random.randint(0, 10)
        fleet.api.delete(random.choice([oldest, oldest, random.choice(pods)]))
        said |= nominations(fleet, random.randint(12, 20))

    assert {each.split()[1] for each in said if each} == set(fleet.racks_of("big"))
