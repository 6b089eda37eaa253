"""Requests and decisions cross between actors as MessagePack."""

from msgspec import msgpack

from reconciler.api.placement import Decision, GroupRequest
from tests.placement.builders import PREFERRED, RACK, RoleSet, apart, racks, role
from tests.placement.world import World


def test_a_request_and_its_decision_survive_the_wire():
    near = {"weight": 5, "preference": {"matchExpressions": [{"key": RACK, "operator": "Exists"}]}}
    roles = {
        "a": role(
            1, 1, affinity=apart("a") | {"nodeAffinity": {PREFERRED: [near]}}, nodeSelector={RACK: "r0"}
        ),
        "b": role(1, 1, affinity=apart("b", required=True), tolerations=[{"operator": "Exists"}]),
        "c": role(1, 0, containers=[{"ports": [{"hostPort": 80}]}], schedulerName="volcano"),
    }
    world = World(racks([8]))
    request = world.request(RoleSet("g", roles))
    received = msgpack.decode(msgpack.encode(request), type=GroupRequest)
    assert received == request
    decision = world.engine.decide([received], 0)["g"]
    assert len(decision.pins) == 3
    assert msgpack.decode(msgpack.encode(decision), type=Decision) == decision
