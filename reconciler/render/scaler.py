"""A role's RoleScaler, and what that changes in the service's RoleSets."""

from collections.abc import Collection, Mapping

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.selectors import is_dns_label
from reconciler.api.views import View
from reconciler.render import names
from reconciler.render.metadata import child_metadata, manifest
from reconciler.render.service import metadata_pointer
from reconciler.render.specs import ValidRole


def scaler_name(service: str, role: str) -> str:
    """A role's name is a label value, which may have capitals and underscores that a name may not."""
    valid = all(map(is_dns_label, role.split(".")))
    return f"{service}-{role}" if valid else names.fit(f"{service}-{role}", "scaler")


def first_share(role: ValidRole) -> int:
    """Each RoleSet's count of a role that runs nowhere yet. An HPA leaves a count of 0 alone for ever."""
    return role.budget.desired if "replicas" in role.spec.model_fields_set else 1


def role_scaler(service: View, role: str, replicas: int, rolesets: int) -> Json:
    labels = {keys.SERVICE_NAME: service.name, keys.ROLE_NAME: role}
    name, annotations = scaler_name(service.name, role), {keys.SCALED_FOR: str(rolesets)}
    metadata = child_metadata("StormService", service, name, labels, annotations)
    return manifest(keys.OWN_API_VERSION, "RoleScaler", metadata, spec={"replicas": replicas})


def scaler_selector(service: View, role: ValidRole) -> str:
    """It matches one pod of each replica: of a PodSet, the first, which gets the requests."""
    first = f",{keys.MEMBER_INDEX}=0" if role.grouped else ""
    return f"{keys.SERVICE_NAME}={service.name},{keys.ROLE_NAME}={role.name}{first}"


def scaled_roles_of(roleset: View) -> list[str]:
    return [name for name in roleset.annotations.get(keys.SCALED_ROLES, "").split(",") if name]


def scaled_roles_patch(roleset: View, roles: Collection[str]) -> list[Json]:
    """The JSON patch that records on a RoleSet which of its roles have their counts from scalers."""
    path, value = metadata_pointer("annotations", keys.SCALED_ROLES), ",".join(sorted(roles))
    if value == roleset.annotations.get(keys.SCALED_ROLES, ""):
        return []
    if not roleset.annotations:
        return [{"op": "add", "path": "/metadata/annotations", "value": {keys.SCALED_ROLES: value}}]
    return [{"op": "add", "path": path, "value": value} if value else {"op": "remove", "path": path}]


def with_counts(roleset: Json, counts: Mapping[str, int]) -> Json:
    """A rendered RoleSet whose roles have these counts instead of the template's."""
    if not counts:
        return roleset
    roles = [
        role | {"replicas": counts[role["name"]]} if role["name"] in counts else role
        for role in roleset["spec"]["roles"]
    ]
    annotations = roleset["metadata"]["annotations"] | {keys.SCALED_ROLES: ",".join(sorted(counts))}
    metadata = roleset["metadata"] | {"annotations": annotations}
    return roleset | {"metadata": metadata, "spec": roleset["spec"] | {"roles": roles}}
