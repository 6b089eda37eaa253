"""`stormray rebalance`, against the running controller."""

import pytest

from reconciler.api import keys
from reconciler.api.keys import ZONE
from reconciler.kube.resources import STORMSERVICES
from stormray.sandbox import RACK, Topology
from tests.cli.stage import Stage
from tests.support.manifests import BY_RACK, role, service
from tests.support.places import count_by_domain, domains, node
from tests.support.space import annotation, by_group, condition, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("controller")


async def round_ends(space):
    async def ended():
        return annotation(await space.get(), keys.REBALANCE_REQUESTED) is None

    await eventually(ended, 60)
    await space.settled()


async def test_a_round_makes_the_moves_that_a_dry_run_lists(space, nodes, controller):
    stage = Stage(space.sandbox, space.name)
    first, *later = Topology(3, 1, 1).build()
    await nodes([first])
    old = await space.run(service(role(gpus=1), replicas=4, spreadPolicy=[{"key": ZONE}]))
    assert (await stage.run("rebalance", "chat", "--dry-run")).stdout == "no move would be a gain\n"
    await nodes(later)
    mark, before = await space.mark(), (await controller.metrics()).total("stormray_group_moves_total")

    listed = (await stage.json("rebalance", "chat", "--dry-run"))["moves"]

    assert sorted((each["origin"][ZONE], each["target"][ZONE]) for each in listed) == [
        (["z1"], ["z2"]),
        (["z1"], ["z3"]),
    ]
    assert uids(await space.pods()) == uids(old)
    assert "rebalance requested" in (await stage.run("rebalance", "chat")).stdout
    await round_ends(space)
    pods = await space.pods()
    assert count_by_domain(space, pods, ZONE) == {"z1": 2, "z2": 1, "z3": 1}
    assert domains(space, old, ZONE).keys() - domains(space, pods, ZONE).keys() == {
        each["roleset"] for each in listed
    }
    assert space.extremes(mark, by_group) == (4, 5)

    async def counted():
        return (await controller.metrics()).total("stormray_group_moves_total") - before == 2

    await eventually(counted)
    await space.until(STORMSERVICES, lambda found: not condition(found[0], "Rebalancing"))

    await stage.run("rollout", "pause", "chat")
    await space.settled()
    assert "the service is paused" in (await stage.run("rebalance", "chat")).complaint


async def test_a_split_group_becomes_whole_once_a_rack_can_hold_it(space, nodes):
    await nodes([node("a", rack="r1"), node("b", rack="r2")])
    split = service(role(replicas=2, gpus=8), topologyPolicy=BY_RACK | {"mode": "Preferred"})
    await space.run(split | {"spec": split["spec"] | {"rebalance": {"cooldownSeconds": 1}}})
    await space.says("Rebalancing", "Idle")
    assert (await space.get())["status"]["placement"] == {"split": 1}

    await nodes([node("c", rack="r3"), node("d", rack="r3")])

    assert "to rack r3 (Split)" in (await space.event("Rebalancing"))["message"]
    await space.says("Rebalancing", "CoolingDown")
    assert list(domains(space, await space.ready_pods(2), RACK).values()) == [{"r3"}]
