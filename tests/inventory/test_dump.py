"""Reading a cluster from a file."""

import json

import pytest

from stormray.common.manifests import MAX_BYTES, ManifestError
from stormray.inventory import dump
from stormray.inventory.dump import parse_dump
from tests.support.dumps import as_yaml, fleet, listing, pod

NODES = fleet(zones=1, racks=1)
PODS = [pod("p", "z1-r1-n1", 3, {"on": "yes", "version": "1.10", "none": "null", "big": "1e3"})]
TEXT = as_yaml(listing(NODES + PODS)).replace(" 1e3", ' "1e3"')
# Takes a file past what the reader of manifests accepts, so that only the quick one sees it.
BALLAST = f"# {'x' * 1022}\n" * (MAX_BYTES // 1024)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param((TEXT + BALLAST).encode(), id="large"),
        pytest.param((TEXT + BALLAST).replace("\n", "\r\n").encode("utf-16"), id="powershell"),
        pytest.param(f"{TEXT}---\n{TEXT}---\n{BALLAST}".encode(), id="overlapping"),
        pytest.param((as_yaml(*NODES) + "---\n" + TEXT + BALLAST).encode(), id="documents"),
        pytest.param(json.dumps(listing(NODES + PODS), indent=4).encode() + b" " * MAX_BYTES, id="json"),
        pytest.param(json.dumps(NODES + PODS).encode(), id="array"),
        pytest.param(
            TEXT.replace("kind: Node", "kind: &k Node", 1).replace("kind: Node", "kind: *k").encode(),
            id="alias",
        ),
        pytest.param(TEXT.replace("taints: []", "taints:").encode(), id="null"),
    ],
)
def test_every_form_reads_the_same(data):
    cluster = parse_dump(data, "dump")
    assert [(each.name, dict(each.allocatable)["nvidia.com/gpu"]) for each in cluster.nodes] == [
        ("z1-r1-n1", 8),
        ("z1-r1-n2", 8),
    ]
    (decoded,) = cluster.pods
    assert (decoded.node, dict(decoded.requests)["nvidia.com/gpu"]) == ("z1-r1-n1", 3)
    assert (decoded.labels, cluster.notes) == (PODS[0]["metadata"]["labels"], [])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("gpu: '3'", "gpu: three", "Pod p: spec.containers[0].resources.limits.nvidia.com/gpu is not valid"),
        ("kind: Node", "kind: NODE", "NODE z1-r1-n1: kind is NODE; write Node"),
        ("memory: 2Ti", "memory: 2TB", "Node z1-r1-n1: status.allocatable.memory is not valid"),
        ("unschedulable: false", "unschedulable: maybe", "Node z1-r1-n1: spec.unschedulable is not valid"),
    ],
)
def test_a_mistake_has_its_line_or_in_a_large_file_its_objects(old, new, words):
    text = TEXT.replace(old, new, 1)
    before = text[: text.index(new)]
    for data, line in (
        (text, before.count("\n") + 1),
        (text + BALLAST, before.rpartition("\n- ")[0].count("\n") + 2),
    ):
        with pytest.raises(ManifestError) as raised:
            parse_dump(data.encode(), "dump")
        assert str(raised.value).startswith(f"dump:{line}: {words}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("items: " + "[" * 200, "100 levels deep", id="deep"),
        pytest.param('{"items": ' + "[" * 200_000, "levels deep|nesting depth", id="bottomless"),
        pytest.param("a: &a [1]\nb: *a\n", "dump:2: has an alias", id="alias"),
        pytest.param(TEXT + TEXT, "put '---' between", id="joined"),
        pytest.param("items:\n- {kind: Node", "not valid YAML", id="cut"),
        pytest.param("NAME STATUS\nn1 Ready", "not a Kubernetes object", id="table"),
        pytest.param(TEXT.replace("allocatable", "other"), "status.allocatable is missing", id="sizeless"),
    ],
)
def test_a_large_file_that_is_no_dump(text, words):
    with pytest.raises(ManifestError, match=words):
        parse_dump(f"{text}\n{BALLAST}".encode(), "dump")


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(dump, "MAX_DUMP_BYTES", len(TEXT) - 1)
    with pytest.raises(ManifestError, match="larger than"):
        parse_dump(TEXT.encode(), "dump")


def test_it_says_what_it_skipped_and_what_is_missing():
    other = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    assert parse_dump(as_yaml(*NODES, other).encode(), "dump").notes == [
        "dump: skipped 1 Service",
        "dump holds no Pod, so every node counts as empty",
    ]
