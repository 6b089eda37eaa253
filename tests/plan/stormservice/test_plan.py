"""A StormService's next steps, history and status."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.models.statuses import Condition, StormServiceStatus
from reconciler.api.views import decode_revision
from reconciler.plan.stormservice.partition import with_shares
from reconciler.plan.stormservice.plan import plan_service
from reconciler.plan.stormservice.revisions import Revisions, expired, matching, number_for, revisions_of
from reconciler.plan.stormservice.snapshot import Health, ObservedService
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from reconciler.render.service import Revision, controller_revision, roleset
from tests.api.builders import SERVICE, document, role, roleset_spec, service, stored
from tests.plan.builders import reported, sketch

V1, V2, SCALED = roleset_spec(), roleset_spec(role(image="engine:v2")), roleset_spec(role(replicas=4))
OLD, NEW = Revision("old", 1, service(V1).template), Revision("new", 2, service(V2).template)
IN_PLACE = {"updateStrategy": {"type": "InPlaceUpdate"}}
PAUSED = {"paused": True}


def rolesets(text, new=NEW):
    """Each has its position as its index, unless the sketch gives one."""
    made = []
    for position, each in enumerate(sketch(text)):
        index = position if each.index is None else each.index
        view = document(roleset(SERVICE, each.name, index, 3, new if each.updated else OLD, OLD))
        view = reported(view) if each.lost_readiness else view
        made.append(replace(reported(view, each.ready), created=each.created, terminating=each.terminating))
    return made


def plan(text, spec=V2, status=None, health=None, may_roll=True, **fields):
    given = service(spec, **{"replicas": 3} | fields)
    new = Revision("new", 2, given.template)
    groups = rolesets(text, new)
    revisions = with_shares(given, Revisions(new, OLD, {"old": OLD, "new": new}), groups, {"old": 1}, 0)
    observed = ObservedService(SERVICE, given, status or StormServiceStatus(), revisions, groups)
    steps = plan_service(observed, health or {}, may_roll)
    return " ".join(
        [f"-{each.name}" for each in steps.delete]
        + [f"+{revision.name}@{index}" for revision, index in steps.create]
        + [f"~{each.name}@{index}" for each, index in steps.retarget]
    )


# `-` deletes, `+` creates and `~` rewrites in place; `@` gives the index.
CASES = {
    "settled": ("na nb nc", V2, {}, ""),
    "lowest-free-indexes": ("n1", V2, {}, "+new@0 +new@2"),
    "rolls-one-at-a-time": ("oa ob oc", V2, {}, "-oc"),
    "surges": ("oa ob oc", V2, {"updateStrategy": {"maxSurge": "50%"}}, "+new@3 +new@4"),
    "a-stalled-rollout-keeps-one-that-flaps": ("oa ob~ nc?", V2, {}, ""),
    "one-that-flaps-goes-first-once-it-moves": ("oa~ ob nc", V2, {}, "-oa~"),
    "pausing-gives-up-the-surge-before-one-that-flaps": ("na? ob oc od~", V2, PAUSED, "-na?"),
    "too-many-in-order": ("na nb? oa ob? nc", V2, {"replicas": 1}, "-ob? -oa -nb? -nc"),
    "role-scaling-replaces-nothing": ("oa ob oc", SCALED, {}, "~oa@0 ~ob@1 ~oc@2"),
    "in-place-all-at-once-keeping-indexes": ("o4 o2 o7", V2, IN_PLACE, "~o2@2 ~o4@4 ~o7@7"),
    "in-place-skips-the-departing": ("oax ob oc", V2, IN_PLACE | {"replicas": 1}, "-oc ~ob@1"),
    "paused-rolls-nothing": ("oa ob? nc", V2, PAUSED, ""),
    "paused-rewrites-nothing": ("oa ob oc", SCALED, PAUSED, ""),
    "paused-grows-in-proportion-halves-up": ("oa nb", V2, PAUSED | {"replicas": 5}, "+old@2 +old@3 +new@4"),
    "paused-from-nothing": ("", V2, PAUSED | {"replicas": 1}, "+new@0"),
    "paused-shrinks-unready-first": ("oa ob nc? nd", V2, PAUSED, "-nc?"),
    "paused-shrinks-in-proportion": ("oa ob oc od ne nf", V2, PAUSED, "-od -oc -nf"),
}


@pytest.mark.parametrize(("seen", "spec", "fields", "want"), CASES.values(), ids=CASES)
def test_steps(seen, spec, fields, want):
    assert plan(seen, spec, **fields) == want


def test_a_roleset_lost_while_paused_returns_at_its_own_revision():
    before = StormServiceStatus(
        current_revision="old", update_revision="new", current_replicas=1, updated_replicas=2
    )
    assert plan("n1 n2", status=before, paused=True) == "+old@0"


def test_a_rejected_template_takes_nothing_down_and_gaps_are_filled_from_the_old_one():
    assert plan("oa ob?", may_roll=False) == "+old@2"


def test_a_roleset_whose_pods_were_found_ready_is_protected():
    assert plan("oa ob? nc?") == "-ob?"
    assert plan("oa ob? nc?", health={"ob?": Health(ready=True)}) == ""
    assert plan("oa ob? nc?", health={"ob?": Health(has_served=True)}) == ""


def revision(name, number, spec):
    body = controller_revision(SERVICE, service(spec).template, number, 0)
    return decode_revision(stored(body, name=name))


HISTORY = [revision("old", 1, V1), revision("scaled", 2, SCALED), revision("new", 3, V2)]


def test_a_restored_template_reuses_its_revision_with_the_next_number():
    restored = matching(service(roleset_spec(updateStrategy="Sequential")).template, HISTORY, "new")
    assert (restored.name, number_for(restored, HISTORY)) == ("old", 4)
    assert number_for(HISTORY[2], HISTORY) == 3
    assert matching(service(roleset_spec(pin="None")).template, HISTORY, "new") is None
    assert (number_for(None, HISTORY), number_for(None, [])) == (4, 1)


def test_of_equal_revisions_the_one_in_use_is_kept():
    assert matching(OLD.template, [*HISTORY, revision("twin", 4, V1)], "old").name == "old"


@pytest.mark.parametrize(
    ("seen", "recorded", "want"),
    [
        pytest.param("", "", "new", id="first"),
        pytest.param("oax nb", "old", "old", id="still-carried"),
        pytest.param("na nb", "old", "new", id="caught-up"),
        pytest.param("oa nb", "", "old", id="status-lost"),
    ],
)
def test_current_revision(seen, recorded, want):
    assert revisions_of(NEW.template, HISTORY[2], HISTORY, rolesets(seen), recorded).current.name == want


@pytest.mark.parametrize(
    ("limit", "want"), [(2, []), (1, ["scaled"]), (0, ["new", "scaled"]), (-1, ["new", "scaled"])]
)
def test_history_keeps_what_is_in_use_and_the_newest_others(limit, want):
    assert [view.name for view in expired(HISTORY, {"old"}, limit)] == want


def status(seen, current="new", failure="", before=None, now="t1"):
    counts = count_replicas(SERVICE, seen, current, "new", 0)
    return with_conditions(
        counts, service(V2, replicas=2), seen, failure, before or StormServiceStatus(), now
    )


def conditions(result):
    return {each.type: each.status for each in result.conditions}


def test_counts_midway():
    assert count_replicas(SERVICE, rolesets("oa obx nc nd?"), "old", "new", 0).to_json() == {
        "observedGeneration": 1,
        "replicas": 4,
        "readyReplicas": 2,
        "notReadyReplicas": 2,
        "currentReplicas": 2,
        "updatedReplicas": 2,
        "updatedReadyReplicas": 1,
        "currentRevision": "old",
        "updateRevision": "new",
        "collisionCount": 0,
        "scalingTargetSelector": f"{keys.SERVICE_NAME}=chat",
        "scaleSelector": f"{keys.SERVICE_NAME}=chat,{keys.SCALE_TARGET}=true",
        "roleStatuses": [
            {
                "name": "decode",
                "replicas": 4,
                "readyReplicas": 2,
                "updatedReplicas": 2,
                "updatedReadyReplicas": 1,
            }
        ],
    }


def test_a_settled_service_is_ready_and_its_status_stays_put():
    first = status(rolesets("na nb"))
    assert conditions(first) == {"Ready": "True"}
    assert status(rolesets("na nb"), before=first, now="t2") == first


@pytest.mark.parametrize("seen", ["na", "na nb?", "na nb ncx", "na ob"])
def test_an_unsettled_service_is_progressing(seen):
    assert conditions(status(rolesets(seen))) == {"Progressing": "True", "Ready": "False"}


def test_a_status_from_before_a_rewrite_is_not_believed():
    result = status([replace(each, generation=2) for each in rolesets("na nb")])
    assert (result.holds("Ready"), result.updated_replicas, result.role_statuses[0].updated_replicas) == (
        False,
        0,
        0,
    )


def test_a_failure_does_not_stop_the_counting():
    result = status(rolesets("na nb"), failure="no")
    assert (conditions(result), result.ready_replicas) == ({"ReplicaFailure": "True", "Ready": "False"}, 2)


def test_a_rolesets_trouble_reaches_the_service():
    (one,) = rolesets("na")
    held = status(
        [reported(one, False, Condition(type="Placed", status="False", reason="Held", message="needs 8"))]
    )
    assert held.placement.to_json() == {"held": 1}
    assert "RoleSet na: needs 8" in held.condition("Progressing").message
    failed = status([reported(one, False, Condition(type="ReplicaFailure", status="True", message="typo"))])
    assert failed.condition("ReplicaFailure").message == "RoleSet na: typo"
