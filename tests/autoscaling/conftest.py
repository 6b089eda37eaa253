"""A sandbox of its own, which runs Kubernetes' HPA controller, and from which a CRD may be taken."""

import pytest

from stormray.sandbox import Sandbox, Topology
from tests.support.fixtures import account, space
from tests.support.metrics_api import WITH_HPA, MetricsApi

__all__ = ["account", "space"]


@pytest.fixture(scope="package")
async def metrics():
    async with (
        Sandbox(Topology().build(), crds=True, audit=True, **WITH_HPA) as box,
        MetricsApi(box).served() as api,
    ):
        yield api


@pytest.fixture(scope="package")
def sandbox(metrics):
    return metrics.sandbox


@pytest.fixture(scope="package")
def client(sandbox):
    return sandbox.client
