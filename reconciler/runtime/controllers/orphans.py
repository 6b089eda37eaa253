"""Adopting orphans, before their owner's reconcile would replace them.

Orphans keep their slot, or get one from the labeller, so the caches show them and looking costs no request.
"""

import dataclasses
from collections import defaultdict
from contextlib import suppress

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.selectors import selects
from reconciler.api.views import Document, PodView, View, as_json, index_in
from reconciler.kube.resources import PODS, PODSETS, REVISIONS, ROLESETS, SERVICES, Resource
from reconciler.plan.orphans import NAMED_BY, claimant
from reconciler.plan.roleset.adoption import judge_pod
from reconciler.plan.roleset.snapshot import spec_if_valid
from reconciler.render import replicas
from reconciler.render.metadata import revision_of
from reconciler.render.specs import ValidRole, ValidRoleSetSpec, read_service
from reconciler.runtime.access.parallel import for_each
from reconciler.runtime.access.writer import NameTaken, StaleCache
from reconciler.runtime.controllers.context import ReconcileContext

Orphan = tuple[Resource, View]

_LISTED = {"StormService": (ROLESETS, REVISIONS), "RoleSet": (PODSETS, PODS), "PodSet": (PODS,)}


async def adopt_cached(ctx: ReconcileContext, kind: str, owner: Document) -> None:
    """A RoleSet also adopts for its PodSets."""
    caches = ctx.caches
    adopted = await _adopt(ctx, kind, owner, caches.orphans((kind, owner.namespace, owner.name)))
    # Revisions that never had a slot are in no cache.
    if adopted and kind == "StormService" and lacks_revisions(ctx, owner):
        await adopt_listed(ctx, kind, owner)
    if kind == "RoleSet":
        await _adopt_members(ctx, owner, [(PODS, pod) for pod in caches.orphaned_members(owner)])


async def adopt_listed(ctx: ReconcileContext, kind: str, owner: Document) -> None:
    """Reads them live, for those that have no slot or that of another shard."""
    found: list[Orphan] = []
    for resource in _LISTED[kind] if len(owner.name) <= 63 else ():
        label = keys.REVISION_OWNER if resource is REVISIONS else NAMED_BY[kind]
        async for page in ctx.verbs.pages(resource, owner.namespace, f"{label}={owner.name}"):
            views = (ctx.caches.decode(resource, raw) for raw in page.items or ())
            found += ((resource, view) for view in views if claimant(resource.kind, view))
    if kind == "StormService" and (raw := await ctx.verbs.find(SERVICES, owner.namespace, owner.name)):
        found.append((SERVICES, ctx.caches.decode(SERVICES, raw)))
    await _adopt(ctx, kind, owner, found)
    if kind == "RoleSet":
        await _adopt_members(ctx, owner, found)


def lacks_revisions(ctx: ReconcileContext, service: View) -> bool:
    known = {each.name for each in ctx.caches.revisions.of(service)}
    return not known.issuperset(map(revision_of, ctx.caches.owned.of(service)))


async def _adopt(ctx: ReconcileContext, kind: str, owner: Document, found: list[Orphan]) -> bool:
    """Adopts those of `found` that are the owner's to adopt. False if none is."""
    orphans = [
        (resource, view)
        for resource, view in found
        if claimant(resource.kind, view) == (kind, owner.namespace, owner.name)
        and (resource is not ROLESETS or _is_selected(owner, view))
    ]
    if not orphans:
        return False
    await ctx.writer.confirm(kind, owner)
    changed = []

    async def adopt(orphan: Orphan) -> None:
        try:
            await ctx.writer.adopt(*orphan, kind, owner)
        except StaleCache:
            changed.append(orphan[1].name)

    await for_each(orphans, adopt)
    if len(changed) < len(orphans):
        ctx.events.normal(kind, owner, "OrphansAdopted", "adopted objects with its labels and no owner")
    if changed:
        raise StaleCache(f"{changed[0]} changed while it was being adopted")
    return True


def _is_selected(service: Document, roleset: View) -> bool:
    try:
        return selects(read_service(service.spec).spec.selector.to_json(), roleset.labels)
    except InvalidSpec:
        return False


async def _adopt_members(ctx: ReconcileContext, roleset: View, found: list[Orphan]) -> None:
    by_podset: dict[str, list[Orphan]] = defaultdict(list)
    for resource, view in found:
        if resource is PODS:
            by_podset[view.labels.get(keys.PODSET_NAME, "")].append((resource, view))
    for name, members in by_podset.items():
        podset = ctx.caches.podsets.get(roleset.namespace, name)
        if podset and podset.owner_uid == roleset.uid and not podset.terminating:
            await _adopt(ctx, "PodSet", podset, members)


async def replace_podsets(ctx: ReconcileContext, roleset: Document) -> None:
    """Makes a PodSet again for members that have outlived theirs, if their index is vacant.

    A plan would ask placement for capacity that those very pods hold, and might choose another name.
    """
    caches = ctx.caches
    members = {pod.labels[keys.PODSET_NAME]: pod for pod in caches.orphaned_members(roleset) if pod.active}
    if not members or (spec := spec_if_valid(roleset.spec)) is None:
        return
    taken = set(map(_position, caches.podsets.of(roleset)))
    for name, member in sorted(members.items()):
        role_name, index = position = _position(member)
        role = spec.roles.get(role_name)
        if position in taken or index is None or not (role and role.grouped and index < role.budget.desired):
            continue
        taken.add(position)
        with suppress(NameTaken):
            await _replace_podset(ctx, roleset, spec, role, member, index)
            await _adopt_members(ctx, roleset, caches.orphans(("PodSet", roleset.namespace, name)))


def _position(view: View) -> tuple[str, int | None]:
    return view.labels.get(keys.ROLE_NAME, ""), index_in(view.labels, keys.REPLICA_INDEX)


async def _replace_podset(
    ctx: ReconcileContext, roleset: View, spec: ValidRoleSetSpec, role: ValidRole, member: PodView, index: int
) -> None:
    """It keeps its members' DNS names. It also keeps their hash and number, so outdated ones roll in turn."""
    await ctx.writer.confirm("RoleSet", roleset)
    if (found := await ctx.verbs.find(PODS, member.namespace, member.name)) is None:
        raise StaleCache(f"pod {member.name} is gone")
    pod, name = as_json(found), member.labels[keys.PODSET_NAME]
    hashed = member.labels.get(keys.TEMPLATE_HASH, role.hash)
    hostname = pod["spec"].get("hostname", member.name)
    prefix = name if hostname == member.name else hostname.rpartition("-")[0]
    address = replicas.Address(member.address_hash or hashed, prefix)
    body = replicas.podset(roleset, spec, dataclasses.replace(role, hash=hashed), name, index, address)
    if hashed != role.hash:
        entries = pod["spec"]["containers"][0].get("env", ())
        variables = {each["name"]: each.get("value", "") for each in entries}
        size = body["spec"]["podGroupSize"] = index_in(variables, "POD_GROUP_SIZE") or role.size
        theirs = keys.LABEL_RECORD not in member.annotations
        if theirs and size == role.size and judge_pod(pod, role, None).hash == role.hash:
            body["metadata"]["annotations"][keys.ADOPTED_HASH] = role.hash
    await ctx.writer.create(PODSETS, body)
