"""What a pod template asks of a node."""

import pytest

from reconciler.api.pods.shape import shape_of
from tests.placement.builders import GPU, HOST, REQUIRED, apart, constraint, spec


def asks(**requests):
    return {"resources": {"requests": requests}}


def sidecar(**requests):
    return asks(**requests) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        pytest.param({"containers": [{}]}, {}, id="nothing"),
        pytest.param(
            {"containers": [asks(cpu="250m"), asks(cpu=1.5)]}, {"cpu": 1750}, id="containers-add-up"
        ),
        pytest.param(
            {"containers": [{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4, GPU: "2"}}}]},
            {"cpu": 1000, GPU: 2},
            id="limits-are-defaults",
        ),
        pytest.param(
            {"containers": [{"resources": {"requests": {"cpu": 0}, "limits": {"cpu": 4}}}]},
            {},
            id="explicit-zero",
        ),
        pytest.param(
            {
                "containers": [asks(cpu=2, memory="1Ki")],
                "initContainers": [asks(cpu=3), asks(cpu=1, memory=9)],
            },
            {"cpu": 3000, "memory": 1024},
            id="largest-init-container-by-resource",
        ),
        pytest.param(
            {"containers": [asks(cpu=1)], "initContainers": [sidecar(cpu=2), asks(cpu=3)]},
            {"cpu": 5000},
            id="init-container-runs-beside-an-earlier-sidecar",
        ),
        pytest.param(
            {"containers": [asks(cpu=2)], "initContainers": [asks(cpu=3), sidecar(cpu=2)]},
            {"cpu": 4000},
            id="later-sidecar-adds-to-containers-only",
        ),
        pytest.param(
            {"containers": [asks(cpu=1)], "overhead": {"cpu": "100m"}}, {"cpu": 1100}, id="overhead"
        ),
        pytest.param(
            {"containers": [asks(cpu=1, **{GPU: 1})], **asks(cpu=4)},
            {"cpu": 4000, GPU: 1},
            id="pod-level-request",
        ),
        pytest.param(
            {"containers": [asks(cpu=1)], "resources": {"limits": {"cpu": 4, "memory": "1M"}}},
            {"cpu": 1000, "memory": 1_000_000},
            id="pod-level-limit-fills-in-what-containers-omit",
        ),
        pytest.param({"containers": [asks(cpu="1n", memory="1m")]}, {"cpu": 1, "memory": 1}, id="rounds-up"),
        pytest.param({"containers": [asks(memory="9e99")]}, {"memory": 2**56}, id="too-large-for-64-bits"),
    ],
)
def test_requests(fields, want):
    assert dict(shape_of(fields).requests) == want | {"pods": 1}


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"containers": [{"ports": [{"containerPort": 80}]}]}, ()),
        ({"containers": [{"ports": [{"containerPort": 80}]}], "hostNetwork": True}, (("TCP", 80, ""),)),
        (
            {"containers": [{"ports": [{"hostPort": 53, "protocol": "UDP", "hostIP": "0.0.0.0"}]}]},
            (("UDP", 53, ""),),
        ),
        ({"initContainers": [{"ports": [{"hostPort": 1}]}]}, ()),
        ({"initContainers": [{"ports": [{"hostPort": 1}], "restartPolicy": "Always"}]}, (("TCP", 1, ""),)),
    ],
)
def test_host_ports(fields, want):
    assert shape_of(fields).host_ports == want


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"schedulerName": "default-scheduler", "affinity": apart("w", required=True)}, ()),
        ({"schedulerName": "volcano"}, ("another scheduler, volcano",)),
        ({"resourceClaims": [{"name": "gpu"}]}, ("resource claims",)),
        ({"volumes": [{"ephemeral": {}}, {"emptyDir": {}}]}, ("an ephemeral volume claim",)),
        (
            {"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": HOST}]}}},
            ("its own required pod affinity",),
        ),
        ({"topologySpreadConstraints": [constraint()]}, ()),
        ({"schedulingGates": [{"name": "quota"}]}, ("scheduling gates",)),
        ({"nodeName": "n"}, ("its own nodeName",)),
    ],
)
def test_what_is_not_modelled(fields, want):
    assert shape_of(spec(1, **fields)).unmodelled == want


def test_fields_that_do_not_affect_scheduling_do_not_affect_the_shape():
    plain = {"containers": [asks(cpu="1")]}
    dressed = {"containers": [asks(cpu="1000m") | {"image": "x", "env": [{}]}], "fieldOfTheFuture": 1}
    assert {shape_of(plain)} == {shape_of(dressed)}


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        (
            {"containers": [asks(cpu="lots")]},
            "spec.containers[0].resources.requests[cpu]: 'lots' is not a quantity",
        ),
        (
            {"initContainers": [asks(cpu=-1)]},
            "spec.initContainers[0].resources.requests[cpu]: -1 is negative",
        ),
        (
            {"topologySpreadConstraints": [constraint(maxSkew=0)]},
            "spec.topologySpreadConstraints[0].maxSkew: Expected `int` >= 1",
        ),
        ({"tolerations": "all"}, "spec.tolerations: Expected `array`"),
        (
            {"containers": [{"ports": [{"hostPort": "http"}]}]},
            "spec.containers[0].ports[0].hostPort: Expected",
        ),
    ],
)
def test_a_malformed_template_is_refused_by_field(fields, start):
    with pytest.raises(ValueError, match=r"^spec\.") as refusal:
        shape_of(fields)
    assert str(refusal.value).startswith(start)
