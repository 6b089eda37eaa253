"""The operator's commands, against the running controller."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS
from stormray.sandbox import RACK, Topology
from tests.cli.stage import Stage, engine

pytestmark = pytest.mark.usefixtures("controller")

WAIT = ("rollout", "status", "chat", "--timeout", "60s")


@pytest.fixture
async def stage(sandbox, namespace, nodes) -> Stage:
    await nodes(Topology(zones=1, racks=2, nodes=1, prefix="cli-").build())
    return Stage(sandbox, namespace)


async def running(stage: Stage) -> dict[str, str]:
    """Each pod's image, by UID."""
    pods = await stage.sandbox.client.list(PODS, stage.namespace, keys.ROLE_NAME)
    return {pod["metadata"]["uid"]: pod["spec"]["containers"][0]["image"] for pod in pods}


async def test_a_bad_rollout_is_seen_and_undone(stage, sandbox):
    await stage.apply(engine("e:1"), replicas=2, key=RACK)
    assert (await stage.run(*WAIT)).status == 0
    before = await running(stage)

    sandbox.kubelet.crash_image("e:2")
    await stage.apply(engine("e:2"), replicas=2, key=RACK)
    stuck = await stage.run("rollout", "status", "chat", "--timeout", "5s")
    assert "engine has 0 of 1 ready" in stuck.complaint
    (service,) = (await stage.json("status", "chat"))["items"]
    assert (service["state"], service["ready"]) == ("Progressing", 1)
    groups = {group["state"]: group for group in service["children"]}
    assert (groups["Ready"]["notes"], groups["NotReady"]["notes"]) == (["outdated"], [])
    assert groups["Ready"]["placed"] == "Planned"
    assert len(groups["Ready"]["domains"][RACK]) == 1

    assert "rolled back to revision 1" in (await stage.run("rollout", "undo", "chat")).stdout
    assert (await stage.run(*WAIT)).status == 0
    after = await running(stage)
    assert list(after.values()) == ["e:1", "e:1"]
    assert len(after.keys() & before.keys()) == 1, "the group that was still serving was replaced"
    history = (await stage.json("rollout", "history", "chat"))["items"]
    assert [(e["revision"], e["groups"], e["present"]) for e in history] == [(2, 0, False), (3, 2, True)]


async def test_an_edit_waits_while_paused_and_rolls_on_resume(stage):
    await stage.apply(engine("e:1"))
    assert (await stage.run(*WAIT)).status == 0
    before = await running(stage)
    assert (await stage.run("rollout", "pause", "chat")).status == 0
    await stage.apply(engine("e:2"))
    assert "paused until" in (await stage.run("rollout", "status", "chat", "--timeout", "3s")).complaint
    assert await running(stage) == before

    assert (await stage.run("rollout", "resume", "chat")).status == 0
    assert (await stage.run(*WAIT)).status == 0
    assert list((await running(stage)).values()) == ["e:2"]
