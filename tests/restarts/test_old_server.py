"""A server that lacks a spread feature. It needs a sandbox of its own."""

import pytest

from reconciler.kube.install import require_version, version_problem
from stormray.sandbox import Sandbox
from tests.support.manifests import service

CONSTRAINT = {
    "topologyKey": "topology.kubernetes.io/zone",
    "maxSkew": 1,
    "whenUnsatisfiable": "DoNotSchedule",
}


@pytest.fixture(scope="module")
async def sandbox():
    gates = ",".join(f"MatchLabelKeysInPodTopologySpread{part}=false" for part in ("", "SelectorMerge"))
    async with Sandbox(crds=True, flags={"kube-apiserver": {"feature-gates": gates}}) as box:
        yield box


@pytest.fixture(scope="module")
def client(sandbox):
    return sandbox.client


async def test_a_field_that_the_server_would_drop_is_named(space, fleet, controller):
    async with controller():
        await space.apply(service(topologySpreadConstraints=[CONSTRAINT | {"matchLabelKeys": ["app"]}]))
        await space.says("ReplicaFailure", "would silently drop the spread field matchLabelKeys")
        assert await space.pods() == []

        assert len(await space.run(service(topologySpreadConstraints=[CONSTRAINT]))) == 1


async def test_the_servers_version_is_checked(client):
    await require_version(client)

    assert "needs 1.30 or later" in version_problem("v1.29.15-eks-2d5f260")
    assert [version_problem(each) for each in ("v1.30.0", "v1.100.2+k3s1", "v2.0.0")] == ["", "", ""]
