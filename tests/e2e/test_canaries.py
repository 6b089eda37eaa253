"""Partitioned rollouts and the progress deadline, through the operator's commands."""

from collections import Counter

import pytest

from reconciler.api import keys
from reconciler.api.keys import ZONE
from reconciler.kube.resources import ROLESETS
from stormray.sandbox import Topology
from tests.cli.stage import Stage
from tests.support.evictions import with_spec
from tests.support.manifests import role, service
from tests.support.places import count_by_domain
from tests.support.space import condition, image_of, label, uids
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("controller")]


@pytest.mark.parametrize("strategy", [{"maxUnavailable": 3}, {"type": "InPlaceUpdate"}])
async def test_a_canary_is_spread_kept_undone_and_promoted(space, nodes, controller, strategy):
    def version(image, replicas=6):
        spread = [{"key": ZONE, "mode": "Required"}]
        partitioned = strategy | {"partition": "50%"}
        return service(
            role(image=image, gpus=1), replicas=replicas, strategy=partitioned, spreadPolicy=spread
        )

    async def images():
        await space.settled()
        return Counter(map(image_of, await space.pods()))

    await nodes(Topology(3, 1, 1).build())
    stage, old = Stage(space.sandbox, space.name), await space.run(version("engine:1"))

    pods = await space.run(version("engine:2"))

    canaries = [pod for pod in pods if image_of(pod) == "engine:2"]
    assert count_by_domain(space, canaries, ZONE) == {"z1": 1, "z2": 1, "z3": 1}
    assert len(uids(pods) & uids(old)) == 3
    assert (
        "rolled out to its partition: 3 RoleSets stay"
        in (await stage.run("rollout", "status", "chat")).stdout
    )
    await eventually(lambda: partitioned_services(controller))

    stable = next(pod for pod in pods if pod not in canaries)
    for pod in (stable, canaries[0]):
        await space.delete(label(pod, keys.ROLESET_NAME), ROLESETS)
    await space.ready_pods(6, but=uids([stable, canaries[0]]))
    assert await images() == {"engine:1": 3, "engine:2": 3}

    await space.apply(version("engine:3", replicas=4))
    assert await images() == {"engine:1": 2, "engine:3": 2}

    assert "rolled back to revision 1" in (await stage.run("rollout", "undo", "chat")).stdout
    assert await images() == {"engine:1": 4}

    await space.run(version("engine:2", replicas=4))
    assert "promoted" in (await stage.run("rollout", "promote", "chat")).stdout
    assert await images() == {"engine:2": 4}
    assert not condition(await space.get(), "Partitioned")
    assert "has no updateStrategy.partition" in (await stage.run("rollout", "promote", "chat")).complaint


async def partitioned_services(controller):
    return (await controller.metrics()).total("stormray_partitioned_services")


async def test_a_rollout_without_progress_fails_with_its_cause(space, fleet):
    stage = Stage(space.sandbox, space.name)
    await space.run(service(replicas=2))
    space.sandbox.kubelet.crash_image("engine:2")

    await space.apply(with_spec(service(role(image="engine:2"), replicas=2), progressDeadlineSeconds=2))

    await space.says("Progressing", "decode has 0 of 1 ready")
    complaint = (await stage.run("rollout", "status", "chat")).complaint
    assert "exceeded its progress deadline: no progress for 2 s" in complaint
    said = condition(await space.get(), "Progressing")
    assert (said["status"], said["reason"]) == ("False", "ProgressDeadlineExceeded")
    assert (await space.event("ProgressDeadlineExceeded"))["type"] == "Warning"

    await stage.run("rollout", "undo", "chat")
    assert "progress" not in (await space.settled())["status"]
