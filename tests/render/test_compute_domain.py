"""What `computeDomain` does to pods and hashes."""

import msgspec
import pytest

from reconciler.api.errors import InvalidSpec
from reconciler.render.specs import read_roleset, read_service
from stormray.sandbox import GPU
from tests.support.devices import claiming
from tests.support.manifests import pod_template, role, roleset, service

ROLES = role("router"), role("prefill", gpus=8), claiming("decode", 1, "gpus")


def read(*roles, name="imex"):
    field = {"computeDomain": {"claimName": name}} if name else {}
    return read_roleset(msgspec.json.encode(roleset(*roles, **field)["spec"]))


def test_it_changes_the_hashes_of_gpu_roles_alone():
    specs = [read(*ROLES, name=each) for each in ("", "imex", "other")]
    assert [len({each.roles[role["name"]].hash for each in specs}) for role in ROLES] == [1, 3, 3]
    assert [len({each.roles[role["name"]].imageless for each in specs}) for role in ROLES] == [1, 3, 3]


def test_the_hashes_never_change():
    assert [each.hash for each in read(*ROLES).roles.values()] == ["8wwqvs", "q549vm", "p6w8zk"]


def test_it_is_a_new_revision_that_replaces_groups():
    before, after = (
        read_service(msgspec.json.encode(service(*ROLES, **field)["spec"])).template
        for field in ({}, {"computeDomain": {"claimName": "imex"}})
    )
    assert not before.replaces_nothing_of(after)
    assert [before.pod_templates[name] == after.pod_templates[name] for name in before.pod_templates] == [
        True,
        False,
        False,
    ]


def test_only_containers_with_gpus_use_the_claim():
    template = pod_template(gpus=8, initContainers=[{"name": "check", "resources": {"limits": {GPU: 1}}}])
    template["spec"]["containers"].append({"name": "proxy", "resources": {"limits": {GPU: 0}}})
    spec = read(role(template=template)).roles["decode"].spec.template["spec"]
    containers = spec["initContainers"] + spec["containers"]
    assert [each["resources"].get("claims") for each in containers] == [[{"name": "imex"}]] * 2 + [None]


@pytest.mark.parametrize(
    ("roles", "name", "said"),
    [
        (
            [claiming("decode", 1, "gpus")],
            "c0",
            r"roles\[0\].template.spec.resourceClaims has a claim named 'c0'",
        ),
        ([role(gpus=1)], "Not_A_Label", "computeDomain.claimName"),
        ([role(template=pod_template(gpus=1, resourceClaims="gpus"))], "imex", "spec.resourceClaims"),
        ([role(template=pod_template(container={"resources": {"claims": 1}}))], "imex", "resources.claims"),
    ],
)
def test_a_mistake_is_named(roles, name, said):
    with pytest.raises(InvalidSpec, match=said):
        read(*roles, name=name)


def test_a_role_with_claims_is_the_scale_target_unless_another_names_an_accelerator():
    assert read(ROLES[0], ROLES[2], name="").first_engine == "decode"
    assert read(*reversed(ROLES), name="").first_engine == "prefill"
