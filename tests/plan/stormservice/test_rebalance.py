"""When a rebalancing move is under way, and when it may end."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.plan.stormservice.rebalance import can_spare, halt, under_way
from tests.api.builders import service
from tests.plan.stormservice.test_plan import V2, rolesets


def moving(text):
    """The last succeeds the first."""
    first, *others, last = rolesets(text)
    notes = {keys.SUCCEEDS: first.name, keys.REBALANCES: "Skewed"}
    return [first, *others, replace(last, annotations=last.annotations | notes)]


@pytest.mark.parametrize(
    ("text", "replicas", "expected"),
    [("na nb nc?", 2, True), ("na? nb nc", 2, False), ("nax nb nc", 2, False), ("na nb nc", 3, False)],
)
def test_a_move_needs_a_ready_group_and_one_roleset_too_many(text, replicas, expected):
    assert bool(under_way(service(V2, replicas=replicas), moving(text))) is expected


@pytest.mark.parametrize(
    ("text", "tolerance", "expected"),
    [
        ("na nb nc nd", None, True),
        ("na nb? nc nd", None, False),
        ("na nb? nc nd", 1, True),
        ("na nb? nc? nd", 1, False),
    ],
)
def test_a_move_ends_only_within_the_budget(text, tolerance, expected):
    groups, given = moving(text), service(V2, replicas=3, disruptionTolerance={"maxUnavailable": tolerance})

    assert can_spare(given, groups, groups[0]) is expected


@pytest.mark.parametrize(
    ("text", "fields", "frozen", "why"),
    [
        ("na nb", {}, False, ""),
        ("oa nb", {}, False, "a rollout is under way"),
        ("na nb", {"paused": True}, False, "the service is paused"),
        ("na nb", {}, True, "the service is frozen"),
    ],
)
def test_what_halts_rebalancing(text, fields, frozen, why):
    assert halt(service(V2, replicas=2, **fields), rolesets(text), "new", frozen) == why
