"""Preempting whole groups, in one domain, for a group that then runs."""

import pytest

from reconciler.api import keys
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.workload import RACK, node
from tests.simulate.room.fleet import MODES, MOVABLE, PREEMPTS, Fleet, engines
from tests.support.manifests import role, roleset


def full(priority="low", **options):
    fleet = Fleet(r0=2)
    fleet.serve("old", pods=2, priority=priority, **options)
    fleet.start_watching()
    return fleet


def urgent(fleet, pods=2, **options):
    fleet.serve("big", pods=pods, **PREEMPTS | options)
    fleet.settle()


@MODES
def test_it_takes_the_rack_that_it_can_have_whole_and_the_other_loses_nothing(mode):
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r0", "fixed", priority="urgent", whenUnplaceable=mode)
    fleet.serve_in("r0", "cheap", priority="low", whenUnplaceable=mode)
    fleet.serve("old", pods=2, priority="middle", whenUnplaceable=mode)
    fleet.start_watching()

    urgent(fleet, whenUnplaceable=mode)

    assert (fleet.racks_of("big"), fleet.deleted) == (["r1"], ["old"])
    assert fleet.lowest == {"fixed": 1, "cheap": 1, "old": 0}
    assert len(fleet.rolesets("old")) == 1


@pytest.mark.parametrize(
    ("victim", "options", "preempted"),
    [
        ("low", {"whenUnplaceable": "Delegate"}, True),
        ("low", {"whenUnplaceable": "Hold"}, False),
        ("low", {"whenUnplaceable": "Delegate", "preemptionPolicy": "Never"}, False),
        ("low", PREEMPTS | {"priority": "polite"}, False),
        ("urgent", PREEMPTS, False),
    ],
)
def test_the_policy_the_class_and_a_strictly_lower_priority_must_all_allow_it(victim, options, preempted):
    fleet = full(victim)
    fleet.apply(
        {"kind": "PriorityClass", "metadata": {"name": "polite"}, "value": 99, "preemptionPolicy": "Never"}
    )

    fleet.serve("big", pods=2, **{"priority": "urgent"} | options)
    fleet.settle()

    assert (fleet.ready()["big"], fleet.lowest["old"]) == (preempted, not preempted)


@MODES
def test_a_frozen_group_is_not_preempted_until_it_is_unfrozen(mode):
    fleet = full()
    fleet.freeze("old")
    fleet.run(2)

    urgent(fleet, whenUnplaceable=mode)
    assert fleet.lowest["old"] == 1

    fleet.freeze("old", False)
    fleet.settle()
    assert fleet.ready() == {"big": 1}


def test_a_delegated_group_that_cannot_be_whole_preempts_nothing_and_still_shows_its_demand():
    fleet = full()

    urgent(fleet, pods=3, whenUnplaceable="Delegate")

    assert fleet.lowest["old"] == 1
    assert sum(facts.label(pod, keys.SERVICE_NAME) == "big" for pod in fleet.api.list("Pod")) == 3


def test_the_lowest_go_first_and_then_the_fewest_gpus():
    fleet = Fleet(r0=1, r1=1, r2=1)
    fleet.serve_in("r0", "middle", gpus=1, priority="middle")
    fleet.serve_in("r1", "many", gpus=8, priority="low")
    fleet.serve_in("r2", "few", gpus=6, priority="low")
    fleet.start_watching()

    urgent(fleet, pods=1)

    assert fleet.deleted == ["few"]


def test_a_victim_that_is_not_needed_is_spared():
    fleet = Fleet(r0=1)
    fleet.serve("old", gpus=2, groups=4, priority="low")
    fleet.start_watching()

    urgent(fleet, pods=1, gpus=4)

    assert (fleet.ready()["big"], fleet.lowest["old"]) == (1, 2)


def test_a_victim_whose_budget_allows_it_is_preferred():
    fleet = Fleet(r0=1, r1=1)
    fleet.serve_in(
        "r0", "guarded", gpus=2, priority="low", spec={"disruptionTolerance": {"maxUnavailable": 0}}
    )
    fleet.serve_in("r1", "open", priority="low")
    fleet.start_watching()

    urgent(fleet, pods=1)
    assert fleet.deleted == ["open"]

    fleet.edit("big", replicas=2)
    fleet.settle()
    assert fleet.ready() == {"big": 2}


def test_a_move_is_made_where_it_spares_a_preemption():
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r0", "victim", gpus=2, priority="low")
    fleet.serve_in("r1", "mover", spec=MOVABLE)
    fleet.start_watching()

    urgent(fleet)

    assert (fleet.racks_of("big"), fleet.lowest) == (["r1"], {"victim": 1, "mover": 1})


