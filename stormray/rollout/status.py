"""How far a StormService's rollout has come, by the status fields that AIBrix's CRDs keep too."""

import asyncio
from collections.abc import Callable
from typing import Literal

import msgspec

from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import service_status
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, is_transient
from reconciler.kube.resources import STORMSERVICES
from reconciler.plan.conditions import Reason, Type
from stormray.common.connection import name_of, namespace_of

POLL_SECONDS = 0.5

State = Literal["Ready", "Progressing", "Paused", "Failing", "DeadlineExceeded", "Unobserved", "Terminating"]


class RolloutStatus(msgspec.Struct, frozen=True):
    """What `stormray rollout status` reports. The field names are the keys of its JSON."""

    namespace: str
    name: str
    state: State
    # What it is waiting for.
    message: str
    revision: str
    # In groups.
    desired: int
    existing: int
    updated: int
    ready: int

    def __str__(self) -> str:
        if self.state == "Ready" and self.message:
            return f'stormservice "{self.name}" rolled out to its partition: {self.message}'
        if self.state == "DeadlineExceeded":
            return f'stormservice "{self.name}" exceeded its progress deadline'
        if self.state == "Ready":
            return f'stormservice "{self.name}" successfully rolled out'
        counts = f"{self.updated} of {self.desired} groups updated, {self.ready} ready"
        # The controller's Progressing message has counts of its own, and unobserved ones are out of date.
        alone = self.message and self.state in ("Progressing", "Unobserved")
        parts = filter(None, ("" if alone else counts, self.message))
        return f'Waiting for stormservice "{self.name}" rollout to finish: {"; ".join(parts)}'


def rollout_status(service: Json) -> RolloutStatus:
    status = service_status(msgspec.json.encode(service.get("status") or {}))
    return RolloutStatus(
        namespace_of(service),
        name_of(service),
        *_state(service, status),
        revision=status.update_revision,
        desired=max((service.get("spec") or {}).get("replicas", 1), 0),
        existing=status.replicas,
        updated=status.updated_replicas,
        ready=status.ready_replicas,
    )


def _state(service: Json, status: StormServiceStatus) -> tuple[State, str]:
    metadata = service["metadata"]
    if "deletionTimestamp" in metadata:
        return "Terminating", "it is being deleted"
    if contested := status.condition(Type.CONTESTED):
        return "Progressing", contested.message
    if status.observed_generation < metadata["generation"]:
        return "Unobserved", f"the controller has not yet seen generation {metadata['generation']}"
    if (progressing := status.condition("Progressing")) and progressing.reason == Reason.DEADLINE_EXCEEDED:
        return "DeadlineExceeded", progressing.message
    said = {each.type: each.message for each in status.conditions if each.status == "True"}
    if "ReplicaFailure" in said:
        return "Failing", said["ReplicaFailure"]
    if "Ready" in said:
        return "Ready", said.get("Partitioned", "")
    if is_paused(service) and status.current_revision != status.update_revision:
        return "Paused", f"paused until `stormray rollout resume {metadata['name']}`"
    return "Progressing", said.get("Progressing", "")


def is_paused(service: Json) -> bool:
    return bool((service.get("spec") or {}).get("paused"))


def partition_of(service: Json) -> int | str | None:
    partition: int | str | None = ((service.get("spec") or {}).get("updateStrategy") or {}).get("partition")
    return partition


async def follow(
    client: Client, service: Json, timeout: float | None, on_change: Callable[[RolloutStatus], None]
) -> RolloutStatus:
    """Returns once the service is Ready or any time is up. An outage of the API server only delays it."""
    on_change(last := rollout_status(service))
    try:
        async with asyncio.timeout(timeout):
            while last.state not in ("Ready", "DeadlineExceeded"):
                await asyncio.sleep(POLL_SECONDS)
                if (latest := await _look(client, service, last)) != last:
                    on_change(last := latest)
    except TimeoutError:
        pass
    return last


async def _look(client: Client, service: Json, last: RolloutStatus) -> RolloutStatus:
    try:
        live = await client.find(STORMSERVICES, last.namespace, last.name)
    except KubeError as error:
        if not is_transient(error):
            raise
        return msgspec.structs.replace(last, message=str(error))
    if live is None or live["metadata"]["uid"] != service["metadata"]["uid"]:
        raise StormrayError(f"StormService {last.name} was deleted")
    return rollout_status(live)
