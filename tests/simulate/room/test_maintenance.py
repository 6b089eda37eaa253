"""Leaving nodes that are cordoned, or that a user names, successor first."""

import pytest

from reconciler.api import keys
from reconciler.api.disruption import encoded
from reconciler.api.pods.scheduling_rules import NodeTerm, equalities
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.workload import RACK, node
from tests.simulate.room.fleet import CORDON, MODES, MOVABLE, UNPLANNED, Fleet, engines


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


@pytest.mark.parametrize(
    "value",
    [
        '{"matchExpressions": [{"key": "example.com/rack", "operator": "in", "values": ["r0"]}]}',
        '{"matchExpressions": [{"key": "example.com/rack", "operator": "Gt"}]}',
        '{"matchFields": [{"key": "metadata.name", "operator": "Equals", "values": ["r0n0"]}]}',
    ],
)
def test_a_request_with_a_bad_operator_means_the_groups_own_nodes(value):
    fleet = Fleet(r0=2)
    fleet.serve("a", gpus=2)
    fleet.start_watching()

    fleet.annotate(fleet.rolesets("a")[0], {keys.MOVE_REQUESTED: value})
    fleet.settle()

    assert fleet.nodes_of("a") == ["r0n1"]


@pytest.mark.parametrize("options", [UNPLANNED, {"pin": "None"}, {"pin": "Domain"}, {}], ids=str)
def test_a_group_that_tolerates_a_cordon_does_not_move_for_ever(options):
    fleet = Fleet(r0=1)
    fleet.serve(
        "a",
        spec=MOVABLE,
        roles=[engines(gpus=2, tolerations=[CORDON[0] | {"operator": "Exists"}])],
        **options,
    )
    fleet.start_watching()
    fleet.apply(node("r0n1", {RACK: "r0"}, 8, tainted=False))
    fleet.occupy("other", "r0n1", 6 if options.get("pin") == "Domain" or not options else 8)

    fleet.cordon("r0n0")
    fleet.run(200)

    assert len(fleet.created) <= 1


def test_a_requested_move_with_a_domain_pin_leaves_its_node():
    fleet = Fleet(r0=1)
    fleet.serve("a", gpus=2, pin="Domain")
    fleet.start_watching()
    fleet.apply(node("r0n1", {RACK: "r0"}, 8, tainted=False))
    fleet.occupy("other", "r0n1", 3)

    fleet.annotate(fleet.rolesets("a")[0], {keys.MOVE_REQUESTED: "true"})
    fleet.settle()

    assert fleet.nodes_of("a") == ["r0n1"]


def test_an_unplanned_successor_without_capacity_does_not_stop_other_drains():
    fleet = Fleet(r0=1, r1=1)
    fleet.serve_in("r0", "a", spec=MOVABLE, **UNPLANNED)
    fleet.serve_in("r1", "b", gpus=2, spec=MOVABLE)
    fleet.add(r2=1)
    fleet.occupy("other", "r2n0", 4)
    fleet.start_watching()

    fleet.cordon("r0n0", "r1n0")
    fleet.run(600)

    assert fleet.nodes_of("b") == ["r2n0"]


def test_a_request_in_the_template_does_not_move_groups_for_ever():
    fleet = Fleet(r0=2)
    fleet.serve("a")
    template = fleet.service("a")["spec"]["template"]
    metadata = template["metadata"] | {"annotations": {keys.MOVE_REQUESTED: "true"}}

    fleet.edit("a", template=template | {"metadata": metadata})
    fleet.run(120)

    assert len(fleet.created) <= 2


def test_an_order_that_cannot_be_carried_out_does_not_stop_other_drains():
    fleet = Fleet(r0=2, r1=1)
    fleet.serve_in("r0", "a", groups=2, spec=MOVABLE, roles=[engines(terminationGracePeriodSeconds=900)])
    fleet.serve_in("r1", "b", spec=MOVABLE)
    fleet.add(r2=3)
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (800, 800)

    fleet.cordon("r0n0", "r0n1", "r1n0")
    fleet.run(300)

    assert fleet.racks_of("b") == ["r2"]


def test_a_drain_goes_on_while_a_starving_group_waits():
    fleet = Fleet(starvation_after=60, r0=2, r1=1)
    fleet.serve_in("r0", "fixed")
    fleet.serve_in("r1", "a", spec=MOVABLE)
    fleet.serve("big", pods=2)
    fleet.run(70)
    fleet.cordon("r1n0")
    fleet.run(60)
    assert fleet.nodes_of("a") != ["r1n0"]
