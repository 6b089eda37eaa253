"""What a StormService's status says of drains, and the one word that `kubectl get` shows."""

import pytest
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.views import as_json
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from tests.api.builders import SERVICE, encode, service
from tests.plan.builders import stamp
from tests.plan.stormservice.test_plan import V2, rolesets


def status_of(groups, before=None, second=0, failure="", frozen=False, **fields):
    given = service(V2, **{"replicas": 2} | fields)
    current = "old" if any(each.labels[keys.SERVICE_REVISION] == "old" for each in groups) else "new"
    counts = count_replicas(SERVICE, groups, current, "new", 0)
    return with_conditions(
        counts, given, groups, failure, before or StormServiceStatus(), stamp(second), frozen
    )


def last_changed(text, change):
    *others, last = rolesets(text)
    return [*others, change(last)]


def asked_to_drain(group):
    return replace(group, annotations=group.annotations | {keys.DRAIN_REQUEST: "{}"})


def having(kind, holds, reason):
    def change(group):
        status = as_json(group.status)
        status["conditions"].append({"type": kind, "status": str(holds), "reason": reason})
        return replace(group, status=encode(status))

    return change


@pytest.mark.parametrize(
    ("groups", "fields", "word"),
    [
        (rolesets("na nb"), {}, "Ready"),
        (rolesets("na nb"), {"paused": True}, "Ready"),
        (rolesets("na nb"), {"frozen": True}, "Frozen"),
        (rolesets("na nb"), {"failure": "quota"}, "Failure"),
        (rolesets("na nb?"), {}, "Starting"),
        (last_changed("na nb?", having("Served", True, "EveryRoleStarted")), {}, "Degraded"),
        (rolesets("na"), {}, "Scaling"),
        (rolesets("oa nb?"), {}, "RollingOut"),
        (rolesets("oa nb?"), {"paused": True}, "Paused"),
        (rolesets("oa nb"), {"updateStrategy": {"partition": 1}}, "Partitioned"),
        (last_changed("oa nb?", having("Placed", False, "Held")), {}, "Held"),
        (last_changed("na nb?", having("Placed", False, "Delegated")), {}, "Delegated"),
        (last_changed("oa nb", having("Placed", False, "Delegated")), {}, "RollingOut"),
        (last_changed("na nb?", having("Stranded", True, "NoCapacity")), {}, "NoCapacity"),
        (last_changed("na nb nc", asked_to_drain), {}, "Draining"),
    ],
)
def test_the_reason_is_what_a_user_most_needs_to_know(groups, fields, word):
    assert status_of(groups, **fields).reason == word


def test_the_reason_names_an_invalid_spec_and_a_missed_deadline():
    groups, blank = rolesets("oa nb?"), StormServiceStatus()
    late = status_of(groups, status_of(groups, progressDeadlineSeconds=60), 61, progressDeadlineSeconds=60)

    assert late.reason == "ProgressDeadlineExceeded"
    assert with_conditions(blank, None, groups, "spec.selector", blank, stamp(0)).reason == "InvalidSpec"


def test_a_roleset_that_drains_is_not_ready():
    status = status_of(last_changed("na nb", asked_to_drain))

    assert (status.ready_replicas, status.updated_ready_replicas, status.not_ready_replicas) == (1, 1, 1)
    assert "1 RoleSet is draining" in status.condition("Progressing").message
    assert "draining" not in status_of(last_changed("na nbx", asked_to_drain)).condition("Ready").message


def with_draining_replica(group):
    status = as_json(group.status)
    status["roles"][0]["drainingReplicas"] = 1
    return replace(group, status=encode(status))


def test_draining_replicas_are_summed():
    status = status_of([with_draining_replica(each) for each in rolesets("oa ob")])

    assert status.role_statuses[0].draining_replicas == 2
    assert "2 replicas are draining" in status.condition("Progressing").message


@pytest.mark.parametrize("drain", [asked_to_drain, with_draining_replica])
def test_the_deadlines_clock_stands_while_anything_drains(drain):
    stuck, draining = rolesets("nb? oa"), last_changed("nb? oa", drain)
    status, late = None, []
    for second, groups in [
        (0, stuck),
        (40, draining),
        (900, draining),
        (1000, stuck),
        (1020, stuck),
        (1021, stuck),
    ]:
        status = status_of(groups, status, second, progressDeadlineSeconds=60)
        late.append(status.condition("Progressing").status == "False")

    assert late == [False] * 5 + [True]
