"""Making sure that a RoleSet's children are recognisable before any plan counts them."""

from collections import defaultdict
from functools import partial

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import roleset_status
from reconciler.api.views import Document, PodView, View, as_json, decode_revision
from reconciler.kube.resources import PODS, REVISIONS
from reconciler.plan.roleset import adoption
from reconciler.plan.roleset.adoption import RunningTemplate, Sample
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.render.metadata import home_slot
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, read_podset, read_revision
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.access.writer import StaleCache
from reconciler.runtime.controllers.context import ReconcileContext
from reconciler.runtime.controllers.snapshots import resource_of

Repair = tuple[View, dict[str, str]]


async def recognise(ctx: ReconcileContext, roleset: Document, spec: ValidRoleSetSpec) -> bool:
    """Takes one step towards knowing every child for what it is. False if none was needed."""
    snapshot, ownership = ctx.caches.group(roleset), ctx.ownership
    slot = str(home_slot(roleset))
    intact = all(adoption.is_intact(child, slot) for child in (*snapshot.all_pods, *snapshot.podsets))
    live = (each for each in snapshot.podsets if not each.terminating)
    if pending := [each for each in live if not ownership.is_settled("PodSet", each)]:
        await for_each(pending, partial(ownership.settle, "PodSet"))
    elif not intact and (repairs := _label_repairs(roleset, snapshot)):
        await relabel(ctx, repairs)
    elif not intact and (foreigners := _foreigners(snapshot)):
        takeover = Takeover(ctx, roleset, spec)
        await takeover.compare_siblings(snapshot)
        await for_each(foreigners, takeover.adopt)
    elif bare := adoption.unlabelled(spec, snapshot):
        await relabel(ctx, bare)
    else:
        return False
    return True


def member_repairs(podset: View, members: list[PodView]) -> list[Repair]:
    slot = home_slot(podset)
    return [(pod, lost) for pod in members if (lost := adoption.lost_member_labels(pod, podset, slot))]


async def relabel(ctx: ReconcileContext, repairs: list[Repair]) -> None:
    await for_each(
        repairs,
        lambda each: ctx.writer.patch(resource_of(each[0]), each[0], {"metadata": {"labels": each[1]}}),
    )


def _label_repairs(roleset: View, snapshot: Snapshot) -> list[Repair]:
    slot = home_slot(roleset)
    repairs = [(view, lost) for view in snapshot.children if (lost := adoption.lost_labels(view, slot))]
    for podset in snapshot.podsets:
        repairs += member_repairs(podset, snapshot.members[podset.uid])
    return repairs


def _foreigners(snapshot: Snapshot) -> list[View]:
    return [view for view in snapshot.children if not view.terminating and adoption.is_foreign(view)]


def _by_their_hash(snapshot: Snapshot, role: ValidRole) -> dict[str, list[View]]:
    """The role's direct pods that another controller made, whether or not they have been adopted since."""
    found: dict[str, list[View]] = defaultdict(list)
    for view in snapshot.by_role.get(role.name, ()):
        theirs = adoption.is_foreign(view) or keys.ADOPTED_HASH in view.annotations
        if theirs and isinstance(view, PodView) and (key := adoption.their_hash(view)) not in ("", role.hash):
            found[key].append(view)
    return found


class Takeover:
    """Records, on replicas that another controller made, which of our hashes they run."""

    def __init__(self, ctx: ReconcileContext, roleset: Document, spec: ValidRoleSetSpec) -> None:
        self._ctx, self._roleset, self._spec = ctx, roleset, spec
        self._revisions: dict[str, dict[str, Json]] = {}
        # By role, the other controller's hashes that are known not to be the template's.
        self._superseded: dict[str, set[str]] = {}

    async def compare_siblings(self, snapshot: Snapshot) -> None:
        """Finds the outdated pods that only their siblings, or the other controller's status, give away."""
        status = roleset_status(self._roleset.status)
        reported = {} if status.handled_generation else {each.name: each for each in status.roles}
        for name, role in self._spec.roles.items():
            by_hash = _by_their_hash(snapshot, role)
            counts = reported.get(name)
            if len(by_hash) > 1:
                samples = {key: await self._sample(pods, role) for key, pods in by_hash.items()}
                updated = counts.updated_replicas if counts else None
                self._superseded[name] = adoption.superseded_hashes(samples, role, updated)
            elif counts and not counts.updated_replicas:
                self._superseded[name] = {
                    key
                    for key, pods in by_hash.items()
                    if len(pods) == counts.replicas and keys.IN_PLACE_TARGET not in pods[0].annotations
                }

    async def _sample(self, pods: list[View], role: ValidRole) -> Sample:
        newest = max(pods, key=lambda pod: pod.created)
        claimed = await self._templates(newest.labels.get(keys.ROLE_REVISION_NAME, ""))
        return Sample(await self._read(newest), claimed.get(role.name), len(pods))

    async def _read(self, pod: View) -> Json:
        if (found := await self._ctx.verbs.find(PODS, pod.namespace, pod.name)) is None:
            raise StaleCache(f"pod {pod.name} is gone")
        return as_json(found)

    async def adopt(self, replica: View) -> None:
        resource = resource_of(replica)
        if isinstance(replica, Document):
            running = read_podset(replica.spec).template
        else:
            running = await self._read(replica)
        identity = adoption.identity_of(replica, running)
        role = self._spec.roles.get(identity.get(keys.ROLE_NAME, ""))
        runs = await self._judge(replica, running, identity, role) if role else None
        await self._ctx.writer.patch(resource, replica, adoption.takeover_patch(identity, runs))
        if keys.ROLE_NAME not in identity:
            self._warn(f"{resource.kind} {replica.name} names no role, so it is left alone")
        elif runs and runs.doubts:
            fields = ", ".join(runs.doubts)
            self._warn(f"{resource.kind} {replica.name} is kept, but differs from its template in {fields}")

    async def _judge(
        self, replica: View, running: Json, identity: dict[str, str], role: ValidRole
    ) -> RunningTemplate:
        if identity.get(keys.TEMPLATE_HASH) == role.hash:
            return RunningTemplate(role.hash, None if role.grouped else role.imageless)
        if isinstance(replica, Document):
            return adoption.judge_podset(running, read_podset(replica.spec).pod_group_size, role)
        claimed = await self._templates(identity.get(keys.ROLE_REVISION_NAME, ""))
        if role.name not in claimed and adoption.their_hash(replica) in self._superseded.get(role.name, ()):
            return adoption.outdated(running)
        return adoption.judge_pod(running, role, claimed.get(role.name))

    async def _templates(self, revision: str) -> dict[str, Json]:
        """A revision's pod templates by role. It is read live, because another shard may hold it."""
        if revision and revision not in self._revisions:
            found = await self._ctx.verbs.find(REVISIONS, self._roleset.namespace, revision)
            template = read_revision(decode_revision(found).data) if found else None
            roles = template.model.spec.roles if template else []
            self._revisions[revision] = {
                role.name: role.template for role in roles if role.template.get("spec", {}).get("containers")
            }
        return self._revisions.get(revision, {})

    def _warn(self, message: str) -> None:
        self._ctx.events.warning("RoleSet", self._roleset, "AdoptedInDoubt", message)
