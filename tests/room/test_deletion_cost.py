"""A scale-in takes the groups that cost least, whichever shard has their pods."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESETS
from tests.room.tenants import engines, racked, racks
from tests.support.manifests import service
from tests.support.space import label, name_of

pytestmark = pytest.mark.long


def costing(cost):
    return {"metadata": {"annotations": {keys.DELETION_COST: str(cost)}}}


@pytest.mark.parametrize("build", [racked, service], ids=["planned", "unplanned"])
async def test_a_rolesets_own_cost_counts_and_else_the_sum_over_its_pods(residents, nodes, build):
    await nodes(racks("r1", "r2"))
    chat = await residents.start("chat", build(engines(2, gpus=2), replicas=5))
    first, second, third, fourth, fifth = map(name_of, await residents.groups(chat))
    pods = await residents.pods()
    # By its dearest pod alone, the second would outlast the first.
    for group, costs in {first: (4, 4), second: (6, 1), third: (50, 50)}.items():
        members = [pod for pod in pods if label(pod, keys.ROLESET_NAME) == group]
        for pod, cost in zip(members, costs, strict=True):
            await residents.patch(costing(cost), name_of(pod), PODS)
    await residents.patch(costing(-1), third, ROLESETS)
    await residents.patch(costing(9), fourth, ROLESETS)
    await residents.barrier()
    staying = {first, second, third, fourth, fifth}

    for going in (third, fifth, second, first):
        staying.remove(going)
        await residents.patch({"spec": {"replicas": len(staying)}}, chat)
        left = await residents.until(ROLESETS, lambda found: len(found) == len(staying))
        assert set(map(name_of, left)) == staying
