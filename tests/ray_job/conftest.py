"""One Ray cluster serves the package. The last test of `test_submit.py` kills one of its workers."""

import pytest

from tests.ray_job.cluster import Cluster
from tests.support.fixtures import fleet, space

__all__ = ["fleet", "space"]

# The one node that has Stormray.
ON_HEAD = ["--ray-node-selector", "pool=head", "--shards", "1"]


@pytest.fixture(scope="package")
async def cluster():
    async with Cluster.started() as started:
        yield started


@pytest.fixture
def flags(sandbox, namespace):
    """Those of a controller that keeps to the test's namespace."""
    return [
        *("--kubeconfig", str(sandbox.controller_kubeconfig), "--metrics-address", "127.0.0.1:0"),
        *("--namespace", namespace, "--lease-namespace", namespace),
    ]
