"""A controller that may not read RoleScalers, as after an upgrade that left the RBAC behind."""

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.kube.cache import informer
from reconciler.kube.resources import ROLESCALERS, STORMSERVICES
from tests.support.manifests import service
from tests.support.scaling import scale, scaler_at, scalers, shared_as
from tests.support.space import condition


async def test_counts_stay_until_the_rights_are_granted(sandbox, space, fleet, controller, monkeypatch):
    monkeypatch.setattr(informer, "FORBIDDEN_SECONDS", 0.2)
    async with controller():
        await space.run(service(replicas=2, roleOptions=scalers("decode")))
        await scaler_at(space, 2)
        await scale(space, 5, "decode")
        await scaler_at(space, 5)
    await scale(space, 7, "decode")

    async with FaultProxy(sandbox) as proxy:
        refusal = proxy.inject(refuse(403), resource=ROLESCALERS.plural, times=None)
        async with controller(access=proxy.access, watch_seconds=600):
            await space.says("Scalable", "manifests/base/rbac.yaml")
            await space.barrier()
            await shared_as(space, [3, 2])

            refusal.undo()

            await shared_as(space, [4, 3])
            await space.until(STORMSERVICES, lambda found: not condition(found[0], "Scalable"))
    assert len(space.created) == 7
