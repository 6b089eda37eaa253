"""What a service's PodDisruptionBudget says. Each RoleSet has four pods."""

import pytest
from msgspec.structs import replace

from reconciler.api.errors import InvalidSpec
from reconciler.plan.pdb import pdb_roles, role_pdb, service_pdb
from reconciler.render.pdb import budget_name
from reconciler.render.service import Revision
from tests.api.builders import SERVICE, role, roleset_spec, service
from tests.plan.stormservice.test_plan import rolesets

GROUP = roleset_spec(role("prefill", 2), role("decode", podGroupSize=2))


def selected(text, most=1, going="", changing=""):
    given = service(GROUP, replicas=4, disruptionTolerance={"maxUnavailable": most})
    groups = rolesets(text, Revision("new", 2, given.template))
    found = service_pdb("chat", given, groups, going.split(), changing.split())
    names = found.selector["matchExpressions"][0]["values"] if found.selector else []
    return " ".join(names), 4 * len(names) - found.min_available


# The groups that are selected, and how many of their pods may be evicted.
CASES = {
    "all-ready": ({"text": "na nb nc nd"}, ("na nb nc nd", 1)),
    "one-down": ({"text": "na nb nc nd?"}, ("na nb nc", 0)),
    "one-terminating": ({"text": "na nb nc ndx"}, ("na nb nc", 0)),
    "one-missing": ({"text": "na nb nc"}, ("na nb nc", 0)),
    "beyond-the-budget": ({"text": "na nb nc? nd?"}, ("na nb", 0)),
    "all-down": ({"text": "na? nb? nc? nd?"}, ("", 0)),
    "a-surge-adds-one": ({"text": "na nb nc nd ne"}, ("na nb nc nd ne", 2)),
    "a-percentage-rounds-up": ({"text": "na nb nc nd", "most": "26%"}, ("na nb nc nd", 2)),
    "zero": ({"text": "na nb nc nd", "most": 0}, ("na nb nc nd", 0)),
    "more-than-there-are": ({"text": "na nb nc nd", "most": 9}, ("na nb nc nd", 4)),
    "one-about-to-go-is-spent-and-still-protected": (
        {"text": "na nb nc nd", "going": "nd"},
        ("na nb nc nd", 0),
    ),
    "one-about-to-roll-is-down": ({"text": "na nb nc nd", "most": 2, "changing": "nd"}, ("na nb nc", 1)),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_the_budget(given, expected):
    assert selected(**given) == expected


def test_groups_that_roll_beyond_the_budget_stay_protected_whatever_they_add():
    names, evictable = selected("na nb nc nd", changing="nc nd")

    assert names == "na nb nc nd"
    assert evictable <= -2 * 4


def test_a_budget_takes_neither_the_name_of_another_roles_nor_that_of_an_orphan():
    owners = (SERVICE, ""), (SERVICE, "A"), (SERVICE, "a"), (replace(SERVICE, uid="namesake"), "")

    assert len({budget_name(*each) for each in owners}) == 4


@pytest.mark.parametrize(
    ("made", "field"),
    [
        (service(disruptionTolerance={"maxUnavailable": "one"}), "spec.disruptionTolerance"),
        (
            service(roleset_spec(role(disruptionTolerance={"maxUnavailable": -1}))),
            r"roles\[0\].disruptionTol",
        ),
    ],
)
def test_a_malformed_tolerance_is_refused_by_name(made, field):
    with pytest.raises(InvalidSpec, match=field):
        made.budget  # noqa: B018


def of_role(template, running, going=""):
    """The least that the budget of a role with a tolerance of 1 asks for, over four RoleSets."""

    def spec(fields):
        return service(roleset_spec(role(disruptionTolerance={"maxUnavailable": 1}, **fields)), replicas=4)

    groups = rolesets("na nb nc nd", Revision("new", 2, spec(running).template))
    roles = pdb_roles(spec(template), groups)
    return {each.name: role_pdb(each, {}, 4, groups, [], going.split()) for each in roles}


def test_a_roles_budget_is_charged_for_a_roleset_that_is_about_to_go():
    assert [of_role({}, {}, going)["decode"].min_available for going in ("", "nd")] == [3, 4]


@pytest.mark.parametrize(
    ("template", "running", "pods"), [({}, {"podGroupSize": 4}, 16), ({"podGroupSize": 4}, {}, 4)]
)
def test_a_role_that_changes_form_allows_no_eviction(template, running, pods):
    found = of_role(template, running)["decode"]

    assert found.selector == {"matchLabels": {"role-name": "decode"}}
    assert found.min_available >= pods


def test_a_renamed_role_stays_protected_while_it_runs():
    assert of_role({"name": "engine"}, {})["decode"].min_available == 3


@pytest.mark.parametrize("surge", [2**31 - 1, "999999999%"])
def test_an_unlimited_surge_asks_no_more_of_a_budget_than_one_that_doubles_the_role(surge):
    def asked(most):
        tolerant = {"updateStrategy": {"maxSurge": most}, "disruptionTolerance": {"maxUnavailable": 1}}
        before = service(roleset_spec(role(replicas=300, **tolerant)), replicas=2)
        after = service(roleset_spec(role(replicas=300, podGroupSize=2, **tolerant)), replicas=2)
        groups = rolesets("na nb", Revision("new", 2, before.template))
        whole = service_pdb("chat", after, groups, (), ("na", "nb"))
        return whole.min_available, role_pdb(after.pdb_roles[0], {}, 2, groups, ()).min_available

    assert asked(surge) == asked("100%")
