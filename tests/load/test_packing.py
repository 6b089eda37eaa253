from collections import Counter

import pytest

from load_tests.mixed_fleet import mixed_fleet
from load_tests.packing import PLANNED, measure
from load_tests.tally import Tally, tally
from stormray.demo.snapshot import Pod

RACKS = {"a1": "a", "a2": "a", "b1": "b"}


def pod(node: str, ready: bool = True) -> Pod:
    return Pod("p", ("default", "g"), "s", "decode", node, gpus=4, ready=ready and bool(node), obstacle="")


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


@pytest.mark.parametrize(
    ("pods", "want"),
    [
        pytest.param([pod("a1"), pod("a2")], Tally(1, 1, 0, 8, 0, 0), id="whole"),
        pytest.param([pod("a1"), pod("b1")], Tally(1, 0, 1, 0, 8, 0), id="split"),
        pytest.param([pod("a1"), pod("")], Tally(1, 0, 1, 0, 4, 1), id="one-pending"),
        pytest.param([pod("a1")], Tally(1, 0, 1, 0, 4, 0), id="one-missing"),
        pytest.param([pod("a1"), pod("a1", ready=False)], Tally(1, 0, 1, 0, 8, 0), id="one-unready"),
        pytest.param([], Tally(1, 0, 0, 0, 0, 0), id="held"),
    ],
)
def test_only_a_complete_group_in_one_rack_counts(pods, want):
    assert tally({"s": 2}, pods, RACKS) == want


@pytest.mark.parametrize(("whole", "partial", "met"), [(95, 0, True), (94, 0, False), (99, 1, False)])
def test_the_target(whole, partial, met):
    assert Tally(100, whole, partial, 0, 0, 0).meets_target is met


async def test_a_nearly_full_cluster_runs_its_groups_whole():
    result, _ = await measure(mixed_fleet(16, seed=1), 16, *PLANNED)
    assert result.meets_target, result
    assert result.pods_pending == 0
