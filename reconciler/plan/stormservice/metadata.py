"""The labels and annotations that a StormService keeps on its RoleSets.

A RoleSet is often on another shard than its service, and these tell that shard enough of the service.
"""

from collections.abc import Iterator, Mapping

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.views import Document
from reconciler.plan.stormservice.plan import keeps_pods
from reconciler.plan.stormservice.rebalance import absorbed
from reconciler.plan.stormservice.relocation import succeeding_nothing
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render import service as render
from reconciler.render.metadata import home_slot, revision_of
from reconciler.render.scaler import scaled_roles_patch, with_counts


def roleset_body(
    observed: ObservedService,
    revision: render.Revision,
    name: str,
    index: int,
    counts: Mapping[str, int] | None = None,
) -> Json:
    """A whole RoleSet of the service, at `revision`. `counts` are those of the roles that have scalers."""
    desired, current = observed.service.budget.desired, observed.revisions.current
    replaced = observed.service.spec.update_strategy.type == "RollingUpdate"
    body = render.roleset(observed.owner, name, index, desired, revision, current, replaced)
    body["metadata"]["annotations"] |= {key: value for key, value in _of_service(observed).items() if value}
    return with_counts(body, counts or {})


def retargeting(
    observed: ObservedService, roleset: Document, index: int, counts: Mapping[str, int]
) -> list[Json]:
    """The JSON patch that brings a RoleSet to the update revision."""
    body = roleset_body(observed, observed.revisions.update, roleset.name, index, counts)
    overwrite = observed.service.spec.update_strategy.type == "InPlaceUpdate"
    return render.retarget_patch(roleset, body, overwrite) + (
        [] if counts else scaled_roles_patch(roleset, ())
    )


def metadata_repairs(observed: ObservedService, may_roll: bool) -> Iterator[tuple[Document, Json, Json]]:
    """Each RoleSet whose metadata has drifted, with its labels and the annotations to set or remove."""
    by_revision: dict[str, Json] = {}
    kept, shared = absorbed(observed.service, observed.rolesets), _of_service(observed)
    kept |= succeeding_nothing(observed.rolesets, observed.service.budget.desired)
    for roleset in observed.rolesets:
        if (revision := revision_of(roleset)) not in by_revision:
            by_revision[revision] = _annotations(observed, roleset, may_roll) | shared
        labels, wanted = render.roleset_labels(observed.owner, roleset.name, revision), by_revision[revision]
        annotations = {key: value for key, value in wanted.items() if roleset.annotations.get(key) != value}
        if roleset.name in kept:
            annotations |= {keys.SUCCEEDS: None, keys.REBALANCES: None}
        if not roleset.terminating and (annotations or not labels.items() <= roleset.labels.items()):
            yield roleset, labels, annotations


def _annotations(observed: ObservedService, roleset: Document, may_roll: bool) -> dict[str, str | None]:
    """They are the same for all RoleSets of one revision. None is for one that must be absent."""
    service, revisions = observed.service, observed.revisions
    if (own := revisions.known.get(revision_of(roleset))) is None:
        return {}
    replaced = service.spec.update_strategy.type == "RollingUpdate"
    held = service.spec.paused or own.name in revisions.shares
    outgoing = replaced and may_roll and not held and not keeps_pods(roleset, revisions)
    annotations = render.placement_annotations(own.template, service.budget.desired, replaced)
    labelled = own.template.model.spec.pod_template_generation_label
    return annotations | {keys.OUTGOING: "true" if outgoing and labelled else None}


def _of_service(observed: ObservedService) -> dict[str, str | None]:
    """The annotations that all its RoleSets have alike, whatever their revisions."""
    target = observed.service.spec.scale_target_role
    return {keys.BUDGET_SLOT: _budget_slot(observed), keys.SCALE_TARGET_ROLE: target or None}


def _budget_slot(observed: ObservedService) -> str | None:
    """Where a budget counts PodSets, their own shards label them for the service's to see."""
    counts_podsets = any(role.grouped for role in observed.service.pdb_roles)
    return str(home_slot(observed.owner)) if counts_podsets else None
