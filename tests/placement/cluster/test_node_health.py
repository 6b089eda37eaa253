"""When a node counts as lost."""

from reconciler.api.cluster_views import Node
from reconciler.api.outage import Outage
from reconciler.api.pods.scheduling_rules import Taint
from reconciler.placement.cluster.node_health import REMEMBER_SECONDS, NodeHealth
from reconciler.runtime.config import Config

GRACE = Config.node_grace


def node(name, taint=None):
    return Node(
        "", name, name, "1", {}, (Taint(f"node.kubernetes.io/{taint}", "NoSchedule"),) if taint else (), ()
    )


def cluster(*names):
    outages = NodeHealth(GRACE)
    for name in names:
        outages.observe(name, node(name), 0)
    return outages


def test_ninety_seconds_down_loses_nothing_and_starts_the_grace_afresh():
    outages = cluster(*"abcd")
    outages.observe("a", node("a", "not-ready"), 10)
    assert outages.current(100) == Outage()

    outages.observe("a", node("a"), 100)
    outages.observe("a", node("a", "unreachable"), 110)

    assert outages.current(109 + GRACE) == Outage()
    assert outages.current(110 + GRACE) == Outage(lost=frozenset("a"))


def test_a_deleted_node_is_lost_and_a_cordoned_one_is_not():
    outages = cluster(*"abcd")
    for name in "abc":
        outages.observe(name, None, 0)
    outages.observe("d", node("d", "unschedulable"), 0)

    assert outages.current(GRACE) == Outage(lost=frozenset("abc"))
    outages.observe("a", node("a"), GRACE)
    assert outages.current(GRACE) == Outage(lost=frozenset("bc"))


def test_half_the_nodes_are_lost_but_more_are_doubted_until_a_new_grace_has_passed():
    outages = cluster(*"abcd")
    for name in "ab":
        outages.observe(name, node(name, "unreachable"), 0)
    assert outages.current(GRACE) == Outage(lost=frozenset("ab"))

    outages.observe("c", node("c", "unreachable"), GRACE)
    assert outages.current(9 * GRACE) == Outage(doubted=frozenset("abc"))

    outages.observe("a", node("a"), 9 * GRACE)
    assert outages.current(9 * GRACE) == Outage()
    assert outages.current(10 * GRACE) == Outage(lost=frozenset("bc"))


def test_a_deleted_node_is_forgotten_although_nothing_else_happens():
    outages = cluster(*"abcd")
    outages.observe("a", None, 0)
    assert outages.current(GRACE) == Outage(lost=frozenset("a"))

    assert outages.current(GRACE + REMEMBER_SECONDS) == Outage()
