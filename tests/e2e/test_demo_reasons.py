"""Why the demo gives up, as it reads it from the shared controller's work."""

import io
import math

import pytest
from rich.console import Console

from reconciler.kube.resources import PODS
from stormray.demo import show
from stormray.demo.progress import StepDisplay
from tests.cli.workloads import role
from tests.support.manifests import service


@pytest.fixture
def wait(client, controller):
    return lambda timeout: show._until_ready(
        client, controller, 1, timeout, StepDisplay(Console(file=io.StringIO()))
    )


async def test_an_object_that_the_controller_refuses_ends_the_wait_with_its_reason(space, wait, monkeypatch):
    monkeypatch.setattr(show, "FAILURE_SECONDS", 0.1)
    await space.apply(service(role("fine"), role("not fine")))
    with pytest.raises(show.NotReady, match=r"^StormService chat: .*roles\[1\].name"):
        await wait(math.inf)


async def test_a_timeout_says_what_was_awaited(space, wait):
    await space.apply(service(role(schedulerName="volcano")))
    await space.until(PODS, len)
    with pytest.raises(show.NotReady, match=r"^not Ready after 0 s: .* the scheduler volcano"):
        await wait(0)
