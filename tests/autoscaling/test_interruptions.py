"""Counts while the RoleScaler CRD or the controller itself is away."""

import contextlib

import pytest

from reconciler.api import keys
from reconciler.kube.install import install_crds
from reconciler.kube.resources import CRDS, PODS
from tests.support.command import Controller
from tests.support.manifests import role, service
from tests.support.scaling import scale, scaler_at, scalers, selected, shared_as
from tests.support.shipped import MANIFESTS, kubectl
from tests.support.space import condition, name_of, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

CRD = "rolescalers.stormray.dev"
CHAT = service(role(), replicas=2, roleOptions=scalers("decode"))


@pytest.fixture(autouse=True)
async def _restored(sandbox):
    yield
    await install_crds(sandbox.client)


@contextlib.asynccontextmanager
async def running(account):
    async with Controller(account.kubeconfig, *account.flags, "--shards", "2") as controller:
        yield controller
    assert "Traceback" not in controller.log, controller.log


async def remove_crd(client):
    async def gone():
        return not await client.find(CRDS, None, CRD)

    await client.delete(CRDS, None, CRD)
    await eventually(gone)


async def add_crd(sandbox):
    added = await kubectl(sandbox, "apply", "--server-side", "-f", MANIFESTS / "crds/rolescalers.yaml")
    assert added.status == 0, added.stderr


async def scalable(space):
    async def check():
        return condition(await space.get(), "Scalable").get("status") != "False"

    await eventually(check)


async def test_counts_stay_while_the_crd_or_the_controller_is_away(sandbox, space, account):
    await remove_crd(space.client)
    async with running(account):
        await space.run(CHAT)
        assert condition(await space.says("Scalable", "rolescalers.yaml"), "Scalable")["status"] == "False"
        await shared_as(space, [1, 1])

        await add_crd(sandbox)
        await scaler_at(space, 2)
        await scalable(space)
        await scale(space, 5, "decode")
        await shared_as(space, [3, 2])

        await remove_crd(space.client)
        await space.says("Scalable", "rolescalers.yaml")
        await space.barrier()
        await shared_as(space, [3, 2])
        await add_crd(sandbox)
        await scaler_at(space, 5)
        holders = await selected(space)

    await scale(space, 7, "decode")
    for pod in holders:  # As an older version left them.
        await space.patch({"metadata": {"labels": {keys.SCALE_TARGET: None}}}, name_of(pod), PODS)

    async with running(account):
        await shared_as(space, [4, 3])
        await scaler_at(space, 7)
        await space.until(PODS, lambda pods: len(pods) == 2, keys.SCALE_TARGET)
    assert {pod.uid for pod in space.created} == uids(await space.pods())
    assert account.denials() == []
