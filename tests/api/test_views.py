"""Decoding what the API server sends."""

import pytest

from reconciler.api import keys
from reconciler.api.cluster_views import decode_cluster_pod
from reconciler.api.models.parse import podset_status, roleset_status
from reconciler.api.views import ContainerView, as_json, decode_revision, index_in
from tests.api.builders import document, encode, manifest, owned_by, pod_view, stored, template

GOING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}
GATES = [{"conditionType": keys.IN_PLACE_GATE}]


def pod(phase="Running", conditions=None, reports=(), metadata=None, **spec):
    listed = [{"type": kind, "status": status} for kind, status in (conditions or {}).items()]
    status = {"phase": phase, "conditions": listed, "containerStatuses": reports}
    return pod_view({"metadata": {"name": "p"}, **template(**spec), "status": status}, **metadata or {})


@pytest.mark.parametrize(
    ("view", "active", "ready"),
    [
        pytest.param(pod(conditions={"Ready": "True"}), True, True, id="serving"),
        pytest.param(pod(conditions={"Ready": "Unknown"}), True, False, id="unknown"),
        pytest.param(pod(conditions={"Ready": "True"}, metadata=GOING), False, False, id="terminating"),
        pytest.param(pod("Failed", {"Ready": "True"}), False, False, id="evicted"),
        pytest.param(pod("Succeeded"), False, False, id="succeeded"),
        pytest.param(pod_view({"metadata": {"name": "p"}, **template()}), True, False, id="no-status"),
    ],
)
def test_pod_state(view, active, ready):
    assert (view.active, view.ready) == (active, ready)


@pytest.mark.parametrize(
    ("node", "reason", "unschedulable"),
    [
        ("", "Unschedulable", True),
        ("", "SchedulingGated", False),
        ("", "SchedulerError", False),
        ("", "", False),
        ("n1", "Unschedulable", False),
    ],
)
def test_only_the_schedulers_refusal_makes_a_pod_unschedulable(node, reason, unschedulable):
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}
    body = {"metadata": {"name": "p"}, **template(nodeName=node), "status": status}

    assert pod_view(body).unschedulable == decode_cluster_pod(encode(body)).unschedulable == unschedulable


@pytest.mark.parametrize(
    ("status", "cpus"),
    [
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}, 1),
        ({"resize": "Infeasible"}, 1),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}, 500),
    ],
)
def test_a_resize_counts_unless_it_is_infeasible(status, cpus):
    main = {"name": "main", "resources": {"requests": {"cpu": "500", "nvidia.com/gpu": "1"}}}
    granted = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}
    body = {"metadata": {"name": "p"}, "spec": {"containers": [main]}, "status": status | granted}

    requests = decode_cluster_pod(encode(body)).requests

    assert dict(requests) == {"cpu": cpus * 1000, "nvidia.com/gpu": 1, "pods": 1}


def test_the_gate_tells_undeclared_from_unset():
    assert pod().gate is None
    assert pod(readinessGates=GATES).gate == ""
    assert pod(conditions={keys.IN_PLACE_GATE: "False"}, readinessGates=GATES).gate == "False"


def test_containers_are_joined_with_their_reports_by_name():
    reports = [{"name": "other"}, {"name": "engine", "imageID": "sha", "ready": True, "restartCount": 2}]
    assert pod(reports=reports).containers == (ContainerView("engine", "engine:v1", "sha", True, 2),)
    assert pod().containers[0].image_id is None


@pytest.mark.parametrize(
    ("references", "owner"),
    [
        pytest.param(owned_by("RoleSet", "a"), "uid-a", id="ours"),
        pytest.param(owned_by("RoleSet", "a", "example.com/v1"), "", id="namesake-kind"),
        pytest.param([owned_by("RoleSet", "a")[0] | {"controller": False}], "", id="not-the-controller"),
        pytest.param(None, "", id="none"),
    ],
)
def test_owner(references, owner):
    assert pod(metadata={"ownerReferences": references}).owner_uid == owner


def test_views_keep_only_the_annotations_that_decisions_read():
    ours = {keys.PIN: "Node", keys.ROLESET_INDEX: "1"}
    annotations = ours | {"note": "x", "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    assert pod(metadata={"annotations": annotations}).annotations == ours
    assert document(manifest("PodSet", {}), annotations=annotations).annotations == ours | {"note": "x"}


def test_encoded_parts_decode_to_what_was_sent():
    view = document(manifest("RoleSet", {"roles": []}))
    assert (as_json(view.spec), as_json(view.status), as_json(b"null")) == ({"roles": []}, {}, {})
    revision = decode_revision(stored({"metadata": {"name": "r"}, "revision": 3, "data": {"a": 1}}))
    assert (revision.number, as_json(revision.data)) == (3, {"a": 1})


@pytest.mark.parametrize(
    ("text", "index"),
    [("0", 0), ("12", 12), ("", None), ("-1", None), ("x", None), ("²", None), ("9" * 20, None)],
)
def test_index(text, index):
    assert index_in({"i": text}, "i") == index


def test_an_unreadable_status_reads_as_blank():
    assert roleset_status(b'{"roles": 3}').roles == []
    assert podset_status(b"{}").to_json() == {"totalPods": 0, "readyPods": 0}


def test_the_handled_generation_survives_crds_that_prune_our_status_fields():
    reconciled = {"type": "Reconciled", "status": "True", "message": "generation 7"}
    assert roleset_status(encode({"conditions": [reconciled]})).handled_generation == 7
    assert roleset_status(b"{}").handled_generation == 0


@pytest.mark.parametrize(
    ("status", "changed", "started", "want"),
    [
        pytest.param("True", "00:00:00", "00:00:00", True, id="ready"),
        pytest.param("False", "00:09:00", "00:00:00", True, id="failed-a-probe"),
        pytest.param("False", "00:00:00", "00:00:00", False, id="still-starting"),
        pytest.param("False", "00:00:00", "00:00:01", False, id="started-across-a-second"),
        pytest.param("False", "00:09:00", None, False, id="no-kubelet-yet"),
    ],
)
def test_the_status_shows_whether_a_pod_has_been_ready(status, changed, started, want):
    ready = {"type": "Ready", "status": status, "lastTransitionTime": f"2025-01-01T{changed}Z"}
    reported = {"phase": "Running", "conditions": [ready], "startTime": started and f"2025-01-01T{started}Z"}
    assert pod_view({"metadata": {"name": "p"}, **template(), "status": reported}).has_been_ready == want


def test_a_pod_with_an_index_shows_the_hash_in_its_variables():
    body = template(container={"env": [{"name": "A"}, {"name": "ROLE_TEMPLATE_HASH", "value": "bcdfgh"}]})
    body["spec"]["containers"].insert(0, {"name": "injected"})
    body["metadata"] = {"name": "p"}
    assert pod_view(body, labels={keys.REPLICA_INDEX: "0"}).address_hash == "bcdfgh"
    assert pod_view(body).address_hash == ""
