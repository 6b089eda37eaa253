"""Which pods a drain waits for, and for how long."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.pods.drain import drain_annotations
from reconciler.plan.roleset.drain import drain_replica, drain_together, release
from reconciler.plan.roleset.plan import plan_roleset
from tests.api.builders import valid_spec
from tests.plan.builders import members, pod, podset, snapshot, stamp
from tests.support.manifests import role

NOW, SECONDS, WHY = 1000.5, {"decode": 60}, ("ScaleIn", "Replica")
DECODE, ROUTER = role(), role("router")


def marked(view, start, **more):
    return replace(view, annotations=view.annotations | drain_annotations(*WHY, start) | more)


FRESH = pod(DECODE, "a", node="n1")
BEGUN = marked(FRESH, stamp(990))


@pytest.mark.parametrize(
    ("view", "remaining"),
    [
        pytest.param(FRESH, 61.5, id="ready"),
        pytest.param(replace(FRESH, ready=False, lost_readiness=True), 0, id="not-ready"),
        pytest.param(replace(FRESH, node="lost"), 0, id="on-a-lost-node"),
        pytest.param(pod(ROUTER, "r"), 0, id="no-timeout"),
        pytest.param(BEGUN, 51.5, id="under-way"),
        pytest.param(replace(BEGUN, ready=False, lost_readiness=True), 51.5, id="unready-since"),
        pytest.param(replace(BEGUN, ready=False, phase="Failed"), 0, id="failed-since"),
        pytest.param(marked(FRESH, stamp(938)), 0, id="over"),
        pytest.param(marked(FRESH, stamp(990), **{keys.DRAINED: "true"}), 0, id="engine-says-so"),
        pytest.param(marked(FRESH, stamp(990), **{keys.DRAINED: "false"}), 51.5, id="engine-says-not"),
        pytest.param(marked(FRESH, "yesterday"), 61.5, id="unreadable-start"),
        pytest.param(marked(FRESH, stamp(10**9)), 61.5, id="start-far-ahead"),
    ],
)
def test_how_long_a_pod_is_waited_for(view, remaining):
    assert drain_together([view], SECONDS, WHY, {"lost"}, NOW).remaining == remaining


def test_an_engines_word_from_before_the_drain_is_removed():
    stale = replace(FRESH, annotations={keys.DRAINED: "true"})

    [(_, annotations)] = drain_together([stale], SECONDS, WHY, (), NOW).mark

    assert (annotations[keys.DRAINED], annotations[keys.DRAINING]) == (None, "true")


def test_a_pod_that_joins_unready_does_not_prolong_the_drain():
    late, router = pod(DECODE, "b", ready=False), pod(ROUTER, "r")

    steps = drain_together([BEGUN, late, router], SECONDS, WHY, (), NOW)

    assert {view.name: each[keys.DRAIN_START] for view, each in steps.mark} == {
        "b": stamp(990),
        "r": stamp(1000),
    }
    assert steps.remaining == 51.5


def test_a_podset_that_lacks_a_member_goes_at_once():
    owner = podset(role(size=2), "set")

    assert drain_replica(owner, members(owner), SECONDS, "Rollout", (), NOW).remaining
    assert not drain_replica(owner, members(owner)[:1], SECONDS, "Rollout", (), NOW).remaining


def test_a_pod_that_a_user_took_out_of_rotation_is_left_so():
    by_hand = replace(FRESH, annotations={keys.DRAINING: "true"})

    assert release([by_hand, BEGUN, FRESH]).release == (BEGUN,)


@pytest.mark.parametrize("order", ["Sequential", "Interleave"])
@pytest.mark.parametrize("form", [{}, {"stateful": True}, {"updateStrategy": {"type": "InPlaceIfPossible"}}])
def test_a_drain_keeps_its_turn_while_an_earlier_role_is_scaled(order, form):
    """Otherwise an autoscaler on that role would begin the drain again and again."""
    old, new = role(replicas=3, **form), role(replicas=3, image="engine:2", **form)
    indexes = range(3) if "stateful" in form else [None] * 3
    engines = [pod(made, name, i) for made, name, i in zip((new, old, old), "abc", indexes, strict=True)]
    engines[1] = marked(engines[1], stamp(990))
    spec = valid_spec(roles=[role("router", 3), new], updateStrategy=order)

    steps = plan_roleset(spec, snapshot(pod(ROUTER, "r", ready=False), *engines))

    assert [each.name for each in (*steps.delete, *(view for _, view in steps.patch))] == ["b"]
