"""Deleting services, however large or busy they are."""

import contextlib
import itertools
from collections import Counter

import pytest

from reconciler.kube.errors import NotFound
from reconciler.kube.resources import (
    PODS,
    PODSETS,
    ROLESETS,
    STORMSERVICES,
)
from reconciler.kube.verbs import Verbs
from tests.support.manifests import role, roleset, service, three_forms


async def test_children_that_keep_changing_are_deleted_all_the_same(space, fleet, controller, monkeypatch):
    """Each is edited just before the controller's request to delete it arrives."""
    delete, edits = Verbs.delete, itertools.count()

    async def raced(self, resource, namespace, name, *arguments, **options):
        if self is not space.client.raw and namespace == space.name:
            with contextlib.suppress(NotFound):
                await space.patch({"metadata": {"annotations": {"edit": str(next(edits))}}}, name, resource)
        return await delete(self, resource, namespace, name, *arguments, **options)

    async with controller():
        await space.run(service(*three_forms(), replicas=2))
        monkeypatch.setattr(Verbs, "delete", raced)
        await space.delete()
        await space.until(STORMSERVICES, lambda found: not found, timeout=20)
    assert await space.pods() == []


@pytest.mark.long
async def test_many_podsets_are_deleted_with_few_listings(space, controller):
    # A short Lease can lapse on a busy machine, and every kind is then listed again.
    async with controller(lease_seconds=60):
        await space.apply(roleset(role(replicas=150, size=2)))
        await space.until(PODS, lambda found: len(found) == 300)
        since = len(space.requests())
        await space.delete("solo", ROLESETS)
        await space.until(ROLESETS, lambda found: not found)
    assert await space.pods() == await space.list(PODSETS) == []
    verbs = Counter(each.verb for each in space.requests()[since:])
    assert verbs["list"] <= 40, verbs
    assert verbs["delete"] <= 2 * 450, verbs
