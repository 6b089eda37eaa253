"""A nomination lasts for as long as its group waits, whichever actor restarts meanwhile."""

import contextlib

import psutil
import pytest

from reconciler.kube.resources import ROLESETS
from stormray.sandbox import RACK
from tests.room.tenants import engines, machines, racked, urgent
from tests.support.space import condition, name_of

pytestmark = pytest.mark.long

# Of the nominated group's priority, and small enough for the node that idles for that group.
SMALL = racked(engines(priority="urgent"))


@pytest.fixture
async def nominee(sandbox, residents, newcomers, nodes):
    """An urgent service and its RoleSet, which waits for a victim that is slow to leave r1-n1."""
    await nodes(machines("r1-n1"))
    await residents.start("batch", racked(engines(priority="low")))
    await nodes(machines("r1-n2"))
    slowness = sandbox.kubelet.keep_terminating(namespace=residents.name)
    chat = await newcomers.submit("chat", urgent("Hold"))
    return chat, await newcomers.group_that_says(chat, "Nominated", "it waits for pods to go"), slowness


def actor(controller, name):
    return next(each for each in controller.descendants() if each.pid == controller.actor_pid(name))


@contextlib.contextmanager
def suspended(process):
    process.suspend()
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


async def test_a_new_placement_actor_keeps_a_small_group_out(controller, residents, newcomers, nominee):
    (chat, waiter, slowness), killed = nominee, actor(controller, "placement")

    # The new actor hears of the small group first, and knows the nomination only from the status.
    with suspended(actor(controller, f"shard-{newcomers.shard}")):
        killed.kill()
        small = await residents.submit("small", SMALL)
        await residents.group_that_says(small, "Placed", "ruled out by nominations")
    await newcomers.barrier()

    assert controller.actor_pid("placement") != killed.pid
    stored, now = (condition(each, "Nominated") for each in (waiter, *await newcomers.groups(chat)))
    assert now["message"].startswith(f"{RACK}=r1: ")
    assert now["lastTransitionTime"] == stored["lastTransitionTime"]
    slowness.undo()
    await newcomers.settled(chat)
    assert len(residents.created) == 1


async def test_it_ends_with_a_group_that_is_deleted_while_its_shard_is_down(
    controller, residents, newcomers, nominee
):
    (chat, waiter, _), small = nominee, await residents.submit("small", SMALL)
    await residents.group_that_says(small, "Placed", "ruled out by nominations")

    with suspended(actor(controller, f"shard-{newcomers.shard}")) as shard:
        await newcomers.delete(chat)
        await newcomers.delete(name_of(waiter), ROLESETS)
        shard.kill()

    await residents.says("Ready", "Ready: ", small)
    assert residents.ever_bound() == {"r1-n1", "r1-n2"}
