"""Moving healthy groups to make room for one that waits."""

import json

import pytest

from reconciler.api import keys
from reconciler.api.pins import PlacementDefaults
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.trial import run_trial
from stormray.simulate.virtual.workload import RACK, node
from tests.simulate.room.fleet import MODES, MOVABLE, PREEMPTS, Fleet, engines


def fragmented(spec=MOVABLE, **options):
    """Two racks of two nodes, each half taken."""
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r0", "a", spec=spec, **options)
    fleet.serve_in("r1", "b", spec=spec, namespace="other", **options)
    fleet.start_watching()
    return fleet


def slow(fleet):
    fleet.kubelets.start_seconds = (40, 40)
    fleet.serve("big", pods=2)
    fleet.run_until(lambda: "a" in fleet.created)
    return fleet


@MODES
def test_one_group_moves_and_all_three_run(mode):
    fleet = fragmented(whenUnplaceable=mode)

    fleet.serve("big", pods=2, whenUnplaceable=mode)
    fleet.settle()

    assert fleet.ready() == {"a": 1, "b": 1, "big": 1}
    assert (fleet.lowest, fleet.deleted) == ({"a": 1, "b": 1}, ["a"])
    assert fleet.says("big", "Nominated") == fleet.says("a", "Moving") == ""


def test_a_move_says_for_whom_it_is_made():
    fleet = slow(fragmented())
    fleet.run(1)

    [waiting] = map(facts.name_of, fleet.rolesets("big"))
    assert f"to make room for RoleSet default/{waiting}" in fleet.says("a", "Moving")
    assert fleet.says("big", "Nominated") == "Moving: example.com/rack=r0: it waits for 1 group to move"


@pytest.mark.parametrize(
    ("spec", "flag", "moves"), [({}, False, 0), ({}, True, 1), ({"movable": False}, True, 0)]
)
def test_the_field_outweighs_the_flag(spec, flag, moves):
    fleet = fragmented(spec)
    fleet.controller.defaults = PlacementDefaults(movable=flag)
    fleet.restart()
    fleet.disruptions.movable_by_default = flag

    fleet.serve("big", pods=2)
    fleet.settle()

    assert (len(fleet.deleted), fleet.ready()["big"]) == (moves, moves)


@pytest.mark.parametrize("hold", ["pause", "freeze"])
def test_a_pause_or_a_freeze_holds_moves_back_until_it_ends(hold):
    fleet = fragmented()

    def set_to(held):
        for name in "ab":
            fleet.edit(name, paused=held) if hold == "pause" else fleet.freeze(name, held)
        fleet.settle()

    set_to(True)
    fleet.serve("big", pods=2)
    fleet.settle()
    assert fleet.created == ["big"]

    set_to(False)
    assert fleet.ready()["big"] == 1


def test_nothing_moves_unless_every_successor_fits():
    fleet = Fleet(r0=2, r1=1, r2=1)
    fleet.serve_in("r0", "a", gpus=6, groups=2, spec=MOVABLE)
    fleet.serve_in("r1", "b", gpus=2)
    fleet.serve_in("r2", "c", gpus=3)
    fleet.serve_in("r0", "d", gpus=1, spec=MOVABLE)
    fleet.add(r3=1)
    fleet.serve_in("r3", "e", gpus=3)
    fleet.start_watching()

    fleet.serve("big", pods=2)
    fleet.settle()

    assert (fleet.created, fleet.says("big", "Nominated")) == (["big"], "")


def test_the_fewest_gpus_move():
    fleet = Fleet(r0=2, r1=2, r2=2)
    fleet.serve_in("r0", "six", gpus=6, spec=MOVABLE)
    fleet.serve_in("r1", "twos", gpus=2, groups=2, spec=MOVABLE)
    fleet.serve_in("r2", "five", gpus=5, spec=MOVABLE)
    fleet.start_watching()

    fleet.serve("big", pods=2)
    fleet.settle()

    assert (fleet.racks_of("big"), fleet.deleted) == (["r1"], ["twos", "twos"])
    assert fleet.lowest["twos"] == 2


@pytest.mark.parametrize(("limit", "at_once"), [(0, 0), (None, 1), (2, 2)])
def test_the_cluster_has_no_more_moves_at_once_than_its_limit(limit, at_once):
    fleet = Fleet(r0=2, r1=2)
    for name in "abc":
        fleet.serve_in("r0", name, gpus=2, spec=MOVABLE)
    fleet.serve_in("r1", "fixed")
    fleet.controller.max_moves = limit
    fleet.restart()
    fleet.start_watching()

    fleet.serve("big", pods=2)
    counts = []
    for _ in range(90):
        fleet.run(1)
        counts.append(sum(bool(fleet.says(name, "Moving")) for name in "abc"))

    assert (max(counts), fleet.ready()["big"]) == (at_once, bool(at_once))


