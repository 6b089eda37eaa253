"""Which roles wait, and which orders are refused."""

import re

import pytest

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.statuses import RoleSetStatus
from reconciler.plan.roleset.plan import plan_roleset
from reconciler.plan.roleset.start_order import waiting_roles
from tests.api.builders import role, valid_spec
from tests.plan.builders import pod, snapshot

A, B, C = role("a"), role("b"), role("c")
CHAIN = {"b": {"startsAfter": ["a"]}, "c": {"startsAfter": ["b"]}}
CASES = {
    "nothing-runs": ([A, B, C], [], [], {"b": ["a"], "c": ["b"]}),
    "the-first-is-unready": ([A, B, C], [pod(A, "a", ready=False)], [], {"b": ["a"], "c": ["b"]}),
    "it-is-ready": ([A, B, C], [pod(A, "a")], [], {"c": ["b"]}),
    "only-in-part": ([role("a", 2), B, C], [pod(A, "a")], [], {"b": ["a"], "c": ["b"]}),
    "it-fails-later": ([A, B, C], [pod(B, "b")], [], {}),
    "and-the-second-is-lost-too": ([A, B, C], [], ["b", "c"], {}),
    "an-empty-role-passes-the-wait-on": ([A, role("b", 0), C], [], [], {"c": ["b"]}),
    "and-adds-none": ([A, role("b", 0), C], [pod(A, "a")], [], {}),
}


@pytest.mark.parametrize(("roles", "pods", "started", "expected"), CASES.values(), ids=CASES)
def test_who_waits(roles, pods, started, expected):
    status = RoleSetStatus(started_roles=started)

    assert waiting_roles(valid_spec(*roles, roleOptions=CHAIN), snapshot(*pods), status) == expected


def test_a_waiting_role_does_not_keep_the_one_it_waits_for_from_being_fixed():
    fixed = valid_spec(B, role("a", image="engine:v2"), roleOptions={"b": CHAIN["b"]})

    steps = plan_roleset(fixed, snapshot(pod(A, "broken", ready=False)), waiting={"b"})

    assert [each.name for each in steps.delete] == ["broken"]


def gang(**fields):
    return {"roleOptions": CHAIN, "schedulingStrategy": {"volcanoSchedulingStrategy": fields}}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"roleOptions": {"b": {"startsAfter": ["a", "x"]}}}, "roleOptions.b.startsAfter[1] names 'x'"),
        ({"roleOptions": {"b": {"startsAfter": ["b"]}}}, "a cycle (b after b)"),
        ({"roleOptions": CHAIN | {"a": {"startsAfter": ["c"]}}}, "a cycle (a after c after b after a)"),
        (gang(minMember=2), "minMember is 2, but startsAfter lets only 1 pods start first"),
        (gang(minTaskMember={"a": 1, "c": 1}), "minTaskMember.c awaits a role with startsAfter"),
    ],
)
def test_an_order_that_could_not_finish_is_refused(fields, complaint):
    with pytest.raises(InvalidSpec, match=re.escape(complaint)):
        valid_spec(A, B, C, **fields)
