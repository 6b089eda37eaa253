"""The sandbox's workloads at one moment, read as any client of the API would read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.disruption import order_in
from reconciler.api.jsontypes import Json
from reconciler.api.placement import Nominated
from reconciler.api.pods.requests import requests_of
from reconciler.api.pods.spec import PodSpec
from reconciler.kube.client import Client
from reconciler.kube.resources import OUR_KINDS, PODS
from reconciler.plan.conditions import Type, nominated_in
from stormray.sandbox.topology import GPU


@dataclass(frozen=True)
class DemoPod:
    """A pod, with what the demo draws and reports of it."""

    name: str
    # The namespace and name of its RoleSet, or of its PodSet if that stands alone.
    group: tuple[str, str]
    service: str
    role: str
    node: str
    gpus: int
    ready: bool
    # Why it has no node, once that is known.
    obstacle: str
    terminating: bool = False


@dataclass(frozen=True)
class DemoMove:
    """A group that is being replaced to make room for another. Each is a namespace and a name."""

    old: tuple[str, str]
    successor: tuple[str, str]
    waiting: tuple[str, str]


@dataclass(frozen=True)
class DemoSnapshot:
    """The workloads and their pods at one moment."""

    # StormServices, RoleSets and PodSets.
    objects: Sequence[Json]
    pods: Sequence[DemoPod]

    def of_kind(self, kind: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] == kind]

    @property
    def roots(self) -> list[Json]:
        """The objects that a user applied."""
        return [each for each in self.objects if not each["metadata"].get("ownerReferences")]

    @property
    def groups(self) -> list[Json]:
        return self.of_kind("RoleSet") + [each for each in self.roots if each["kind"] == "PodSet"]

    @property
    def ready(self) -> bool:
        return all(map(is_ready, (*self.roots, *self.groups))) and all(pod.ready for pod in self.pods)

    @property
    def nominations(self) -> dict[tuple[str, str], Nominated]:
        """By waiting group, the domain that is kept for it."""
        said = {identity(each): condition(each, Type.NOMINATED) for each in self.of_kind("RoleSet")}
        return {
            group: nominated_in(each["reason"], each["message"])
            for group, each in said.items()
            if each.get("status") == "True"
        }

    @property
    def moves(self) -> list[DemoMove]:
        """Those whose old group still has pods."""
        found, running = [], {pod.group for pod in self.pods}
        for each in self.of_kind("RoleSet"):
            annotations = each["metadata"].get("annotations") or {}
            old = each["metadata"]["namespace"], annotations.get(keys.SUCCEEDS, "")
            order = order_in(annotations.get(keys.MOVE, ""))
            if order and order.reason == "Defragment" and old in running:
                namespace, _, name = order.cause.partition("/")
                found.append(DemoMove(old, identity(each), (namespace, name)))
        return found

    def failures(self) -> Iterator[str]:
        for each in self.objects:
            if (failure := condition(each, "ReplicaFailure")).get("status") == "True":
                yield _said(each, failure)

    def obstacles(self) -> Iterator[str]:
        """Why not everything is Ready, the most telling reasons first."""
        yield from self.failures()
        for each in self.groups:
            if (placed := condition(each, "Placed")).get("reason") in ("Held", "Delegated"):
                yield _said(each, placed)
        yield from (f"Pod {pod.name}: {pod.obstacle}" for pod in self.pods if pod.obstacle)
        for each in (*self.groups, *self.roots):
            if not is_ready(each):
                yield _said(each, condition(each, "Ready"))


async def take_snapshot(client: Client) -> DemoSnapshot:
    """Pods are read last, so that they are no older than the status that counts them."""
    objects = [each for resource in OUR_KINDS.values() for each in await client.list(resource)]
    pods = await client.list(PODS)
    return DemoSnapshot(objects, [_pod(pod) for pod in pods if pod["metadata"].get("ownerReferences")])


def identity(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]


def condition(item: Json, kind: str) -> Json:
    conditions = (item.get("status") or {}).get("conditions") or ()
    return next((each for each in conditions if each["type"] == kind), {})


def is_ready(item: Json) -> bool:
    if item.get("kind") == "PodSet":
        return (item.get("status") or {}).get("phase") == "Ready"
    return condition(item, "Ready").get("status") == "True"


def _said(item: Json, said: Json) -> str:
    return f"{item['kind']} {item['metadata']['name']}: {said.get('message') or 'not Ready'}"


def _pod(pod: Json) -> DemoPod:
    metadata, spec = pod["metadata"], msgspec.convert(pod["spec"], PodSpec)
    labels = metadata.get("labels") or {}
    obstacle = condition(pod, "PodScheduled").get("message", "")
    if spec.scheduler_name != "default-scheduler":
        obstacle = f"waits for the scheduler {spec.scheduler_name}, which the sandbox does not run"
    return DemoPod(
        name=metadata["name"],
        group=(
            metadata["namespace"],
            labels.get(keys.ROLESET_NAME) or metadata["ownerReferences"][0]["name"],
        ),
        service=labels.get(keys.SERVICE_NAME, ""),
        role=labels.get(keys.ROLE_NAME) or "member",
        node=spec.node_name,
        gpus=dict(requests_of(spec)).get(GPU, 0),
        ready=is_ready(pod) and "deletionTimestamp" not in metadata,
        obstacle="" if spec.node_name else obstacle,
        terminating="deletionTimestamp" in metadata,
    )
