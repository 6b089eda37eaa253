"""The record that other tests assert on is never behind what they have read."""

import pytest

from load_tests.chaos.proxy import FaultProxy
from reconciler.kube.client import Client
from reconciler.kube.resources import PODS, SERVICE_ACCOUNTS
from tests.support.manifests import pod_template
from tests.support.space import Space

READS = {
    "pods": Space.pods,
    "mark": Space.mark,
    "get": lambda space: space.get("default", SERVICE_ACCOUNTS),
    "until": lambda space: space.until(SERVICE_ACCOUNTS, bool),
}


async def lag(exchange):
    exchange.lag = 0.1
    return await exchange.forward()


@pytest.mark.parametrize("read", READS.values(), ids=READS)
async def test_a_read_waits_for_a_watch_that_lags(sandbox, namespace, read):
    async with FaultProxy(sandbox) as proxy, Client(proxy.access) as slow:
        proxy.inject(lag, "watch", times=None)
        async with Space(sandbox, namespace).watched(slow) as space:
            await space.create(PODS, pod_template(schedulerName="none") | {"metadata": {"name": "a"}})
            await read(space)
            assert [pod.name for pod in space.created] == ["a"]

            await space.delete("a", PODS)
            await read(space)
            assert space.history[-1] == []
