"""The edits that hold a rollout back or let it go on.

Pausing stops a StormService's rollouts until it is resumed. Promoting lets a partitioned rollout finish.
Freezing stops every deletion by the controller, for one service or for all.
"""

from reconciler.api import keys
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.kube.access import Access
from reconciler.kube.client import Client
from reconciler.kube.resources import CRDS, STORMSERVICE_CRD, STORMSERVICES
from stormray.common.connection import connect, name_of, namespace_of
from stormray.rollout.status import is_paused, partition_of


def require_unpaused(service: Json) -> None:
    name = name_of(service)
    if is_paused(service):
        raise StormrayError(f"StormService {name} is paused; run `stormray rollout resume {name}` first")


async def set_paused(client: Client, service: Json, paused: bool) -> None:
    name = name_of(service)
    if is_paused(service) == paused:
        raise StormrayError(f"StormService {name} is {'already' if paused else 'not'} paused")
    await client.patch(STORMSERVICES, namespace_of(service), name, {"spec": {"paused": paused or None}})


async def promote(client: Client, service: Json) -> None:
    name = name_of(service)
    if partition_of(service) is None:
        raise StormrayError(f"StormService {name} has no updateStrategy.partition, so nothing is held back")
    require_unpaused(service)
    patch = {"spec": {"updateStrategy": {"partition": None}}}
    await client.patch(STORMSERVICES, namespace_of(service), name, patch)


def _is_labelled(item: Json) -> bool:
    return bool(item["metadata"].get("labels", {}).get(keys.FROZEN) == "true")


def is_frozen(service: Json) -> bool:
    """By its own label, or as the controller reports when everything is."""
    conditions = service.get("status", {}).get("conditions", ())
    return _is_labelled(service) or any(each["type"] == "Frozen" for each in conditions)


async def set_frozen(access: Access, namespace: str | None, name: str | None, frozen: bool) -> list[str]:
    """Returns the lines to print. Repeating it is no error, since it is used in a hurry."""
    if name is None and namespace:
        raise StormrayError("without NAME this acts on every namespace; name a StormService, or leave out -n")
    patch = {"metadata": {"labels": {keys.FROZEN: "true" if frozen else None}}}
    done = "frozen" if frozen else "unfrozen"
    async with connect(access, namespace, everywhere=name is None) as scope:
        client = scope.client
        if name is None:
            await client.patch(CRDS, None, STORMSERVICE_CRD, patch)
            still = [] if frozen else await client.list(STORMSERVICES, labels=f"{keys.FROZEN}=true")
            return [
                f"cluster {done}",
                *(f"{namespace_of(each)}/{name_of(each)} stays frozen by name" for each in still),
            ]
        service = await scope.service(name)
        await client.patch(STORMSERVICES, namespace_of(service), name, patch)
        overruled = not frozen and _is_labelled(await client.get(CRDS, None, STORMSERVICE_CRD))
        return [f"stormservice/{name} {done}", *["the whole cluster stays frozen"] * overruled]
