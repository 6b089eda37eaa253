"""Reading a RoleSet's children, from the caches or, if another shard has them, from the API server."""

from collections import defaultdict

from reconciler.api import keys
from reconciler.api.views import Document, PodView, View, decode_document, decode_pod
from reconciler.kube.resources import PODS, PODSETS, Resource
from reconciler.plan.roleset.snapshot import Snapshot, spec_if_valid
from reconciler.plan.roleset.status import has_served, is_group_ready
from reconciler.plan.stormservice.snapshot import Health
from reconciler.runtime.controllers.context import ReconcileContext


async def live(ctx: ReconcileContext, roleset: View) -> Snapshot:
    selector = f"{keys.ROLESET_NAME}={roleset.name}"
    pods: dict[str, list[PodView]] = defaultdict(list)
    podsets: list[Document] = []
    async for page in ctx.verbs.pages(PODSETS, roleset.namespace, selector):
        podsets += (each for each in map(decode_document, page.items or ()) if each.owner_uid == roleset.uid)
    async for page in ctx.verbs.pages(PODS, roleset.namespace, selector):
        for pod in map(decode_pod, page.items or ()):
            pods[pod.owner_uid].append(pod)
    return Snapshot(pods[roleset.uid], podsets, {each.uid: pods[each.uid] for each in podsets})


async def health_of(ctx: ReconcileContext, roleset: Document) -> Health:
    """One whose spec cannot be read is judged by any of its pods, which protects it."""
    caches = ctx.caches
    here = caches.is_home(roleset) and keys.ADOPTED not in roleset.annotations
    snapshot = caches.group(roleset) if here else await live(ctx, roleset)
    if spec := spec_if_valid(roleset.spec):
        return Health(is_group_ready(spec, snapshot), has_served(spec, snapshot))
    pods = snapshot.all_pods
    return Health(any(pod.ready for pod in pods), any(pod.has_been_ready for pod in pods))


def resource_of(child: View) -> Resource:
    return PODS if isinstance(child, PodView) else PODSETS
