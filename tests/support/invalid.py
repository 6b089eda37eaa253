"""Edits that the controller must refuse to follow."""

from reconciler.kube.resources import EVENTS
from tests.support.manifests import service
from tests.support.space import condition, uids


async def each_is_explained(space, invalid, old):
    """`invalid` has manifests by what is said of them. The `old` pods of the default service outlast all."""
    for problem, manifest in invalid.items():
        await space.apply(manifest)
        found = await space.says("ReplicaFailure", problem)
        assert (condition(found, "Ready")["status"], found["status"]["readyReplicas"]) == ("False", 1)
    await space.barrier()

    await space.until(
        EVENTS,
        lambda events: all(
            any(each["reason"] == "InvalidSpec" and problem in each["message"] for each in events)
            for problem in invalid
        ),
    )
    assert uids(await space.run(service())) == uids(old)
    assert not condition(await space.get(), "ReplicaFailure")
