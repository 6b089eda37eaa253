"""The next step of scaling or a rollout, and whose turn it is. `sketch` explains the notation."""

import pytest

from reconciler.api.models.budget import Budget
from reconciler.plan.roleset.update_order import quotas
from reconciler.plan.rollout import plan_indexed, plan_interchangeable
from tests.api.builders import role, valid_spec
from tests.plan.builders import sketch

ONE_DOWN, ONE_UP, BOTH = Budget(3, 0, 1), Budget(3, 1, 0), Budget(3, 1, 1)

# What exists, the budget and the quota; then what is deleted, and how many are created.
INTERCHANGEABLE = {
    "settled": ("na nb nc", ONE_DOWN, 3, "", 0),
    "unready-but-updated-stays": ("na nb? nc?", ONE_DOWN, 3, "", 0),
    "scale-up": ("na", ONE_DOWN, 0, "", 2),
    "terminating-counts-toward-the-ceiling": ("na nbx ncx", ONE_UP, 3, "", 1),
    "scale-down-outdated-then-unready-then-newest": (
        "na nb nc nd ne? oa",
        Budget(3, 0, 1),
        0,
        "oa ne? nd",
        0,
    ),
    "scale-down-to-zero": ("oa na", Budget(0), 0, "oa na", 0),
    "excess-pending-goes": ("na? nb? nc? nd? ne?", Budget(2), 2, "ne? nd? nc?", 0),
    "excess-pending-goes-past-protected-old": ("oa ob na? nb? nc?", Budget(2, 1, 0), 2, "nc? nb?", 0),
    "unschedulable-goes-before-starting": ("na! nb?", Budget(1), 1, "na!", 0),
    "default-deletes-first": ("oa ob oc", ONE_DOWN, 3, "oc", 0),
    "waits-for-the-deleted-to-vanish": ("oa ob ocx", ONE_DOWN, 3, "", 0),
    "waits-for-the-new-to-be-ready": ("oa ob na?", ONE_DOWN, 3, "", 0),
    "surge-creates-first": ("oa ob oc", ONE_UP, 3, "", 1),
    "slow-surge-is-left-alone": ("oa ob oc na?", ONE_UP, 3, "", 0),
    "ready-surge-frees-one": ("oa ob oc na", ONE_UP, 3, "oc", 0),
    "both-budgets-at-once": ("oa ob oc", BOTH, 3, "oc", 1),
    "outdated-unready-go-below-the-floor": ("oa ob? oc?", ONE_UP, 3, "oc? ob?", 1),
    "stalled-keeps-one-that-flaps": ("oa ob~ na?", ONE_DOWN, 3, "", 0),
    "stalled-keeps-all-that-flap": ("oa~ ob~ oc~ na?", ONE_UP, 3, "", 0),
    "an-updated-one-that-flaps-frees-nothing": ("oa ob~ na~", ONE_DOWN, 3, "", 0),
    "those-that-flap-go-within-the-budget": ("oa~ ob~ oc~", ONE_DOWN, 3, "oc~", 0),
    "one-that-flaps-goes-before-a-ready-one": ("oa~ ob oc", ONE_DOWN, 3, "oa~", 0),
    "a-fix-takes-what-never-started": ("oa? ob oc~", ONE_DOWN, 3, "oa?", 0),
    "scale-down-keeps-one-that-flaps-over-one-that-starts": ("na? nb~", Budget(1), 1, "na?", 0),
    "never-more-updated-than-desired": ("oa na? nb? nc?", Budget(3, 5, 0), 3, "", 0),
    "not-its-turn": ("oa ob oc?", BOTH, 0, "", 0),
    "quota-limits-the-step": ("oa ob oc", Budget(3, 3, 3), 1, "oc", 1),
}
# The same, with the indexes that are created.
INDEXED = {
    "settled": ("n0 n1? n2", ONE_DOWN, 3, "", []),
    "fills-gaps": ("n1", ONE_DOWN, 0, "", [0, 2]),
    "lowest-gap-first-within-the-ceiling": ("n1 n5x", ONE_DOWN, 3, "", [0]),
    "out-of-range-all-at-once": ("n0? n1 n2 n3", Budget(1), 0, "n3 n2 n1", []),
    "ascending": ("o2 o1 o0", ONE_DOWN, 3, "o0", []),
    "unready-first": ("o0 o1 o2?", ONE_DOWN, 3, "o2?", []),
    "waits-for-the-deleted-to-vanish": ("o0x o1 o2", ONE_DOWN, 3, "", []),
    "surges-at-the-same-index": ("o0 o1 o2", ONE_UP, 3, "", [0]),
    "deletes-then-surges": ("o0 o1 o2", BOTH, 3, "o0", [1]),
    "shared-index-waits": ("o0 o1 o2 n0?", ONE_UP, 3, "", []),
    "shared-index-hands-over": ("o0 o1 o2 n0", ONE_UP, 3, "o0", []),
    "shared-index-drops-the-unready-old": ("o0? n1 n2 n0?", ONE_UP, 3, "o0?", []),
    "stalled-keeps-one-that-flaps": ("n0? o1~ o2", ONE_DOWN, 3, "", []),
    "shared-index-keeps-the-old-that-flaps": ("o0~ o1 o2 n0?", ONE_UP, 3, "", []),
    "shared-index-spends-the-budget-on-it": ("o0~ n1 n2 n0?", BOTH, 3, "o0~", []),
    "one-that-flaps-is-replaced-by-surge": ("o0 o1~ o2", ONE_UP, 3, "", [1]),
    "a-fix-takes-what-never-started": ("o0~ o1? o2", ONE_DOWN, 3, "o1?", []),
    "stalled-keeps-an-unindexed-one-that-flaps": ("oa ob~ n0?", ONE_DOWN, 3, "", []),
    "one-duplicate-survives": ("n0a? n0b n0c n1 n2", ONE_DOWN, 3, "n0a? n0c", []),
    "floor-counts-indexes": ("o0 n0 o1 o2?", ONE_DOWN, 3, "o0 o2?", []),
    "stuck-surge-gets-its-predecessors-capacity": ("o0 n1 n2 n0!", BOTH, 3, "o0", []),
    "stuck-surge-never-breaks-the-floor": ("o0 n1 n2 n0!", ONE_UP, 3, "", []),
    "becoming-stateful-keeps-the-floor": ("oa ob oc", ONE_DOWN, 3, "oc", []),
    "becoming-stateful-by-surge": ("oa ob oc", ONE_UP, 3, "", [0]),
    "a-protected-unindexed-one-does-not-use-up-the-turn": ("oa o0? o1?", ONE_DOWN, 1, "o0?", []),
    "not-its-turn": ("o0 o1? oa", BOTH, 0, "", []),
}


