"""The canaries that a user should hear of before promoting a rollout."""

from reconciler.api.jsontypes import Json
from reconciler.api.text import plural
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.plan.conditions import Reason
from stormray.common.connection import ScopedClient, name_of, namespace_of
from stormray.status.tree import tree_of
from stormray.status.workloads import read_workloads


async def canary_warning(client: Client, service: Json) -> str:
    """Empty if every group on the new revision serves. It is judged from their pods."""
    name, status = name_of(service), service.get("status") or {}
    if status.get("currentRevision") == status.get("updateRevision"):
        return ""
    try:
        root, *_ = tree_of(await read_workloads(ScopedClient(client, namespace_of(service)), name))
    except KubeError as error:
        return f"the canaries could not be checked: {error}"
    going = ("Terminating", "Draining")
    canaries = [each for each in root.children if "outdated" not in each.notes and each.state not in going]
    unwell = [
        each
        for each in canaries
        # In an update in place, ready pods may still be those of the earlier template.
        if each.state not in ("Ready", Reason.CANNOT_GROW)
        or any("outdated" in r.notes for r in each.children)
    ]
    if not unwell:
        return ""
    first = unwell[0]
    causes = (first.message, *(role.message for role in first.children))
    cause = "; ".join(filter(None, causes)) or "it has not finished updating"
    return (
        f"{len(unwell)} of {plural(len(canaries), 'canary group')} not updated and ready ({first.name}: "
        f"{cause}); `stormray rollout undo {name}` goes back"
    )
