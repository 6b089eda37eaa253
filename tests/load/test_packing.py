"""The packing scenario's fleet and tally. test_harness_scenarios.py runs it."""

from collections import Counter

import pytest

from load_tests.harness.packing_counts import PackingCounts, count_packing
from load_tests.harness.pods import WatchedPod
from load_tests.harness.scenarios.packing import filling_fleet
from load_tests.harness.workload import LoadService
from load_tests.mixed_fleet import RoleShape, mixed_fleet

RACKS = {"a1": "a", "a2": "a", "b1": "b"}
PAIR = LoadService("s", shape=(RoleShape("decode", 2, 4),))


def pod(node, ready=True, service="s", gpus=4):
    return WatchedPod("ns", "p", "uid", "1", service, "1", gpus, node, ready and bool(node), not node, None)


@pytest.mark.parametrize("seed", range(5))
def test_the_fleet_fits_and_fills_the_cluster(seed):
    fleet, used = mixed_fleet(16, seed), Counter()
    for group in fleet:
        for node, gpus in zip(group.nodes, group.pod_gpus, strict=True):
            used[group.rack, node] += gpus
    assert len(used) == 64
    assert max(used.values()) <= 8
    assert used.total() >= 0.95 * 512
    assert fleet == mixed_fleet(16, seed) != sorted(fleet, key=lambda group: group.rack)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fill", [0.5, 0.98])
def test_the_fleet_asks_for_its_share_and_never_less(seed, fill):
    asked = sum(service.gpus for service in filling_fleet(1000, fill, seed))
    assert fill * 8000 <= asked <= fill * 8000 + 2


@pytest.mark.parametrize(
    ("pods", "want"),
    [
        pytest.param([pod("a1"), pod("a2")], PackingCounts(whole=1), id="whole"),
        pytest.param([pod("a1"), pod("b1")], PackingCounts(partial=1, gpus_stranded=8), id="split"),
        pytest.param(
            [pod("a1"), pod("")], PackingCounts(partial=1, gpus_stranded=4, pods_pending=1), id="one-pending"
        ),
        pytest.param([pod("a1")], PackingCounts(partial=1, gpus_stranded=4), id="one-missing"),
        pytest.param(
            [pod("a1"), pod("a1", ready=False)], PackingCounts(partial=1, gpus_stranded=8), id="one-unready"
        ),
        pytest.param([], PackingCounts(unplaced=1, overlooked=1), id="held-beside-capacity"),
        pytest.param(
            [pod(node, service="other", gpus=gpus) for node, gpus in (("a1", 4), ("a2", 5), ("b1", 4))],
            PackingCounts(unplaced=1),
            id="held-with-capacity-only-across-racks",
        ),
    ],
)
def test_only_a_complete_group_in_one_rack_counts(pods, want):
    assert count_packing([PAIR], pods, RACKS) == want
