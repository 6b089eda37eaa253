"""`stormray simulate` against a dump, on histories whose outcome can be worked out by hand."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from tests.support.dumps import as_yaml, fleet, group, listing, pod
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service
from tests.support.shipped import MANIFESTS

EXAMPLE = MANIFESTS / "examples/fleet-day"
HOUR = 3600
TWO_RACKS = fleet(zones=1)
NODES = [each["metadata"]["name"] for each in TWO_RACKS]
URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 100,
}
PLACEMENTS = pytest.mark.parametrize("placement", ["Hold", "Delegate"])


def racked(name, pods, gpus=8, replicas=0, placement="Hold", **fields):
    roles = role(replicas=pods, gpus=gpus)
    return service(
        roles, name=name, replicas=replicas, topologyPolicy=BY_RACK, whenUnplaceable=placement, **fields
    )


def urgent(placement):
    roles = role(replicas=2, template=pod_template(gpus=8, priorityClassName="urgent"))
    policies = {"whenUnplaceable": placement, "preemptionPolicy": "PreemptLowerPriority"}
    return service(roles, name="large", replicas=0, topologyPolicy=BY_RACK, **policies)


def one_in_each_rack():
    return [*TWO_RACKS, *group("a", NODES[:1], service="small"), *group("b", NODES[2:3], service="small")]


def run(desk, services, cluster, rows, *flags):
    Path("app.yaml").write_text(as_yaml(*services))
    Path("cluster.yaml").write_text(as_yaml(listing(cluster)))
    Path("demand.csv").write_text(
        "seconds,service,replicas\n" + "".join(f"{t},{s},{n}\n" for t, s, n in rows)
    )
    return desk.run(
        "simulate", "-f", "app.yaml", "--cluster", "cluster.yaml", "--demand", "demand.csv", *flags
    )


def outcome_of(desk, services, cluster, rows, *flags):
    ran = run(desk, services, cluster, rows, "-o", "json", *flags)
    assert ran.status == 0, ran.stderr
    assert "Replayed 100%" in ran.stderr
    return json.loads(ran.stdout)


def figures(outcome, *names):
    """A few seconds of the engine's own pauses are no more than a tenth of a GPU-hour."""
    return pytest.approx(tuple(outcome[name] for name in names), abs=0.1)


LARGE_ARRIVES = [(0, "large", 0), (HOUR, "large", 1)]


def test_a_large_group_waits_in_a_fragmented_fleet_until_one_step_after_the_last_row(desk):
    services = [racked("small", 1, replicas=2), racked("large", 2)]
    outcome = outcome_of(desk, services, one_in_each_rack(), LARGE_ARRIVES)
    assert figures(outcome, "avoidableGpuHours", "starts", "moves", "seconds") == (16, 0, 0, 2 * HOUR)
    assert [(each["gpus"], each["waits"], each["longestWaitSeconds"]) for each in outcome["sizes"]] == [
        (8, 0, 0),
        (16, 1, HOUR),
    ]
    assert [(each["wantedGpus"], each["allocatedGpus"]) for each in outcome["allocation"]] == [
        (16, 16),
        (32, 16),
    ]


@PLACEMENTS
@pytest.mark.parametrize("seconds", [0, 900])
def test_with_a_move_it_waits_for_as_long_as_the_successor_starts(desk, placement, seconds):
    services = [racked("small", 1, replicas=2), racked("large", 2, placement=placement)]
    flags = "--movable", "--start-seconds", str(seconds)
    outcome = outcome_of(desk, services, one_in_each_rack(), LARGE_ARRIVES, *flags)
    assert figures(outcome, "avoidableGpuHours", "starts", "moves") == (16 * seconds / HOUR, 1, 1)
    assert {each["name"]: each["moves"] for each in outcome["services"]} == {"small": 1, "large": 0}


