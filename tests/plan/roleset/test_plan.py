"""A RoleSet's next steps and its status."""

import pytest
from msgspec.structs import replace

from reconciler.api.models.statuses import RoleSetStatus
from reconciler.plan.roleset.plan import plan_roleset
from reconciler.plan.roleset.status import group_status, lacking_term, role_status
from tests.api.builders import RACK, ROLESET, role, valid_spec
from tests.plan.builders import pod, pod_body, podset, running, snapshot

V1, V2 = role(replicas=2), role(replicas=2, image="engine:v2")
PAIRS = V1 | {"podGroupSize": 2}
A, B = pod(V1, "a"), pod(V1, "b")
SETS = [podset(PAIRS, "s0", 0), podset(PAIRS, "s1", 1)]
GOING = {"terminating": True, "ready": False}

# The roles and what exists; then what is deleted, and the roles that get a replica.
CASES = {
    "settled": ([V1], [A, B], "", ""),
    "roles-scale-together": ([V1, role("prefill")], [], "", "decode decode prefill"),
    "evicted-is-deleted": ([V1], [A, replace(B, phase="Failed", ready=False)], "b", ""),
    "succeeded-is-deleted": ([V1], [A, replace(B, phase="Succeeded", ready=False)], "b", ""),
    "unready-is-left-alone": ([V1], [A, replace(B, ready=False)], "", ""),
    "nothing-is-deleted-twice": ([], [replace(A, phase="Failed"), replace(B, **GOING)], "a", ""),
    "new-image-rolls": ([V2], [A, B], "b", ""),
    "an-unchanged-role-stays": (
        [V1, role("prefill", 1, "engine:v2")],
        [A, B, pod(role("prefill"), "p")],
        "p",
        "",
    ),
    "renamed-role": ([role("other")], [A, *SETS], "a s0 s1", "other"),
    "a-pod-without-a-role-label-stays": ([], [replace(A, labels={})], "", ""),
    "direct-to-grouped-all-at-once": ([PAIRS], [A, B], "a b", ""),
    "grouped-to-direct-all-at-once": ([V1], SETS, "s0 s1", ""),
    "the-new-form-waits": ([PAIRS], [replace(A, **GOING)], "", ""),
    "group-size-rolls": ([V1 | {"podGroupSize": 3}], SETS, "s0", ""),
    "becoming-stateful-keeps-the-floor": ([V1 | {"stateful": True}], [A, B], "b", ""),
    "stateful-is-inert-for-groups": ([PAIRS | {"stateful": True}], SETS, "", ""),
}


def names(views):
    return " ".join(view.name for view in views)


def status(plan, seen, failure="", before=None, now="t1"):
    return group_status(7, plan, seen, None, failure, before or RoleSetStatus(), now)


@pytest.mark.parametrize(("roles", "seen", "delete", "create"), CASES.values(), ids=CASES)
def test_steps(roles, seen, delete, create):
    steps = plan_roleset(valid_spec(roles=roles), snapshot(*seen))
    assert (names(steps.delete), names(each for each, _ in steps.create)) == (delete, create)


@pytest.mark.parametrize("wanted", [V2, PAIRS, role("other", 0)], ids=["image", "form", "removed"])
def test_a_rejected_template_deletes_nothing_that_serves(wanted):
    assert plan_roleset(valid_spec(wanted), snapshot(A, B)).delete
    assert not plan_roleset(valid_spec(wanted), snapshot(A, B), may_roll=False).delete


def test_a_changed_policy_rolls_nothing_and_is_counted():
    policy = {"scope": "RoleSet", "key": RACK}
    plan = valid_spec(V1, PAIRS | {"name": "prefill", "replicas": 1}, topologyPolicy=policy)
    later = running(pod_body(V1, "later", topologyPolicy=policy))
    seen = snapshot(A, later, replace(B, **GOING), podset(PAIRS | {"name": "prefill"}, "s0"))
    assert not plan_roleset(plan, seen).delete
    assert not any(map(seen.needs_rollout, plan.roles.values()))
    assert lacking_term(ROLESET, plan, seen) == 2


def test_a_podsets_readiness_comes_from_its_members():
    seen = snapshot(*SETS)
    seen.members[SETS[1].uid].pop()
    assert names(plan_roleset(valid_spec(V2 | {"podGroupSize": 2}), seen).delete) == "s1"


def test_direct_roles_count_active_pods_and_grouped_roles_all_podsets():
    seen = snapshot(A, pod(V2, "c"), pod(V2, "d", ready=False), replace(B, **GOING))
    assert role_status(valid_spec(V2).roles["decode"], seen).to_json() == {
        "name": "decode",
        "replicas": 3,
        "readyReplicas": 2,
        "notReadyReplicas": 1,
        "updatedReplicas": 2,
        "updatedReadyReplicas": 1,
    }
    counts = role_status(
        valid_spec(PAIRS).roles["decode"], snapshot(SETS[0], replace(SETS[1], terminating=True))
    )
    assert (counts.replicas, counts.ready_replicas) == (2, 1)


def test_pods_of_any_hash_make_a_roleset_ready():
    result = status(valid_spec(V2), snapshot(A, B))
    assert (result.holds("Ready"), result.condition("Ready").reason) == (True, "roleset is ready")
    assert (result.observed_generation, result.handled_generation) == (7, 7)


def test_a_condition_changes_only_with_its_cause():
    first = status(valid_spec(V1), snapshot())
    assert status(valid_spec(V1), snapshot(), before=first, now="t2") == first
    ready = status(valid_spec(V1), snapshot(A), before=first, now="t2").condition("Ready")
    assert (ready.message, ready.last_transition_time, ready.last_update_time) == (
        "decode has 1 of 2 ready",
        "t1",
        "t2",
    )


def test_a_failure_keeps_the_counts_and_is_removed_on_recovery():
    healthy = status(valid_spec(V1), snapshot(A, B))
    failed = status(None, snapshot(A, B), "x" * 5000, healthy)
    assert (failed.roles, failed.holds("Ready")) == (healthy.roles, True)
    assert len(failed.condition("ReplicaFailure").message) == 1024
    assert status(valid_spec(V1), snapshot(A, B), before=failed) == healthy


def test_having_been_ready_is_remembered():
    assert not status(valid_spec(V1), snapshot(A)).has_been_ready
    assert status(valid_spec(V1), snapshot(), before=status(valid_spec(V1), snapshot(A, B))).has_been_ready
