"""Which services would lose their ready pods if AIBrix's controller took them back.

AIBrix does not know Stormray's hashes, so it rolls the roles of every RoleSet at once. Under `RollingUpdate`
it then deletes the RoleSets that this has made unready, which no budget of the service prevents. Roles that
surge, and let none be unavailable, keep their RoleSets ready throughout.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.parse import service_status
from reconciler.api.text import listed, plural
from reconciler.api.views import Document, View, decode_document, decode_view
from reconciler.kube.client import Client
from reconciler.kube.resources import PODS, PODSETS, ROLESETS, STORMSERVICES
from reconciler.plan.roleset.adoption import is_foreign
from reconciler.render.metadata import revision_of
from reconciler.render.service import controller_revision
from reconciler.render.specs import ValidRole, ValidServiceSpec, read_roleset, read_service
from stormray.common.connection import views
from stormray.doctor.findings import Finding, Setup

_SURGE = "give every role `updateStrategy: {maxSurge: 1, maxUnavailable: 0}` and room for one more replica"
_APPLY = f"{_SURGE}, and let Stormray apply that before you stop it"
_UNHOLD = "the template is safe; end any pause, partition or freeze, and let Stormray update every RoleSet"


async def check(client: Client, setup: Setup) -> list[Finding]:
    services, rolesets = [
        await views(client, resource, decode_document, setup.namespace)
        for resource in (STORMSERVICES, ROLESETS)
    ]
    replicas = [
        each
        for resource in (PODS, PODSETS)
        for each in await views(client, resource, decode_view, setup.namespace, keys.ROLE_NAME, slim=True)
    ]
    return judge(services, rolesets, replicas)


def judge(
    services: Sequence[Document], rolesets: Sequence[Document], replicas: Iterable[View]
) -> list[Finding]:
    # By RoleSet UID, the roles with a replica whose hash label is Stormray's.
    rolled: dict[str, set[str]] = defaultdict(set)
    for each in replicas:
        if not (each.terminating or is_foreign(each) or keys.ADOPTED_HASH in each.annotations):
            rolled[each.owner_uid].add(each.labels.get(keys.ROLE_NAME, ""))
    groups: dict[str, list[Document]] = defaultdict(list)
    for roleset in (each for each in rolesets if not each.terminating):
        groups[roleset.owner_uid if roleset.owner_kind == STORMSERVICES.kind else ""].append(roleset)
    owners = [(STORMSERVICES.kind, each, groups[each.uid]) for each in services if not each.terminating]
    owners += [(ROLESETS.kind, each, [each]) for each in groups[""]]

    findings = []
    for kind, owner, own in owners:
        name = f"{kind} {owner.namespace}/{owner.name}"
        try:
            finding = _judge(name, owner if kind == STORMSERVICES.kind else None, own, rolled)
        except InvalidSpec as invalid:
            finding = Finding("failed", f"{name} cannot be judged: {invalid}", "correct its spec")
        findings += [finding] if finding else []
    checked = f"{plural(len(services), 'service')} and {plural(len(groups['']), 'standalone RoleSet')}"
    return findings or [Finding("ok", f"of {checked}, none would lose a ready pod")]


def _judge(
    name: str, owner: Document | None, rolesets: Sequence[Document], rolled: Mapping[str, Collection[str]]
) -> Finding | None:
    """The RoleSets' own budgets count, since the template's may not have reached them."""
    running = [
        (role, role.name in rolled.get(each.uid, ()))
        for each in rolesets
        for role in read_roleset(each.spec).roles.values()
    ]
    rolling = [role for role, is_rolled in running if is_rolled]
    fix = _APPLY
    if owner:
        service = read_service(owner.spec)
        wanted = list(service.template.valid_spec.roles.values())
        fix = _APPLY if _exposed(wanted) else _UNHOLD
        replaced = service.spec.update_strategy.type == "RollingUpdate"
        touched = rolling or _carry_our_revision(owner, service, rolesets)
        if replaced and touched and (names := _exposed([*wanted, *(role for role, _ in running)])):
            effect = f"AIBrix may roll {names} in every RoleSet at once, and delete those that turn unready"
            return Finding("failed", f"{name} could lose every ready pod: {effect}", fix)
    if names := _exposed(role for role in rolling if role.budget.floor == 0):
        return Finding(
            "failed", f"{name} would lose every ready pod of {names}, which AIBrix rolls at once", fix
        )
    if names := _exposed(rolling):
        return Finding("warning", f"{name} would lose up to maxUnavailable of {names} in each RoleSet", fix)
    return None


def _exposed(roles: Iterable[ValidRole]) -> str:
    """Names those whose rollout takes a replica down before its successor is ready."""
    names = sorted({role.name for role in roles if role.budget.desired and role.budget.unavailable})
    return f"role{'s' * (len(names) > 1)} {listed(names)}" if names else ""


def _carry_our_revision(owner: Document, service: ValidServiceSpec, rolesets: Sequence[Document]) -> bool:
    """As they do after a role was resized, even if that made no pod."""
    collisions = service_status(owner.status).collision_count or 0
    ours = controller_revision(owner, service.template, 0, collisions)["metadata"]["name"]
    return ours in map(revision_of, rolesets)
