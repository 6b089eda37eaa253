"""`stormray plan` against a dump: --without, --headroom, and what would place a group that does not fit."""

import json
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from reconciler.api import keys
from reconciler.api.keys import HOSTNAME, ZONE
from stormray.sandbox import GPU, RACK
from stormray.simulate import headroom, room
from tests.support.dumps import as_yaml, fleet, group, listing, pod
from tests.support.manifests import BY_RACK, pod_template, role, roleset, service

SPREAD = [{"key": ZONE, "mode": "Required"}]
URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 100,
}


def racks(count=1, name="chat", priority=None, **fields):
    """A service whose groups fill a rack each."""
    template = pod_template(gpus=8, **({"priorityClassName": priority} if priority else {}))
    made = role(replicas=2, template=template)
    return service(made, name=name, replicas=count, topologyPolicy=BY_RACK, **fields)


def small(count=2, name="small", **spec):
    made = service(role(gpus=8), name=name, replicas=count, topologyPolicy=BY_RACK)
    return made | {"spec": made["spec"] | spec}


def smalls(*nodes):
    return [each for n, node in enumerate(nodes) for each in group(f"small-{n}", [node], service="small")]


def quota(hard, used=0):
    limit = f"requests.{GPU}"
    status = {"hard": {limit: str(hard)}, "used": {limit: str(used)}}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "gpus"},
        "spec": {"hard": status["hard"]},
        "status": status,
    }


def report(desk, objects, cluster, *flags):
    return json.loads(desk.plan(objects, cluster, "-o", "json", *flags).stdout)


FRAGMENTED = [*fleet(zones=1), *smalls("z1-r1-n1", "z1-r2-n1")]
FULL = [*fleet(zones=1), *smalls("z1-r1-n1", "z1-r1-n2", "z1-r2-n1", "z1-r2-n2"), URGENT]


@pytest.mark.parametrize("where", ["dump", "file", "flag"])
def test_a_move_would_place_it(desk, where):
    other = small() if where == "flag" else small(movable=True)
    objects, cluster = (
        ([racks(), other], FRAGMENTED) if where == "file" else ([racks()], [*FRAGMENTED, other])
    )
    flags = ["--movable"] * (where == "flag")

    (found,) = desk.answers(objects, cluster, *flags)[0]["groups"]

    assert (found["fits"], found["placed"]) == (False, "Held")
    remedy = found["remedy"]
    assert (remedy["key"], remedy["domain"], remedy["preemptions"]) == (RACK, "r1", [])
    assert remedy["moves"] == [
        {"roleset": "default/small-0", "nodes": ["z1-r2-n2"], "domains": {ZONE: ["z1"], RACK: ["r2"]}}
    ]
    assert remedy["needs"] == {"movable": [], "preemptionPolicy": ""}
    assert (
        "to place it in rack r1, the controller would move default/small-0 to z1-r2-n2 in zone z1 and rack r2"
        in desk.plan(objects, cluster, *flags).stdout
    )


@pytest.mark.parametrize(("spec", "flags"), [({}, ()), ({"movable": False}, ("--movable",))])
def test_only_making_a_service_movable_would_place_it(desk, spec, flags):
    cluster = [*FRAGMENTED, small(**spec)]
    (found,) = desk.groups(racks(), cluster, *flags)
    assert (found["placed"], found["remedy"]["needs"]["movable"]) == ("Delegated", ["default/small"])
    assert "only if StormService default/small were movable" in desk.plan([racks()], cluster, *flags).stdout


@pytest.mark.parametrize("spec", ["text", {"replicas": "many"}, {}])
def test_a_service_in_the_dump_that_is_not_valid_is_not_known(desk, spec):
    found = report(desk, [racks()], [*FRAGMENTED, small() | {"spec": spec}], "--movable")
    assert "the specs of default/small are not known" in found["notes"][0]


def test_a_paused_service_is_not_moved(desk):
    (found,) = desk.groups(racks(), [*FRAGMENTED, small(movable=True, paused=True)])
    assert (found["remedy"], found["reasons"][-1]) == (None, room.NO_REMEDY)


def test_pods_alone_do_not_show_where_a_group_may_move(desk):
    found = report(desk, [racks()], FRAGMENTED, "--movable")
    assert found["items"][0]["groups"][0]["remedy"] is None
    (note,) = found["notes"]
    assert "the specs of default/small are not known (add stormservices,rolesets to the dump)" in note
    assert report(desk, [small(1, "other")], FRAGMENTED)["notes"] == []


