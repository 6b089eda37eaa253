"""Which shard hears of a group, and when a restarted shard's groups are dropped."""

from reconciler.api.placement import GroupRequest
from reconciler.runtime.placement.protocol import PlacementCall
from reconciler.runtime.placement.subscriptions import ABANDONED_SECONDS, Subscriptions


def call(shard, incarnation, *uids):
    requests = [GroupRequest(uid, "prod", uid, "chat", None, "Auto", False, {}) for uid in uids]
    return PlacementCall(shard, incarnation, requests, [], 0)


def test_a_woken_group_stays_listed_for_its_shard_until_it_asks_again():
    subscriptions = Subscriptions()
    subscriptions.subscribe(call(0, "first", "a"), 0)
    subscriptions.subscribe(call(1, "first", "b"), 0)
    for uid in ("a", "unknown"):
        subscriptions.wake(uid)
    assert [(box.woken, box.news) for box in subscriptions.mailboxes.values()] == [({"a"}, 1), (set(), 0)]
    subscriptions.subscribe(call(0, "first", "a"), 1)
    assert not subscriptions.mailboxes[0].woken


def test_only_groups_that_a_restarted_shard_does_not_ask_for_again_are_abandoned():
    subscriptions = Subscriptions()
    subscriptions.subscribe(call(0, "first", "kept", "gone"), 0)
    subscriptions.subscribe(call(1, "first", "elsewhere"), 0)
    subscriptions.subscribe(call(0, "second", "kept"), 10)
    assert subscriptions.abandoned(9 + ABANDONED_SECONDS) == []
    assert subscriptions.abandoned(10 + ABANDONED_SECONDS) == ["gone"]
    subscriptions.unsubscribe("gone")
    assert subscriptions.abandoned(10 + ABANDONED_SECONDS) == []
