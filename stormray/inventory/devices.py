"""DRA's objects in a snapshot: counting their devices, adding a file's, and saying which are missing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from reconciler.api.device_views import ClaimTemplate, DeviceClass, ResourceClaim, ResourceSlice
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.parse import without_nulls
from reconciler.api.pods.shape import shape_of
from reconciler.kube.resources import CLAIM_TEMPLATES, DEVICE_CLASSES
from reconciler.render.compute_domain import PLACEHOLDER
from reconciler.render.specs import ValidRoleSetSpec
from stormray.common.manifests import Manifest
from stormray.inventory.dump import view_of
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.inventory.validation import check_claim_template

# What a file of workloads may bring along.
APPLIED = {(each.api_version, each.kind): each for each in (CLAIM_TEMPLATES, DEVICE_CLASSES)}


def applied_to(cluster: ClusterSnapshot, manifests: Iterable[Manifest], namespace: str) -> ClusterSnapshot:
    """A copy with the file's claim templates and device classes. `namespace` is for those that name none."""
    found = {}
    for each in manifests if cluster.dumped or cluster.devices_readable else ():
        if resource := APPLIED.get((each.body["apiVersion"], each.kind)):
            view = view_of(resource, each.body, namespace, each.error)
            if resource is CLAIM_TEMPLATES:
                try:
                    check_claim_template(without_nulls(each.body))
                except InvalidSpec as invalid:
                    raise each.error(str(invalid), invalid.field) from None
            found[type(view), view.namespace, view.name] = view
    kept = [each for each in cluster.catalog if (type(each), each.namespace, each.name) not in found]
    return replace(cluster, catalog=[*kept, *found.values()])


def missing_kinds(cluster: ClusterSnapshot, specs: Iterable[ValidRoleSetSpec] = ()) -> Sequence[str]:
    """A note if a dump lacks what it takes to count its own pods' devices, or those of the specs."""
    shapes = [shape_of(role.spec.template["spec"]) for spec in specs for role in spec.roles.values()]
    claiming = any(each.has_claims for each in shapes)
    running = any(pod.node and pod.extras.resource_claims and not pod.finished for pod in cluster.pods)
    present = set(map(type, cluster.catalog))
    needed = {"resourceslices": ResourceSlice, "deviceclasses": DeviceClass}
    needed |= {"resourceclaims": ResourceClaim} if running else {}
    needed |= (
        {"resourceclaimtemplates": ClaimTemplate}
        if any(set(e.claim_templates) - {PLACEHOLDER} for e in shapes)
        else {}
    )
    absent = [name for name, kind in needed.items() if kind not in present]
    if not (cluster.dumped and absent and (claiming or running)):
        return []
    return [f"DRA devices are not counted in full; add {','.join(absent)} to the dump"]
