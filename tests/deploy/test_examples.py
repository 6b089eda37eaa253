"""Each example fits the sandbox's default fleet, and comes out as its comment says."""

from collections import Counter

import pytest
import yaml

from reconciler.api.keys import HOSTNAME, ZONE
from stormray.sandbox import RACK
from tests.support.dumps import fleet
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
    "nested-domains": lambda groups: (
        spans(ZONE, groups) == [1, 1] and list(pods_by(RACK, groups, "decode").values()) == [2] * 4
    ),
    "role-in-zone": lambda groups: [len(pods_by(ZONE, groups, r)) for r in ("prefill", "decode")] == [1, 1],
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
    manifest = yaml.safe_load((MANIFESTS / f"examples/{name}.yaml").read_text())

    groups = desk.groups(manifest, fleet() + WEIGHTS)

    assert {each["placed"] for each in groups} == {"Split" if name == "fewest-hosts" else "Planned"}
    assert OUTCOMES[name](groups), groups
