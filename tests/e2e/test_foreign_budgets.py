"""Someone else's PodDisruptionBudget that Kubernetes cannot count, and that so refuses every eviction."""

import pytest

from reconciler.kube.resources import DISRUPTION_BUDGETS, STORMSERVICES
from tests.cli.stage import Stage
from tests.support.evictions import evict, tolerating
from tests.support.manifests import role, service
from tests.support.space import condition

pytestmark = pytest.mark.usefixtures("controller")


async def bring(space, name, selects="decode", **limit):
    spec = {"selector": {"matchLabels": {"role-name": selects}}, **limit}
    await space.create(DISRUPTION_BUDGETS, {"metadata": {"name": name}, "spec": spec})


async def test_the_service_names_the_budget_and_the_fix(space, fleet):
    await bring(space, "chart", maxUnavailable=1)
    await bring(space, "elsewhere", "prefill", maxUnavailable=1)
    first, _ = await space.run(service(role(replicas=2)))

    found = await space.says("DisruptionAllowed", "Uncountable: PodDisruptionBudget chart has maxUnavailable")
    assert "set disruptionTolerance" in condition(found, "DisruptionAllowed")["message"]
    assert (await space.event("DisruptionBudgetUncountable"))["type"] == "Warning"
    assert "PodDisruptionBudget chart" in (await Stage(space.sandbox, space.name).run("status")).stdout
    await space.event("CalculateExpectedPodCountFailed")
    assert not await evict(space, first)

    await space.apply(tolerating(service(role(replicas=2)), 1))
    found = await space.says("DisruptionAllowed", "Overlap: PodDisruptionBudget chart has maxUnavailable")
    assert "or disruptionTolerance" not in condition(found, "DisruptionAllowed")["message"]


async def test_a_percentage_is_named_and_a_whole_min_available_is_not(space, fleet):
    await bring(space, "share", minAvailable="50%")
    await bring(space, "whole", minAvailable=1)
    await space.run(service(role(replicas=2)))
    await space.says("DisruptionAllowed", "Uncountable: PodDisruptionBudget share has")

    await space.delete("share", DISRUPTION_BUDGETS)
    await space.run(service(role(replicas=3)))
    await space.until(STORMSERVICES, lambda found: not condition(found[0], "DisruptionAllowed"))
