import pytest

from stormray.sandbox import SimNode
from tests.sandbox.pods import Pods


@pytest.fixture
async def pods(client, namespace, nodes) -> Pods:
    """Pods in a new namespace, with one node named n1 to run on."""
    await nodes([SimNode("n1")])
    return Pods(client, namespace)
