"""How the count of a RoleScaler is shared among RoleSets."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from reconciler.api.models.statuses import StormServiceStatus
from reconciler.plan.stormservice.plan import ServiceSteps
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.scaling import Member, excess, running_count, share_out, with_shares
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.scaler import with_counts
from reconciler.render.service import Revision, roleset
from tests.api.builders import SERVICE, document, role, roleset_spec, service, template

ON = {"roleOptions": {"decode": {"scaler": True}}}
UNCOUNTED = roleset_spec({"name": "decode", "template": template()}, **ON)
OLD = Revision("old", 1, service(UNCOUNTED).template)


def observe(spec, *counts):
    """A service of three groups. One runs at the earlier revision for each of `counts`."""
    given = service(spec, replicas=3)
    new = Revision("new", 2, given.template)
    groups = [
        document(with_counts(roleset(SERVICE, f"o{index}", index, 3, OLD, OLD), {"decode": count}))
        for index, count in enumerate(counts)
    ]
    revisions = Revisions(new, OLD, {"old": OLD, "new": new})
    return ObservedService(SERVICE, given, StormServiceStatus(), revisions, groups)


def shared(total, desired, text):
    """A word for each RoleSet by index: its count, `new`, or its count and `x` if it is being replaced."""
    members = [
        Member(word.endswith("x"), index, index, None if word == "new" else int(word.rstrip("x")))
        for index, word in enumerate(text.split())
    ]
    return list(share_out(total, desired, members).values())


@pytest.mark.parametrize(
    ("total", "desired", "text", "counts"),
    [
        pytest.param(7, 3, "new new new", [3, 2, 2], id="new"),
        pytest.param(8, 3, "2 2 2", [3, 3, 2], id="up"),
        pytest.param(4, 3, "3 3 2", [2, 1, 1], id="down"),
        pytest.param(1, 2, "1 1", [1, 0], id="fewer-than-groups"),
        pytest.param(5, 2, "2 3", [2, 3], id="a-remainder-stays"),
        pytest.param(5, 2, "3x 2 new", [3, 2, 3], id="a-successor-takes-over"),
        pytest.param(5, 2, "3 2x new", [3, 2, 2], id="a-successor-without-one"),
        pytest.param(5, 2, "2x", [2], id="a-vacancy-keeps-its-remainder"),
        pytest.param(10, 2, "3x 2 2", [5, 5, 5], id="a-surge-grows-too"),
        pytest.param(6, 0, "2 2 2x", [2, 2, 2], id="none-grows-at-zero"),
    ],
)
def test_shares(total, desired, text, counts):
    assert shared(total, desired, text) == counts


@pytest.mark.parametrize(
    ("total", "text", "counts"),
    [
        pytest.param(4, "3x 3x 3?", [2, 1, 1], id="not-to-a-broken-canary"),
        pytest.param(1, "3? 3 3", [0, 1, 0], id="not-to-a-broken-group"),
        pytest.param(2, "3x 3x 3?", [1, 0, 1], id="an-empty-canary-would-pass-for-ready"),
        pytest.param(1, "3x 3x 3?", [1, 0, 1], id="the-last-that-serves-stays"),
        pytest.param(1, "1x 0x 1", [0, 0, 1], id="until-another-does"),
        pytest.param(0, "3x 3x 3?", [0, 0, 0], id="or-none-is-wanted"),
    ],
)
def test_a_scale_in_leaves_the_remainder_to_those_that_serve(total, text, counts):
    """`?` is for a RoleSet that has no ready replica."""
    members = [
        Member(word.endswith("x"), index, index, int(word[0]), int(word[0]) * ("?" not in word))
        for index, word in enumerate(text.split())
    ]

    assert list(share_out(total, 3, members).values()) == counts


@settings(derandomize=True)
@given(
    st.integers(0, 40), st.lists(st.sampled_from(["new", "0", "1", "2", "5", "2x"]), min_size=1, max_size=6)
)
def test_shares_are_even_add_up_and_stay(total, words):
    counts = shared(total, len(words), " ".join(words))

    assert sum(counts) == total
    assert max(counts) - min(counts) <= 1
    assert shared(total, len(words), " ".join(map(str, counts))) == counts


def test_the_limits_on_size_do_not_apply_to_a_count_that_is_only_remembered():
    spec, totals = roleset_spec(**ON), {"decode": 6000}

    assert "pods in one RoleSet" in excess(service(spec, replicas=1), totals)
    assert excess(service(spec, replicas=2), totals) == excess(service(spec, replicas=0), totals) == ""


@pytest.mark.parametrize(
    ("spec", "running", "count"),
    [
        pytest.param(UNCOUNTED, (), 3, id="no-replicas-means-one"),
        pytest.param(roleset_spec(role(replicas=0), **ON), (), 0, id="zero-means-zero"),
        pytest.param(roleset_spec(role(replicas=2), **ON), (), 6, id="the-templates"),
        pytest.param(UNCOUNTED, (0, 0), 0, id="what-runs"),
    ],
)
def test_the_count_at_which_a_scaler_starts(spec, running, count):
    observed = observe(spec, *running)

    assert running_count(observed, observed.service.scaled_roles[0]) == count


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        pytest.param(roleset_spec(role("renamed")), 4, id="the-role-is-dropped"),
        pytest.param(roleset_spec(role(replicas=2, image="engine:v2")), 2, id="its-scaler-is-off"),
    ],
)
def test_a_group_that_returns_at_a_revision_whose_scaler_has_gone_is_like_the_others(spec, count):
    steps = with_shares(ServiceSteps(create=((OLD, 2),)), observe(spec, 5, 4))

    assert steps.counts == {2: {"decode": count}}


@pytest.mark.parametrize(
    ("undecided", "count"), [({"o0", "o1", "o2"}, 2), (set(), 3)], ids=["tied", "frozen"]
)
def test_a_group_that_a_scale_in_is_about_to_delete_does_not_grow(undecided, count):
    observed = replace(observe(UNCOUNTED, 3, 2, 2), service=service(UNCOUNTED), totals={"decode": 3})

    steps = with_shares(ServiceSteps(undecided=frozenset(undecided)), observed)

    assert [each["decode"] for each in steps.counts.values()] == [3, count, count]


@pytest.mark.parametrize(("terminating", "counts"), [(False, [1, 1, 1]), (True, [2, 1, 1])])
def test_a_remainder_passes_on_only_once_its_holder_has_been_deleted(terminating, counts):
    """A group that grew for it during the drain would be unready, which would call the drain off again."""
    observed = replace(observe(UNCOUNTED, 2, 1, 1, 1), totals={"decode": 4})
    holder, *others = observed.rolesets
    if terminating:
        observed = replace(observed, rolesets=[structs.replace(holder, terminating=True), *others])

    steps = with_shares(ServiceSteps(delete=() if terminating else (holder,)), observed)

    assert [each["decode"] for each in steps.counts.values()] == counts
