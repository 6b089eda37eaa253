"""A server without DRA or NVIDIA's CRD, and a controller without the rights to them."""

import pytest

from load_tests.chaos.proxy import FaultProxy, refuse
from reconciler.api import keys
from reconciler.kube.cache import informer
from reconciler.kube.install import install_crds
from reconciler.kube.resources import COMPUTE_DOMAINS, CRDS, DRA_KINDS, ROLESETS
from stormray.inventory.snapshot import read_cluster
from stormray.sandbox import Sandbox
from stormray.sandbox.dra import COMPUTE_DOMAIN_CRD
from tests.support.devices import claiming
from tests.support.manifests import BY_RACK, role, roleset, service
from tests.support.space import annotation, name_of, uids

IMEX = {"claimName": "imex"}


@pytest.fixture(scope="module")
async def sandbox():
    async with Sandbox(crds=True) as box:
        yield box


@pytest.fixture(scope="module")
def client(sandbox):
    return sandbox.client


@pytest.mark.parametrize(
    ("code", "refused"),
    [(404, DRA_KINDS), (403, DRA_KINDS), (403, DRA_KINDS[2:3])],
    ids=["no API", "no rights", "no claims"],
)
async def test_groups_are_placed_as_ever_and_claims_are_left_alone_until_they_can_be_read(
    sandbox, space, fleet, controller, monkeypatch, code, refused
):
    monkeypatch.setattr(informer, "FORBIDDEN_SECONDS", 0.2)
    async with FaultProxy(sandbox) as proxy:
        refusals = [proxy.inject(refuse(code), resource=each.plural, times=None) for each in refused]
        async with controller(access=proxy.access, watch_seconds=1):
            pods = await space.run(service(role(replicas=2, gpus=8), topologyPolicy=BY_RACK))
            assert {annotation(pod, keys.PIN) for pod in pods} == {"Node"}
            await space.apply(roleset(claiming("decode", 1, "unseen"), topologyPolicy=BY_RACK))
            await space.says("Placed", "role decode has resource claims", "solo", ROLESETS)

            for each in refusals:
                each.undo()

            await space.says("Placed", "ResourceClaimTemplate unseen, which does not exist", "solo", ROLESETS)


@pytest.mark.long
async def test_commands_read_a_server_that_has_no_such_api():
    flags = {"kube-apiserver": {"runtime-config": "resource.k8s.io/v1=false"}}
    async with Sandbox(flags=flags) as old:
        cluster = await read_cluster(old.client)
    assert (cluster.devices_readable, cluster.notes) == (False, [])


async def test_a_missing_crd_is_a_condition_and_no_running_group_is_given_up_for_it(space, fleet, controller):
    said = "computeDomain needs the CRD computedomains.resource.nvidia.com"
    async with controller():
        pods = await space.run(service(role(gpus=8)))

        await space.apply(service(role(gpus=8), computeDomain=IMEX))
        await space.apply(roleset(role(gpus=8), computeDomain=IMEX))

        await space.says("ReplicaFailure", said)
        await space.says("ReplicaFailure", said, "solo", ROLESETS)
        await space.barrier()
        assert uids(await space.pods()) == uids(pods)

        await install_crds(space.client, [COMPUTE_DOMAIN_CRD])
        try:
            await space.until(COMPUTE_DOMAINS, lambda found: len(found) == 2)
        finally:
            await space.client.delete(CRDS, None, name_of(COMPUTE_DOMAIN_CRD))
