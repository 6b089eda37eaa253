"""Who gets capacity that comes free: a rollout keeps its own, and a large group is not starved of it."""

import time

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESETS
from tests.room.tenants import MODES, STARVATION_AFTER, assert_on_different_shards, engines, racked, racks
from tests.support.space import condition, image_of, is_ready, name_of
from tests.support.waiting import eventually


@MODES
async def test_each_successor_of_a_rollout_gets_its_predecessors_nodes(residents, newcomers, nodes, mode):
    def production(image):
        strategy = {"type": "RollingUpdate", "maxUnavailable": 1, "maxSurge": 0}
        return racked(engines(2, priority="high", image=image), mode, replicas=4, strategy=strategy)

    await nodes(racks("r1", "r2", "r3", "r4"))
    chat = await residents.start("chat", production("engine:1"))
    batch = await newcomers.submit("batch", racked(engines(priority="low"), mode, replicas=2))
    await newcomers.until(ROLESETS, lambda found: sum(bool(condition(e, "Placed")) for e in found) == 2)
    since = await residents.mark()

    assert await residents.start("chat", production("engine:2")) == chat

    assert [image_of(pod) for pod in await residents.serving()] == ["engine:2"] * 8
    assert residents.fewest_ready(since, size=2) == 3
    assert len(residents.created) == 16
    await newcomers.group_that_says(batch, "Placed", "needs 8")
    assert newcomers.ever_bound() == set()
    assert_on_different_shards(residents, newcomers)


@pytest.mark.parametrize("mode", ["Delegate", pytest.param("Hold", marks=pytest.mark.long)])
async def test_small_groups_that_come_and_go_do_not_starve_a_large_one(residents, newcomers, nodes, mode):
    """Seven of eight places are taken, and each that is left is asked for again at once."""
    await nodes(racks("r1", "r2"))
    await residents.start("small", racked(engines(gpus=4), mode, replicas=7))

    async def end_the_oldest():
        running = set(map(name_of, await residents.serving()))
        oldest = next(pod for pod in residents.created if pod.name in running).labels[keys.ROLESET_NAME]
        await residents.delete(oldest, ROLESETS)

        def replaced(groups):
            placed = [condition(each, "Placed").get("status") for each in groups]
            ready = [condition(each, "Ready").get("status") for each in groups]
            return len(groups) == 7 and oldest not in map(name_of, groups) and all(placed) and placed == ready

        await residents.until(ROLESETS, replaced)

    arrived = time.monotonic()
    large = await newcomers.submit("large", racked(engines(2), mode))

    async def says(kind):
        found = (condition(each, kind) for each in await newcomers.groups(large))
        return next((each for each in found if each.get("status") == "True"), None)

    async def nominated():
        await end_the_oldest()
        return await says("Nominated")

    assert (await eventually(nominated, 10 * STARVATION_AFTER))["reason"] == "Starving"
    assert time.monotonic() - arrived >= STARVATION_AFTER
    # Within the lifetime of the small groups that run now
    for _ in range(7):
        if not await says("Placed"):
            await end_the_oldest()
    await newcomers.settled(large)

    await residents.until(PODS, lambda pods: sum(map(is_ready, pods)) == 4)
    assert residents.writers("delete") == set()
    assert_on_different_shards(residents, newcomers)
