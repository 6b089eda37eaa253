"""Rooms that the cheapest guess misses."""

import pytest

from stormray.simulate.virtual.workload import RACK, node
from tests.simulate.room.fleet import MOVABLE, Fleet
from tests.support.manifests import pod_template, role


def engine(name: str, pool: str, priority: str) -> dict:
    return role(name, template=pod_template(gpus=8, nodeSelector={"pool": pool}, priorityClassName=priority))


@pytest.mark.parametrize("moves", [False, True])
def test_room_is_made_for_a_group_whose_roles_keep_to_different_pools(moves):
    fleet = Fleet()
    for name, pool in (("r0n0", "fast"), ("r0n1", "large"), ("r1n0", "large")):
        fleet.apply(node(name, {RACK: name[:2], "pool": pool}, 8, tainted=False))
    fleet.serve_in("r0", "batch", spec=MOVABLE if moves else {}, roles=[engine("decode", "large", "low")])
    fleet.start_watching()
    roles = [engine("prefill", "fast", "urgent"), engine("decode", "large", "urgent")]
    fleet.serve("big", roles=roles, preemptionPolicy="PreemptLowerPriority")
    fleet.run(120)
    assert fleet.ready()["big"] == 1


def test_a_dearer_node_of_the_domain_is_cleared_if_the_cheapest_ones_group_cannot_land():
    fleet = Fleet(r0=1)
    fleet.serve("four", gpus=4, spec=MOVABLE)
    fleet.settle()
    fleet.occupy("filler", "r0n0", 4)
    fleet.apply(node("r0n1", {RACK: "r0"}, 8, tainted=False))
    fleet.serve("twos", gpus=2, groups=3, spec=MOVABLE)
    fleet.settle()
    fleet.api.delete(fleet.api.find("Pod", "others", "filler"))
    for name in ("r0n2", "r0n3"):
        fleet.apply(node(name, {RACK: "r0"}, 8, tainted=False))
        fleet.occupy(name, name, 6)
    fleet.start_watching()
    fleet.serve("big")
    fleet.run(200)
    assert (fleet.ready()["big"], fleet.nodes_of("big")) == (1, ["r0n1"])