def test_a_group_moves_once_an_hour_even_across_a_restart():
    fleet = Fleet(starvation_after=10**6, r0=2, r1=2)
    fleet.serve_in("r0", "a", spec=MOVABLE)
    fleet.serve_in("r1", "b")
    fleet.serve("big", pods=2)
    fleet.settle()
    fleet.edit("big", replicas=0)
    fleet.edit("b", replicas=0)
    fleet.settle()
    fleet.serve_in("r0", "c")
    fleet.start_watching()

    fleet.restart()
    fleet.edit("big", replicas=1)
    fleet.run(3000)
    assert fleet.created == ["big"]

    fleet.run(650)
    assert (fleet.racks_of("big"), fleet.racks_of("a")) == (["r1"], ["r0"])


def test_a_move_is_called_off_when_nobody_waits_for_it_any_more():
    fleet = slow(fragmented())
    before = fleet.nodes_of("a")

    fleet.edit("big", replicas=0)
    fleet.settle()

    assert (fleet.nodes_of("a"), len(fleet.rolesets("a")), fleet.lowest["a"]) == (before, 1, 1)


def test_a_successor_that_never_becomes_ready_is_given_up_and_another_group_moves():
    fleet = fragmented(MOVABLE | {"progressDeadlineSeconds": 20})
    before = fleet.nodes_of("a")
    slow(fleet)

    fleet.run_until(lambda: "a" in fleet.deleted)
    fleet.kubelets.start_seconds = (1, 1)
    fleet.settle()

    assert (fleet.nodes_of("a"), fleet.racks_of("big")) == (before, ["r1"])
    assert fleet.lowest == {"a": 1, "b": 1}


@pytest.mark.long
@pytest.mark.parametrize("parts", [("shard",), ("placement",), ("shard", "placement")], ids="+".join)
def test_a_crash_before_any_write_costs_no_service_and_no_second_move(parts):
    for writes in range(100):
        fleet = fragmented()
        fleet.controller.crashes.append((writes, parts))

        fleet.serve("big", pods=2)
        fleet.settle()

        assert (fleet.ready()["big"], fleet.lowest, len(fleet.deleted)) == (1, {"a": 1, "b": 1}, 1), writes
        if fleet.controller.crashes:
            break
    assert 15 < writes < 99


def test_a_group_that_cannot_grow_where_it_is_moves_only_if_it_is_movable():
    for spec, rack in (({}, "r0"), (MOVABLE, "r1")):
        fleet = Fleet(r0=1, r1=2)
        fleet.serve_in("r0", "a", spec=spec)

        fleet.serve("a", pods=2, spec=spec)
        fleet.settle(longer=30)

        assert fleet.racks_of("a") == [rack]


def frozen_in_mid_move():
    fleet = Fleet(r0=2, r1=2, r2=2, r3=1)
    fleet.serve_in("r0", "a", spec=MOVABLE)
    fleet.serve_in("r1", "b")
    fleet.serve_in("r2", "batch", pods=2, priority="low")
    fleet.serve_in("r3", "c", gpus=1, spec=MOVABLE)
    fleet.start_watching()
    fleet.kubelets.start_seconds = (20, 20)
    fleet.serve("big", pods=2, **PREEMPTS)
    fleet.run_until(lambda: "a" in fleet.created)
    fleet.freeze("a")
    return fleet


def test_a_freeze_in_mid_move_does_not_keep_an_urgent_group_waiting():
    fleet = frozen_in_mid_move()

    fleet.run(120)

    assert fleet.ready()["big"] == 1


def test_a_freeze_in_mid_move_does_not_stop_the_drains_of_other_services():
    fleet = frozen_in_mid_move()
    fleet.edit("big", replicas=0)
    fleet.add(r4=1)

    fleet.cordon("r3n0")
    fleet.run(120)

    assert fleet.nodes_of("c") != ["r3n0"]


def test_a_successor_that_does_not_start_keeps_an_urgent_group_waiting_only_until_its_deadline():
    fleet = Fleet(r0=2, r1=2, r2=2)
    fleet.serve_in("r0", "a", spec=MOVABLE | {"progressDeadlineSeconds": 60})
    fleet.serve_in("r1", "b")
    fleet.serve_in("r2", "batch", pods=2, priority="low")
    fleet.start_watching()
    fleet.kubelets.start_seconds = (10**6, 10**6)
    fleet.serve("big", pods=2, **PREEMPTS)
    fleet.run_until(lambda: "a" in fleet.created)
    fleet.run(5)
    fleet.kubelets.start_seconds = (1, 1)
    fleet.run(100)
    assert fleet.ready()["big"] == 1


def test_a_defragmenting_move_is_called_off_when_movable_is_turned_off():
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r0", "a", spec=MOVABLE)
    fleet.serve_in("r1", "b")
    fleet.start_watching()
    fleet.kubelets.start_seconds = (60, 60)
    fleet.serve("big", pods=2)
    fleet.run_until(lambda: "a" in fleet.created)
    fleet.edit("a", movable=False)
    fleet.run(100)
    assert fleet.nodes_of("a") == ["r0n0"]


