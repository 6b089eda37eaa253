"""What becomes of a group that cannot be completed where it is."""

import pytest
from msgspec.structs import replace

from reconciler.api.models.statuses import Condition, RoleSetStatus
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision, Stuck
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.roleset.stranding import Stranding, stranding
from tests.api.builders import RACK, ROLESET, encode, role, valid_spec
from tests.plan.builders import pod, snapshot

PAIR = role(replicas=2)
A, B = pod(PAIR, "a", node="a"), pod(PAIR, "b", node="b")
CALM, HELD = Outage(), Decision("Held", False, "no capacity")
STUCK, PLACED = replace(HELD, stuck=Stuck("it needs 8")), Decision("Delegated", True, "")
WAS_READY = Stranding(hosts=frozenset("ab"))
MOVING = Condition(type="Stranded", status="True", reason="Moving", message="stored")


def judge(
    pods=(A,), outage=CALM, decision=STUCK, stored=(), scope="RoleSet", frozen=False, had=None, **owner
):
    spec = valid_spec(PAIR, topologyPolicy={"scope": scope, "key": RACK, "mode": "Required"})
    stage = Condition(type="Reconciled", status="True", reason="Resizing" if had else "Started")
    status = RoleSetStatus(
        conditions=[stage, *stored], ready_before_resize={PAIR["name"]: had} if had else {}
    )
    observed = ObservedRoleSet(
        replace(ROLESET, status=encode(status.to_json()), **owner), spec, snapshot(*pods), True
    )
    return stranding(WAS_READY, observed, outage, decision, frozen).condition


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        pytest.param({}, "Moving", id="whatever-the-cause"),
        pytest.param({"decision": HELD}, None, id="not-for-long-enough"),
        pytest.param({"decision": replace(HELD, stuck=Stuck("a", "b"))}, "NoCapacity", id="nowhere-to-go"),
        pytest.param({"frozen": True}, "Frozen", id="frozen"),
        pytest.param({"scope": "StormService"}, "Immovable", id="a-shared-domain"),
        pytest.param({"owner_kind": ""}, "Immovable", id="no-service"),
        pytest.param({"outage": Outage(doubted=frozenset("b"))}, "ControlPlaneSuspected", id="doubted"),
        pytest.param({"had": 1}, "CannotGrow", id="only-wants-to-grow"),
        pytest.param(
            {"had": 1, "decision": replace(HELD, stuck=Stuck("a", "", True))}, "Moving", id="movable"
        ),
        pytest.param(
            {"had": 1, "decision": replace(HELD, stuck=Stuck("a", "b", True))},
            "CannotGrow",
            id="movable-with-nowhere-to-go",
        ),
        pytest.param({"had": 1, "pods": ()}, "Moving", id="wants-to-grow-and-has-lost-a-pod"),
        pytest.param(
            {"had": 1, "pods": (A, replace(B, ready=False)), "decision": HELD}, None, id="is-growing"
        ),
    ],
)
def test_the_reason(given, reason):
    found = judge(**given)
    assert (found and found.reason) == reason


def test_the_message_names_the_nodes_that_it_has_left():
    assert judge().message == "it has lost its pods on b, and it needs 8; it goes once a successor is Ready"


def test_the_message_names_a_drain_in_its_domain_also_if_no_pod_was_seen_there():
    found = judge(decision=replace(STUCK, drained=("c",)))
    assert found.message.startswith("it has lost its pods on b, node c is being drained, and it needs 8")


@pytest.mark.parametrize("decision", [None, HELD, PLACED])
def test_only_being_ready_again_calls_a_move_off(decision):
    found = judge((A, replace(B, ready=False)), decision=decision, stored=[MOVING])
    assert (found.status, found.reason) == ("True", "Moving")
    assert (found.message == "stored") == (decision is None)
    assert judge((A, B), decision=decision, stored=[MOVING]) is None


def test_a_finding_stands_only_until_placement_answers():
    waiting = MOVING.model_copy(update={"reason": "NoCapacity"})
    assert [judge(decision=each, stored=[waiting]) for each in (None, HELD, PLACED)] == [waiting, None, None]
