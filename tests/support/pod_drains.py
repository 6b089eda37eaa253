"""What became of pods that drained, by a `Space`'s own record."""

from datetime import datetime

from reconciler.api import keys
from reconciler.kube.resources import PODS
from tests.support.space import annotation, name_of

FOR_EVER = {"timeoutSeconds": 600}


def is_draining(pod):
    return annotation(pod, keys.DRAINING) == "true"


def drain_keys(pod):
    return [key for key in pod["metadata"].get("annotations", {}) if "drain" in key]


async def draining(space, count):
    """Waits until exactly so many pods drain, and returns them."""
    pods = await space.until(PODS, lambda pods: sum(map(is_draining, pods)) == count)
    return list(filter(is_draining, pods))


async def report_drained(space, pods):
    for pod in pods:
        await space.patch({"metadata": {"annotations": {keys.DRAINED: "true"}}}, name_of(pod), PODS)


def drained_for(space, pod):
    """The seconds from its drain-start-time until it was deleted or got another image. 0 without one."""
    last = None
    for pods, seen in zip(space.history, space.times, strict=True):
        now = next((each for each in pods if each.uid == pod["metadata"]["uid"]), None)
        if last and (now is None or now.terminating or now.containers[0].image != last.containers[0].image):
            start = last.annotations.get(keys.DRAIN_START)
            return seen - datetime.fromisoformat(start).timestamp() if start else 0
        last = now
    raise AssertionError(f"{name_of(pod)} has not gone")
