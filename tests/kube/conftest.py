import contextlib
from dataclasses import replace

import pytest

from load_tests.chaos.proxy import FaultProxy
from reconciler.kube.access import Timeouts
from reconciler.kube.client import Client
from tests.kube.configs import Configs
from tests.kube.maps import Maps


@pytest.fixture
async def proxy(sandbox):
    async with FaultProxy(sandbox) as running:
        yield running


@pytest.fixture
async def connect(proxy):
    """Opens clients that go through the proxy. Keywords are those of `Timeouts`."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_client(qps: float = 500, burst: int = 1000, **timeouts) -> Client:
            access = replace(proxy.access, qps=qps, burst=burst)
            return await stack.enter_async_context(Client(access, Timeouts(**timeouts)))

        yield open_client


@pytest.fixture
def maps(client, namespace) -> Maps:
    return Maps(client, namespace)


@pytest.fixture
def configs(sandbox, tmp_path) -> Configs:
    return Configs(sandbox, tmp_path)
