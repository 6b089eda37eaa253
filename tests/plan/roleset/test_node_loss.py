"""When a group is stranded, on a virtual clock."""

import pytest
from msgspec.structs import replace

from reconciler.api.models.statuses import Condition, RoleSetStatus
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision
from reconciler.plan.roleset.node_loss import STUCK_SECONDS, Stranding, stranding
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from tests.api.builders import RACK, ROLESET, encode, role, valid_spec
from tests.plan.builders import pod, snapshot

PAIR = role(replicas=2)
A, B = pod(PAIR, "a", node="a"), pod(PAIR, "b", node="b")
LOST, HELD = Outage(lost=frozenset("b")), Decision("Held", False, "no capacity")
WAS_READY = Stranding(hosts=frozenset("ab"), seen_ready=True)
STARTED = Condition(type="Reconciled", status="True", reason="Started")
MOVING = Condition(type="Stranded", status="True", reason="Moving", message="stored")


def judge(last=WAS_READY, pods=(A,), outage=LOST, decision=HELD, now=100.0, stored=(), policy=None, **owner):
    spec = valid_spec(
        PAIR, topologyPolicy={"scope": "RoleSet", "key": RACK, "mode": "Required"} | (policy or {})
    )
    roleset = replace(ROLESET, status=encode(RoleSetStatus(conditions=[STARTED, *stored]).to_json()), **owner)
    return stranding(last, ObservedRoleSet(roleset, spec, snapshot(*pods), True), outage, decision, now)


def test_a_ready_group_remembers_only_its_present_nodes():
    assert judge(Stranding(MOVING, frozenset("z"), stuck_since=1.0), (A, B)) == WAS_READY


def test_a_lack_of_capacity_counts_once_it_has_lasted():
    first = judge()
    assert (first.condition, first.requeue_after) == (None, STUCK_SECONDS)
    assert judge(first, now=100 + STUCK_SECONDS).condition.message == "lost node b, and no capacity"
    assert judge(judge(first, decision=replace(HELD, placed=True)), now=200).condition is None


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        pytest.param({}, "Moving", id="lost"),
        pytest.param({"outage": Outage(lost=frozenset("z"))}, None, id="not-its-node"),
        pytest.param({"pods": (A, replace(B, terminating=True, ready=False))}, None, id="about-to-free-some"),
        pytest.param({"policy": {"mode": "Preferred"}}, None, id="free-to-split"),
        pytest.param({"policy": {"scope": "StormService"}}, "Immovable", id="a-shared-domain"),
        pytest.param({"owner_kind": ""}, "Immovable", id="no-service"),
        pytest.param({"outage": Outage(doubted=frozenset("b"))}, "ControlPlaneSuspected", id="doubted"),
        pytest.param({"outage": Outage(), "decision": replace(HELD, drained=("b",))}, "Moving", id="drained"),
        pytest.param({"outage": Outage(), "decision": replace(HELD, drained=("z",))}, None, id="a-neighbour"),
    ],
)
def test_the_reason(given, reason):
    found = judge(judge(**given), now=200, **given).condition
    assert (found and found.reason) == reason


def test_after_a_restart_any_drain_in_its_domain_is_blamed():
    given = {"outage": Outage(), "decision": replace(HELD, drained=("z",))}
    assert judge(judge(Stranding(), **given), now=200, **given).condition.reason == "Moving"


def test_the_stored_condition_stands_until_placement_has_answered():
    assert judge(Stranding(), outage=Outage(), decision=None, stored=[MOVING]).condition == MOVING
    placed = replace(HELD, placed=True)
    assert judge(Stranding(), outage=Outage(), decision=placed, stored=[MOVING]).condition is None