@pytest.mark.parametrize(
    ("field", "flags", "moves"),
    [(True, (), 1), (False, ("--movable",), 0), (True, ("--max-moves", "0"), 0)],
)
def test_a_services_own_field_and_the_limit_on_moves_count(desk, field, flags, moves):
    small = racked("small", 1, replicas=2)
    small["spec"]["movable"] = field
    outcome = outcome_of(desk, [small, racked("large", 2)], one_in_each_rack(), LARGE_ARRIVES, *flags)
    assert (outcome["moves"], outcome["starts"]) == (moves, moves)


def test_of_two_racks_that_cost_as_much_the_one_is_cleared_whose_groups_can_move_at_once(desk):
    services = [racked("small", 1, 2, replicas=3), racked("other", 1, 2, replicas=1), racked("large", 2)]
    cluster = list(TWO_RACKS)
    for node, name in zip(NODES, ("small", "small", "small", "other"), strict=True):
        cluster += group(f"on-{node}", [node], 2, name)
    outcome = outcome_of(desk, services, cluster, LARGE_ARRIVES, "--movable", "--max-moves", "2")
    assert figures(outcome, "moves", "avoidableGpuHours") == (2, 16 * 600 / HOUR)


@pytest.mark.parametrize(("movable", "moves"), [(True, 0), (False, 1)])
def test_moves_leave_free_gpus_to_a_larger_group_that_starves_if_moves_could_serve_it(desk, movable, moves):
    # The blocker has nowhere to land, and moving `tiny` beside `small` would place `medium`.
    services = [racked("blocker", 1, 6, 1), racked("tiny", 1, 3, 1), racked("small", 1, 5, 1)]
    for each, field in zip(services, (movable, True, False), strict=True):
        each["spec"]["movable"] = field
    services += [racked("large", 2, replicas=1), racked("medium", 1)]
    cluster = [*TWO_RACKS, *group("a", NODES[:1], 6, "blocker")]
    cluster += [*group("b", NODES[2:3], 5, "small"), *group("c", NODES[3:], 3, "tiny")]
    outcome = outcome_of(desk, services, cluster, [(0, "medium", 0), (900, "medium", 1)])
    assert outcome["moves"] == moves


def test_nothing_is_avoidable_while_demand_exceeds_what_other_owners_leave(desk):
    cluster = [*TWO_RACKS, pod("theirs", NODES[0], 1), pod("done", NODES[2], phase="Succeeded")]
    outcome = outcome_of(desk, [racked("large", 2)], cluster, [(0, "large", 2), (HOUR, "large", 1)])
    assert figures(outcome, "fleetGpus", "waitingGpuHours", "avoidableGpuHours", "starts") == (31, 16, 0, 1)


def test_a_cordoned_node_is_no_part_of_the_fleet_and_its_movable_group_leaves(desk):
    cluster = [TWO_RACKS[0] | {"spec": {"unschedulable": True}}, *TWO_RACKS[1:]]
    cluster += group("a", NODES[:1], service="small")
    outcome = outcome_of(desk, [racked("small", 1)], cluster, [(0, "small", 1)], "--movable")
    assert figures(outcome, "fleetGpus", "moves", "starts", "waitingGpuHours") == (24, 1, 0, 0)


@PLACEMENTS
def test_groups_of_a_lower_priority_are_preempted_and_then_wait(desk, placement):
    services = [racked("small", 1, replicas=4, placement=placement), urgent(placement)]
    outcome = outcome_of(desk, services, [*TWO_RACKS, URGENT], LARGE_ARRIVES)
    large, small = outcome["services"]
    assert figures(small, "preemptions", "starts", "waitingGpuHours") == (2, 4, 16)
    assert figures(large, "starts", "waitingGpuHours") == (1, 0)


def test_other_owners_pods_are_preempted_by_pinning(desk):
    cluster = [*TWO_RACKS, URGENT, pod("one", NODES[0]), pod("two", NODES[2]), pod("three", NODES[3])]
    outcome = outcome_of(desk, [urgent("Hold")], cluster, LARGE_ARRIVES)
    assert figures(outcome, "preemptedPods", "preemptions", "starts", "waitingGpuHours") == (1, 0, 1, 0)
    assert [each["fleetGpus"] for each in outcome["allocation"]] == [8, 16]


