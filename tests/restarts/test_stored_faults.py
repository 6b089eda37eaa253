"""Objects that break the CRDs' rules, stored before there were any. They need a sandbox of their own."""

import pytest

from reconciler.kube.errors import ApiError
from reconciler.kube.install import install_crds
from reconciler.kube.resources import OUR_KINDS, ROLESETS, STORMSERVICES
from stormray.sandbox import Sandbox
from tests.api import builders
from tests.api.faults import GROUPS, SERVICES, lenient_definitions
from tests.support.evictions import with_spec
from tests.support.invalid import each_is_explained
from tests.support.manifests import manifest, role, roleset, service
from tests.support.waiting import eventually

INVALID = {
    "spec.updateStrategy.maxSurge is 'lots'": service(strategy={"maxSurge": "lots"}),
    "roles[0].updateStrategy.maxUnavailable is -1": service(role(updateStrategy={"maxUnavailable": -1})),
    "roleOptions.prefil names no role": service(roleOptions={"prefil": {"recoveryPolicy": "Recreate"}}),
    "spec.selector does not match": with_spec(service(), selector={"matchLabels": {"app": "other"}}),
}


@pytest.fixture(scope="module")
async def sandbox():
    async with Sandbox(crds=lenient_definitions()) as box:
        yield box


@pytest.fixture(scope="module")
def client(sandbox):
    return sandbox.client


async def use_rules(client, strict):
    async def refuses(body):
        try:
            body["metadata"]["namespace"] = "default"
            await client.create(OUR_KINDS[body["kind"]], body, dry_run=True)
        except ApiError:
            return True
        return False

    async def in_force():
        return [await refuses(build(role(""))) for build in (service, roleset)] == [strict, strict]

    await install_crds(client, None if strict else lenient_definitions())
    await eventually(in_force)


async def test_the_controller_explains_them_and_keeps_what_runs(space, fleet, controller):
    await use_rules(space.client, strict=False)
    async with controller():
        await space.run(roleset())
        old = await space.run(service())

        await space.apply(roleset(role(updateStrategy={"maxSurge": "lots"})))
        await space.says("ReplicaFailure", "spec.roles[0].updateStrategy.maxSurge", "solo", ROLESETS)
        await each_is_explained(space, INVALID, old)


async def test_they_stay_editable_once_the_rules_are_in_force(space):
    await use_rules(space.client, strict=False)
    faults = {("StormService", name): spec for name, (spec, _) in SERVICES.items()}
    faults |= {("RoleSet", name): spec for name, (spec, _) in GROUPS.items()}
    faults["StormService", "n" * 64] = builders.service_spec()
    for (kind, name), spec in faults.items():
        await space.create(OUR_KINDS[kind], manifest(kind, name, spec, finalizers=["example.com/hold"]))
    await use_rules(space.client, strict=True)

    scale = await space.client.get(STORMSERVICES, space.name, "word", "scale")
    assert scale["spec"] == {"replicas": 1}
    with pytest.raises(ApiError, match="names no role"):
        await space.patch({"spec": {"scaleTargetRole": "typo"}}, "word")
    for kind, name in faults:
        resource, inner = OUR_KINDS[kind], "/spec/template/spec" if kind == "StormService" else "/spec"
        await space.patch({"metadata": {"labels": {"a": "b"}, "finalizers": None}}, name, resource)
        await space.patch({"status": {"observedGeneration": 1}}, name, resource, subresource="status")
        if kind == "StormService":
            await space.patch({"spec": {"replicas": 3}}, name, subresource="scale")
            await space.patch({"spec": {"paused": True, "template": {"spec": {"pin": "Node"}}}}, name)
        if name not in ("no-labels", "options-alone"):
            resize = [{"op": "add", "path": f"{inner}/roles/0/replicas", "value": 2}]
            await space.patch(resize, name, resource, kind="json")
        mended = builders.service_spec() if kind == "StormService" else builders.roleset_spec()
        await space.apply(manifest(kind, name, mended))
