"""Selectors, taints and affinity terms, and the views that carry them."""

import pytest
from msgspec.json import encode

from reconciler.api.cluster_views import decode_cluster_pod, decode_node
from reconciler.api.pods.scheduling_rules import (
    NAMESPACE_NAME,
    NodeTerm,
    PodTerm,
    Requirement,
    Taint,
    Toleration,
    equalities,
)
from reconciler.placement.cluster.topology import NodeTopology
from tests.placement.builders import node, spec


@pytest.mark.parametrize(
    ("key", "operator", "values", "want"),
    [
        ("size", "In", ("4", "8"), True),
        ("other", "In", ("8",), False),
        ("size", "NotIn", ("8",), False),
        ("other", "NotIn", ("8",), True),
        ("size", "Exists", (), True),
        ("size", "DoesNotExist", (), False),
        ("other", "DoesNotExist", (), True),
        ("size", "Gt", ("7",), True),
        ("size", "Lt", ("10",), True),
        ("size", "Gt", ("8",), False),
        ("size", "Gt", ("many",), False),
        ("other", "Lt", ("1",), False),
        ("size", "Resembles", ("8",), False),
    ],
)
def test_a_node_term_means_the_same_for_one_node_and_for_the_arrays(key, operator, values, want):
    view, term = (
        decode_node(encode(node("n", labels={"size": "8"}))),
        NodeTerm((Requirement(key, operator, values),)),
    )
    assert term.selects(view.name, view.labels) == want
    assert NodeTopology([view, None]).matching(term).tolist() == [want, False]


def test_an_empty_node_term_matches_nothing_and_a_field_matches_the_name():
    by_name = NodeTerm(match_fields=(Requirement("metadata.name", "In", ("n",)),))
    assert [NodeTerm().selects("n", {}), by_name.selects("n", {}), by_name.selects("m", {})] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("toleration", "want"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration("gpu", "Exists"), True),
        (Toleration("gpu", value="yes"), True),
        (Toleration("gpu", "Equal", "no"), False),
        (Toleration("gpu"), False),
        (Toleration("gpu", "Exists", effect="NoExecute"), False),
        (Toleration("other", "Exists"), False),
    ],
)
def test_toleration(toleration, want):
    assert toleration.tolerates(Taint("gpu", "NoSchedule", "yes")) == want


@pytest.mark.parametrize(
    ("fields", "namespace", "labels", "want"),
    [
        ({}, "own", {}, True),
        ({}, "other", {}, False),
        ({"namespaces": ("other",)}, "own", {}, False),
        ({"namespace_selector": ()}, "other", {}, True),
        ({"namespace_selector": equalities({NAMESPACE_NAME: "third"})}, "other", {}, False),
        ({"match_label_keys": ("rev",)}, "own", {"rev": "1"}, True),
        ({"match_label_keys": ("rev",)}, "own", {"rev": "2"}, False),
        ({"match_label_keys": ("absent",)}, "own", {}, True),
        ({"mismatch_label_keys": ("rev",)}, "own", {"rev": "1"}, False),
    ],
)
def test_pod_term(fields, namespace, labels, want):
    assert PodTerm("key", (), **fields).carried_by("own", {"rev": "1"}).selects(namespace, labels) == want


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, []),
        ({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, ["not-ready"]),
        ({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, ["unreachable"]),
        ({"spec": {"unschedulable": True}}, ["unschedulable"]),
    ],
)
def test_a_node_has_the_taints_that_the_control_plane_is_about_to_add(fields, want):
    taints = decode_node(encode(node("n") | fields)).taints
    assert taints == tuple(Taint(f"node.kubernetes.io/{key}", "NoSchedule") for key in want)


def test_a_pod_that_is_being_shrunk_still_takes_what_it_was_granted():
    status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}
    decoded = decode_cluster_pod(encode({"metadata": {"name": "p"}, "spec": spec(), "status": status}))
    assert dict(decoded.requests)["cpu"] == 3000


@pytest.mark.parametrize(("written", "want"), [("1e300", 2**56), ("1e-300", 1)])
def test_another_owners_outlandish_quantity_does_not_break_the_watch(written, want):
    containers = [{"resources": {"requests": {"memory": written}}}]
    decoded = decode_cluster_pod(encode({"metadata": {"name": "p"}, "spec": {"containers": containers}}))
    assert dict(decoded.requests)["memory"] == want
