"""Evictions, and the budgets that answer them."""

import asyncio

from reconciler.api import keys
from reconciler.kube.resources import DISRUPTION_BUDGETS
from stormray.sandbox import drains
from tests.support.space import label, name_of
from tests.support.waiting import eventually


def tolerating(manifest, most):
    return with_spec(manifest, disruptionTolerance={"maxUnavailable": most})


def with_spec(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | fields}


def grouped(pods, key=keys.ROLESET_NAME):
    names = sorted({label(pod, key) for pod in pods} - {None})
    return [[pod for pod in pods if label(pod, key) == name] for name in names]


async def evict(space, pod):
    return await drains.evict(space.client, space.name, name_of(pod), pod["metadata"]["uid"])


async def evict_all(space, pods):
    """Retries each, as a drain does."""
    await asyncio.gather(*(eventually(lambda pod=pod: evict(space, pod)) for pod in pods))


async def enforced(space, allowed, healthy):
    """Waits until Kubernetes has worked out the namespace's one budget, with these counts of pods."""

    def holds(budgets):
        (budget,) = budgets or [{"metadata": {"generation": 1}}]
        status = budget.get("status", {})
        found = tuple(map(status.get, ("observedGeneration", "disruptionsAllowed", "currentHealthy")))
        return found == (budget["metadata"]["generation"], allowed, healthy)

    return (await space.until(DISRUPTION_BUDGETS, lambda found: len(found) <= 1 and holds(found)))[0]
