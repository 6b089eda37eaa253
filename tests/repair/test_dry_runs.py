"""What a shard learns from a dry run that the real admission chain refuses."""

import math

import pytest

from reconciler.api.pods.shape import shape_of
from reconciler.kube.resources import PODS, QUOTAS
from reconciler.runtime.access.admitted_shapes import AdmittedShapes
from reconciler.runtime.access.writer import Writer
from stormray.sandbox import GPU
from tests.restarts.test_refusals import policy
from tests.support.manifests import pod_template
from tests.support.waiting import eventually

ASKS = {"limits": {GPU: 8, "memory": "2Gi"}, "requests": {"cpu": "2"}}
TEMPLATE = pod_template(container={"resources": ASKS})


async def fill_quota(space, key):
    await space.create(QUOTAS, {"metadata": {"name": "full"}, "spec": {"hard": {key: "0"}}})
    await space.until(QUOTAS, lambda found: found[0]["status"].get("hard"))


async def asked(space):
    verbs = space.client.raw
    shapes = AdmittedShapes(verbs, Writer(verbs, None, None, None))
    pod = {"metadata": {"name": "sample", "namespace": space.name}} | TEMPLATE
    await shapes.ask(space.name, {"hash": lambda: pod}, {}, refresh=True)
    await eventually(lambda: not shapes._answers[space.name, "hash"].asking)
    assert await space.list(PODS) == []
    return shapes


async def test_templates_that_admission_treats_alike_share_what_is_kept(space):
    shards = [await asked(space) for _ in range(2)]
    first, second = (shapes._answers[space.name, "hash"] for shapes in shards)
    assert first.trusted
    assert first.shape is second.shape
    assert first.traits is second.traits


@pytest.mark.parametrize("key", [f"requests.{GPU}", "requests.cpu", "limits.memory"])
async def test_the_added_toleration_is_learnt_under_a_full_quota(space, key):
    await fill_quota(space, key)

    found, own = (await asked(space)).known(space.name, ["hash"])["hash"], shape_of(TEMPLATE["spec"])

    assert GPU in [each.key for each in found.tolerations]
    assert (found.requests, found.limits) == (own.requests, own.limits)


async def test_a_dry_run_that_only_a_quota_refuses_counts_as_accepted(space):
    await fill_quota(space, "pods")
    assert (await asked(space)).accepted_at(space.name, "hash") > -math.inf

    async def refused():
        return (await asked(space)).accepted_at(space.name, "hash") == -math.inf

    async with policy(space, "CREATE"):
        await eventually(refused)
