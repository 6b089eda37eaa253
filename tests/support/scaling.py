"""Setting and reading counts as an autoscaler does: through /scale and its selector."""

import json
from collections import Counter

from reconciler.api import keys
from reconciler.kube.resources import PODS, ROLESCALERS, ROLESETS, STORMSERVICES
from tests.support.space import annotation, condition, is_ready, label
from tests.support.waiting import eventually


def scalers(*roles):
    """The `roleOptions` that give each of the roles a RoleScaler."""
    return {name: {"scaler": True} for name in roles}


def target(role=None):
    """The name and resource of a role's scaler, or of the service."""
    return (f"chat-{role}", ROLESCALERS) if role else ("chat", STORMSERVICES)


def serves(pod):
    return is_ready(pod) and not annotation(pod, keys.DRAINING)


async def scale(space, count, role=None):
    await space.patch({"spec": {"replicas": count}}, *target(role), subresource="scale")


async def scale_of(space, role=None):
    name, resource = target(role)
    return json.loads(await space.client.transport.request("GET", resource.path(space.name, name, "scale")))


async def selected(space, role=None):
    return await space.list(PODS, (await scale_of(space, role))["status"]["selector"])


async def scaler_at(space, count, role="decode"):
    """Waits until the role's scaler asks for that many and says that they are ready, and returns it."""

    async def check():
        found = await space.client.find(ROLESCALERS, space.name, f"chat-{role}")
        assert found, "there is no scaler"
        status = found.get("status", {})
        assert status.get("observedGeneration") == found["metadata"]["generation"], found
        assert found["spec"]["replicas"] == status["replicas"] == status["readyReplicas"] == count, found
        assert condition(found, "Ready")["status"] == "True", found
        return found

    return await eventually(check, 60)


async def shared_as(space, shares, role="decode", size=1):
    """Waits until the RoleSets, in order of index, ask for these counts and run exactly them."""

    async def check():
        groups = sorted(
            await space.list(ROLESETS, f"{keys.SERVICE_NAME}=chat"),
            key=lambda group: int(annotation(group, keys.ROLESET_INDEX)),
        )
        asked = [
            next(each.get("replicas", 0) for each in group["spec"]["roles"] if each["name"] == role)
            for group in groups
        ]
        assert asked == shares
        pods = await space.pods(role)
        running = Counter(label(pod, keys.ROLESET_NAME) for pod in pods)
        assert [running[group["metadata"]["name"]] for group in groups] == [each * size for each in shares]
        assert len(pods) == sum(shares) * size
        return all(map(serves, pods))

    await eventually(check, 60)
