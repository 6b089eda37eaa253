"""PodGroups that have lost their owner."""

import pytest

from reconciler.kube.install import install_crds
from reconciler.kube.resources import PODS, PODSETS, ROLESETS
from tests.compat.test_pod_groups import COSCHEDULING
from tests.support.backups import assert_adopted, contents
from tests.support.manifests import role, roleset
from tests.support.space import name_of
from tests.support.third_party import documents

pytestmark = pytest.mark.long


async def test_pod_groups_are_adopted_with_their_pods(space, fleet, client):
    await install_crds(client, documents("crds/schedulers/*.yaml"))
    # The garbage collector orphans a kind only once it has discovered it.
    nobody = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}
    await space.create(COSCHEDULING, {"metadata": {"name": "garbage", "ownerReferences": [nobody]}})
    await space.until(COSCHEDULING, lambda found: not found)
    gang = {"coschedulingSchedulingStrategy": {"minMember": 2}}
    manifest = roleset(role(size=2, schedulingStrategy=gang), schedulingStrategy=gang)
    await space.run(manifest)
    await space.until(COSCHEDULING, lambda found: len(found) == 2)
    before = await contents(space, [PODS, COSCHEDULING])
    await space.delete("solo", ROLESETS, propagation="Orphan")
    await space.until(ROLESETS, lambda found: not found)
    await space.delete(name_of((await space.list(PODSETS))[0]), PODSETS, propagation="Orphan")
    await space.until(PODSETS, lambda found: not found)

    await space.run(manifest)

    await assert_adopted(space, before | await contents(space, [PODSETS]), ROLESETS, "solo")