@pytest.mark.parametrize("specs", [[], [small(4)]])
def test_no_two_groups_count_on_the_same_victims(desk, specs):
    first, second, third = desk.groups(racks(3, priority="urgent"), FULL + specs)
    assert [each["remedy"]["preemptions"] for each in (first, second)] == [
        ["default/small-0", "default/small-1"],
        ["default/small-2", "default/small-3"],
    ]
    assert [each["placed"] for each in (first, second, third)] == ["Held", "Held", "Delegated"]
    assert third["remedy"] is None


def test_the_search_for_remedies_ends(desk, monkeypatch):
    monkeypatch.setattr(room, "MOST_REMEDIES", 1)
    found = report(desk, [racks(2, priority="urgent")], [*FULL, small(4)])
    assert room.NO_REMEDY not in found["items"][0]["groups"][1]["reasons"]
    assert "sought for only 1" in found["notes"][0]


def test_one_victim_makes_room_for_two(desk):
    template = pod_template(gpus=8, priorityClassName="urgent")
    urgent = service(role(template=template), replicas=2, topologyPolicy=BY_RACK)
    cluster = [*fleet(zones=1, racks=1), *group("big-0", ["z1-r1-n1", "z1-r1-n2"], service="big"), URGENT]
    first, second = (each["remedy"] for each in desk.groups(urgent, cluster))
    assert (first["preemptions"], second["preemptions"]) == (["default/big-0"], [])
    assert second["shares"] == "chat-new-1"


@pytest.mark.parametrize("fields", [{"preemptionPolicy": "Never"}, {"whenUnplaceable": "Hold"}])
def test_only_another_policy_would_place_it(desk, fields):
    (found,) = desk.groups(racks(priority="urgent", **fields), FULL)
    assert found["remedy"]["needs"] == {"movable": [], "preemptionPolicy": "PreemptLowerPriority"}


def test_equal_priorities_and_frozen_services_are_not_preempted(desk):
    frozen = small(4)
    frozen["metadata"]["labels"] = {keys.FROZEN: "true"}
    assert desk.groups(racks(), FULL)[0]["remedy"] is None
    assert desk.groups(racks(priority="urgent"), [*FULL, frozen])[0]["remedy"] is None
    assert (
        "PriorityClass urgent is not known" in report(desk, [racks(priority="urgent")], FULL[:-1])["notes"][1]
    )


def test_a_negative_priority_is_read_from_the_pods(desk):
    pods = [each | {"spec": each["spec"] | {"priority": -5}} for each in smalls("z1-r1-n1")]
    (found,) = desk.groups(racks(), [*fleet(zones=1, racks=1), *pods])
    assert found["remedy"]["preemptions"] == ["default/small-0"]


def test_other_owners_pods_are_left_to_the_scheduler(desk):
    cluster = [*fleet(zones=1, racks=1), pod("batch", "z1-r1-n1"), URGENT]
    (found,) = desk.groups(racks(priority="urgent"), cluster)
    assert (found["fits"], found["seats"], found["remedy"]["pods"]) == (False, [], ["default/batch"])


def test_terminating_pods_are_waited_for_only_by_a_planned_group(desk):
    cluster = [*fleet(zones=1, racks=1), pod("old", "z1-r1-n1", deletionTimestamp="2026-01-01T00:00:00Z")]
    assert "would wait for pods that are going anyway" in desk.plan([racks()], cluster).stdout
    (unplanned,) = desk.groups(service(role(replicas=2, gpus=8)), cluster)
    assert (unplanned["placed"], unplanned["remedy"]) == ("Delegated", None)
    assert "room is made" not in unplanned["message"]


def test_a_move_would_let_a_group_grow_in_its_rack(desk):
    cluster = [*fleet(zones=1), *group("chat-0", ["z1-r1-n1"]), *smalls("z1-r1-n2"), small(1, movable=True)]
    (found,) = desk.groups(racks(), cluster)
    assert [each["roleset"] for each in found["remedy"]["moves"]] == ["default/small-0"]


