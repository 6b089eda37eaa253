"""The settings that are valid, and do less than their author expects."""

import pytest

from reconciler.plan.roleset.spec_warnings import service_warnings, spec_warning, spec_warnings
from tests.api.builders import role, roleset_spec, service, template, valid_spec

EARLY = {"decode": {"podReplacementPolicy": "TerminationStarted"}}
SCALED = {"decode": {"scaler": True}}
UNCOUNTED = {"name": "decode", "template": template()}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"updateStrategy": {"maxUnavailable": 1}}, ""),
        ({"updateStrategy": {"type": "InPlaceUpdate", "partition": 1}}, ""),
        ({"mode": "Pooled"}, ""),
        ({"mode": "Replica", "updateStrategy": {"maxSurge": 1}}, ""),
        (
            {"updateStrategy": {"type": "InPlaceUpdate", "maxUnavailable": 0}},
            "updateStrategy.maxUnavailable has no effect under InPlaceUpdate",
        ),
        (
            {"mode": "Pooled", "updateStrategy": {"maxSurge": 1, "maxUnavailable": 1}},
            "updateStrategy.maxSurge and maxUnavailable have no effect in mode Pooled",
        ),
    ],
)
def test_a_services_budget_is_ignored_when_it_updates_in_place(fields, said):
    found = service_warnings(service(**fields).spec)

    assert [each.reason for each in found] == ["BudgetIgnored"] * bool(said)
    assert all(said in each.message and "each role's updateStrategy" in each.message for each in found)


@pytest.mark.parametrize(
    ("given", "options", "in_service", "standalone"),
    [
        (role(), EARLY, [], []),
        (role(stateful=True), {}, [], []),
        (role(stateful=True), EARLY, ["FixedNames"], ["FixedNames"]),
        (role(podGroupSize=2), EARLY, ["FixedNames"], ["FixedNames"]),
        (role(), SCALED, [], ["ScalerIgnored"]),
        (UNCOUNTED, {}, ["ReplicasNotSet"], ["ReplicasNotSet"]),
        (UNCOUNTED, SCALED, [], ["ReplicasNotSet", "ScalerIgnored"]),
    ],
)
def test_what_a_role_is_warned_of(given, options, in_service, standalone):
    spec = service(roleset_spec(given, roleOptions=options)).spec

    assert [each.reason for each in service_warnings(spec)] == in_service
    assert [each.reason for each in spec_warnings(spec.template.spec, standalone=True)] == standalone


def test_one_condition_carries_every_warning():
    spec = valid_spec(UNCOUNTED | {"stateful": True}, roleOptions=EARLY).spec

    found = spec_warning(spec)

    assert found.reason == "ReplicasNotSet"
    assert "sets no replicas" in found.message
    assert "counts only toward replacing whole RoleSets early" in found.message
    assert "whole RoleSets" not in spec_warning(spec, standalone=True).message