def test_an_unplanned_services_pod_that_is_preempted_is_made_again(desk):
    services = [service(role(gpus=8), name="plain", replicas=4), urgent("Hold")]
    outcome = outcome_of(desk, services, [*TWO_RACKS, URGENT], [*LARGE_ARRIVES, (2 * HOUR, "large", 0)])
    assert figures(outcome, "preemptedPods", "starts", "waitingGpuHours") == (2, 5, 16)
    assert outcome["allocation"][-1]["allocatedGpus"] == 32


@pytest.mark.parametrize(("placement", "avoidable"), [("delegate", 16), ("hold", 0)])
def test_kube_scheduler_spreads_an_unplanned_service_that_placement_would_pack(desk, placement, avoidable):
    services = [service(role(gpus=1), name="plain", replicas=4), racked("large", 2)]
    outcome = outcome_of(desk, services, TWO_RACKS, LARGE_ARRIVES, "--when-unplaceable", placement)
    assert figures(outcome, "avoidableGpuHours") == (avoidable,)
    assert any("kube-scheduler" in each for each in outcome["notes"]) == bool(avoidable)


def test_a_delegated_group_holds_gpus_and_has_no_place_until_it_is_whole(desk):
    services = [racked("small", 1), racked("large", 2, placement="Delegate")]
    rows = [(0, "small", 2), (0, "large", 1), (HOUR, "small", 0)]
    outcome = outcome_of(desk, services, one_in_each_rack(), rows)
    assert figures(outcome, "avoidableGpuHours", "starts") == (16, 1)
    assert [round(each["allocatedGpus"]) for each in outcome["allocation"]] == [24, 16]


@pytest.mark.parametrize(("after", "waited"), [("600", HOUR), ("100000", 5 * HOUR)])
def test_a_starving_group_gets_what_small_groups_would_take_in_turn(desk, after, waited):
    services = [racked("small", 1), racked("other", 1), racked("large", 2, replicas=1)]
    cluster = [*fleet(zones=1, racks=1), *group("a", NODES[:1], service="small")]
    # Each hour one small group comes, and a second later the other goes.
    rows = [(0, "small", 1)]
    for hour in range(1, 5):
        coming, going = ("other", "small") if hour % 2 else ("small", "other")
        rows += [(hour * HOUR - 1, coming, 1), (hour * HOUR, going, 0)]
    outcome = outcome_of(desk, services, cluster, rows, "--starvation-after", after)
    assert outcome["services"][0]["longestWaitSeconds"] == pytest.approx(
        min(waited, outcome["seconds"]), abs=5
    )


def test_podsets_with_a_nested_domain_are_placed_whole(desk):
    nested = {"decode": {"topologyPolicy": {"key": "kubernetes.io/hostname", "mode": "Required"}}}
    roles = role(replicas=2, size=2, gpus=3), role("router")
    wide = service(*roles, replicas=0, topologyPolicy=BY_RACK, whenUnplaceable="Hold", roleOptions=nested)
    outcome = outcome_of(desk, [wide], TWO_RACKS, [(0, "chat", 3), (HOUR, "chat", 2)])
    assert figures(outcome, "starts", "waitingGpuHours", "avoidableGpuHours") == (2, 12, 0)


