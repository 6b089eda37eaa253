"""`stormray plan` against a dump."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from reconciler.api.keys import ZONE
from stormray.sandbox import GPU, RACK
from tests.support.dumps import as_yaml, fleet, group, listing, pod
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service


def racks(count: int, name: str = "chat", image: str = "engine:1", **fields) -> dict:
    """A service whose groups fill a rack each."""
    return service(
        role(replicas=2, gpus=8, image=image), name=name, replicas=count, topologyPolicy=BY_RACK, **fields
    )


def pods_by_node(outcome: dict, new: bool = True) -> dict[str, int]:
    return {each["node"]: each["pods"] for each in outcome["seats"] if each["new"] == new}


def verdicts(groups: list[dict]) -> list[tuple[str, bool]]:
    return [(each["placed"], each["fits"]) for each in groups]


def test_groups_go_to_the_racks_that_have_capacity(desk):
    cluster = [*fleet(), pod("busy", "z1-r1-n1", 1), pod("done", "z1-r2-n1", phase="Succeeded")]
    groups = desk.groups(racks(3), cluster)
    assert verdicts(groups) == [("Planned", True)] * 3
    assert sorted(each["domains"][RACK] for each in groups) == [["r2"], ["r3"], ["r4"]]
    assert {"z1-r2-n1": 1, "z1-r2-n2": 1} in map(pods_by_node, groups)
    assert {(each["pods"], each["gpus"]) for each in groups} == {(2, 16)}


@pytest.mark.parametrize(("flags", "placed"), [((), "Delegated"), (("--when-unplaceable", "hold"), "Held")])
def test_a_group_without_capacity_says_what_it_lacks(desk, flags, placed):
    groups = desk.groups(racks(4), [*fleet(), pod("busy", "z1-r1-n1", 1)], *flags)
    assert verdicts(groups) == [("Planned", True)] * 3 + [(placed, False)]
    assert f"needs 16 {GPU} in one rack; the best, r1, has 15 free" in groups[3]["message"]
    assert groups[3]["nearest"][0]["domain"] == "r1"
    assert "15" in groups[3]["nearest"][0]["obstacle"]


def test_the_text_says_once_what_many_groups_lack(desk):
    outcome = desk.plan([racks(40)], fleet())
    assert outcome.status == 1
    assert outcome.stdout.startswith("stormservice/chat in default: 4 of 40 groups fit\n")
    assert "decode: z1-r1-n1, z1-r1-n2" in outcome.stdout
    assert outcome.stdout.count("Delegated") == 1
    assert "and 27 more" in outcome.stdout


def test_a_split_group_fits(desk):
    wide = service(role(replicas=3, gpus=8), topologyPolicy=BY_RACK | {"mode": "Preferred"})
    assert verdicts(desk.groups(wide, fleet())) == [("Split", True)]


@pytest.mark.parametrize(("fields", "flags"), [({}, ()), ({"topologyPolicy": BY_RACK}, ("--pin", "none"))])
def test_groups_left_to_the_scheduler_are_checked_too(desk, fields, flags):
    groups = desk.groups(service(role(replicas=2, gpus=8), replicas=5, **fields), fleet(), *flags)
    assert verdicts(groups) == [("Unplanned", True)] * 4 + [("Delegated", False)]


def test_services_compete_for_the_same_capacity(desk):
    answers = desk.answers([racks(3), racks(2, "code")], fleet())
    assert sum(each["fits"] for answer in answers for each in answer["groups"]) == 4


def test_spread_is_planned(desk):
    spread = service(role(gpus=1), replicas=3, spreadPolicy=[{"key": ZONE, "mode": "Required"}])
    groups = desk.groups(spread, fleet(zones=3))
    assert sorted(each["domains"][ZONE] for each in groups) == [["z1"], ["z2"], ["z3"]]


def test_pinned_pods_of_other_services_hold_nothing_up(desk):
    cluster = fleet() + group("code-a", ["z1-r1-n1"], service="code")
    assert verdicts(desk.groups(racks(3), cluster, "--when-unplaceable", "hold")) == [("Planned", True)] * 3


RUNNING = [
    *fleet(zones=1, racks=3),
    *group("chat-a", ["z1-r1-n1", "z1-r1-n2"]),
    *group("chat-b", ["z1-r3-n1", "z1-r3-n2"]),
]


def test_a_running_service_stays_and_only_its_growth_is_placed(desk):
    first, second, third = desk.groups(racks(3), RUNNING)
    assert (first["name"], pods_by_node(first), pods_by_node(first, new=False)) == (
        "chat-a",
        {},
        {"z1-r1-n1": 1, "z1-r1-n2": 1},
    )
    assert (second["domains"][RACK], third["domains"][RACK]) == (["r3"], ["r2"])
    assert [each["fits"] for each in desk.groups(racks(4), RUNNING)] == [True, True, True, False]


def test_a_role_grows_only_inside_its_groups_rack(desk):
    grown = service(role(replicas=3, gpus=8), replicas=2, topologyPolicy=BY_RACK)
    first, _ = desk.groups(grown, RUNNING)
    assert not first["fits"]
    assert "in rack r1" in first["message"]


@pytest.mark.parametrize(
    "change", [racks(3, image="engine:2"), racks(3, "chat", "engine:2", strategy={"type": "InPlaceUpdate"})]
)
def test_a_new_template_may_use_the_capacity_of_the_old_one(desk, change):
    (answer,) = desk.answers([change], RUNNING)
    assert answer["fits"]
    assert "4 outdated or surplus pods" in answer["notes"][0]


def test_a_scale_in_frees_capacity_for_another_service(desk):
    assert all(answer["fits"] for answer in desk.answers([racks(1), racks(2, "code")], RUNNING))


def test_a_namesake_in_another_namespace_is_another_service(desk):
    assert [each["fits"] for each in desk.groups(racks(2), RUNNING, "-n", "staging")] == [True, False]


def test_a_running_roleset_is_not_counted_twice(desk):
    solo = roleset(role(replicas=2, gpus=8), topologyPolicy=BY_RACK)
    (found,) = desk.groups(
        solo, fleet(zones=1, racks=1) + group("solo", ["z1-r1-n1", "z1-r1-n2"], service="")
    )
    assert (found["fits"], pods_by_node(found)) == (True, {})


def test_the_dumps_volumes_and_classes_count(desk):
    def item(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}

    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["z2"]}]}
    cluster = [
        *fleet(racks=1, nodes=1),
        item("v1", "PersistentVolumeClaim", "weights", spec={"volumeName": "v"}, status={"phase": "Bound"}),
        item(
            "v1", "PersistentVolume", "v", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        ),
        item("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10),
        item("node.k8s.io/v1", "RuntimeClass", "huge", overhead={"podFixed": {"cpu": "500"}}),
    ]
    disk = [{"name": "w", "persistentVolumeClaim": {"claimName": "weights"}}]
    templates = {
        "large": pod_template(gpus=8, volumes=disk),
        "urgent": pod_template(gpus=1, volumes=disk, priorityClassName="urgent"),
        "wrapped": pod_template(runtimeClassName="huge"),
    }
    answers = desk.answers([roleset(role(template=t), name=name) for name, t in templates.items()], cluster)
    assert [pods_by_node(answer["groups"][0]) for answer in answers] == [{}, {"z2-r2-n1": 1}, {}]


def test_a_json_list_on_standard_input_with_other_kinds(desk):
    Path("cluster.yaml").write_text(as_yaml(listing([*fleet(), pod("p", "z1-r1-n1")])))
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    done = subprocess.run(
        [sys.executable, "-m", "stormray", "plan", "-f", "-", "--cluster", "cluster.yaml"],
        input=json.dumps(listing([other, racks(1)])),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "Note: standard input: skipped 1 ConfigMap\n")
    assert "1 of 1 group fits" in done.stdout


def test_a_role_without_a_count_is_pointed_out(desk):
    uncounted = {key: value for key, value in role().items() if key != "replicas"}
    (answer,) = desk.answers([service(role("prefill"), uncounted, role("router", 0))], fleet())
    assert [note for note in answer["notes"] if "replicas" in note] == [
        "role decode sets no replicas, so it has 0; set it, or have an autoscaler do so"
    ]


def test_groups_whose_nodes_are_gone_must_be_placed_again(desk):
    running = [pod for n in (1, 2, 3) for pod in group(f"chat-{n}", [f"z1-r{n}-n1", f"z1-r{n}-n2"])]

    (answer,) = desk.answers([racks(3)], [*fleet(zones=1, racks=1), *running])

    assert [each["fits"] for each in answer["groups"]] == [True, False, False]
    assert (
        "must replace 4 pods on nodes that are gone: z1-r2-n1, z1-r2-n2, z1-r3-n1, z1-r3-n2"
        in answer["notes"]
    )


@pytest.mark.parametrize("level", ["service", "role"])
@pytest.mark.parametrize(
    ("budget", "spare", "fits"), [("maxSurge", 0, False), ("maxSurge", 1, True), ("maxUnavailable", 0, True)]
)
def test_a_rollout_that_must_surge_first_needs_room_for_that(desk, level, budget, spare, fits):
    newer = role(replicas=2, gpus=8, image="engine:2", updateStrategy={budget: 1})
    strategy = {budget: 1} if level == "service" else {"type": "InPlaceUpdate"}
    cluster = fleet(zones=1, racks=1, nodes=2 + 2 * spare) + group("chat-1", ["z1-r1-n1", "z1-r1-n2"])

    (only,) = desk.groups(service(newer, strategy=strategy, topologyPolicy=BY_RACK), cluster)

    assert only["fits"] == fits
    assert only["message"].startswith("no room to surge beside the running pods: needs") != fits


def test_a_role_with_a_scaler_keeps_the_count_that_runs(desk):
    scaled = service(
        role(gpus=8), replicas=2, topologyPolicy=BY_RACK, roleOptions={"decode": {"scaler": True}}
    )
    groups = desk.groups(scaled, [*fleet(), *group("chat-a", ["z1-r1-n1", "z1-r1-n2"])])
    assert [each["pods"] for each in groups] == [2, 2]
    assert pods_by_node(groups[0], new=False) == {"z1-r1-n1": 1, "z1-r1-n2": 1}


def test_a_new_role_with_a_scaler_and_no_replicas_has_one_in_each_group(desk):
    uncounted = {key: value for key, value in role(gpus=8).items() if key != "replicas"}
    scaled = service(uncounted, replicas=2, roleOptions={"decode": {"scaler": True}})
    assert [each["pods"] for each in desk.groups(scaled, fleet())] == [1, 1]