@MODES
def test_other_owners_pods_are_left_to_the_scheduler_in_one_rack(mode):
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r0", "fixed", priority="urgent")
    fleet.serve_in("r1", "old", priority="low")
    for name in ("r0n1", "r1n1"):
        fleet.occupy(f"on-{name}", name, 8)
    fleet.start_watching()

    urgent(fleet, whenUnplaceable=mode)

    assert fleet.racks_of("big") == ["r1"]
    assert fleet.api.find("Pod", "others", "on-r0n1")
    assert [line for line in fleet.log if "on-r1n1" in line and "kube-scheduler preempts" not in line] == []


def test_a_standalone_roleset_loses_all_its_pods_and_then_waits():
    fleet = Fleet(r0=2)
    policy = {"scope": "RoleSet", "key": RACK, "mode": "Required"}
    fleet.apply(roleset(role(replicas=2, gpus=8), topologyPolicy=policy, whenUnplaceable="Hold"), "default")
    fleet.settle()

    before = set(map(facts.name_of, fleet.api.list("Pod")))

    urgent(fleet, pods=1)
    assert fleet.ready() == {"big": 1}
    assert before.isdisjoint(map(facts.name_of, fleet.api.list("Pod")))

    fleet.edit("big", replicas=0)
    fleet.settle()
    assert fleet.ready() == {"": 1}


def test_nothing_is_preempted_for_a_group_that_a_quota_would_refuse():
    fleet = Fleet(r0=2, r1=2)
    fleet.serve("old", pods=2, groups=2, priority="low", namespace="other")
    fleet.set_quota("default", 16)
    fleet.start_watching()

    urgent(fleet, groups=2)

    assert (fleet.ready()["big"], fleet.deleted) == (1, ["old"])


def test_a_serving_group_preempts_for_a_successor_when_its_own_rack_is_too_small():
    fleet = Fleet(r0=2, r1=2)
    fleet.serve_in("r0", "big", pods=2, **PREEMPTS)
    fleet.serve("old", pods=2, priority="low")
    fleet.start_watching()

    fleet.set_taints("r0n1", [{"key": "broken", "effect": "NoExecute"}])
    fleet.settle(longer=30)

    assert (fleet.racks_of("big"), fleet.deleted) == (["r1"], ["old", "big"])


def test_the_groups_of_a_service_preempt_for_successors_in_turn():
    """It moves one at a time, so room for a second successor would stand idle, or be lost again."""
    fleet = Fleet(r0=2, r1=2)
    fleet.serve("big", pods=2, groups=2, **PREEMPTS)
    fleet.settle()
    fleet.add(r2=2, r3=2)
    fleet.serve("old", pods=2, groups=2, priority="low")
    fleet.start_watching()

    for name in ("r0n1", "r1n1"):
        fleet.set_taints(name, [{"key": "broken", "effect": "NoExecute"}])
    fleet.settle(longer=30)

    assert (fleet.racks_of("big"), fleet.deleted) == (["r2", "r3"], ["old", "big", "old", "big"])


@pytest.mark.long
@pytest.mark.parametrize("parts", [("shard",), ("placement",), ("shard", "placement")], ids="+".join)
def test_a_crash_before_any_write_costs_no_second_victim(parts):
    for writes in range(100):
        fleet = Fleet(r0=2, r1=2)
        fleet.serve("old", groups=4, priority="low", whenUnplaceable="Delegate")
        fleet.start_watching()
        fleet.controller.crashes.append((writes, parts))

        urgent(fleet, whenUnplaceable="Delegate")

        assert (fleet.ready()["big"], fleet.lowest["old"], len(fleet.deleted)) == (1, 2, 2), writes
        if fleet.controller.crashes:
            break
    assert 15 < writes < 99


@MODES
def test_a_rollout_that_raises_the_priority_keeps_to_max_unavailable(mode):
    fleet = Fleet(r0=1, r1=1)
    options = {"groups": 2, "spec": {"updateStrategy": {"maxSurge": 1, "maxUnavailable": 0}}}
    fleet.serve(
        "a", priority="middle", whenUnplaceable=mode, **options, preemptionPolicy="PreemptLowerPriority"
    )
    fleet.start_watching()

    fleet.serve(
        "a", priority="urgent", whenUnplaceable=mode, **options, preemptionPolicy="PreemptLowerPriority"
    )
    fleet.run(120)

    assert fleet.lowest["a"] == 2


@MODES
def test_a_standalone_victim_does_not_return_to_the_nodes_that_it_left(mode):
    fleet = Fleet(r0=2)
    solo = roleset(engines(replicas=2, gpus=4, priorityClassName="low"), whenUnplaceable="Hold")
    solo["metadata"]["finalizers"] = [keys.FINALIZERS["RoleSet"]]
    fleet.apply(solo, "default")
    fleet.settle()
    fleet.serve("batch", priority="low")
    fleet.settle()
    fleet.add(r1=1)
    fleet.occupy("other", "r1n0", 4)
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (5, 5)
    fleet.serve("big", pods=2, whenUnplaceable=mode, **PREEMPTS)
    fleet.run_until(lambda: fleet.deleted)
    fleet.run(1)
    fleet.slow_to_stop(r0n1=200)

    fleet.run(260)

    assert fleet.disruptions.preemptions <= 3
    assert fleet.ready()["big"] == 1


