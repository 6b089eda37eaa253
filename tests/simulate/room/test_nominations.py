"""Nominations: whom they keep out, that they survive, and that they lapse."""

import pytest

from tests.simulate.room.fleet import MODES, Fleet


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