def test_a_move_annotation_that_names_another_group_deletes_nothing():
    fleet = Fleet(r0=2)
    fleet.serve("a", groups=2, spec=MOVABLE)
    fleet.start_watching()
    x, y = fleet.rolesets("a")
    fleet.annotate(
        x,
        {
            keys.SUCCEEDS: facts.name_of(y),
            keys.MOVE: json.dumps({"roleset": "zzz", "reason": "Defragment"}),
        },
    )
    fleet.run(60)
    assert fleet.lowest["a"] == 2


def test_a_scale_in_does_not_undo_a_move():
    fleet = Fleet(r0=2, r1=2, r2=1)
    fleet.serve_in("r2", "a", spec=MOVABLE)
    fleet.serve_in("r0", "a", groups=2, spec=MOVABLE)
    fleet.serve_in("r1", "b")
    fleet.start_watching()
    slow(fleet).run(3)

    fleet.edit("a", replicas=1)
    fleet.settle()

    assert (fleet.nodes_of("a"), fleet.lowest["a"], fleet.ready()["big"]) == (["r1n1"], 1, 1)


@pytest.mark.parametrize(("small", "moved"), [(2, ["small"] * 2), (3, ["single"])])
def test_the_fewest_gpus_move_unless_one_service_would_have_to_move_thrice(small, moved):
    fleet = Fleet(r0=2, r1=2, r2=1)
    fleet.serve_in("r0", "small", gpus=1, groups=small, spec=MOVABLE)
    fleet.serve_in("r1", "single", gpus=4, spec=MOVABLE)
    fleet.start_watching()

    fleet.serve("big", pods=2)
    fleet.settle()

    assert (fleet.deleted, fleet.ready()["big"]) == (moved, 1)


def after_a_move_was_called_off():
    fleet = slow(fragmented())
    fleet.edit("big", replicas=0)
    fleet.run_until(lambda: "a" in fleet.deleted)
    fleet.start_watching()
    return fleet


def test_after_a_move_in_vain_an_oversubscribed_fleet_moves_nothing_for_an_hour():
    fleet = after_a_move_was_called_off()

    fleet.edit("big", replicas=2)
    fleet.run(600)
    assert (fleet.deleted, fleet.ready()["big"]) == ([], 0)

    fleet.run_until(lambda: fleet.ready()["big"] == 1, most=3300)


@pytest.mark.parametrize("rival", [None, "lower", "too large", "beyond its quota", "on another pool"])
def test_after_a_move_in_vain_a_group_that_could_have_all_that_is_free_still_gets_moves(rival):
    fleet = after_a_move_was_called_off()
    fleet.edit("big", replicas=1)
    if rival == "lower":
        fleet.serve("rival", pods=2, priority="low")
    elif rival == "too large":
        fleet.serve("rival", pods=3)
    elif rival == "beyond its quota":
        fleet.set_quota("capped", 0)
        fleet.serve("rival", pods=2, namespace="capped")
    elif rival:
        fleet.serve("rival", roles=[engines(replicas=2, nodeSelector={RACK: "elsewhere"})])

    fleet.run_until(lambda: fleet.ready()["big"] == 1)


def test_a_group_that_could_preempt_gets_moves_also_after_one_in_vain():
    fleet = after_a_move_was_called_off()

    fleet.serve("urgent", pods=2, **PREEMPTS)
    fleet.serve("waiter", pods=2, priority="urgent")
    fleet.run_until(lambda: fleet.ready()["urgent"] == 1)

    assert fleet.lowest == {"a": 1, "b": 1}


def test_a_starving_group_keeps_no_router_off_a_node_without_gpus():
    fleet = Fleet(starvation_after=60, r0=2)
    fleet.apply(node("cpu", {"pool": "cpu"}, 0, tainted=False))
    router, exempt = engines("router", gpus=0, nodeSelector={"pool": "cpu"}), {"router": {"colocate": False}}
    fleet.serve("small")
    fleet.settle()
    fleet.serve("big", roles=[engines(replicas=2), router], roleOptions=exempt)
    fleet.run_until(lambda: fleet.says("big", "Nominated").startswith("Starving"))

    fleet.serve("gateway", roles=[router], roleOptions=exempt)

    fleet.run_until(lambda: fleet.ready()["gateway"], most=30)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(151, id="two stranded siblings are nominated one rack"),
        pytest.param(216, id="after a restart a successor must land in the nominated rack"),
        pytest.param(242, id="delegated pods are created between two moves"),
    ],
)
def test_room_that_was_begun_is_finished_in_a_history_where(seed):
    assert run_trial(seed, 40, room=True).failure == ""