@pytest.mark.parametrize(
    ("seen", "budget", "quota", "delete", "create"), INTERCHANGEABLE.values(), ids=INTERCHANGEABLE
)
def test_interchangeable(seen, budget, quota, delete, create):
    steps = plan_interchangeable(sketch(seen), budget, quota)
    assert ([replica.name for replica in steps.delete], len(steps.create)) == (delete.split(), create)


@pytest.mark.parametrize(("seen", "budget", "quota", "delete", "create"), INDEXED.values(), ids=INDEXED)
def test_indexed(seen, budget, quota, delete, create):
    steps = plan_indexed(sketch(seen), budget, quota)
    assert sorted(replica.name for replica in steps.delete) == sorted(delete.split())
    assert [new.index for new in steps.create] == create


@pytest.mark.parametrize("plan", [plan_interchangeable, plan_indexed])
def test_only_replicas_beyond_the_desired_count_are_surge(plan):
    assert [new.surge for new in plan(sketch("o0 o1"), ONE_UP, 3).create] == [False, True]


@pytest.mark.parametrize(
    ("orders", "first", "second", "want"),
    [
        pytest.param((None, None), "o o", "o o", [2, 0], id="ties-in-spec-order"),
        pytest.param((2, 1), "o o", "o o", [0, 2], id="ascending"),
        pytest.param((None, 9), "o o", "o o", [0, 2], id="unset-last"),
        pytest.param((1, 2), "n n", "o o", [0, 2], id="next"),
        pytest.param((1, 2), "n n?", "o o", [2, 0], id="waits-for-ready"),
        pytest.param((1, 2), "n n ox", "o o", [2, 0], id="waits-for-terminating"),
    ],
)
def test_sequential(orders, first, second, want):
    plan = valid_spec(role("a", 2, upgradeOrder=orders[0]), role("b", 2, upgradeOrder=orders[1]))
    assert list(quotas(plan, {"a": sketch(first), "b": sketch(second)}).values()) == want


def test_parallel():
    plan = valid_spec(role("a", 2, upgradeOrder=1), role("b", 1), updateStrategy="Parallel")
    assert quotas(plan, {"a": sketch("o o"), "b": sketch("o")}) == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("first", "second", "want"),
    [
        pytest.param("o o o o o", "o o", [2, 1], id="each-by-its-own-budgets"),
        pytest.param("n n o o o", "n? o", [2, 1], id="waits-for-ready"),
        pytest.param("n n o o o ox", "n o", [2, 1], id="waits-for-terminating"),
        pytest.param("n n o o o", "n o", [4, 2], id="second-step"),
        pytest.param("n n n n o", "o o", [2, 1], id="a-role-ahead-waits"),
        pytest.param("n n n n o", "n n", [5, 2], id="a-finished-role-holds-nothing-up"),
        pytest.param("n n o? o? o?", "n o?", [4, 2], id="a-fix-replaces-broken-replicas"),
    ],
)
def test_interleave(first, second, want):
    wide = role("a", 5, updateStrategy={"maxSurge": 1, "maxUnavailable": 1})
    plan = valid_spec(wide, role("b", 2), updateStrategy="Interleave")
    assert list(quotas(plan, {"a": sketch(first), "b": sketch(second)}).values()) == want
