"""Each example fits the sandbox's default fleet, and comes out as its comment says."""

from collections import Counter

import pytest
import yaml

from reconciler.api.keys import HOSTNAME, SERVICE_NAME, ZONE
from reconciler.kube.resources import ROLESCALERS
from reconciler.render.scaler import scaler_name
from stormray.sandbox import RACK
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.cluster import VirtualCluster
from tests.support.dumps import dra_fleet, fleet
from tests.support.shipped import MANIFESTS

LABELS = {each["metadata"]["name"]: each["metadata"]["labels"] for each in fleet()}
IN_Z2 = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["z2"]}]}]}
WEIGHTS = [
    {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "disk"},
        "spec": {"nodeAffinity": {"required": IN_Z2}},
    },
    {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "weights", "namespace": "default"},
        "spec": {"volumeName": "disk"},
        "status": {"phase": "Bound"},
    },
]


def example(name):
    return list(yaml.safe_load_all((MANIFESTS / f"examples/{name}.yaml").read_text()))


def pods_by(key, groups, role=None):
    seats = (seat for group in groups for seat in group["seats"] if role in (None, seat["role"]))
    return Counter(LABELS[seat["node"]][key] for seat in seats for _ in range(seat["pods"]))


def spans(key, groups):
    return [len(pods_by(key, [group])) for group in groups]


OUTCOMES = {
    "autoscaled": lambda groups: (
        spans(ZONE, groups) == [1, 1] and pods_by(ZONE, groups) == {"z1": 2, "z2": 2}
    ),
    "canary": lambda groups: pods_by(ZONE, groups) == {"z1": 4, "z2": 4},
    "drain-safe": lambda groups: spans(RACK, groups) == [1] * 4,
    "rebalanced": lambda groups: pods_by(ZONE, groups) == {"z1": 4, "z2": 4},
    "start-order": lambda groups: (
        spans(RACK, groups) == [1] * 4 and pods_by(RACK, groups, "decode").total() == 4
    ),
    "fewest-hosts": lambda groups: spans(HOSTNAME, groups) == [2, 2],
    "group-in-rack": lambda groups: spans(RACK, groups) == [1, 1, 1],
    "movable": lambda groups: spans(RACK, groups) == [1, 1, 1],
    "nvlink-clique": lambda groups: spans(RACK, groups) == [1, 1] and spans(HOSTNAME, groups) == [2, 2],
    "priorities": lambda groups: spans(RACK, groups) == [1] * 6,
    "nested-domains": lambda groups: (
        spans(ZONE, groups) == [1, 1] and list(pods_by(RACK, groups, "decode").values()) == [2] * 4
    ),
    "role-in-zone": lambda groups: [len(pods_by(ZONE, groups, r)) for r in ("prefill", "decode")] == [1, 1],
    "scaled-roles": lambda groups: list(pods_by(RACK, groups).values()) == [3, 3],
    "service-in-zone": lambda groups: list(pods_by(ZONE, groups).values()) == [6],
    "spread-groups": lambda groups: (
        spans(RACK, groups) == [1] * 4 and pods_by(ZONE, groups) == {"z1": 4, "z2": 4}
    ),
    "spread-pods": lambda groups: (
        pods_by(ZONE, groups, "prefill") == {"z1": 2, "z2": 2}
        and pods_by(ZONE, groups, "decode") == {"z1": 1, "z2": 1}
    ),
    "zonal-volume": lambda groups: pods_by(ZONE, groups) == {"z2": 3},
}


@pytest.mark.parametrize("name", sorted(path.stem for path in MANIFESTS.glob("examples/*.yaml")))
def test_an_example_is_placed_as_it_says(desk, name):
    cluster = dra_fleet() if name == "nvlink-clique" else fleet() + WEIGHTS
    groups = [group for each in desk.answers(example(name), cluster) for group in each["groups"]]

    assert {each["placed"] for each in groups} == {"Split" if name == "fewest-hosts" else "Planned"}
    assert OUTCOMES[name](groups), groups


def test_each_hpa_of_the_scaled_roles_example_has_a_scaler_and_a_replica_for_every_group():
    service, *hpas = example("scaled-roles")
    options = service["spec"]["template"]["spec"]["roleOptions"]
    kind = {"apiVersion": ROLESCALERS.api_version, "kind": ROLESCALERS.kind}

    assert [each["spec"]["scaleTargetRef"] for each in hpas] == [
        kind | {"name": scaler_name("scaled-roles", role)} for role in options if options[role]["scaler"]
    ]
    assert {each["spec"]["minReplicas"] for each in hpas} == {service["spec"]["replicas"]}


def applied(cluster, objects):
    for each in objects:
        is_service = each["kind"] == "StormService"
        # The API server's default.
        defaulted = each | {"spec": {"updateStrategy": {}} | each["spec"]} if is_service else each
        cluster.apply(defaulted, "default" if is_service else "")
    return cluster


def serving(cluster):
    """The node of each ready pod, by service."""
    pods = filter(facts.is_ready, cluster.api.list("Pod"))
    return [(facts.label(pod, SERVICE_NAME), facts.node_of(pod)) for pod in pods]


def test_the_movable_example_leaves_a_cordoned_node_and_loses_nothing():
    cluster = applied(VirtualCluster(), fleet() + example("movable"))
    cluster.settle()
    _, node = serving(cluster)[0]

    cluster.api.update(cluster.api.find("Node", "", node), spec={"unschedulable": True})
    for _ in range(120):
        cluster.run(1)
        assert len(serving(cluster)) >= 6

    assert ("movable", node) not in serving(cluster)


def test_in_the_priorities_example_production_grows_at_the_cost_of_one_rack_of_batch():
    *classes, production, batch = example("priorities")
    cluster = applied(VirtualCluster(), [*fleet(), *classes, production, batch])
    cluster.settle()
    assert Counter(service for service, _ in serving(cluster)) == {"production": 4, "batch": 8}

    production["spec"]["replicas"] += 1
    applied(cluster, [production]).settle()

    assert Counter(service for service, _ in serving(cluster)) == {"production": 6, "batch": 4}
