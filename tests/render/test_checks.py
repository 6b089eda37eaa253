"""Specs that the API server accepts and the controller cannot follow."""

import pytest

from reconciler.api.errors import InvalidSpec
from reconciler.render.specs import read_revision, read_roleset, read_service
from tests.api.builders import encode, role, roleset_spec, service, template

POD = "spec.roles[0].template"


def with_template(written):
    return roleset_spec(role(template=written))


CASES = {
    "repeated-role": (roleset_spec(role(), role()), "spec.roles[1].name repeats the name 'decode'"),
    "nameless-role": (roleset_spec(role("")), "spec.roles[0].name is empty"),
    "role-is-no-label": (roleset_spec(role("a b")), "spec.roles[0].name is 'a b', which cannot be a label"),
    "unknown-role": (roleset_spec(roleOptions={"decod": {}}), "spec.roleOptions.decod names no role"),
    "budget": (
        roleset_spec(role(updateStrategy={"maxSurge": "x"})),
        "spec.roles[0].updateStrategy.maxSurge is 'x'",
    ),
    "no-template": (with_template({}), f"{POD}.spec is missing"),
    "no-containers": (with_template({"spec": {"containers": []}}), f"{POD}.spec.containers is empty"),
    "container-as-text": (
        with_template({"spec": {"containers": ["a"]}}),
        f"{POD}.spec.containers[0] is not a map",
    ),
    "env-as-map": (
        with_template(template(container={"env": {"A": "b"}})),
        f"{POD}.spec.containers[0].env is not a list",
    ),
    "affinity-as-list": (with_template(template(affinity=[])), f"{POD}.spec.affinity is not a map"),
    "label-as-number": (
        with_template(template(metadata={"labels": {"a": 1}})),
        f"{POD}.metadata.labels.a is not valid",
    ),
    "label-key": (
        with_template(template(metadata={"labels": {"a b": ""}})),
        f"{POD}.metadata.labels has the key 'a b'",
    ),
    "metadata-typo": (
        with_template(template(metadata={"label": {}})),
        f"{POD}.metadata.label is not a field",
    ),
}


@pytest.mark.parametrize(("spec", "start"), CASES.values(), ids=CASES)
def test_the_field_and_the_fix_are_named(spec, start):
    with pytest.raises(InvalidSpec) as caught:
        read_roleset(encode(spec))
    assert str(caught.value).startswith(start)
    assert caught.value.fix


@pytest.mark.parametrize(
    ("given", "field"),
    [
        (service(selector={"matchLabels": {"app": "mail"}}), "spec.selector"),
        (service(updateStrategy={"maxSurge": "x"}), "spec.updateStrategy.maxSurge"),
        (service(roleset_spec(role(), role())), "spec.template.spec.roles[1].name"),
    ],
)
def test_a_services_faults_are_named_from_its_root(given, field):
    with pytest.raises(InvalidSpec) as caught:
        _ = given.budget
    assert caught.value.field == field


def test_a_service_without_a_spec():
    with pytest.raises(InvalidSpec, match=r"spec\.selector is missing"):
        read_service(b"{}")


def test_absent_replicas_mean_one_roleset_and_no_pods():
    given = service(roleset_spec(role(replicas=None)))
    assert (given.budget.desired, given.template.valid_spec.roles["decode"].budget.desired) == (1, 0)


def test_in_place_update_has_no_budgets():
    budget = service(replicas=3, updateStrategy={"type": "InPlaceUpdate", "maxSurge": 2}).budget
    assert (budget.floor, budget.ceiling) == (0, 3)


@pytest.mark.parametrize("data", [None, {}, {"spec": 1}, {"spec": {"template": {"spec": {"roles": 1}}}}])
def test_a_revision_without_a_template_reads_as_none(data):
    assert read_revision(encode(data)) is None
