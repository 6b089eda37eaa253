"""ConfigMaps, which nothing else in the sandbox touches, as the objects under test."""

from dataclasses import dataclass

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.kube.client import Client
from reconciler.kube.resources import Resource

MAPS = Resource("v1", "configmaps", "ConfigMap")


@dataclass(frozen=True)
class Item:
    name: str
    version: str
    uid: str = "uid"
    namespace: str = "ns"
    colour: str = ""


def decode(raw: bytes | msgspec.Raw) -> Item:
    meta = msgspec.json.decode(raw)["metadata"]
    colour = meta.get("labels", {}).get("colour", "")
    return Item(meta["name"], meta["resourceVersion"], meta["uid"], meta["namespace"], colour)


def names(objects: list[Json]) -> list[str]:
    return sorted(each["metadata"]["name"] for each in objects)


@dataclass
class Maps:
    """Changes made behind the back of the client under test."""

    client: Client
    namespace: str

    def body(self, name: str, colour: str = "red", **metadata: object) -> Json:
        metadata = {"namespace": self.namespace, "name": name, "labels": {"colour": colour}, **metadata}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}

    async def create(self, *new: str, colour: str = "red") -> list[Item]:
        return [decode(await self.client.raw.create(MAPS, self.body(name, colour))) for name in new]

    async def paint(self, name: str, colour: str | None) -> Item:
        patch = {"metadata": {"labels": {"colour": colour}}}
        return decode(await self.client.raw.patch(MAPS, self.namespace, name, patch))

    async def delete(self, name: str) -> None:
        await self.client.delete(MAPS, self.namespace, name)

    async def names(self) -> list[str]:
        return names(await self.client.list(MAPS, self.namespace))
