"""The driver finds the pod's service account, and its actors use what it found."""

import sys

import pytest

from reconciler.kube.access import Access
from reconciler.kube.credentials import with_service_account
from reconciler.kube.errors import KubeError
from stormray.sandbox import ADMIN
from tests.kube.configs import user_of
from tests.support.command import Controller
from tests.support.fixtures import fleet, space
from tests.support.manifests import BY_RACK, role, service

__all__ = ["fleet", "space"]

_DRIVER = """
import sys
from kubernetes_asyncio.config import incluster_config as library
library.SERVICE_TOKEN_FILENAME, library.SERVICE_CERT_FILENAME = sys.argv.pop(1), sys.argv.pop(1)
import stormray.__main__
"""


async def test_no_actor_loads_the_library_to_find_it(space, fleet, configs):
    """Only the driver's library knows where the files are, so an actor that asks its own fails."""
    sandbox, token = space.sandbox, configs.folder / "token"
    token.write_text(configs.tokens[ADMIN])
    pod = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": sandbox.server.rpartition(":")[2],
    }
    controller = Controller("", env=pod | {"KUBECONFIG": ""})
    controller.command = [
        *(sys.executable, "-P", "-c", _DRIVER, token, sandbox.folder / "server.crt"),
        *("run", "--stop-on-eof", "--metrics-address", "127.0.0.1:0", "--shards", "1"),
        *("--namespace", space.name, "--lease-namespace", space.name),
    ]
    async with controller:
        assert len(await space.run(service(role(replicas=2, gpus=4), topologyPolicy=BY_RACK))) == 2
    assert "cannot use the pod's service account" not in controller.log


async def test_a_pod_with_another_address_uses_its_own(in_pod, twins, monkeypatch):
    in_pod("127.0.0.1", 1)
    drivers = with_service_account(Access())
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(twins.port))
    assert (await twins.ours(drivers))["authorization"] == ["Bearer t"]


async def test_a_kubeconfig_goes_before_it(in_pod, configs, monkeypatch):
    in_pod("127.0.0.1", 1)
    drivers, named = with_service_account(Access()), configs.write(configs.build())
    assert with_service_account(named) == named
    monkeypatch.setenv("KUBECONFIG", named.kubeconfig)
    assert await user_of(drivers) == ADMIN


@pytest.mark.parametrize("name", ["SERVICE_TOKEN_FILENAME", "SERVICE_CERT_FILENAME"])
@pytest.mark.parametrize(("content", "words"), [(None, "No such file"), ("", "is empty"), ("\n", "is empty")])
async def test_a_file_that_has_gone_since_is_explained(in_pod, tmp_path, name, content, words):
    in_pod("127.0.0.1", 1)
    drivers = with_service_account(Access())
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(KubeError, match=f"cannot use the pod's service account: .*{words}"):
        await user_of(drivers)


def test_one_that_cannot_be_found_is_explained(in_pod, tmp_path):
    in_pod("127.0.0.1", 1)
    (tmp_path / "SERVICE_TOKEN_FILENAME").unlink()
    with pytest.raises(KubeError, match=r"cannot use the pod's service account: .*does not exist"):
        with_service_account(Access())
