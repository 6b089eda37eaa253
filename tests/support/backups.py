"""Backing a namespace up and restoring it, as a backup tool does."""

from http import HTTPStatus

from reconciler.kube.resources import (
    DISRUPTION_BUDGETS,
    PODS,
    PODSETS,
    REVISIONS,
    ROLESETS,
    SERVICES,
    STORMSERVICES,
)
from tests.support.space import uids
from tests.support.waiting import eventually

OWNERS_FIRST = (STORMSERVICES, ROLESETS, PODSETS, PODS, REVISIONS, SERVICES, DISRUPTION_BUDGETS)


async def contents(space, kinds=OWNERS_FIRST):
    return {kind: await space.list(kind) for kind in kinds}


def as_new(item):
    """Without its status, its owners, and all that the server gave it."""
    kept = ("name", "labels", "annotations", "finalizers")
    metadata = {key: value for key, value in item["metadata"].items() if key in kept}
    return {key: value for key, value in item.items() if key != "status"} | {"metadata": metadata}


async def restore(space, backup, kinds):
    """Returns what it has created. It fails if a name has been taken."""
    return {kind: [await space.create(kind, as_new(each)) for each in backup[kind]] for kind in kinds}


def controller_of(item):
    references = item["metadata"].get("ownerReferences", ())
    return next((each["uid"] for each in references if each.get("controller")), None)


async def assert_adopted(space, expected, top=STORMSERVICES, name="chat"):
    """Exactly the `expected` objects exist, each with a living owner."""
    await space.settled(name, top)

    async def owned():
        found = await contents(space, [top, *expected])
        everything = [each for items in found.values() for each in items]
        for kind in expected.keys() - {top}:
            assert uids(found[kind]) == uids(expected[kind]), kind.kind
            assert {controller_of(each) for each in found[kind]} <= uids(everything), kind.kind
        return True

    await eventually(owned)
    await space.barrier()
    await eventually(owned)


def pod_writes(space, since=0):
    return [each for each in space.writes()[since:] if each.resource == "pods" and each.verb != "patch"]


def pod_writes_after_orphaning(space, since):
    """A teardown that is behind the garbage collector sends deletes, which their precondition refuses."""
    refused = "delete", HTTPStatus.CONFLICT
    return [each for each in pod_writes(space, since) if (each.verb, each.code) != refused]
