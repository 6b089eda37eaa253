"""Builds pods and waits on their status."""

from dataclasses import dataclass

from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.resources import PODS
from tests.support.waiting import eventually


def conditions(pod: Json) -> dict[str, Json]:
    return {each["type"]: each for each in pod["status"].get("conditions", ())}


def is_ready(pod: Json) -> bool:
    return conditions(pod).get("Ready", {}).get("status") == "True"


def containers(pod: Json, field: str = "containerStatuses") -> dict[str, Json]:
    return {each["name"]: each for each in pod["status"].get(field, ())}


def waiting_reason(pod: Json, name: str = "main", field: str = "containerStatuses") -> str | None:
    return containers(pod, field).get(name, {}).get("state", {}).get("waiting", {}).get("reason")


@dataclass
class Pods:
    client: Client
    namespace: str

    async def create(self, name: str, image: str = "engine:1", **spec: object) -> Json:
        metadata = {"namespace": self.namespace, "name": name}
        spec = {"containers": [{"name": "main", "image": image}], **spec}
        return await self.client.create(PODS, {"metadata": metadata, "spec": spec}, strict=True)

    async def start(self, name: str, image: str = "engine:1", **spec: object) -> Json:
        await self.create(name, image, **spec)
        return await self.until(name, is_ready)

    async def find(self, name: str) -> Json | None:
        return await self.client.find(PODS, self.namespace, name)

    async def delete(self, name: str) -> None:
        await self.client.delete(PODS, self.namespace, name)

    async def set_image(self, name: str, image: str) -> None:
        patch = {"spec": {"containers": [{"name": "main", "image": image}]}}
        await self.client.patch(PODS, self.namespace, name, patch, kind="strategic")

    async def until(self, name: str, holds) -> Json:
        async def check() -> Json:
            pod = await self.client.get(PODS, self.namespace, name)
            assert holds(pod), pod["status"]
            return pod

        return await eventually(check, interval=0.02)

    async def until_gone(self, name: str) -> None:
        async def gone() -> bool:
            return await self.find(name) is None

        await eventually(gone, interval=0.02)

    async def let_kubelet_catch_up(self) -> None:
        """The kubelet works in order, so once a new pod runs it has seen every earlier change."""
        await self.start("marker", nodeName="elsewhere")
        await self.delete("marker")
        await self.until_gone("marker")
