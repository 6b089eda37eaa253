"""Leaving nodes that are cordoned, or that a user names, successor first."""

import pytest

from reconciler.api import keys
from reconciler.api.disruption import encoded
from reconciler.api.pods.scheduling_rules import NodeTerm, equalities
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.workload import RACK
from tests.simulate.room.fleet import MODES, MOVABLE, Fleet

UNPLANNED = {"topologyPolicy": None, "whenUnplaceable": "Delegate"}


def running(spec=MOVABLE, **options):
    fleet = Fleet(r0=2)
    fleet.serve("a", groups=2, spec=spec, **options)
    fleet.start_watching()
    return fleet


@pytest.mark.parametrize("options", [{}, {"whenUnplaceable": "Delegate"}, UNPLANNED], ids=str)
def test_the_groups_of_a_cordoned_rack_leave_one_by_one(options):
    fleet = running(MOVABLE | {"disruptionTolerance": {"maxUnavailable": 0}}, **options)
    fleet.add(r1=2)

    fleet.cordon("r0n0", "r0n1")
    fleet.settle()

    assert (fleet.nodes_of("a"), fleet.lowest) == (["r1n0", "r1n1"], {"a": 2})


def test_a_group_that_is_not_movable_stays():
    fleet = running({})
    fleet.add(r1=2)

    fleet.cordon("r0n0")
    fleet.settle()

    assert (fleet.created, fleet.says("a", "Moving")) == ([], "")


@MODES
def test_a_group_with_nowhere_to_go_says_so_and_leaves_once_it_can(mode):
    fleet = running(whenUnplaceable=mode)

    fleet.cordon("r0n0")
    fleet.settle()
    assert fleet.created == []
    assert "because node r0n0 is being drained, but a successor needs 8" in fleet.says("a", "Moving")

    fleet.add(r1=1)
    fleet.settle()
    assert (fleet.nodes_of("a"), fleet.says("a", "Moving")) == (["r0n1", "r1n0"], "")


def test_an_uncordon_calls_the_move_off():
    fleet = running()
    fleet.add(r1=1)
    fleet.kubelets.start_seconds = (40, 40)
    fleet.cordon("r0n0")
    fleet.run_until(lambda: fleet.created)

    fleet.set_taints("r0n0", [])
    fleet.settle()

    assert (fleet.nodes_of("a"), len(fleet.rolesets("a"))) == (["r0n0", "r0n1"], 2)


def test_a_group_that_is_evicted_meanwhile_gets_no_second_successor():
    fleet = running()
    fleet.add(r1=2)
    fleet.kubelets.start_seconds = (60, 60)
    fleet.cordon("r0n0")
    fleet.run_until(lambda: fleet.created)

    fleet.api.delete(next(pod for pod in fleet.api.list("Pod") if facts.node_of(pod) == "r0n0"))
    fleet.settle()

    assert (fleet.ready(), fleet.created, len(fleet.rolesets("a"))) == ({"a": 2}, ["a"], 2)


@pytest.mark.parametrize(
    ("value", "node"), [("true", "r0n1"), (encoded(NodeTerm(equalities({RACK: "r0"}))), "r1n0")]
)
def test_a_requested_move_keeps_off_the_nodes_that_it_names_or_else_off_its_own(value, node):
    fleet = Fleet(r0=2)
    fleet.serve("a", gpus=2)
    fleet.start_watching()
    fleet.add(r1=3)

    fleet.annotate(fleet.rolesets("a")[0], {keys.MOVE_REQUESTED: value})
    fleet.settle()

    assert (fleet.nodes_of("a"), fleet.lowest, fleet.created) == ([node], {"a": 1}, ["a"])


def test_a_request_is_withdrawn_when_its_move_is_given_up():
    fleet = running({"progressDeadlineSeconds": 20})
    fleet.add(r1=1)
    fleet.kubelets.start_seconds = (60, 60)

    fleet.annotate(fleet.rolesets("a")[0], {keys.MOVE_REQUESTED: "true"})
    fleet.settle(longer=120)

    assert (fleet.created, fleet.nodes_of("a")) == (["a"], ["r0n0", "r0n1"])
    assert not any(facts.annotation(each, keys.MOVE_REQUESTED) for each in fleet.rolesets("a"))


def test_a_service_that_says_it_is_not_movable_refuses_a_request():
    fleet = running({"movable": False})
    fleet.add(r1=1)

    fleet.annotate(fleet.rolesets("a")[0], {keys.MOVE_REQUESTED: "true"})
    fleet.settle()

    assert fleet.created == []
    assert "sets movable to false" in fleet.says("a", "Moving")