def test_a_domain_pin_does_not_let_kube_scheduler_preempt_part_of_a_group():
    fleet = Fleet(r0=2)
    fleet.serve("batch", pods=2, priority="low")
    fleet.settle()
    fleet.freeze("batch")
    fleet.apply(node("r0n2", {RACK: "r0"}, 8, tainted=False))
    fleet.occupy("x", "r0n2", 8)
    fleet.start_watching()
    fleet.serve("big", pin="Domain", **PREEMPTS)
    fleet.run(200)
    assert fleet.lowest["batch"] == 1
    assert fleet.ready()["big"] == 1


@pytest.mark.parametrize("frozen", [True, False])
def test_kube_scheduler_is_not_sent_where_it_would_take_a_part_of_a_group(frozen):
    fleet = Fleet(r0=2)
    for name in ("r0n0", "r0n1"):
        fleet.occupy(name, name, 4)
    fleet.serve("batch", pods=2, gpus=4, priority="low")
    fleet.start_watching()
    fleet.freeze("batch", frozen)

    urgent(fleet, pods=1, gpus=4)

    assert (fleet.ready()["big"], len(fleet.nodes_of("batch"))) == ((0, 2) if frozen else (1, 0))


def test_a_surge_group_does_not_preempt_for_what_its_own_rollout_frees():
    fleet = Fleet(r0=2, r1=1)
    fleet.serve_in(
        "r0",
        "a",
        groups=2,
        priority="urgent",
        whenUnplaceable="Delegate",
        spec={"updateStrategy": {"maxSurge": 1, "maxUnavailable": 1}},
    )
    fleet.serve_in("r1", "batch", priority="low")
    fleet.start_watching()
    fleet.set_image("a", "engine:2")
    fleet.run(100)
    assert "batch" not in fleet.deleted


@MODES
def test_a_nomination_outlasts_its_victims_grace_period(mode, monkeypatch):
    monkeypatch.setattr("stormray.simulate.virtual.api_server.GRACE_SECONDS", 900)
    fleet = Fleet(r0=2)
    fleet.serve("batch", groups=2, priority="low")
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (10, 10)
    fleet.serve("big", pods=2, whenUnplaceable=mode, **PREEMPTS)
    fleet.run_until(lambda: len(fleet.deleted) == 2)
    fleet.run(2)
    fleet.slow_to_stop(r0n0=700, r0n1=750)

    fleet.run(850)

    assert (fleet.ready()["big"], fleet.deleted) == (1, ["batch", "batch"])


def drained(mode, shrunk):
    """A group of a large and a small replica on a cordoned rack. It fits in the other only by preemption."""
    fleet = Fleet(r0=3, r1=1)
    for name, gpus in (("r1n1", 7 if shrunk else 8), ("r1n2", 8)):
        fleet.apply(node(name, {RACK: "r1"}, gpus, tainted=False))
    if not shrunk:
        fleet.occupy("other", "r1n1", 1)
    roles = [engines("prefill") | {"podGroupSize": 2}, engines(gpus=3)]
    for each in roles:
        each["template"]["spec"]["priorityClassName"] = "urgent"
    fleet.serve_in("r0", "prod", roles=roles, whenUnplaceable=mode, **PREEMPTS)
    fleet.serve("batch", roles=[engines(gpus=4, nodeSelector={keys.HOSTNAME: "r1n2"})])
    fleet.start_watching()
    fleet.kubelets.stop_seconds = (20, 20)
    fleet.cordon("r0n0", "r0n1", "r0n2")
    return fleet


def lose(fleet, lost):
    for pod in fleet.api.list("Pod"):
        if (facts.label(pod, keys.SERVICE_NAME), facts.label(pod, keys.ROLE_NAME)) == ("prod", lost):
            fleet.api.remove(pod)


@MODES
def test_a_small_replica_does_not_take_the_node_that_is_being_cleared_for_a_large_one(mode):
    fleet = drained(mode, shrunk=True)
    lose(fleet, "prefill")
    fleet.run_until(lambda: "batch" in fleet.deleted)

    lose(fleet, "decode")
    fleet.settle()

    assert (fleet.ready()["prod"], fleet.deleted) == (1, ["batch"])


@MODES
def test_kube_scheduler_preempts_for_the_successor_of_a_stranded_group(mode):
    fleet = drained(mode, shrunk=False)

    lose(fleet, "prefill")
    fleet.settle()

    assert (fleet.ready(), fleet.deleted) == ({"prod": 1, "batch": 1}, ["prod"])
