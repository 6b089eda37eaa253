"""When a container's restart recreates pods."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.plan.roleset.recreation import FORGET_SECONDS, plan_recreations
from reconciler.plan.roleset.snapshot import ObservedRoleSet, Snapshot
from tests.api.builders import ROLESET, valid_spec
from tests.plan.builders import members, pod, podset, snapshot
from tests.support.manifests import role

ENGINE = role(size=2)
SPEC = valid_spec(ENGINE, roleOptions={"decode": {"onContainerRestart": "RecreateReplica"}})
SET = podset(ENGINE, "set")
FIRST, SECOND = (replace(each, annotations={keys.RESTARTS_SEEN: "0"}) for each in members(SET))


def restarted(view, name="main"):
    crashed = replace(view.containers[0], name=name, restarts=1, exit_code=137, exit_reason="OOMKilled")
    return replace(view, containers=(crashed,) if name == "main" else (*view.containers, crashed))


def plan(*pods, now=1000, stored=None, allowed=True):
    roleset = replace(ROLESET, annotations=dict(stored or {}))
    observed = ObservedRoleSet(roleset, SPEC, Snapshot([], [SET], {SET.uid: list(pods)}), planned=False)
    return plan_recreations(observed, allowed, now)


def test_the_event_has_the_exit_code_and_reason():
    steps = plan(FIRST, restarted(SECOND))

    assert [each.name for each in steps.delete] == ["set-0", "set-1"]
    assert steps.begun == (
        "container main of pod set-1 exited with code 137 (OOMKilled) and restarted; "
        "recreating the pods of PodSet set",
    )


@pytest.mark.parametrize(
    ("pods", "allowed", "said"),
    [
        pytest.param(
            [replace(FIRST, phase="Pending"), restarted(SECOND)], True, "have started", id="pending"
        ),
        pytest.param([restarted(SECOND)], True, "have started", id="missing"),
        pytest.param([FIRST, restarted(SECOND)], False, "nothing may be deleted", id="frozen"),
        pytest.param([FIRST, restarted(SECOND, "injected")], True, None, id="sidecar"),
        pytest.param([FIRST, replace(restarted(SECOND), annotations={})], True, None, id="before-the-option"),
    ],
)
def test_nothing_is_recreated(pods, allowed, said):
    steps = plan(*pods, allowed=allowed)

    assert (steps.delete, steps.begun) == ((), ())
    assert said in steps.condition.message if said else steps.condition is None


def test_the_pause_doubles_up_to_a_limit_and_is_forgotten():
    now, stored, pauses = 1000, {}, []
    for _ in range(8):
        pauses.append(plan(FIRST, restarted(SECOND), now=now, stored=stored).requeue_after if stored else 0)
        now += pauses[-1]
        begun = plan(FIRST, restarted(SECOND), now=now, stored=stored)
        assert begun.delete
        stored = plan(now=now, stored=begun.annotation).annotation

    assert pauses == [0, 10, 20, 40, 80, 160, 300, 300]
    assert plan(FIRST, SECOND, now=now + FORGET_SECONDS, stored=stored).annotation == {keys.RECREATIONS: None}


@pytest.mark.parametrize(("later", "ends"), [(80, False), (100, True)])
def test_a_pod_that_lingers_holds_the_others_back_for_a_while(later, ends):
    stored = plan(FIRST, restarted(SECOND)).annotation

    steps = plan(replace(FIRST, terminating=True, grace=30), now=1000 + later, stored=stored)

    assert bool(steps.annotation) == ends


@pytest.mark.parametrize(
    ("culprit", "others", "going"),
    [("new", "old", ["a"]), ("new", "new", ["a", "b"]), ("old", "old", ["a", "b"])],
)
def test_a_new_version_that_crashes_spares_the_group_that_it_is_to_replace(culprit, others, going):
    versions = {"old": role(replicas=2), "new": role(replicas=2, image="engine:2")}
    spec = valid_spec(versions["new"], roleOptions={"decode": {"onContainerRestart": "RecreateGroup"}})
    crashed = replace(restarted(pod(versions[culprit], "a")), annotations={keys.RESTARTS_SEEN: "0"})
    observed = ObservedRoleSet(ROLESET, spec, snapshot(crashed, pod(versions[others], "b")), planned=False)

    assert [each.name for each in plan_recreations(observed, True, 1000).delete] == going
