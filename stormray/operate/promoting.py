"""Letting a partitioned rollout finish."""

from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.resources import STORMSERVICES
from stormray.operate.pausing import require_unpaused
from stormray.operate.progress import partition_of
from stormray.operate.target import name_of, namespace_of


async def promote(client: Client, service: Json) -> None:
    name = name_of(service)
    if partition_of(service) is None:
        raise StormrayError(f"StormService {name} has no updateStrategy.partition, so nothing is held back")
    require_unpaused(service)
    patch = {"spec": {"updateStrategy": {"partition": None}}}
    await client.patch(STORMSERVICES, namespace_of(service), name, patch)