def test_services_of_one_name_are_told_apart_by_namespace_and_quotas_hold(desk):
    services = [racked("chat", 1) for _ in "ab"]
    for each, namespace in zip(services, "ab", strict=True):
        each["metadata"]["namespace"] = namespace
    hard = {"requests.nvidia.com/gpu": "8"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus", "namespace": "b"}}
    quota |= {"spec": {"hard": hard}, "status": {"hard": hard, "used": hard}}
    outcome = outcome_of(desk, services, [*TWO_RACKS, quota], [(0, "a/chat", 2), (0, "b/chat", 2)])
    assert [(each["namespace"], each["starts"]) for each in outcome["services"]] == [("a", 2), ("b", 1)]
    refused = run(desk, services, TWO_RACKS, [(0, "chat", 1)])
    assert "demand.csv:2: service chat is in several namespaces; write it as a/chat" in refused.stderr


def test_running_groups_of_another_template_start_afresh_and_a_roleset_is_noted(desk):
    cluster = [*TWO_RACKS, *group("old", NODES[:1], gpus=4, service="small")]
    outcome = outcome_of(desk, [racked("small", 1), roleset()], cluster, [(1_700_000_000, "small", 4)])
    assert figures(outcome, "starts", "waitingGpuHours", "seconds") == (4, 0, HOUR)
    assert ["left out 1 running pod" in outcome["notes"][0], "RoleSet solo" in outcome["notes"][1]] == [
        True
    ] * 2


def test_the_page_loads_nothing_and_escapes_notes(desk):
    odd = {"apiVersion": "v1", "kind": "<script>", "metadata": {"name": "x"}}
    services = [racked("small", 1, replicas=2), racked("large", 2), odd]
    ran = run(desk, services, one_in_each_rack(), LARGE_ARRIVES, "--movable", "--html", "page.html")
    page = Path("page.html").read_text()
    assert "Avoidable GPU-hours:   3 " in ran.stdout
    assert page.count("<svg") == 3
    assert "&lt;script&gt;" in page
    assert not [each for each in ("<script", "http:", "https:", "src=", "href=") if each in page]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--start-seconds", "-1"), 2, "-1 is not a number of 0 or more"),
        (("--start-seconds", "nan"), 2, "nan is not a number of 0 or more"),
        (("--html", "absent/page.html"), 1, "cannot write absent/page.html"),
        (("--demand", "absent.csv"), 1, "cannot read absent.csv"),
        (("--demand", "-", "-f", "-"), 2, "only one file can be standard input"),
    ],
)
def test_a_wrong_flag_is_refused_before_the_replay(desk, flags, status, message):
    ran = run(desk, [racked("large", 2)], TWO_RACKS, LARGE_ARRIVES, *flags)
    assert (ran.status, ran.stdout, ran.stderr.count("\n")) == (status, "", 1)
    assert message in ran.stderr


def test_the_example_is_what_its_generator_writes(tmp_path):
    runpy.run_path(str(EXAMPLE / "generate.py"))["write"](tmp_path)
    for name in ("cluster.json", "services.yaml", "demand.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLE / name).read_text()


def example(demand=EXAMPLE / "demand.csv"):
    files = "-f", EXAMPLE / "services.yaml", "--cluster", EXAMPLE / "cluster.json", "--demand", demand
    return ["simulate", *map(str, files), "-o", "json"]


def test_the_example_waits_less_with_moves_whatever_the_hash_seed(desk):
    still, moving = desk.run(*example()).stdout, desk.run(*example(), "--movable").stdout
    assert json.loads(moving)["waitingGpuHours"] < json.loads(still)["waitingGpuHours"]
    again = [sys.executable, "-m", "stormray", *example(), "--movable"]
    seeded = os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.run(again, env=seeded, capture_output=True, text=True, check=True).stdout == moving


@pytest.mark.long
def test_moves_leave_less_avoidable_waiting_over_many_days_like_the_example(desk):
    """A few episodes decide a day on so few nodes, and about one day in three is no better with moves."""
    demand, still, moving = runpy.run_path(str(EXAMPLE / "generate.py"))["demand"], 0, 0
    for seed in range(1, 25):
        Path("day.csv").write_text("\n".join(demand(Random(seed))))
        still += json.loads(desk.run(*example("day.csv")).stdout)["avoidableGpuHours"]
        moving += json.loads(desk.run(*example("day.csv"), "--movable").stdout)["avoidableGpuHours"]
    assert moving < still
