"""`stormray rollout restart`, followed to its end."""

import pytest

from tests.cli.stage import Stage
from tests.support.manifests import role, service
from tests.support.space import by_group, by_replica, uids

pytestmark = pytest.mark.usefixtures("controller")


async def restart_decode(space):
    outcome = await Stage(space.sandbox, space.name).run("rollout", "restart", "chat", "--role", "decode")
    assert outcome.status == 0, outcome
    await space.settled()


async def test_a_rolling_update_replaces_one_whole_group_at_a_time(space, fleet):
    old = await space.run(service(role("prefill"), role("decode"), replicas=2))
    mark = await space.mark()

    await restart_decode(space)

    await space.ready_pods(4, but=uids(old))
    assert space.extremes(mark, by_group, 2) == (1, 2)


async def test_an_update_in_place_replaces_only_that_role_within_its_budget(space, fleet):
    decode = role("decode", 2, updateStrategy={"type": "InPlaceIfPossible"})
    old = await space.run(service(role("prefill"), decode, strategy={"type": "InPlaceUpdate"}))
    prefill, mark = await space.pods("prefill"), await space.mark()

    await restart_decode(space)

    assert uids(await space.ready_pods(3)) & uids(old) == uids(prefill)
    assert space.extremes(mark, by_replica, only={"role-name": "decode"}) == (1, 2)
