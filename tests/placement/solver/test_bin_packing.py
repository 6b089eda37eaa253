"""A fleet that is known to fit is placed whole, however its requests are batched."""

from collections import Counter

import pytest

from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK, mixed_fleet
from tests.placement.builders import GPU, Role, RoleSet, node, racks, role
from tests.placement.world import World, nodes_of

RACKS = 16
CAPACITY = RACKS * NODES_IN_RACK * GPUS_ON_NODE


@pytest.mark.parametrize("batch", [1, 7, 20, 1000])
@pytest.mark.parametrize("fill", [0.98, 1.0])
@pytest.mark.parametrize("seed", range(5))
def test_a_shuffled_fleet_runs_whole(seed, fill, batch):
    fleet = sorted(enumerate(mixed_fleet(RACKS, seed)), key=lambda item: -sum(item[1].pod_gpus))
    while (wanted := sum(sum(each.pod_gpus) for _, each in fleet)) > fill * CAPACITY:
        fleet.pop()
    assert wanted >= 0.95 * CAPACITY
    groups = [
        RoleSet(
            f"g{n}", {r.name: role(r.replicas, r.gpus, r.group_size) for r in each.shape}, service=f"g{n}"
        )
        for n, each in sorted(fleet, key=lambda item: item[0])
    ]
    world = World(racks(*[[GPUS_ON_NODE] * NODES_IN_RACK] * RACKS))
    for start in range(0, len(groups), batch):
        world.ask(*groups[start : start + batch])

    whole, used = 0, Counter[str]()
    for group in groups:
        if pins := world.decisions[group.name].pins:
            whole += 1
            for pod in world.request(group).wanted:
                used[pins[pod.name].node] += dict(pod.shape.requests)[GPU]
            assert len({pin.node.partition("n")[0] for pin in pins.values()}) == 1
    assert whole >= 0.95 * len(groups)
    assert max(used.values()) <= GPUS_ON_NODE


def test_pods_that_need_a_device_but_no_accelerator_spread_over_hosts():
    with_cards = [node(name) for name in "abc"]
    for each in with_cards:
        each["status"]["allocatable"]["rdma/hca"] = "8"
    router = {"containers": [{"name": "main", "resources": {"limits": {"rdma/hca": 1}}}]}

    decision = World(with_cards).ask(RoleSet("g", {"router": Role(3, router)}))

    assert nodes_of(decision) == ["a", "b", "c"]
