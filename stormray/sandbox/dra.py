"""A stand-in for NVIDIA's DRA driver: its classes, its nodes' slices, and its ComputeDomains' templates."""

import asyncio
import uuid
from collections.abc import Mapping

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import Document, as_json, decode_document
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Conflict
from reconciler.kube.resources import (
    CLAIM_TEMPLATES,
    COMPUTE_DOMAINS,
    DEVICE_CLASSES,
    RESOURCE_SLICES,
    Resource,
)
from stormray.sandbox.topology import GPU, GPU_DRIVER, SimNode

CHANNEL_DRIVER = "compute-domain.nvidia.com"
CONTROLLER = "resourceclaim-controller"
# It lets a class serve an extended resource, and is alpha in the sandbox's version.
FEATURE_GATE = "DRAExtendedResource=true"
_RETRY_SECONDS = 1.0

_GROUP, _, _VERSION = COMPUTE_DOMAINS.api_version.partition("/")
# It takes any spec. NVIDIA's own CRD can be installed in its place.
COMPUTE_DOMAIN_CRD: Json = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{COMPUTE_DOMAINS.plural}.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {"kind": COMPUTE_DOMAINS.kind, "plural": COMPUTE_DOMAINS.plural},
        "versions": [
            {
                "name": _VERSION,
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


def device_classes() -> list[Json]:
    """The class of GPUs, which also serves their extended resource, and that of channels."""

    def of_type(name: str, driver: str, kind: str, more: Mapping[str, str]) -> Json:
        expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
        return _manifest(
            DEVICE_CLASSES, {"name": name}, {"selectors": [{"cel": {"expression": expression}}], **more}
        )

    return [
        of_type(GPU_DRIVER, GPU_DRIVER, "gpu", {"extendedResourceName": GPU}),
        of_type(keys.CHANNEL_CLASS, CHANNEL_DRIVER, "channel", {}),
    ]


def slices_of(node: SimNode) -> list[Json]:
    """Its GPUs, and the one channel that a node has for its ComputeDomain."""
    gpus = [
        {
            "name": f"gpu-{number}",
            "attributes": {
                "type": {"string": "gpu"},
                "productName": {"string": "NVIDIA GB200"},
                "architecture": {"string": "Blackwell"},
                "cudaComputeCapability": {"version": "10.0.0"},
                "uuid": {"string": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{number}.{node.name}')}"},
            },
            "capacity": {"memory": {"value": "186Gi"}},
        }
        for number in range(node.dra_gpus)
    ]
    channel = {"name": "channel-0", "attributes": {"type": {"string": "channel"}}}
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
    return [
        _manifest(
            RESOURCE_SLICES,
            {"name": f"{node.name}-{driver}"},
            {"driver": driver, "nodeName": node.name, "pool": pool, "devices": devices},
        )
        for driver, devices in ((GPU_DRIVER, gpus), (CHANNEL_DRIVER, [channel]))
        if gpus
    ]


async def make_channel_templates(client: Client) -> None:
    """Gives each ComputeDomain the claim template that it names, and that it then owns."""
    new = asyncio.Queue[Document]()
    store = Store[Document](lambda old, domain: new.put_nowait(domain) if domain and not old else None)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(Informer(client, COMPUTE_DOMAINS, decode_document, store).run())
        while True:
            domain = await new.get()
            try:
                await client.create(CLAIM_TEMPLATES, _channel_template(domain))
            except Conflict:
                # A predecessor's has yet to be collected.
                if (latest := store.get(domain.namespace, domain.name)) and latest.uid == domain.uid:
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, new.put_nowait, domain)
            except (ApiError, KeyError, TypeError):
                pass  # Its namespace is going, or its spec names no template.


def _channel_template(domain: Document) -> Json:
    name = as_json(domain.spec)["channel"]["resourceClaimTemplate"]["name"]
    kind = {"apiVersion": COMPUTE_DOMAINS.api_version, "kind": COMPUTE_DOMAINS.kind}
    owner = kind | {"name": domain.name, "uid": domain.uid}
    request = {"name": "channel", "exactly": {"deviceClassName": keys.CHANNEL_CLASS}}
    metadata = {"name": name, "namespace": domain.namespace, "ownerReferences": [owner]}
    return _manifest(CLAIM_TEMPLATES, metadata, {"spec": {"devices": {"requests": [request]}}})


def _manifest(resource: Resource, metadata: Json, spec: Json) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
