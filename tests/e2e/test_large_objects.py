"""However much an object asks for, it costs its neighbours nothing, and it can be deleted."""

import pytest

from reconciler.kube.resources import PODS, ROLESETS, STORMSERVICES
from reconciler.plan.roleset.new_replicas import PODS_PER_RECONCILE
from tests.support.manifests import role, roleset, service
from tests.support.places import pin_of
from tests.support.space import condition, name_of, uids

FORMS = {
    "stateless": [role(replicas=5000, gpus=1)],
    "indexed": [role("prefill", 1000, gpus=1, stateful=True), role("decode", 2000, gpus=1, size=2)],
}


@pytest.mark.parametrize("roles", FORMS.values(), ids=FORMS)
async def test_a_huge_held_service_starves_no_shard(space, fleet, controller, roles):
    old, start = await space.run(service(role(gpus=1), whenUnplaceable="Hold")), len(controller.log)

    await space.apply(service(*roles, name="huge", replicas=30, whenUnplaceable="Hold"))
    await space.until(
        ROLESETS,
        lambda found: (
            sum("needs 5000 " in condition(each, "Placed").get("message", "") for each in found) == 30
        ),
    )
    await space.delete(name_of(old[0]), PODS)
    await space.ready_pods(1, but=uids(old))
    await space.delete("huge")
    await space.until(STORMSERVICES, lambda found: "huge" not in map(name_of, found))

    assert "stopped working" not in controller.log[start:]
    assert "started shard" not in controller.log[start:]


@pytest.mark.long
@pytest.mark.parametrize("group", [{}, {"whenUnplaceable": "Hold"}], ids=["unplanned", "held"])
async def test_a_group_of_more_pods_than_a_reconcile_creates_is_made_whole(space, fleet, group):
    roles = (
        role("router", PODS_PER_RECONCILE),
        role("prefill", 20, stateful=True),
        role("decode", 16, size=2, gpus=2),
    )

    pods = await space.run(roleset(*roles, **group))

    assert len(pods) == PODS_PER_RECONCILE + 52
    assert {bool(pin_of(pod)) for pod in pods} == {bool(group)}
    await space.mark()
    assert len(space.created) == len(pods)
