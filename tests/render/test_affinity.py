"""The co-location term and pins."""

import pytest

from reconciler.api.pins import Pin
from reconciler.render.affinity import pinned, with_term, without_term
from reconciler.render.replicas import sample_pod, term_for
from tests.api.builders import RACK, ROLESET, role, template, valid_spec

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
OURS = {"labelSelector": {"matchLabels": {"storm-service-name": "chat"}}, "topologyKey": RACK}
POLICY = {"scope": "StormService", "key": RACK, "mode": "Required"}
ON_NODE = {"key": "metadata.name", "operator": "In", "values": ["n1"]}
IN_RACK = {"key": RACK, "operator": "In", "values": ["r1"]}
HAS_GPU = {"key": "gpu", "operator": "Exists"}
NODE, DOMAIN = Pin("Node", "n1"), Pin("Domain", "n1", ((RACK, "r1"),))


def pod(affinity=None, size=1, policy=None):
    plan = valid_spec(role(podGroupSize=size, template=template(affinity=affinity)), topologyPolicy=policy)
    return sample_pod(ROLESET, plan, plan.roles["decode"])


@pytest.mark.parametrize("size", [1, 2], ids=["direct", "grouped"])
@pytest.mark.parametrize(
    ("scope", "narrower"),
    [("StormService", {}), ("RoleSet", {"roleset-name": ROLESET.name}), ("Role", {"role-name": "decode"})],
)
def test_the_term_of_each_scope_and_mode(scope, narrower, size):
    term = {"labelSelector": {"matchLabels": {"storm-service-name": "chat", **narrower}}, "topologyKey": RACK}
    required = pod(size=size, policy=POLICY | {"scope": scope})
    preferred = pod(size=size, policy={"scope": scope, "key": RACK})
    assert required["spec"]["affinity"] == {"podAffinity": {REQUIRED: [term]}}
    assert preferred["spec"]["affinity"] == {
        "podAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}
    }


def test_the_users_terms_are_kept_even_without_a_selector():
    mine = [{"topologyKey": RACK}, {"topologyKey": RACK, "labelSelector": {}}]
    written = {"podAffinity": {REQUIRED: mine}, "podAntiAffinity": {REQUIRED: mine}}
    assert pod(written, policy=POLICY)["spec"]["affinity"] == written | {
        "podAffinity": {REQUIRED: [*mine, OURS]}
    }


def test_our_term_is_never_doubled():
    written = {"podAffinity": {REQUIRED: [OURS | {"namespaces": []}]}}
    assert pod(written, policy=POLICY)["spec"]["affinity"] == written


def test_our_term_can_be_taken_out_again():
    term = term_for(ROLESET, valid_spec(topologyPolicy=POLICY), "decode")
    spec = {"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}}
    assert without_term(with_term(spec, term), term) == spec


@pytest.mark.parametrize(
    ("pin", "written", "want"),
    [
        pytest.param(NODE, None, [{"matchFields": [ON_NODE]}], id="node"),
        pytest.param(DOMAIN, None, [{"matchExpressions": [IN_RACK]}], id="domain-uses-no-fields"),
        pytest.param(
            Pin("Delegated", labels=DOMAIN.labels), None, [{"matchExpressions": [IN_RACK]}], id="delegated"
        ),
        pytest.param(
            DOMAIN,
            [{"matchExpressions": [HAS_GPU]}, {"matchFields": [ON_NODE]}],
            [
                {"matchExpressions": [HAS_GPU, IN_RACK]},
                {"matchFields": [ON_NODE], "matchExpressions": [IN_RACK]},
            ],
            id="joins-every-alternative",
        ),
        pytest.param(NODE, [{}], [{}], id="an-empty-term-still-matches-nothing"),
    ],
)
def test_pin(pin, written, want):
    preferred = {PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [HAS_GPU]}}]}
    result = pinned(
        pod({"nodeAffinity": preferred | {REQUIRED: written and {"nodeSelectorTerms": written}}}), pin
    )
    assert result["spec"]["affinity"]["nodeAffinity"] == preferred | {REQUIRED: {"nodeSelectorTerms": want}}
    assert "nodeName" not in result["spec"]
    annotations = result["metadata"]["annotations"]
    assert (annotations["stormray.dev/pin"], annotations.get("stormray.dev/planned-node", "")) == (
        pin.kind,
        pin.node,
    )


def test_pins_that_require_nothing():
    assert pinned(pod(), Pin("None", "n1")) == pinned(pod(), None) == pod()
    assert pinned(pod(), Pin("Delegated"))["spec"] == pod()["spec"]
