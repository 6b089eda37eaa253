"""The connection to one cluster."""

import builtins
from typing import Self

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.kube.access import Access, Timeouts
from reconciler.kube.errors import Unreachable
from reconciler.kube.resources import Resource
from reconciler.kube.transport import Transport
from reconciler.kube.verbs import PatchType, Verbs

_objects = msgspec.json.Decoder(Json)


def _decode(body: bytes | msgspec.Raw) -> Json:
    try:
        return _objects.decode(body)
    except msgspec.DecodeError as error:
        raise Unreachable("the server's answer is not JSON; check the kubeconfig's server address") from error


class Client:
    """A Kubernetes client that takes and returns whole objects as dicts.

    Hot paths use the same verbs undecoded, through `raw`.
    """

    def __init__(self, access: Access, timeouts: Timeouts | None = None) -> None:
        self.transport = Transport(access, timeouts or Timeouts())
        self.raw = Verbs(self.transport)

    async def __aenter__(self) -> Self:
        await self.transport.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.close()

    async def get(self, resource: Resource, namespace: str | None, name: str, subresource: str = "") -> Json:
        return _decode(await self.raw.get(resource, namespace, name, subresource))

    async def find(self, resource: Resource, namespace: str | None, name: str) -> Json | None:
        found = await self.raw.find(resource, namespace, name)
        return None if found is None else _decode(found)

    async def list(
        self, resource: Resource, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> builtins.list[Json]:
        pages = self.raw.pages(resource, namespace, labels, fields)
        return [_decode(item) async for page in pages for item in page.items or ()]

    async def create(
        self, resource: Resource, body: Json, dry_run: bool = False, strict: bool = False
    ) -> Json:
        return _decode(await self.raw.create(resource, body, dry_run, strict))

    async def patch(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        patch: Json | builtins.list[Json],
        subresource: str = "",
        kind: PatchType = "merge",
    ) -> Json:
        return _decode(await self.raw.patch(resource, namespace, name, patch, subresource, kind))

    async def apply(self, resource: Resource, body: Json, manager: str = "stormray") -> Json:
        return _decode(await self.raw.apply(resource, body, manager))

    async def delete(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        uid: str | None = None,
        version: str | None = None,
        grace: int | None = None,
        propagation: str = "Background",
    ) -> bool:
        """False if it was already gone."""
        return await self.raw.delete(resource, namespace, name, uid, version, grace, propagation) is not None
