"""The counts with which `--dry-run --once` ends: the writes that it pretended, and the pods at stake."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.parse import podset_status
from reconciler.api.views import View
from reconciler.plan.pending import pending_in_roleset, pending_in_service
from reconciler.plan.podset import plan_members
from reconciler.render.specs import ValidRoleSetSpec, podset_outline, read_roleset, read_service
from reconciler.runtime.access.caches import Caches
from reconciler.runtime.access.dry_run import DryRunWriter, is_pretended

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DryRunSummary:
    """What a dry run would have written, and how many existing pods that would affect."""

    # Objects, by kind and then by "create", "patch", "status" or "delete".
    writes: dict[str, dict[str, int]]
    # Pods that exist: those deleted at once, themselves or through an owner,
    pods_deleted: int
    # those deleted once a replacement is ready, a budget allows it or the freeze is lifted,
    pods_deleted_later: int
    # and those that stay and get new images.
    pods_updated_in_place: int
    # Why the counts may be too low. Empty if the dry run reached its end.
    incomplete: str = ""


def summarise(caches: Caches, writer: DryRunWriter, incomplete: str) -> DryRunSummary:
    """Also logs each pod that would go, unless the writer has."""
    to_delete, to_update = _pending(caches)
    deleted, now, later, updated = writer.deleted, 0, 0, 0
    for pod in caches.pods.store:
        if is_pretended(pod) or (pod.terminating and pod.uid not in deleted):
            continue
        uids = {each.uid for each in _with_owners(caches, pod)}
        if not uids.isdisjoint(deleted):
            now += 1
            if pod.uid not in deleted:
                log.info("would delete Pod %s/%s, with its owner", pod.namespace, pod.name)
        elif not uids.isdisjoint(to_delete):
            later += 1
            log.info("would delete Pod %s/%s later", pod.namespace, pod.name)
        elif pod.uid in to_update:
            updated += 1
    writes: dict[str, dict[str, int]] = {}
    for (kind, verb), count in sorted(Counter((kind, verb) for kind, verb, _ in writer.written).items()):
        writes.setdefault(kind, {})[verb] = count
    return DryRunSummary(writes, now, later, updated, incomplete)


def _with_owners(caches: Caches, view: View | None) -> Iterator[View]:
    """Owner references are anyone's to write, and may form a ring."""
    for _ in range(len(caches.owners) + 1):
        if view:
            yield view
            view = caches.owner_of(view)


def _pending(caches: Caches) -> tuple[set[str], set[str]]:
    """The UIDs that would be deleted later, and updated in place. An invalid spec changes nothing."""
    to_delete, to_update = set[str](), set[str]()
    for cache in caches.owners.values():
        terminating = (each for each in cache.store if each.terminating)
        to_delete |= {each.uid for each in terminating if "orphan" not in each.finalizers}
    # The specs that RoleSets have yet to be given.
    targets: dict[str, ValidRoleSetSpec] = {}
    for service in (each for each in caches.services.store if not each.terminating):
        with contextlib.suppress(InvalidSpec):
            steps = pending_in_service(service, caches.owned.of(service), caches.revisions.of(service))
            to_delete |= {each.uid for each in steps.delete}
            for each, _ in steps.retarget:
                targets[each.uid] = read_service(service.spec).template.valid_spec
    for roleset in (each for each in caches.rolesets.store if not each.terminating):
        with contextlib.suppress(InvalidSpec):
            spec = targets.get(roleset.uid) or read_roleset(roleset.spec)
            rest = pending_in_roleset(spec, caches.group(roleset))
            to_delete |= {each.uid for each in rest.delete}
            to_update |= {pod.uid for _, pod in (*rest.patch, *rest.patched)}
    for podset in (each for each in caches.podsets.store if not each.terminating):
        with contextlib.suppress(InvalidSpec):
            outline, status = podset_outline(podset.spec), podset_status(podset.status)
            members = plan_members(outline, caches.pods.of(podset), status)
            to_delete |= {pod.uid for pods in members.delete.values() for pod in pods}
    return to_delete, to_update
