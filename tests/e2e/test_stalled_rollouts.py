"""A rollout that stalls or is overtaken costs no more than its budget and its partition allow."""

import pytest

from reconciler.api import keys
from reconciler.kube.resources import PODS, PODSETS, ROLESETS
from tests.support.manifests import BY_RACK, role, roleset, service
from tests.support.space import annotation, condition, image_of, is_ready, label, name_of, uids

pytestmark = pytest.mark.long

BROKEN = "engine:broken"


def ready_images(pods):
    return sorted(map(image_of, filter(is_ready, pods)))


def index_of(group):
    return int(annotation(group, keys.ROLESET_INDEX))


async def stalled(space, broken, serving):
    """Waits until that many pods run the broken image, and that many others are ready. Returns the latter."""
    pods = await space.until(
        PODS,
        lambda pods: (
            [image_of(pod) == BROKEN for pod in pods].count(True) == broken
            and len(pods) - broken == sum(map(is_ready, pods)) == serving
        ),
    )
    return [pod for pod in pods if is_ready(pod)]


async def flap(space, pods):
    """The pods fail their probes until the controller has seen that and had time to act."""
    groups = {label(pod, keys.ROLESET_NAME) for pod in pods}
    with space.sandbox.kubelet.keep_unready(list(map(name_of, pods))):
        await space.until(PODS, lambda found: not uids(pods) & uids(filter(is_ready, found)))
        await space.until(
            ROLESETS,
            lambda found: all(
                condition(each, "Ready")["status"] == "False" for each in found if name_of(each) in groups
            ),
        )
        await space.barrier()
    assert uids(pods) <= uids(await space.pods())


@pytest.mark.parametrize(
    ("strategy", "group", "serving"),
    [
        pytest.param({"maxUnavailable": 1}, {}, 9, id="delete-first"),
        pytest.param({"maxSurge": 1}, {"topologyPolicy": BY_RACK, "whenUnplaceable": "Hold"}, 12, id="surge"),
    ],
)
async def test_a_group_that_flaps_is_kept_while_the_rollout_stalls(space, fleet, strategy, group, serving):
    def version(image):
        roles = role("prefill", image=image), role("decode", size=2, image=image)
        return service(*roles, replicas=4, strategy=strategy, **group)

    await space.run(version("engine:1"))

    with space.sandbox.kubelet.crash_image(BROKEN):
        await space.apply(version(BROKEN))
        kept = await stalled(space, 3, serving)
        await flap(space, kept[:1])
        await flap(space, kept)
        assert uids(await stalled(space, 3, serving)) == uids(kept)

        fixed = await space.run(version("engine:3"))
    assert set(map(image_of, fixed)) == {"engine:3"}


async def test_a_replica_that_flaps_is_kept_while_its_role_stalls(space, fleet):
    def version(image):
        return roleset(
            role("stateless", 3, image=image),
            role("stateful", 3, image=image, stateful=True),
            role("surging", 2, image=image, stateful=True, updateStrategy={"maxSurge": 1}),
            role("patched", 3, image=image, updateStrategy={"type": "InPlaceIfPossible"}),
            role("grouped", 3, image=image, size=2, updateStrategy={"maxUnavailable": 1}),
            updateStrategy="Parallel",
            roleOptions={"grouped": {"recoveryPolicy": "Recreate"}},
        )

    await space.run(version("engine:1"))

    with space.sandbox.kubelet.crash_image(BROKEN):
        await space.apply(version(BROKEN))
        kept = await stalled(space, 6, 12)
        await flap(space, kept)
        assert uids(await stalled(space, 6, 12)) == uids(kept)

        # A PodSet that recovers from a lost member has new pods, and is the same replica.
        sets = await space.list(PODSETS)
        await space.delete(name_of(next(pod for pod in kept if label(pod, keys.PODSET_NAME))), PODS)
        await space.until(PODS, lambda pods: len(uids(kept) - uids(pods)) == 2)
        await stalled(space, 6, 12)
        assert uids(await space.list(PODSETS)) == uids(sets)

        fixed = await space.run(version("engine:3"))
    assert set(map(image_of, fixed)) == {"engine:3"}


@pytest.mark.parametrize("kind", ["RollingUpdate", "InPlaceUpdate"])
async def test_a_canary_that_overtakes_a_rollout_leaves_the_rest_untouched(space, fleet, kind):
    def version(image, **strategy):
        return service(role(image=image), replicas=4, strategy={"maxUnavailable": 1} | strategy)

    old = await space.run(version("engine:1"))
    # Groups go newest first, and of those the highest index.
    groups = await space.list(ROLESETS)
    last = name_of(min(groups, key=lambda each: (each["metadata"]["creationTimestamp"], index_of(each))))

    with space.sandbox.kubelet.keep_terminating(
        [name_of(pod) for pod in old if label(pod, keys.ROLESET_NAME) == last]
    ):
        await space.apply(version("engine:2"))
        pods = await space.until(PODS, lambda pods: ready_images(pods) == ["engine:2"] * 3)
        await space.apply(version("engine:3", type=kind, partition=3))
        await space.says("Partitioned", "3 RoleSets stay")
    await space.settled()

    after = await space.pods()
    assert ready_images(after) == ["engine:2"] * 3 + ["engine:3"]
    assert uids(filter(is_ready, pods)) < uids(after)
