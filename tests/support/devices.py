"""Builders of DRA's objects, and of pods that claim from them."""

from msgspec.json import encode

from reconciler.kube.resources import CLAIM_TEMPLATES, DEVICE_CLASSES, RESOURCE_CLAIMS, RESOURCE_SLICES
from reconciler.runtime.placement.device_watches import DECODERS
from stormray.sandbox.topology import GPU_DRIVER as DRIVER
from tests.support.manifests import pod_template, role

KINDS = {each.kind: each for each in DECODERS}
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
MEMORY = f'device.capacity["{DRIVER}"].memory'
H100, A100 = (f'{ATTRIBUTES}.productName == "{each}"' for each in ("H100", "A100"))
_TYPES = {bool: "bool", int: "int", str: "string"}


def _object(resource, name, spec):
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def view_of(manifest, namespace):
    resource = KINDS[manifest["kind"]]
    metadata = {"namespace": namespace * resource.namespaced} | manifest["metadata"]
    return DECODERS[resource](encode(manifest | {"metadata": metadata}))


def device(name, memory="80Gi", capability="9.0.0", **attributes):
    typed = {key: {_TYPES[type(value)]: value} for key, value in attributes.items()}
    return {
        "name": name,
        "attributes": typed | {"cudaComputeCapability": {"version": capability}},
        "capacity": {"memory": {"value": memory}},
    }


def gpus(node, *products, **fields):
    """The slice of a node that has one GPU of each product, named gpu-0 and so on."""
    devices = [
        device(f"gpu-{number}", type="gpu", productName=product, uuid=f"GPU-{node}-{number}")
        for number, product in enumerate(products)
    ]
    return resource_slice(node, devices, **fields)


def resource_slice(node, devices, generation=1, name="", slices=1, driver=DRIVER):
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return _object(RESOURCE_SLICES, name or f"{node}-{driver}", spec)


def _selectors(expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, *selectors, extended=""):
    spec = {
        "selectors": _selectors(selectors or [f'device.driver == "{DRIVER}" && {ATTRIBUTES}.type == "gpu"'])
    }
    return _object(DEVICE_CLASSES, name, spec | ({"extendedResourceName": extended} if extended else {}))


def exactly(count, *selectors, of=DRIVER, **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"exactly": {"deviceClassName": of, "selectors": _selectors(selectors), **amount, **fields}}


def _devices(requests, fields):
    return {"devices": {"requests": [{"name": f"r{n}", **each} for n, each in enumerate(requests)], **fields}}


def template(name, *requests, **fields):
    return _object(CLAIM_TEMPLATES, name, {"spec": _devices(requests, fields)})


def claim(name, *requests):
    return _object(RESOURCE_CLAIMS, name, _devices(requests, {}))


def allocation(node, names, driver=DRIVER):
    results = [{"request": "r0", "driver": driver, "pool": node, "device": each} for each in names]
    return {"devices": {"results": results}}


def allocated(name, node, numbers, *pods):
    """A claim that holds some GPUs of a node. `pods` are the name and UID of each that uses it."""
    users = [{"resource": "pods", "name": pod, "uid": uid} for pod, uid in pods]
    status = {"allocation": allocation(node, [f"gpu-{each}" for each in numbers]), "reservedFor": users}
    body = claim(name, exactly(len(numbers)))
    return body | {"metadata": {"name": name, "uid": name}, "status": status}


def claims(*templates):
    """A pod's `resourceClaims`."""
    return [{"name": f"c{n}", "resourceClaimTemplateName": each} for n, each in enumerate(templates)]


def claiming(name, replicas, *templates, image="engine:1", size=None, **spec):
    """A role whose container uses a claim from each of the templates."""
    used = {"resources": {"claims": [{"name": each["name"]} for each in claims(*templates)]}}
    pods = pod_template(image, container=used, resourceClaims=claims(*templates), **spec)
    return role(name, replicas, size=size, template=pods)