def test_a_move_would_let_a_rollout_surge(desk):
    cluster = [
        *fleet(zones=1, racks=3),
        *group("chat-0", ["z1-r3-n1", "z1-r3-n2"]),
        *smalls("z1-r1-n1", "z1-r2-n1"),
        small(movable=True),
    ]
    newer = service(
        role(replicas=2, gpus=8, image="engine:2"), strategy={"maxSurge": 1}, topologyPolicy=BY_RACK
    )
    (found,) = desk.groups(newer, cluster)
    assert found["message"].startswith("no room to surge")
    assert len(found["remedy"]["moves"]) == 1


CHATS = [*group("chat-0", ["z1-r1-n1", "z1-r1-n2"]), *group("chat-1", ["z2-r3-n1", "z2-r3-n2"])]


def test_losing_a_zone(desk):
    cluster = fleet() + CHATS
    moved, kept = desk.groups(racks(2), cluster, "--without", f"{ZONE}=z1")
    assert (moved["name"], moved["domains"][RACK], kept["domains"][RACK]) == ("chat-0", ["r4"], ["r3"])
    outcome = desk.plan([racks(2)], cluster, "--without", f"{ZONE}=z1", "--without", f"{RACK}=r4")
    assert outcome.status == 1
    assert outcome.stdout.startswith("Without 6 of 8 nodes, some groups do not fit.\n")
    everything = desk.groups(racks(2), cluster, "--without", f"{ZONE}=z1", "--without", f"{ZONE}=z2")
    assert [each["fits"] for each in everything] == [False, False]


@pytest.mark.parametrize(("nodes", "rack", "new"), [(2, "r2", 2), (3, "r1", 1)])
def test_a_group_that_its_rack_can_no_longer_hold_moves_whole(desk, nodes, rack, new):
    cluster = fleet(zones=1, nodes=nodes) + CHATS[:2]
    (found,) = desk.groups(racks(), cluster, "--without", f"{HOSTNAME}=z1-r1-n1")
    assert (found["name"], found["fits"], found["domains"][RACK]) == ("chat-0", True, [rack])
    assert sum(each["pods"] for each in found["seats"] if each["new"]) == new


def test_a_stranded_group_says_why_it_cannot_move(desk):
    lose = "--without", f"{HOSTNAME}=z1-r1-n1"
    (found,) = desk.groups(racks(), fleet(zones=1, racks=1) + CHATS[:2], *lose)
    assert "nor can it move whole: a successor needs 16" in " ".join(found["reasons"])
    solo = roleset(role(replicas=2, gpus=8), topologyPolicy=BY_RACK)
    (found,) = desk.groups(solo, fleet() + group("solo", ["z1-r1-n1", "z1-r1-n2"], service=""), *lose)
    assert "nothing moves it whole" in " ".join(found["reasons"])


def test_services_outside_the_file_compete_for_what_is_left(desk):
    cluster = [*fleet(), *CHATS, *smalls("z1-r2-n1"), pod("web", "z1-r2-n2", 0)]
    unknown = report(desk, [racks(2)], cluster, "--without", f"{ZONE}=z1")
    assert unknown["fits"]
    assert "1 group with pods on the lost nodes is not placed again" in unknown["notes"][0]
    assert "1 pod of other owners" in unknown["notes"][1]

    known = report(desk, [racks(2)], [*cluster, small(1)], "--without", f"{ZONE}=z1")
    assert [(each["name"], each["fits"]) for each in known["items"]] == [("chat", True), ("small", False)]
    assert (known["fits"], len(known["lostNodes"])) == (False, 4)


def test_the_whole_cluster_needs_no_file(desk):
    Path("cluster.yaml").write_text(as_yaml(listing([*fleet(), *CHATS, racks(2)])))
    outcome = desk.run("plan", "--cluster", "cluster.yaml", "--without", f"{ZONE}=z1")
    assert (outcome.status, outcome.stderr) == (0, "")
    assert "chat-0" in outcome.stdout
    assert "chat-1" not in outcome.stdout
    assert "--file" in desk.run("plan", "--cluster", "cluster.yaml").complaint


def test_lost_pods_give_their_quota_back(desk):
    assert desk.plan([racks(2)], [*fleet(), *CHATS, quota(32, 32)], "--without", f"{ZONE}=z1").status == 0


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("zone=z1", f"no node has the label zone=z1; similar: {ZONE}=z1"),
        (f"{ZONE}=Z2", "it has the values z2, z1"),
        ("colour=red", "the nodes have the labels"),
        ("z1", "is not one LABEL=VALUE"),
        (f"{ZONE}=z1,z2", "repeat the flag"),
        (f"{ZONE}!=z1", "is not one LABEL=VALUE"),
    ],
)
def test_a_label_that_no_node_has(desk, label, words):
    outcome = desk.plan([racks()], fleet(), "--without", label)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert words in outcome.complaint


