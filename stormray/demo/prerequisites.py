"""Everything that the workloads need in the sandbox before their pods can be created."""

from collections.abc import Iterator, Sequence

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.kube import resources
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Conflict, NotFound
from reconciler.kube.resources import Resource
from stormray.common.manifests import Manifest
from stormray.demo.demand import ManifestDemand, claims_of

# The demo makes its own: the file's would wait for a kubelet or a storage driver.
_REPLACED = {"Node", "PersistentVolume", "PersistentVolumeClaim"}
_SERVER_SET = {"resourceVersion", "uid", "managedFields", "ownerReferences", "deletionTimestamp"}


async def prepare(
    client: Client, demands: Sequence[ManifestDemand], others: Sequence[Manifest]
) -> list[Manifest]:
    """Creates namespaces, the file's other objects and placeholders. Returns the objects that it left out."""
    skipped = []
    for manifest in others:
        if manifest.kind == "Namespace":
            await create(client, resources.NAMESPACES, manifest)
    for manifest in (*others, *(demand.manifest for demand in demands)):
        await _ensure(client, resources.NAMESPACES, None, manifest.namespace, {}, manifest)
    for manifest in others:
        resource = None if manifest.kind in _REPLACED else await _discover(client, manifest)
        if resource is None:
            skipped.append(manifest)
        elif manifest.kind != "Namespace":
            await create(client, resource, manifest, may_exist=True)
    for demand in demands:
        for resource, name, fields in _placeholders(demand):
            await _ensure(client, resource, demand.manifest.namespace, name, fields, demand.manifest)
    return skipped


async def create(
    client: Client, resource: Resource, manifest: Manifest, dry_run: bool = False, may_exist: bool = False
) -> None:
    """A refusal is reported at its line in the file. What a server had set in an export is left out."""
    metadata = {key: value for key, value in manifest.body["metadata"].items() if key not in _SERVER_SET}
    metadata["namespace"] = manifest.namespace if resource.namespaced else None
    body = {key: value for key, value in manifest.body.items() if key != "status"} | {"metadata": metadata}
    try:
        await client.create(resource, body, dry_run=dry_run, strict=True)
    except Conflict as error:
        if not may_exist and resource is not resources.NAMESPACES:
            raise manifest.error("appears twice; remove or rename one") from error
    except ApiError as error:
        problem = str(error).rpartition("strict decoding error: ")[2]
        raise manifest.error(problem.split(" is invalid: ", 1)[-1]) from error


async def _discover(client: Client, manifest: Manifest) -> Resource | None:
    version = manifest.body["apiVersion"]
    try:
        listing = await client.transport.request("GET", Resource(version, "", "").path())
    except NotFound:
        return None
    for each in msgspec.json.decode(listing).get("resources") or ():
        if each["kind"] == manifest.kind and "/" not in each["name"]:
            return Resource(version, each["name"], each["kind"], each["namespaced"])
    return None


def _placeholders(demand: ManifestDemand) -> Iterator[tuple[Resource, str, Json]]:
    for pod in {id(pod): pod for pod in demand.pods}.values():
        yield resources.SERVICE_ACCOUNTS, pod.spec.service_account_name or "default", {}
        if pod.spec.priority_class_name:
            yield resources.PRIORITY_CLASSES, pod.spec.priority_class_name, {"value": 0}
        if pod.spec.runtime_class_name:
            yield resources.RUNTIME_CLASSES, pod.spec.runtime_class_name, {"handler": "simulated"}
        for claim in claims_of(pod):
            volume, size = f"{demand.manifest.namespace}.{claim}", {"storage": "1Ti"}
            modes = {"accessModes": ["ReadWriteMany"]}
            yield (
                resources.VOLUMES,
                volume,
                {"spec": modes | {"capacity": size, "hostPath": {"path": "/data"}}},
            )
            yield (
                resources.CLAIMS,
                claim,
                {
                    "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
                    "spec": modes | {"volumeName": volume, "resources": {"requests": size}},
                },
            )


async def _ensure(
    client: Client, resource: Resource, namespace: str | None, name: str, fields: Json, wanted_by: Manifest
) -> None:
    namespace = namespace if resource.namespaced else None
    metadata = fields.get("metadata", {}) | {"name": name, "namespace": namespace}
    body = fields | {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    try:
        if await client.find(resource, namespace, name) is None:
            await client.create(resource, body)
    except Conflict:
        pass  # Kubernetes made it meanwhile.
    except ApiError as error:
        raise wanted_by.error(str(error), "metadata.namespace" if not namespace else "spec") from error
