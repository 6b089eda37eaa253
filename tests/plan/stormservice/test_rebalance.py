"""When a rebalancing move is under way, and when it may end."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.models.statuses import Condition, StormServiceStatus
from reconciler.api.placement import Relocation
from reconciler.plan.stormservice.rebalance import (
    ASK_SECONDS,
    PATIENCE_SECONDS,
    RETRY_SECONDS,
    RebalancePlanner,
    RebalanceState,
    can_spare,
    halt_reason,
    under_way,
)
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.snapshot import ObservedService
from tests.api.builders import SERVICE, service
from tests.plan.builders import reported, stamp
from tests.plan.stormservice.test_plan import NEW, V2, rolesets


def moving(text):
    """The last succeeds the first."""
    first, *others, last = rolesets(text)
    marks = {keys.SUCCEEDS: first.name, keys.REBALANCES: "Skewed"}
    return [first, *others, replace(last, annotations=last.annotations | marks)]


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
    assert halt_reason(service(V2, replicas=2, **fields), rolesets(text), "new", frozen) == why


GAIN = (Relocation("na", "Skewed", {"zone": ["a"]}, {"zone": ["b"]}),)
PLACED = Condition(type="Placed", status="True", reason="Planned")


def at(second, groups, requested=False, planned=True):
    """The state machine of a service of two RoleSets, so many seconds after they were created."""
    owner = replace(SERVICE, annotations={keys.REBALANCE_REQUESTED: "1"} if requested else {})
    given = service(V2, replicas=2, rebalance={"cooldownSeconds": 100})
    groups = [replace(each, created=stamp(0)) for each in groups]
    observed = ObservedService(owner, given, StormServiceStatus(), Revisions(NEW, NEW, {"new": NEW}), groups)
    return RebalancePlanner(observed, False, True, planned, stamp(second), second)


def test_a_move_begins_with_placements_answer():
    rebalancer = at(5, rolesets("na nb"))
    asking, begun = rebalancer.plan(RebalanceState()), rebalancer.plan(RebalanceState(), GAIN)

    assert (asking.steps, asking.request.groups, asking.request) == (None, ("nb", "na"), begun.request)
    assert (begun.steps.create, begun.steps.succeeded) == (((NEW, 2),), "na")
    assert (begun.begun, begun.state.last_move) == ("moving na from zone a to zone b (Skewed)", stamp(5))


def test_a_question_is_asked_again_once_its_answer_is_old():
    state = at(0, rolesets("na nb")).plan(RebalanceState(), ()).state
    later = (at(second, rolesets("na nb")).plan(state) for second in (ASK_SECONDS - 1, ASK_SECONDS))
    assert [each.request.serial for each in later] == [1, 2]


@pytest.mark.parametrize(("planned", "moves"), [(True, ()), (False, None)])
def test_a_round_ends_when_no_move_would_be_a_gain(planned, moves):
    plan = at(0, rolesets("na nb"), planned=planned).plan(RebalanceState(), moves)
    assert (plan.state.condition.reason, plan.ends_round, plan.steps) == ("Idle", True, None)


def test_only_a_round_that_was_asked_for_skips_the_cooldown():
    state = RebalanceState(last_move=stamp(0))
    waiting = at(40, rolesets("na nb")).plan(state)

    assert (waiting.state.condition.reason, waiting.requeue_after) == ("CoolingDown", 61)
    assert (waiting.request, bool(at(40, rolesets("na nb"), requested=True).plan(state).request)) == (
        None,
        True,
    )


@pytest.mark.parametrize(
    ("ready", "second", "moves", "deleted"),
    [
        pytest.param(True, 5, GAIN, "na", id="done"),
        pytest.param(True, 5, None, "", id="not-judged-yet"),
        pytest.param(True, 5, (), "nc", id="no-gain"),
        pytest.param(False, PATIENCE_SECONDS, GAIN, "", id="starting"),
        pytest.param(False, PATIENCE_SECONDS + 1, GAIN, "nc", id="never-ready"),
    ],
)
def test_how_a_move_ends(ready, second, moves, deleted):
    *others, successor = moving("na nb nc")

    plan = at(second, [*others, reported(successor, ready, PLACED)]).plan(RebalanceState(), moves)

    assert [each.name for each in plan.steps.delete] == deleted.split()
    assert bool(plan.abandoned) == plan.ends_round == (deleted == "nc")
    assert plan.state.failed_at == (second if deleted == "nc" else RebalanceState().failed_at)


def test_a_move_that_was_given_up_is_not_tried_again_at_once():
    assert at(10, rolesets("na nb")).plan(RebalanceState(failed_at=10)).requeue_after == RETRY_SECONDS