def scaled(manifest, replicas):
    return manifest | {"spec": manifest["spec"] | {"replicas": replicas}}


BUSY = [pod("a", "z1-r1-n1", 3), pod("b", "z1-r1-n2"), pod("c", "z1-r2-n1", 6)]
ONE_ZONE = {"scope": "StormService", "key": ZONE, "mode": "Required"}


@pytest.mark.parametrize(
    ("manifest", "extra", "more", "limit"),
    [
        (racks(1), [], 1, f"needs 16 {GPU} in one rack"),
        (service(role(gpus=3)), [], 10, GPU),
        (service(role(gpus=2), spreadPolicy=SPREAD), [], 14, "maxSkew"),
        (service(role(gpus=2)), [quota(30)], 5, "ResourceQuota gpus"),
        (service(role(gpus=4), replicas=0, topologyPolicy=ONE_ZONE), [], 8, GPU),
        (service(role(gpus=4), replicas=4, topologyPolicy=ONE_ZONE), [], 4, GPU),
    ],
)
def test_headroom_is_the_most_that_a_plan_would_fit(desk, manifest, extra, more, limit):
    cluster, replicas = fleet() + BUSY + extra, manifest["spec"]["replicas"]
    (answer,) = desk.answers([manifest], cluster, "--headroom")
    assert (answer["headroom"]["groups"], answer["headroom"]["exact"]) == (more, True)
    assert limit in answer["headroom"]["limit"]
    assert [desk.plan([scaled(manifest, replicas + more + n)], cluster).status for n in (0, 1)] == [0, 1]


def test_each_workloads_headroom_is_beside_the_others_replicas(desk):
    solo = roleset(role(gpus=8), topologyPolicy=BY_RACK)
    empty = service(role(replicas=0), name="empty")
    answers = desk.answers([racks(1), solo, empty], fleet(), "--headroom")
    assert [each["headroom"] and each["headroom"]["groups"] for each in answers] == [2, 5, None]


def test_headroom_after_a_loss(desk):
    flags = "--headroom", "--without", f"{RACK}=r1"
    assert (
        "Headroom: 1 more group fits; the next: needs 16"
        in desk.plan([racks(2)], fleet() + CHATS, *flags).stdout
    )
    assert desk.answers([racks(4)], fleet(), *flags)[0]["headroom"]["groups"] == 0


def test_headroom_counts_split_groups_and_ends(desk, monkeypatch):
    wide = service(role(replicas=3, gpus=8), topologyPolicy=BY_RACK | {"mode": "Preferred"})
    assert "1 more group fits, 1 of them split" in desk.plan([wide], fleet(), "--headroom").stdout
    monkeypatch.setattr(headroom, "MOST_GROUPS", 20)
    assert "at least 20 more groups fit" in desk.plan([service(role())], fleet(), "--headroom").stdout


@pytest.mark.parametrize("seed", range(12))
def test_the_groups_fit_once_their_remedies_are_carried_out(desk, seed):
    random, nodes = Random(seed), fleet(zones=1, racks=3)
    names = [each["metadata"]["name"] for each in nodes]
    places = {f"small-{n}": node for n, node in enumerate(random.sample(names * 2, random.randint(6, 10)))}
    other = service(role(gpus=4), name="small", replicas=len(places), topologyPolicy=BY_RACK)
    wanted = racks(3, priority=random.choice([None, "urgent"]))

    def planned():
        pods = [each for name, node in places.items() for each in group(name, [node], 4, "small")]
        return desk.groups(wanted, [*nodes, *pods, other, URGENT], "--movable")

    before = planned()
    remedies = [each["remedy"] for each in before if each["remedy"]]
    for remedy in remedies:
        for move in remedy["moves"]:
            (places[move["roleset"].removeprefix("default/")],) = move["nodes"]
            assert max(Counter(places.values()).values()) <= 2
        for name in remedy["preemptions"]:
            del places[name.removeprefix("default/")]

    assert sum(each["fits"] for each in planned()) == sum(each["fits"] for each in before) + len(remedies)
