"""A RoleSet's children at one moment."""

from collections import defaultdict
from typing import NamedTuple

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.views import Document, PodView, View, decode_document, decode_pod
from reconciler.kube.resources import PODS, PODSETS, Resource
from reconciler.plan.roleset.plan import Snapshot
from reconciler.plan.roleset.status import has_served, role_status, unready_roles
from reconciler.render.specs import read_roleset
from reconciler.runtime.controllers.context import ReconcileContext


async def live(tools: ReconcileContext, roleset: View) -> Snapshot:
    selector = f"{keys.ROLESET_NAME}={roleset.name}"
    pods: dict[str, list[PodView]] = defaultdict(list)
    podsets: list[Document] = []
    async for page in tools.verbs.pages(PODSETS, roleset.namespace, selector):
        podsets += (each for each in map(decode_document, page.items or ()) if each.owner_uid == roleset.uid)
    async for page in tools.verbs.pages(PODS, roleset.namespace, selector):
        for pod in map(decode_pod, page.items or ()):
            pods[pod.owner_uid].append(pod)
    return Snapshot(pods[roleset.uid], podsets, {each.uid: pods[each.uid] for each in podsets})


class Health(NamedTuple):
    """A RoleSet's readiness by its pods, which its status follows with a delay."""

    ready: bool
    has_served: bool


async def health_of(tools: ReconcileContext, roleset: Document) -> Health:
    """One whose spec cannot be read is judged by any of its pods, which protects it."""
    caches = tools.caches
    here = caches.is_home(roleset) and keys.ADOPTED not in roleset.annotations
    seen = caches.group(roleset) if here else await live(tools, roleset)
    try:
        blueprint = read_roleset(roleset.spec)
    except InvalidSpec:
        pods = seen.all_pods
        return Health(any(pod.ready for pod in pods), any(pod.has_been_ready for pod in pods))
    short = unready_roles(blueprint, [role_status(role, seen) for role in blueprint.roles.values()])
    return Health(not short, has_served(blueprint, seen))


def resource_of(child: View) -> Resource:
    return PODS if isinstance(child, PodView) else PODSETS
