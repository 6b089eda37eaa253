"""The nodes that the demo builds for a file."""

from collections import Counter

import pytest

from reconciler.api.errors import StormrayError
from reconciler.api.keys import HOSTNAME
from reconciler.api.pods.quantity import parse_quantity
from stormray.demo.nodes import nodes_for
from stormray.demo.show import load
from stormray.sandbox import GPU, RACK
from tests.cli.workloads import role, service, written


@pytest.fixture
def fleet(tmp_path):
    return lambda *objects: nodes_for(load(written(tmp_path, *objects))[0])


def test_nodes_offer_every_resource_that_is_asked_for(fleet):
    nodes = fleet(service(role(limits={"example.com/rdma": "1", GPU: 16, "memory": "3Ti"})))
    for name, amount in {"example.com/rdma": 1, GPU: 16, "memory": 3 * 2**40}.items():
        assert all(parse_quantity(node.resources[name]) >= amount for node in nodes)


def test_a_group_that_must_share_a_node_gets_one_large_enough(fleet):
    nodes = fleet(service(role(replicas=3, limits={GPU: 4}), key=HOSTNAME))
    assert {node.resources[GPU] for node in nodes} == {"12"}


def test_each_domain_of_the_users_own_key_holds_a_group(fleet):
    nodes = fleet(service(role(replicas=5, limits={GPU: 8}), replicas=4, key="example.com/island"))
    assert list(Counter(node.labels["example.com/island"] for node in nodes).values()) == [5] * 4


def test_roles_that_want_different_nodes_find_both_in_every_rack(fleet):
    wants = [
        {"key": "chip", "operator": "In", "values": ["b"]},
        {"key": "gen", "operator": "Gt", "values": ["3"]},
    ]
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": wants}]}
    }
    nodes = fleet(
        service(role("a", nodeSelector={"chip": "a"}), role("b", affinity={"nodeAffinity": required}))
    )
    offered = {(node.labels[RACK], node.labels["chip"], node.labels.get("gen")) for node in nodes}
    assert offered == {(f"r{rack}", *kind) for rack in range(1, 5) for kind in (("a", None), ("b", "4"))}


def test_pods_with_a_host_port_get_a_node_each(fleet):
    ported = role(replicas=5)
    ported["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    assert Counter(node.labels[RACK] for node in fleet(service(ported, key=RACK)))["r1"] == 5


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (service(role(), replicas="two"), r"yaml:7: StormService chat: spec.replicas: expected int, got str"),
        (service(role(limits={"memory": "8GB"})), r"roles\[0\].template.spec: '8GB' is not a quantity"),
        (service(role(), replicas=2_000_000_000), "asks for 2,000,000,000 pods"),
        (service(role()) | {"apiVersion": "v1"}, "yaml:1: StormService chat: apiVersion must be"),
        (service(role()) | {"kind": "Stormservice"}, "yaml:2: .*kind must be spelt StormService"),
        (service(role()) | {"kind": "Deployment"}, "holds no StormService, .* 'Deployment'"),
    ],
)
def test_a_file_that_cannot_run_is_refused_before_anything_starts(fleet, manifest, message):
    with pytest.raises(StormrayError, match=message):
        fleet(manifest)
