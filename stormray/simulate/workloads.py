"""The StormServices and RoleSets in a file, checked, and the RoleSets that each would have."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import without_nulls
from reconciler.api.selectors import is_dns_label
from reconciler.api.views import Document, decode_document
from reconciler.plan.roleset.placement_request import RequestBuilder
from reconciler.render import service as render
from reconciler.render.scaler import with_counts
from reconciler.render.specs import ValidRoleSetSpec, ValidServiceSpec, read_roleset, read_service
from reconciler.runtime.config import Config
from stormray.common.manifests import Manifest, ManifestError
from stormray.inventory.devices import APPLIED
from stormray.inventory.validation import check_object, check_pod_spec, meant_kind

_KINDS = ("StormService", "RoleSet")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Workload:
    """A valid StormService or RoleSet from a file, as the API server would have stored it."""

    kind: str
    document: Document
    roleset_spec: ValidRoleSetSpec
    # None for a RoleSet.
    service: ValidServiceSpec | None

    @property
    def groups(self) -> int:
        return self.service.budget.desired if self.service else 1

    @property
    def replaces_groups(self) -> bool:
        """Whether a new pod template brings new RoleSets, and not new pods in the present ones."""
        return self.service is not None and self.service.spec.update_strategy.type == "RollingUpdate"

    def roleset(self, name: str, index: int, counts: Mapping[str, int] | None = None) -> Document:
        """`counts` are those of the roles that have scalers."""
        if self.service is None:
            return self.document
        revision = render.Revision(self.document.name, 1, self.service.template)
        body = render.roleset(
            self.document, name, index, self.groups, revision, revision, self.replaces_groups
        )
        return _stored(with_counts(body, counts or {}))


def select(manifests: Sequence[Manifest]) -> tuple[list[Manifest], list[str]]:
    """Those that can be planned, and a note on those that play no part."""
    services = {each.name for each in manifests if each.kind == "StormService"}
    chosen: list[Manifest] = []
    skipped: dict[str, Counter[str]] = defaultdict(Counter)
    for each in manifests:
        version = each.body["apiVersion"]
        if each.kind in _KINDS and version != keys.API_VERSION:
            raise each.error(f"apiVersion is {version}; write {keys.API_VERSION}", "apiVersion")
        if version == keys.API_VERSION and (meant := meant_kind(each.kind, _KINDS)):
            raise each.error(f"kind is {each.kind}; write {meant}", "kind")
        if (version, each.kind) in APPLIED and any(one.kind in _KINDS for one in manifests):
            continue
        if each.kind not in _KINDS:
            skipped[each.source][each.kind] += 1
        elif each.kind == "RoleSet" and _service_of(each) in services:
            skipped[each.source]["RoleSet of a StormService in the file"] += 1
        else:
            chosen.append(each)
    listed = {
        source: ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        for source, kinds in skipped.items()
    }
    if not chosen:
        source = manifests[0].source
        raise ManifestError(source, None, f"holds no StormService or RoleSet, only {listed[source]}")
    return chosen, [f"{source}: skipped {kinds}" for source, kinds in listed.items()]


def workloads_of(manifests: Sequence[Manifest], namespace: str, insist: bool) -> list[Workload]:
    """`namespace` is for objects that name none. With `insist`, none may name another, as for kubectl."""
    found: dict[tuple[str, str, str], Workload] = {}
    for each in manifests:
        own = each.body["metadata"].get("namespace") or namespace
        if insist and own != namespace:
            raise each.error(f"metadata.namespace is {own}, but -n is {namespace}; drop one of them")
        if (key := (each.kind, own, each.name)) in found:
            raise each.error("appears twice; remove or rename one", "metadata.name")
        try:
            found[key] = _workload(without_nulls(each.body), own)
        except InvalidSpec as invalid:
            raise each.error(str(invalid), invalid.field) from None
    return list(found.values())


def _workload(body: Json, namespace: str) -> Workload:
    check_object(body)
    written = body["metadata"]
    if not _NAME.fullmatch(written["name"]):
        raise InvalidSpec("metadata.name", "is not valid", "use at most 63 of a-z, 0-9, '-' and '.'")
    if not is_dns_label(namespace):
        raise InvalidSpec("metadata.namespace", "is not valid", "use lower case, digits and '-'")
    if "spec" not in body:
        raise InvalidSpec("spec", "is missing", "add it")
    metadata = {key: written[key] for key in ("name", "labels", "annotations") if key in written}
    document = _stored(body | {"metadata": metadata | {"namespace": namespace}, "status": {}})
    if body["kind"] == "RoleSet":
        workload = Workload("RoleSet", document, read_roleset(document.spec), None)
    else:
        service = read_service(document.spec)
        service.budget  # noqa: B018
        workload = Workload("StormService", document, service.template.valid_spec, service)
    for role in workload.roleset_spec.roles.values():
        check_pod_spec(role.spec.template["spec"], f"{role.path}.template.spec")
    # This reads every role's requests and scheduling rules.
    RequestBuilder(workload.roleset("sample", 0), workload.roleset_spec, Config().defaults)
    return workload


def _stored(body: Json) -> Document:
    """The object as it would come back from the API server."""
    metadata = body["metadata"]
    uid = f"{body['kind']}/{metadata['namespace']}/{metadata['name']}"
    stamped = metadata | {"uid": uid, "resourceVersion": "0", "generation": 1}
    return decode_document(msgspec.json.encode(body | {"metadata": stamped}))


def _service_of(roleset: Manifest) -> str:
    labels = roleset.body["metadata"].get("labels")
    return str(labels.get(keys.SERVICE_NAME, "")) if isinstance(labels, dict) else ""
