"""Giving the generation label to pods that were running before it was turned on."""

from reconciler.api import keys
from reconciler.api.views import View
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.plan import Snapshot
from reconciler.render.metadata import template_hash
from reconciler.render.specs import ValidRoleSetSpec


def unlabelled(blueprint: ValidRoleSetSpec, seen: Snapshot) -> list[tuple[View, dict[str, str]]]:
    """Up-to-date replicas and their members. One that has a value keeps it."""
    return [
        (view, {keys.GENERATION: role.generation})
        for role in blueprint.roles.values()
        if role.generation
        for replica in seen.of_role(role)[0]
        if template_hash(replica) == role.hash and not in_place.in_progress(replica)
        for view in (replica, *seen.members.get(replica.uid, ()))
        if keys.GENERATION not in view.labels and not view.terminating
    ]
