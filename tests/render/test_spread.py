"""Spread constraints on rendered pods, and settings that contradict each other."""

import json

import pytest

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.keys import HOSTNAME, ZONE
from reconciler.api.models.specs import ReplicaTopologyPolicy
from reconciler.api.pins import Pin
from reconciler.api.views import decode_view
from reconciler.render.affinity import REQUIRED, pinned
from reconciler.render.replicas import sample_pod
from reconciler.render.specs import read_roleset
from reconciler.render.spread import generation_of
from tests.support.manifests import pod_template, role

HARD = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
PEERS = {"labelSelector": {"matchLabels": {keys.SERVICE_NAME: "chat", keys.ROLE_NAME: "decode"}}}


def valid_spec(*roles, **group):
    return read_roleset(json.dumps({"roles": list(roles or [role()]), **group}).encode())


def pod_of(one=None, service="chat", **group):
    metadata = {"name": "g", "namespace": "n", "uid": "u", "resourceVersion": "1"}
    owner = decode_view(
        json.dumps({"metadata": metadata | {"labels": {keys.SERVICE_NAME: service}}}).encode()
    )
    plan = valid_spec(one or role(), **group)
    return sample_pod(owner, plan, plan.roles["decode"])


def constraints(pod):
    return pod["spec"].get("topologySpreadConstraints")


@pytest.mark.parametrize("size", [None, 2], ids=["direct", "member"])
@pytest.mark.parametrize(
    ("written", "rendered"),
    [
        pytest.param({}, PEERS, id="omitted-selector-is-filled"),
        pytest.param({"labelSelector": {}}, {"labelSelector": {}}, id="empty-selector-is-kept"),
        pytest.param(*[{"labelSelector": {"matchLabels": {"a": ""}}}] * 2, id="explicit-selector-is-kept"),
        pytest.param(
            {"matchLabelKeys": [keys.ROLE_NAME, "v"]}, PEERS | {"matchLabelKeys": ["v"]}, id="no-key-twice"
        ),
    ],
)
def test_constraints_of_the_template_and_of_the_roleset_are_treated_alike(size, written, rendered):
    own = pod_template(topologySpreadConstraints=[HARD | written | {"topologyKey": HOSTNAME}])

    pod = pod_of(role(size=size, template=own), topologySpreadConstraints=[HARD | written])

    assert constraints(pod) == [HARD | rendered | {"topologyKey": HOSTNAME}, HARD | rendered]


def test_no_constraints_means_no_field():
    assert (
        constraints(
            pod_of(role(template=pod_template(topologySpreadConstraints=[])), topologySpreadConstraints=[])
        )
        is None
    )


def test_a_roleset_without_a_service_spreads_its_own_pods():
    (constraint,) = constraints(pod_of(service="", topologySpreadConstraints=[HARD]))

    assert constraint["labelSelector"] == {"matchLabels": {keys.ROLESET_NAME: "g", keys.ROLE_NAME: "decode"}}


@pytest.mark.parametrize(
    ("pin", "policy", "kept"),
    [
        (Pin("Node", "n1"), {}, False),
        (Pin("Node", "n1"), {"nodeAffinityPolicy": "Ignore"}, True),
        (Pin("Domain"), {}, True),
    ],
)
def test_min_domains_goes_only_where_a_node_pin_would_make_it_block(pin, policy, kept):
    pod = pod_of(topologySpreadConstraints=[HARD | policy | {"minDomains": 3}])

    assert ("minDomains" in constraints(pinned(pod, pin))[0]) == kept
    assert constraints(pod)[0]["minDomains"] == 3


@pytest.mark.parametrize(
    ("pin", "anchored"),
    [
        (Pin("Delegated"), True),
        (Pin("Delegated", labels=(("nvlink", "a"),)), False),
        (Pin("Node", "n1"), False),
    ],
)
def test_delegated_members_keep_together_by_affinity(pin, anchored):
    pod = pinned(pod_of(role(size=2)), pin, ReplicaTopologyPolicy(key="nvlink", mode="Required"))

    term = {"labelSelector": {"matchLabels": {keys.PODSET_NAME: "g-decode-sample"}}, "topologyKey": "nvlink"}
    assert pod["spec"]["affinity"].get("podAffinity") == ({REQUIRED: [term]} if anchored else None)


def test_the_generation_covers_the_canonical_pod_spec_and_nothing_else():
    generation = generation_of(pod_template())

    assert generation == "d87ed3ae8cfee251"
    assert generation_of(pod_template(labels={"a": "b"}, restartPolicy="Always")) == generation
    assert generation_of(pod_template("engine:2")) != generation
    for one in (role(), role(stateful=True), role(size=2)):
        assert (
            pod_of(one, podTemplateGenerationLabel=True)["metadata"]["labels"][keys.GENERATION] == generation
        )
        assert keys.GENERATION not in pod_of(one)["metadata"]["labels"]


def together(scope, key=ZONE):
    return {"topologyPolicy": {"scope": scope, "key": key, "mode": "Required"}}


@pytest.mark.parametrize(
    ("group", "problem"),
    [
        (
            together("StormService") | {"spreadPolicy": [{"key": ZONE}]},
            r"spreadPolicy\[0\] spreads over .* whole StormService",
        ),
        (
            together("Role", HOSTNAME) | {"spreadPolicy": [{"key": ZONE}]},
            r"spreadPolicy\[0\] spreads over .* whole Role",
        ),
        (together("StormService") | {"topologySpreadConstraints": [HARD]}, r"Constraints\[0\] spreads over"),
        ({"spreadPolicy": [{"key": ZONE}] * 2}, r"spreadPolicy\[1\].key repeats"),
        ({"spreadPolicy": [{"key": ZONE, "domains": ["a b"]}]}, r"domains\[0\] is 'a b'"),
        ({"spreadPolicy": [{"key": ZONE}], "pin": "None"}, "pin is None, but spreadPolicy"),
        (
            {"roleOptions": {"decode": {"topologyPolicy": {"key": "k"}}}, "pin": "None"},
            "roleOptions.decode.topologyPolicy",
        ),
        (
            {"topologySpreadConstraints": [HARD, HARD | {"maxSkew": 2}]},
            r"\[1\] has the same topologyKey .*\[0\]",
        ),
        (
            {"topologySpreadConstraints": [HARD | {"whenUnsatisfiable": "ScheduleAnyway", "minDomains": 2}]},
            "minDomains is set",
        ),
    ],
)
def test_contradictions_are_refused_by_name(group, problem):
    with pytest.raises(InvalidSpec, match=problem):
        valid_spec(**group)


@pytest.mark.parametrize(
    "group",
    [
        together("RoleSet") | {"spreadPolicy": [{"key": ZONE}]},
        together("StormService") | {"spreadPolicy": [{"key": "rack"}]},
        together("StormService") | {"topologySpreadConstraints": [HARD | {"labelSelector": {}}]},
    ],
)
def test_settings_that_can_hold_together_are_accepted(group):
    assert list(valid_spec(**group).roles) == ["decode"]
