"""The manual's YAML and JSON, before the API server and the controller's own checks."""

import json

import msgspec
import pytest
import yaml

from reconciler.api.errors import InvalidSpec
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import OUR_KINDS, ROLESCALERS, STORMSERVICES, Resource
from reconciler.render.specs import read_podset, read_roleset, read_service
from tests.docs.pages import PAGES, Excerpt
from tests.docs.reader import Reader
from tests.support.manifests import roleset, three_forms

READERS = {
    "StormService": lambda spec: read_service(spec).budget,
    "RoleSet": read_roleset,
    "PodSet": read_podset,
}
HPAS = Resource("autoscaling/v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler")
# The sandbox lacks the CRDs of the last two, so only their targets are checked.
AUTOSCALERS = (HPAS.kind, "ScaledObject", "PodAutoscaler")
SCALABLE = {(each.api_version, each.kind) for each in (STORMSERVICES, ROLESCALERS)}


async def validate(client, document: dict) -> None:
    """A document that has only `spec` is part of a RoleSet with the roles router, prefill and decode."""
    if document.keys() == {"spec"}:
        document = roleset(*three_forms(), **document["spec"])
    assert document.get("kind") in (*OUR_KINDS, *AUTOSCALERS), "teach this test to validate such an example"
    document = document | {"metadata": document["metadata"] | {"namespace": "default"}}
    if document["kind"] in AUTOSCALERS:
        target = document["spec"]["scaleTargetRef"]
        assert (target["apiVersion"], target["kind"]) in SCALABLE, "its target has no /scale"
        if document["kind"] == HPAS.kind:
            await client.create(HPAS, document, dry_run=True, strict=True)
        return
    stored = await client.create(OUR_KINDS[document["kind"]], document, dry_run=True, strict=True)
    READERS[document["kind"]](msgspec.json.encode(stored["spec"]))


async def build(reader: Reader, block: Excerpt) -> None:
    """A kustomization lies in a folder beside `manifests`."""
    (reader.folder / "own").mkdir(exist_ok=True)
    (reader.folder / "own/kustomization.yaml").write_text(block.text)
    await reader.follow([Excerpt(block.page, block.line, "kubectl kustomize own > /dev/null")])


@pytest.mark.parametrize("block", [each for page in PAGES for each in page.blocks("yaml")], ids=str)
async def test_yaml_is_accepted(sandbox, tmp_path, block):
    for document in yaml.safe_load_all(block.text):
        if "resources" in document:
            await build(Reader(sandbox, tmp_path, "default"), block)
        else:
            await validate(sandbox.client, document)


async def test_a_kustomization_must_build(sandbox, tmp_path):
    reader = Reader(sandbox, tmp_path, "default")
    await build(reader, Excerpt("page", 1, "resources: [../manifests/deployment]"))
    with pytest.raises(AssertionError, match="absent"):
        await build(reader, Excerpt("page", 1, "resources: [../manifests/absent]"))


@pytest.mark.parametrize(
    ("spec", "error"),
    [({"pinn": "Node"}, ApiError), ({"roleOptions": {"decode": {"startsAfter": ["decode"]}}}, InvalidSpec)],
)
async def test_a_wrong_example_is_caught(client, spec, error):
    with pytest.raises(error, match=next(iter(spec))):
        await validate(client, {"spec": spec})


async def test_a_wrong_autoscaler_is_caught(client):
    def hpa(kind, **fields):
        target = {"apiVersion": STORMSERVICES.api_version, "kind": kind, "name": "chat"}
        spec = {"scaleTargetRef": target, "maxReplicas": 2, **fields}
        return {"apiVersion": HPAS.api_version, "kind": HPAS.kind, "metadata": {"name": "chat"}, "spec": spec}

    await validate(client, hpa("StormService"))
    with pytest.raises(AssertionError, match="no /scale"):
        await validate(client, hpa("RoleSet"))
    with pytest.raises(ApiError, match="minReplica"):
        await validate(client, hpa("StormService", minReplica=1))


def test_json_parses():
    for block in (each for page in PAGES for each in page.blocks("json")):
        assert json.loads(block.text), block
