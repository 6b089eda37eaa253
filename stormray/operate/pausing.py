"""Pausing and resuming a StormService's rollouts."""

from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.resources import STORMSERVICES
from stormray.operate.progress import is_paused
from stormray.operate.target import name_of, namespace_of


def require_unpaused(service: Json) -> None:
    name = name_of(service)
    if is_paused(service):
        raise StormrayError(f"StormService {name} is paused; run `stormray rollout resume {name}` first")


async def set_paused(client: Client, service: Json, paused: bool) -> None:
    name = name_of(service)
    if is_paused(service) == paused:
        raise StormrayError(f"StormService {name} is {'already' if paused else 'not'} paused")
    await client.patch(STORMSERVICES, namespace_of(service), name, {"spec": {"paused": paused or None}})
