"""The two requests of which a drain consists."""

import msgspec

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import NODES, PODS


async def cordon(client: Client, node: str, cordoned: bool = True) -> None:
    await client.patch(NODES, None, node, {"spec": {"unschedulable": cordoned}})


async def evict(client: Client, namespace: str, name: str, uid: str) -> bool:
    """One attempt. False if a disruption budget refuses it, and True also if the pod has gone."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    path, headers = PODS.path(namespace, name, "eviction"), {"Content-Type": "application/json"}
    try:
        await client.transport.once("POST", path, body=msgspec.json.encode(body), headers=headers)
    except ApiError as error:
        if error.code not in (404, 409, 429):
            raise
        return error.code == 404 or "UID" in error.message
    return True
