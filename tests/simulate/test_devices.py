"""`plan`, `topology` and `simulate` on dumps of clusters whose GPUs come by DRA."""

import json

import pytest

from reconciler.api import keys
from reconciler.api.quotas import class_quota
from reconciler.render.canonical import role_hash
from tests.simulate.test_replay import HOUR, URGENT, outcome_of, run
from tests.support.devices import DRIVER, allocated, claiming, exactly, template
from tests.support.dumps import dra_fleet, fleet, group, pod
from tests.support.manifests import BY_RACK, role, service

EIGHT = template("eight", exactly(8))
CLUSTER = dra_fleet(zones=1)
NODES = ["z1-r1-n1", "z1-r1-n2", "z1-r2-n1", "z1-r2-n2"]


def racked(pods=1, replicas=1, name="chat", image="engine:1", **spec):
    decode = claiming("decode", pods, "eight", image=image, **spec)
    return service(decode, name=name, replicas=replicas, topologyPolicy=BY_RACK)


def running(name, on, service="chat"):
    """A group of `racked()`, with its claim."""
    written = claiming("decode", 1, "eight")["template"]
    labels = {
        keys.SERVICE_NAME: service,
        keys.ROLESET_NAME: name,
        keys.ROLE_NAME: "decode",
        keys.TEMPLATE_HASH: role_hash(written),
    }
    body = pod(
        name, on, 0, labels if service else {}, uid=name, annotations={keys.PIN: "Node"} if service else {}
    )
    return [body | {"spec": written["spec"] | {"nodeName": on}}, allocated(name, on, range(8), (name, name))]


def notes_of(desk, objects, cluster):
    return json.loads(desk.plan(objects, cluster, "-o", "json").stdout)["notes"]


def test_a_files_template_counts_in_place_of_the_clusters(desk):
    (answer,) = desk.answers([EIGHT, racked(2)], [*CLUSTER, template("eight", exactly(1))], "--headroom")
    assert (answer["groups"][0]["gpus"], answer["headroom"]["groups"]) == (16, 1)
    assert notes_of(desk, [EIGHT, racked()], [*CLUSTER, pod("other", NODES[0], 0)]) == []


def test_a_missing_template_is_named(desk):
    (answer,) = desk.groups(racked(), CLUSTER)
    assert not answer["fits"]
    assert answer["message"].startswith("role decode names ResourceClaimTemplate eight, which does not exist")


@pytest.mark.parametrize(
    ("request_", "line", "said"),
    [
        (exactly("many"), 10, "exactly.count is not valid"),
        (
            {"exactly": {"deviceClassName": DRIVER, "cuont": 8}},
            10,
            "cuont is not a field; did you mean count?",
        ),
        ({"deviceClassName": DRIVER}, 9, "deviceClassName is not a field; the fields here are name, exactly"),
    ],
)
def test_a_mistake_in_a_template_is_reported_with_its_line(desk, request_, line, said):
    complaint = desk.plan([template("eight", request_), racked()], CLUSTER).complaint
    assert f"app.yaml:{line}: ResourceClaimTemplate eight: " in complaint
    assert said in complaint


def test_a_dump_without_the_devices_says_what_to_add(desk):
    assert notes_of(desk, [racked()], [*fleet(), *running("a", NODES[0])[:1]]) == [
        "DRA devices are not counted in full; add resourceslices,deviceclasses,resourceclaims,"
        "resourceclaimtemplates to the dump"
    ]


def test_without_their_claims_pods_count_by_their_templates(desk):
    drawn = desk.topology([*CLUSTER, EIGHT, running("a", NODES[0])[0]], "-o", "json")
    assert json.loads(drawn.stdout)["cluster"]["gpus"]["used"] == 8


def test_topology_gives_each_group_its_devices_and_the_rest_to_others(desk):
    cluster = [*CLUSTER, *running("a", NODES[0]), allocated("shared", NODES[1], [0, 1])]
    tree = json.loads(desk.topology(cluster, "-o", "json").stdout)["cluster"]
    assert tree["gpus"] == {"total": 32, "used": 10, "free": 22, "unavailable": 0}
    assert [(each["name"], each["gpus"]) for each in tree["groups"]] == [("a", 8)]


