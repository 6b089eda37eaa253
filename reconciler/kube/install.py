"""Putting the CRDs into a cluster, and checking that they are there."""

import asyncio
import re
from functools import partial

import msgspec

from reconciler.api.crds import definitions
from reconciler.api.errors import StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.keys import API_VERSION
from reconciler.api.views import as_json
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, NotFound
from reconciler.kube.resources import CRDS, OUR_KINDS
from reconciler.kube.retry import poll

ESTABLISH_SECONDS = 60
# The first with stable minDomains. It also has sidecar containers and CRD validation rules.
OLDEST_KUBERNETES = (1, 30)


async def install_crds(client: Client, crds: list[Json] | None = None) -> None:
    """Apply `crds`, ours by default, and return once the server serves them."""
    crds = definitions() if crds is None else crds
    for crd in crds:
        await client.apply(CRDS, crd)
    for crd in crds:
        try:
            async with asyncio.timeout(ESTABLISH_SECONDS):
                await poll(partial(_serves, client, crd), 0.05)
        except TimeoutError:
            name = crd["metadata"]["name"]
            raise StormrayError(f"the CRD {name} was not established within {ESTABLISH_SECONDS} s") from None


async def require_crds(client: Client) -> None:
    served = await _plurals(client, API_VERSION)
    if missing := [resource.plural for resource in OUR_KINDS.values() if resource.plural not in served]:
        raise StormrayError(f"the cluster has no CRD for {', '.join(missing)}; run `stormray install`")


async def require_version(client: Client) -> None:
    version = as_json(await client.transport.request("GET", "/version")).get("gitVersion", "")
    if problem := version_problem(version):
        raise StormrayError(problem)


def version_problem(version: str) -> str:
    """Providers append to the version, as in v1.31.4-eks-2d5f260."""
    found = re.match(r"v?(\d+)\.(\d+)", version)
    if found and (int(found[1]), int(found[2])) < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        return f"the cluster runs Kubernetes {version}, and Stormray needs {oldest} or later"
    return ""


async def _serves(client: Client, crd: Json) -> bool:
    status = (await client.get(CRDS, None, crd["metadata"]["name"])).get("status", {})
    if not any(c["type"] == "Established" and c["status"] == "True" for c in status.get("conditions") or ()):
        return False
    spec = crd["spec"]
    version = next(version["name"] for version in spec["versions"] if version["served"])
    try:
        return spec["names"]["plural"] in await _plurals(client, f"{spec['group']}/{version}")
    except ApiError as error:
        if error.code == 503:
            return False
        raise


async def _plurals(client: Client, api_version: str) -> set[str]:
    """From discovery, which needs no rights on CRDs."""
    try:
        body = await client.transport.request("GET", f"/apis/{api_version}")
    except NotFound:
        return set()
    return {resource["name"] for resource in msgspec.json.decode(body)["resources"]}
