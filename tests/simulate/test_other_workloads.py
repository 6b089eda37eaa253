"""What `plan` and `simulate` say where several workloads want the same capacity."""

import json
from pathlib import Path

import pytest

from reconciler.api import keys
from reconciler.api.keys import HOSTNAME
from tests.simulate.test_capacity import FRAGMENTED, FULL, URGENT, quota, racks, small, smalls
from tests.support import dumps
from tests.support.manifests import BY_RACK, role, service

CHAT = dumps.group("chat-0", ["z1-r1-n1", "z1-r1-n2"])
PREEMPTS = {"priority": "urgent", "preemptionPolicy": "PreemptLowerPriority"}
LOSE_ONE = ("--without", f"{HOSTNAME}=z1-r1-n1")


def test_plan_names_the_move_that_makes_room_for_a_stranded_groups_successor(desk):
    cluster = [*dumps.fleet(zones=1, racks=3), *CHAT, *smalls("z1-r2-n1", "z1-r3-n1"), small(movable=True)]

    (found,) = desk.groups(racks(), cluster, *LOSE_ONE)

    assert len(found["remedy"]["moves"]) == 1


def test_plan_names_a_preemption_beside_the_files_other_new_groups(desk):
    cluster = [*dumps.fleet(zones=1), URGENT, dumps.pod("x", "z1-r1-n1"), dumps.pod("y", "z1-r2-n1")]

    (found,) = desk.answers([racks(**PREEMPTS), small()], cluster)[0]["groups"]

    assert len(found["remedy"]["pods"]) == 1


@pytest.mark.parametrize("other", ["new", "displaced"])
def test_plan_does_not_give_a_surge_the_rack_that_another_service_gets(desk, other):
    strategy = {"maxSurge": 1, "maxUnavailable": 0}
    rolls = service(role(replicas=2, gpus=8, image="engine:2"), strategy=strategy, topologyPolicy=BY_RACK)
    if other == "new":
        outcome = desk.plan([rolls, racks(1, "other", "urgent")], [*dumps.fleet(zones=1), *CHAT, URGENT])
    else:
        runs = [racks(1, "other"), *dumps.group("other-0", ["z1-r2-n1", "z1-r2-n2"], service="other")]
        cluster = [*dumps.fleet(zones=1, racks=3), *CHAT, *runs]
        outcome = desk.plan([rolls], cluster, "--without", f"{BY_RACK['key']}=r2")

    assert outcome.status == 1, outcome.stdout


def test_plan_says_where_a_group_moves_under_a_quota_that_is_just_enough(desk):
    (found,) = desk.groups(racks(), [*FRAGMENTED, small(movable=True), quota(32, used=16)])

    assert [each["nodes"] for each in found["remedy"]["moves"]] == [["z1-r2-n2"]]


def test_plan_does_not_move_a_frozen_group(desk):
    frozen = racks()
    frozen["metadata"]["labels"] = {keys.FROZEN: "true"}
    Path("cluster.yaml").write_text(dumps.as_yaml(dumps.listing([*dumps.fleet(), *CHAT, frozen])))

    outcome = desk.run("plan", "--cluster", "cluster.yaml", *LOSE_ONE)

    assert outcome.status == 1
    assert "its service is frozen, so nothing moves it whole" in outcome.stdout


def test_simulate_says_that_services_outside_the_file_do_not_make_way(desk):
    Path("app.yaml").write_text(dumps.as_yaml(racks(whenUnplaceable="Hold", **PREEMPTS)))
    Path("cluster.yaml").write_text(dumps.as_yaml(dumps.listing([*FULL, small(4)])))
    Path("demand.csv").write_text("seconds,service,replicas\n0,chat,1\n")

    files = "-f", "app.yaml", "--cluster", "cluster.yaml", "--demand", "demand.csv"
    outcome = json.loads(desk.run("simulate", *files, "-o", "json").stdout)

    assert any("default/small are not moved or preempted" in each for each in outcome["notes"])
