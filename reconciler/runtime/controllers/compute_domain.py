"""Keeping a RoleSet's ComputeDomain, from before its pods exist until none claims from it."""

from contextlib import suppress

from reconciler.api import keys
from reconciler.api.views import Document
from reconciler.kube.errors import KubeError
from reconciler.kube.resources import COMPUTE_DOMAINS
from reconciler.plan.roleset.new_replicas import Missing
from reconciler.plan.roleset.snapshot import ObservedRoleSet, Snapshot
from reconciler.plan.roleset.status import may_serve
from reconciler.render.compute_domain import compute_domain
from reconciler.render.specs import ValidRoleSetSpec
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.writer import NameTaken
from reconciler.runtime.controllers.context import ReconcileContext

NO_CRD = (
    "computeDomain needs the CRD computedomains.resource.nvidia.com, which is not installed; "
    "install NVIDIA's DRA driver, or remove the field"
)
NO_RIGHT = "computeDomain needs the right to list computedomains; apply manifests/base/rbac.yaml"


def why_no_compute_domain(ctx: ReconcileContext, spec: ValidRoleSetSpec) -> str:
    """Why no RoleSet with this spec could have the ComputeDomain that it asks for. Empty if it could."""
    if spec.spec.compute_domain is None:
        return ""
    if (cache := ctx.compute_domains.cache) is None:
        return NO_CRD
    return NO_RIGHT if cache.informer.is_refused else ""


async def sync_compute_domain(
    ctx: ReconcileContext, roleset: Document, spec: ValidRoleSetSpec, snapshot: Snapshot
) -> str:
    """Returns why the RoleSet lacks the one that its spec asks for, if it does."""
    cache, wanted = ctx.compute_domains.cache, spec.spec.compute_domain is not None
    if (why := why_no_compute_domain(ctx, spec)) or cache is None:
        return why
    present = next(iter(cache.of(roleset)), None)
    try:
        if present is None and wanted:
            await ctx.writer.create(COMPUTE_DOMAINS, compute_domain(roleset))
            ctx.events.normal(
                "RoleSet", roleset, "ComputeDomainCreated", f"created ComputeDomain {roleset.name}"
            )
        elif present and present.terminating and wanted:
            return _being_deleted(roleset)
        elif present and not (wanted or present.terminating or _is_claimed(snapshot)):
            with suppress(Frozen):
                await ctx.writer.delete(COMPUTE_DOMAINS, present)
    except KubeError as error:
        if not wanted:
            raise
        if isinstance(error, NameTaken) and error.holder.terminating:
            return _being_deleted(roleset)
        return f"ComputeDomain {roleset.name} was not created: {error}"
    return ""


def _being_deleted(roleset: Document) -> str:
    return f"ComputeDomain {roleset.name} is being deleted, and is made again once it has gone"


def creatable_without(observed: ObservedRoleSet, missing: Missing) -> Missing:
    """What can be created while there is no ComputeDomain: a serving group's replicas that do not use it."""
    serving = may_serve(observed.roleset, observed.spec, observed.snapshot)
    return Missing([each for each in missing.named if serving and not each.role.in_compute_domain])


def _is_claimed(snapshot: Snapshot) -> bool:
    """An outdated PodSet makes its members again from the template that it has."""
    return any(keys.COMPUTE_DOMAIN in pod.labels for pod in snapshot.all_pods) or any(
        keys.COMPUTE_DOMAIN.encode() in podset.spec for podset in snapshot.podsets
    )
