"""Specs that cannot be followed are named in status, and what runs keeps running."""

import pytest

from reconciler.kube.errors import KubeError
from reconciler.kube.resources import PODS, PODSETS, ROLESETS, Resource
from tests.support.invalid import each_is_explained
from tests.support.manifests import BY_RACK, pod_template, podset, role, roleset, service
from tests.support.space import image_of, uids
from tests.support.waiting import eventually

QUOTAS = Resource("v1", "resourcequotas", "ResourceQuota")
TYPO = pod_template(container={"comand": ["serve"]})

# Faults that the API server cannot see. tests/restarts/test_stored_faults.py has those that it now refuses.
INVALID = {
    "makes a cycle": service(roleOptions={"decode": {"startsAfter": ["decode"]}}),
    "template.spec.containers is missing": service(role(template={"spec": {}})),
    "'a,b in (c)', which cannot be a label value": service(role("a,b in (c)")),
    "spec.replicas asks for 2,000,000,000 RoleSets": service(replicas=2_000_000_000),
    "asks for 2,000,000,000 pods": service(role(replicas=2_000_000_000)),
}


async def test_an_invalid_service_is_explained_and_its_neighbour_is_served(space, fleet):
    old = await space.run(service())

    with pytest.raises(KubeError, match=r"roles\[1\]: Duplicate value"):
        await space.apply(service(role(), role()))
    await each_is_explained(space, INVALID, old)


async def test_invalid_rolesets_and_podsets_are_explained(space, fleet):
    old = await space.run(roleset())

    with pytest.raises(KubeError, match=r"roles\[1\]: Duplicate value"):
        await space.apply(roleset(role(), role()))
    await space.apply(roleset(role(template={"spec": {}})))
    await space.apply(roleset(role(template=pod_template(gpus="many")), name="vague", topologyPolicy=BY_RACK))
    await space.apply(podset(template={"spec": {"containers": "main"}}))
    await space.apply(podset("typo", template=TYPO))

    await space.says("ReplicaFailure", "spec.roles[0].template.spec.containers", "solo", ROLESETS)
    await space.says("ReplicaFailure", "roles[0].template.spec.containers[0].resources", "vague", ROLESETS)
    await space.says("ReplicaFailure", "spec.template.spec.containers", "set", PODSETS)
    await space.says("ReplicaFailure", "comand", "typo", PODSETS)
    assert uids(await space.pods()) == uids(old)


async def test_a_new_service_reports_the_servers_objection_and_stops_asking(space, fleet):
    await space.apply(service(role(replicas=200, template=TYPO)))

    await space.says("ReplicaFailure", 'unknown field "spec.containers[0].comand"')
    await space.barrier()

    assert len([each for each in space.writes() if each.resource == "pods"]) < 12
    assert len(await space.run(service())) == 1


@pytest.mark.parametrize("size", [None, 2], ids=["direct", "grouped"])
@pytest.mark.parametrize(
    ("build", "name", "resource"),
    [
        pytest.param(lambda each: service(each, replicas=2), "chat", None, id="RollingUpdate"),
        pytest.param(
            lambda each: service(each, strategy={"type": "InPlaceUpdate"}), "chat", None, id="InPlaceUpdate"
        ),
        pytest.param(roleset, "solo", ROLESETS, id="RoleSet"),
    ],
)
async def test_a_rejected_template_deletes_no_serving_pod(space, fleet, build, name, resource, size):
    old = await space.run(build(role(replicas=2, size=size)))
    where = (name, resource) if resource else (name,)

    await space.apply(build(role(replicas=2, size=size, template=pod_template(restartPolicy="Sometimes"))))
    await space.says("ReplicaFailure", 'Unsupported value: "Sometimes"', *where)
    await space.barrier()

    assert uids(await space.ready_pods(len(old))) == uids(old)
    assert not [each for each in space.writes() if each.verb == "delete"]
    assert set(map(image_of, await space.run(build(role(replicas=2, size=size, image="engine:2"))))) == {
        "engine:2"
    }


async def test_a_full_quota_does_not_stop_a_rollout_that_deletes_first(space, fleet):
    old = await space.run(service(role(replicas=2)))
    await space.create(QUOTAS, {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": "2"}}})

    async def account(used):
        """The sandbox runs no quota controller, so the test does its counting."""
        await space.patch(
            {"status": {"hard": {"pods": "2"}, "used": {"pods": str(used)}}},
            "pods",
            QUOTAS,
            subresource="status",
        )

    await account(2)
    await eventually(lambda: refused(space))

    await space.apply(service(role(replicas=2, image="engine:2")))
    await space.says("ReplicaFailure", "exceeded quota")
    assert await space.pods() == []
    await account(0)

    await space.ready_pods(2, but=uids(old))


async def refused(space):
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": space.name}}
    try:
        await space.client.create(PODS, body | pod_template(), dry_run=True)
    except KubeError as error:
        return "exceeded quota" in str(error)
    return False
