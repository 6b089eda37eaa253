"""The rules that hold a deletion back, where the state machines do not reach them."""

import pytest
from msgspec.structs import replace

from reconciler.api.models.statuses import PodSetStatus, StormServiceStatus
from reconciler.api.outage import Outage
from reconciler.api.placement import Decision, StalePod
from reconciler.api.views import as_json
from reconciler.plan.deletion_safety import (
    Limits,
    admissible_roleset_steps,
    safe_member_steps,
    safe_roleset_steps,
    safe_service_steps,
)
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.snapshot import Health, ObservedService
from tests.api.builders import ROLESET, SERVICE, encode, role, service, valid_spec
from tests.plan.builders import members, pod, podset, snapshot
from tests.plan.roleset.test_machine import SPREAD
from tests.plan.stormservice.test_plan import NEW, OLD, V2, rolesets

PAIR, PLANNED = role(replicas=2), Decision("Planned", True, "")
A, B = pod(PAIR, "a", node="a"), pod(PAIR, "b", node="b", ready=False)
LOST = Outage(lost=frozenset("ab"))


def final(limits, *views, wanted=PAIR, planned=True, decision=PLANNED, **fields):
    observed = ObservedRoleSet(ROLESET, valid_spec(wanted, **fields), snapshot(*views), planned)
    return admissible_roleset_steps(safe_roleset_steps(observed, limits), observed, limits, decision)


@pytest.mark.parametrize(
    ("limits", "planned", "deleted"),
    [
        pytest.param(Limits(outage=LOST), True, (B,), id="the-unready-one-is-given-up"),
        pytest.param(Limits(outage=LOST), False, (), id="unless-kubernetes-places-the-group"),
        pytest.param(Limits(True, LOST), True, (), id="or-it-is-frozen"),
    ],
)
def test_replicas_on_lost_nodes(limits, planned, deleted):
    assert final(limits, A, B, planned=planned).delete == deleted


def test_a_template_that_is_blocked_replaces_nothing():
    newer = role(replicas=2, image="engine:v2")
    assert [final(Limits(blocked=each), A, B, wanted=newer).delete for each in (False, True)] == [(B,), ()]


def test_a_group_that_is_not_planned_does_not_wait_for_placement():
    assert final(Limits(), A, wanted=role(image="engine:v2"), planned=False, decision=None).delete == (A,)


def test_placement_costs_a_serving_group_only_its_unbound_pods_and_none_in_a_freeze():
    unbound = pod(PAIR, "c", node="", ready=False)
    stale = replace(PLANNED, stale=tuple(StalePod(each.name, each.uid, "taken") for each in (A, B, unbound)))
    assert final(Limits(), A, B, unbound, decision=stale).stale == ((unbound, "taken"),)
    assert final(Limits(frozen=True), A, B, unbound, decision=stale).stale == ()


@pytest.mark.parametrize(
    ("limits", "goes"), [(Limits(), True), (Limits(outage=Outage(doubted=LOST.lost)), False)]
)
def test_a_ready_router_goes_with_a_group_that_has_never_served(limits, goes):
    router = role("router")
    ready = pod(router, "r", node="a")
    observed = ObservedRoleSet(ROLESET, valid_spec(router, PAIR), snapshot(ready), True)
    decision = replace(PLANNED, stale=(StalePod(ready.name, ready.uid, "moves"),))

    steps = admissible_roleset_steps(safe_roleset_steps(observed, limits), observed, limits, decision)

    assert steps.stale == (((ready, "moves"),) if goes else ())


def test_ready_pods_are_given_up_only_after_those_that_could_make_their_group_serve():
    router = role("router")
    ready, starting = pod(router, "r", node="a"), pod(PAIR, "c", node="", ready=False)
    decision = replace(PLANNED, stale=tuple(StalePod(e.name, e.uid, "moves") for e in (ready, starting)))
    observed = ObservedRoleSet(ROLESET, valid_spec(router, PAIR), snapshot(ready, starting), True)

    steps = admissible_roleset_steps(safe_roleset_steps(observed, Limits()), observed, Limits(), decision)

    assert steps.stale == ((starting, "moves"),)


def test_placement_hears_what_goes_whatever_it_chooses():
    steps = final(Limits(), A, B, pod(PAIR, "c"), wanted=role(), topologySpreadConstraints=[SPREAD])
    assert (steps.delete, steps.doomed) == ((B,), ("b",))
    assert [(tie.count, tie.candidates) for tie in steps.ties] == [(1, ("c", "a"))]


def test_a_pod_that_only_a_freeze_keeps_is_not_let_into_service():
    shut = replace(B, gate="")
    assert final(Limits(frozen=True), A, shut).open_gates == (shut,)
    assert final(Limits(frozen=True), A, shut, wanted=role()).open_gates == ()


def broken_set(**spec):
    whole = podset(role(podGroupSize=2), "s")
    first, second = members(whole)
    status = encode(PodSetStatus(total_pods=2, ready_pods=2, phase="Ready").to_json())
    changed = replace(whole, spec=encode(as_json(whole.spec) | spec), status=status)
    return changed, [first, replace(second, phase="Failed", ready=False)]


@pytest.mark.parametrize(("policy", "waits"), [("Recreate", True), ("ReplaceUnhealthy", False)])
def test_a_frozen_podset_keeps_its_members_and_recreate_its_count(policy, waits):
    assert safe_member_steps(*broken_set(recoveryPolicy=policy), frozen=False).delete
    steps = safe_member_steps(*broken_set(recoveryPolicy=policy), frozen=True)
    assert (steps.delete, steps.status_waits) == ({}, waits)


def test_members_that_could_not_be_made_again_stay():
    steps = safe_member_steps(*broken_set(template={"spec": {"containers": []}}), frozen=False)
    assert (steps.delete, steps.create) == ({}, ())
    assert steps.problem.startswith("PodSet s: spec.template")


@pytest.mark.parametrize(
    ("replicas", "health", "deleted", "unverified"),
    [
        pytest.param(3, {}, ["ob?"], ["ob?"], id="its-pods-are-looked-at"),
        pytest.param(3, {"ob?": Health()}, ["ob?"], [], id="and-agree"),
        pytest.param(3, {"ob?": Health(ready=True)}, [], [], id="or-are-ready"),
        pytest.param(0, {}, ["ob?", "oa", "nc?"], [], id="all-go-anyway"),
    ],
)
def test_an_unready_status_is_not_believed(replicas, health, deleted, unverified):
    revisions, given = Revisions(NEW, OLD, {"old": OLD, "new": NEW}), service(V2, replicas=replicas)
    observed = ObservedService(SERVICE, given, StormServiceStatus(), revisions, rolesets("oa ob? nc?"))

    steps = safe_service_steps(observed, health, Limits())

    assert [each.name for each in steps.delete] == deleted
    assert [each.name for each in steps.unverified] == unverified
