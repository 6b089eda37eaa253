"""Which owner may adopt an object, and which writes are a rival's."""

import json

import pytest

from reconciler.api import keys
from reconciler.api.views import decode_document
from reconciler.plan.orphans import claimant, may_be_restored
from reconciler.plan.rivals import controller_writes
from reconciler.render.service import headless_spec

BEFORE, START, AFTER = (f"2030-01-01T00:00:0{second}Z" for second in (1, 2, 3))
OURS = {"apiVersion": keys.API_VERSION, "kind": "RoleSet", "name": "group", "uid": "1", "controller": True}
REPLICA = {keys.ROLESET_NAME: "group", keys.ROLE_NAME: "decode", keys.TEMPLATE_HASH: "abc"}
MEMBER = REPLICA | {keys.PODSET_NAME: "set", keys.MEMBER_INDEX: "0"}
NAMED = {keys.SERVICE_NAME: "chat"}


def view(labels=None, spec=None, **metadata):
    identity = {"name": "chat", "namespace": "n", "uid": "u", "resourceVersion": "1", "labels": labels}
    return decode_document(json.dumps({"metadata": identity | metadata, "spec": spec or {}}).encode())


@pytest.mark.parametrize(
    ("kind", "seen", "want"),
    [
        pytest.param("Pod", view(REPLICA), ("RoleSet", "group"), id="replica"),
        pytest.param("Pod", view(MEMBER), ("PodSet", "set"), id="member"),
        pytest.param("Pod", view(REPLICA, ownerReferences=[OURS | {"kind": "Job"}]), None, id="another's"),
        pytest.param("Pod", view(REPLICA, deletionTimestamp=START), None, id="terminating"),
        pytest.param("Pod", view({keys.ROLESET_NAME: "group"}), None, id="a-user's-pod"),
        pytest.param(
            "RoleSet", view(NAMED | {keys.SERVICE_REVISION: "r"}), ("StormService", "chat"), id="group"
        ),
        pytest.param("RoleSet", view(NAMED), None, id="a-user's-roleset"),
        pytest.param("PodDisruptionBudget", view(NAMED), None, id="a-user's-budget"),
        pytest.param("PodGroup", view(REPLICA), None, id="a-podgroup-of-another-name"),
        pytest.param("Service", view(spec=headless_spec("chat")), ("StormService", "chat"), id="headless"),
        pytest.param(
            "Service", view(spec=headless_spec("chat") | {"ports": [{}]}), None, id="a-user's-service"
        ),
    ],
)
def test_who_may_adopt(kind, seen, want):
    assert claimant(kind, seen) == (want and (want[0], "n", want[1]))


@pytest.mark.parametrize(
    ("seen", "want"),
    [
        pytest.param(view(annotations={keys.UID: "u"}), False, id="new"),
        pytest.param(view(ownerReferences=[OURS]), False, id="made-by-its-owner"),
        pytest.param(view(annotations={keys.UID: "earlier"}), True, id="a-copy"),
        pytest.param(view(), True, id="another-controller's"),
        pytest.param(view(annotations={keys.UID: ""}, ownerReferences=[OURS]), True, id="adopted"),
    ],
)
def test_which_owners_may_have_been_restored(seen, want):
    assert may_be_restored(seen) == want


def written(field, manager="manager", time=AFTER, owned=True, **metadata):
    entry = {"manager": manager, "time": time, "fieldsV1": {f"f:{field}": {}}}
    entry |= {"subresource": field} if field in ("status", "scale") else {}
    return view(managedFields=[entry], ownerReferences=[OURS] * owned, **metadata)


@pytest.mark.parametrize(
    ("kind", "old", "new", "want"),
    [
        pytest.param("StormService", view(), written("status"), True, id="status"),
        pytest.param("PodSet", written("status"), written("status"), False, id="the-same-write"),
        pytest.param("RoleSet", None, written("status", time=BEFORE), False, id="before-the-takeover"),
        pytest.param("RoleSet", view(), written("status", "stormray"), False, id="another-release"),
        pytest.param("RoleSet", view(), written("status", "kubectl-edit"), False, id="kubectl"),
        pytest.param("Pod", view(), written("status"), False, id="a-readiness-gate"),
        pytest.param("Pod", None, written("ownerReferences", creationTimestamp=AFTER), True, id="a-new-pod"),
        pytest.param(
            "Pod", None, written("ownerReferences", creationTimestamp=BEFORE), False, id="an-old-pod"
        ),
        pytest.param("Pod", view(), written("ownerReferences"), False, id="a-label-by-the-same-program"),
        pytest.param("RoleSet", view(), written("spec", generation=2), True, id="a-rewritten-roleset"),
        pytest.param("RoleSet", view(), written("spec", "helm", generation=2), False, id="an-edited-roleset"),
        pytest.param(
            "StormService", view(), written("spec", owned=False, generation=2), False, id="autoscaler"
        ),
        pytest.param("StormService", view(), written("scale", owned=False, generation=2), False, id="scale"),
    ],
)
def test_which_writes_do_a_controllers_job(kind, old, new, want):
    assert any(controller_writes(kind, old, new, START)) == want