def test_a_rollout_gets_the_devices_and_the_quota_of_the_pods_that_it_replaces(desk):
    full = {class_quota(DRIVER): "32"}
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "status": {"hard": full, "used": full},
    }
    cluster = [*CLUSTER, EIGHT, quota, *(each for on in NODES for each in running(f"on-{on}", on))]
    assert [each["fits"] for each in desk.groups(racked(replicas=4, image="engine:2"), cluster)] == [True] * 4
    assert "ResourceQuota q" in desk.groups(racked(name="other"), cluster)[0]["message"]


def test_a_remedy_preempts_our_groups_and_never_another_owners_pod(desk):
    cluster = [*CLUSTER, EIGHT, URGENT, *running("theirs", NODES[0], "")]
    cluster += [*running("b", NODES[2], "batch"), *running("c", NODES[3], "batch")]
    (answer,) = desk.groups(racked(2, priorityClassName="urgent"), cluster)
    assert (answer["remedy"]["preemptions"], answer["remedy"]["pods"]) == (["default/b", "default/c"], [])


def test_claims_that_are_not_modelled_get_a_note(desk):
    same = template("eight", exactly(8), constraints=[{"matchAttribute": f"{DRIVER}/productName"}])
    (answer,) = desk.answers([same, racked()], CLUSTER)
    assert answer["groups"][0]["placed"] == "Unplanned"
    assert "its claims are not modelled in full, so it may not fit although it seems to" in answer["notes"]


def test_a_compute_domain_takes_a_channel_although_its_template_is_yet_to_be_made(desk):
    wanted = service(
        role(replicas=2, gpus=1), replicas=3, topologyPolicy=BY_RACK, computeDomain={"claimName": "imex"}
    )
    groups = desk.groups(wanted, CLUSTER)
    assert [len(each["seats"]) for each in groups] == [2, 2, 0]


@pytest.mark.parametrize("flags", [(), ("--movable",)])
def test_a_replay_with_claims_has_the_outcome_of_one_with_limits(desk, flags):
    def limited(pods, name, replicas):
        return service(role(replicas=pods, gpus=8), name=name, replicas=replicas, topologyPolicy=BY_RACK)

    rows = [(0, "large", 1), (HOUR, "small", 0), (2 * HOUR, "large", 2), (3 * HOUR, "small", 1)]
    plain = [
        *fleet(zones=1),
        *group("a", NODES[:1], service="small"),
        *group("b", NODES[2:3], service="small"),
        pod("theirs", NODES[3], 1),
    ]
    expected = outcome_of(desk, [limited(1, "small", 2), limited(2, "large", 0)], plain, rows, *flags)
    cluster = [
        *CLUSTER,
        *running("a", NODES[0], "small"),
        *running("b", NODES[2], "small"),
        allocated("theirs", NODES[3], [0]),
    ]

    found = outcome_of(desk, [EIGHT, racked(1, 2, "small"), racked(2, 0, "large")], cluster, rows, *flags)

    assert found == expected
    assert found["services"][0]["waitingGpuHours"] > 0


def test_a_replay_refuses_a_service_whose_template_is_missing(desk):
    said = run(desk, [racked()], CLUSTER, [(0, "chat", 1)]).complaint
    assert "StormService chat: role decode names ResourceClaimTemplate eight, which does not exist" in said


@pytest.mark.parametrize("policy", [{"topologyPolicy": BY_RACK}, {}], ids=["delegated", "unplanned"])
def test_in_a_replay_no_two_compute_domains_share_a_node(desk, policy):
    wanted = service(role(gpus=1), replicas=0, computeDomain={"claimName": "imex"}, **policy)
    outcome = outcome_of(desk, [wanted], fleet(zones=1), [(0, "chat", 6), (HOUR, "chat", 6)])
    assert outcome["services"][0]["waitingGpuHours"] == 2 * 2
    assert not any("resourceclaimtemplates" in each for each in outcome["notes"])


def test_pods_that_fit_one_node_but_for_its_channel_are_told_so(desk):
    roles = role("prefill", gpus=4), role("decode", gpus=4)
    wanted = service(*roles, topologyPolicy=BY_RACK, computeDomain={"claimName": "imex"})
    (answer,) = desk.groups(wanted, [*dra_fleet(zones=1, racks=1), allocated("theirs", NODES[0], range(5))])
    assert "each pod takes a node's only compute-domain.nvidia.com:channel" in answer["message"]
