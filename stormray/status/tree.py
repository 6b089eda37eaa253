"""Services, groups and roles as a tree.

Readiness and domains come from pods and nodes, so they are true while the controller is down, and on
AIBrix's CRDs, which prune `status.placement`.
"""

from collections.abc import Sequence

import msgspec

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import parse, podset_status, roleset_status, service_status
from reconciler.api.models.specs import RoleSetSpec, RoleSpec
from reconciler.api.models.statuses import Status
from reconciler.api.views import Document, PodView, as_json
from reconciler.plan.conditions import Reason, Type
from stormray.rollout.actions import is_frozen
from stormray.rollout.status import is_paused, rollout_status
from stormray.status.disruptions import (
    MoveStatus,
    NominationStatus,
    moves_among,
    nomination_of,
    why_move_waits,
)
from stormray.status.workloads import LiveWorkloads, by_index


class StatusRow(msgspec.Struct, kw_only=True):
    """A service, group, role or PodSet, with its children. The field names are the keys of its JSON."""

    # StormService, RoleSet, Role or PodSet.
    kind: str
    namespace: str
    name: str
    ready: int
    desired: int
    # What the two numbers count: groups, pods or podsets.
    unit: str
    state: str
    # Any of: paused, frozen, outdated, nominated, move requested, moving, successor, draining.
    notes: list[str] = []
    # The reason of the Placed condition.
    placed: str = ""
    domains: dict[str, list[str]] = {}
    message: str = ""
    nomination: NominationStatus | None = None
    move: MoveStatus | None = None
    children: list["StatusRow"] = []


def tree_of(live: LiveWorkloads) -> list[StatusRow]:
    rows = [
        *(_service(live, each) for each in live.services),
        *(_group(live, each, _move_of(live, each)) for each in live.rolesets),
        *(_podset(live, each) for each in live.podsets),
    ]
    return sorted(rows, key=lambda row: (row.namespace, row.name))


def _move_of(live: LiveWorkloads, roleset: Document) -> MoveStatus | None:
    return (
        moves_among(live.documents.get(roleset.owner_uid, ())).get(roleset.name)
        if roleset.owner_uid
        else None
    )


def _service(live: LiveWorkloads, service: Json) -> StatusRow:
    progress = rollout_status(service)
    rolesets = by_index(live.documents.get(service["metadata"]["uid"], ()))
    moves = moves_among(rolesets)
    groups = [_group(live, each, moves.get(each.name), progress.revision) for each in rolesets]
    ready = sum(group.state in ("Ready", Reason.CANNOT_GROW) for group in groups)
    status = service_status(msgspec.json.encode(service.get("status") or {}))
    waits = "; ".join(filter(None, (progress.message, why_move_waits(service))))
    unscaled = status.condition(Type.SCALABLE)
    return StatusRow(
        kind="StormService",
        namespace=progress.namespace,
        name=progress.name,
        ready=ready,
        desired=progress.desired,
        unit="groups",
        state="NotReady" if progress.state == "Ready" and ready < progress.desired else progress.state,
        notes=["paused"] * (is_paused(service) and progress.state != "Paused")
        + ["frozen"] * is_frozen(service),
        message="; ".join(filter(None, (waits or _warning(status), unscaled.message if unscaled else ""))),
        children=groups,
    )


def _group(live: LiveWorkloads, roleset: Document, move: MoveStatus | None, revision: str = "") -> StatusRow:
    status = roleset_status(roleset.status)
    try:
        spec, problem = parse(RoleSetSpec, as_json(roleset.spec)), _failure(status)
    except InvalidSpec as error:
        spec, problem = RoleSetSpec(), str(error)
    policy, placed = spec.topology_policy, status.condition("Placed")
    topology = list(dict.fromkeys([*([policy.key] if policy else ()), *status.placement])) or [keys.ZONE]
    outdated = {role.name for role in status.roles if role.updated_replicas < role.replicas}
    roles = [_role(live, roleset, role, topology, role.name in outdated) for role in spec.roles]
    pods = [*live.pods.get(roleset.uid, ())]
    pods += [pod for each in live.documents.get(roleset.uid, ()) for pod in live.pods.get(each.uid, ())]
    waiting = "".join(each.message for each in status.conditions if each.type == "Waiting")
    # A service says it once for all its groups.
    warning = "" if roleset.owner_kind else _warning(status)
    ready = all(role.state == "Ready" for role in roles) and bool(roles or not problem)
    state, stranded = _state(roleset, ready, problem), None if ready else status.condition(Type.STRANDED)
    if keys.DRAIN_REQUEST in roleset.annotations and not roleset.terminating:
        state = "Draining"
    if state == "NotReady" and stranded and stranded.reason == Reason.CANNOT_GROW:
        serving = {role.name: role.ready for role in roles}
        if all(serving.get(role.name, 0) >= role.ready_replicas for role in status.roles):
            state = stranded.reason
    nomination = nomination_of(roleset)
    notes = ["outdated"] if revision and roleset.labels.get(keys.SERVICE_REVISION) != revision else []
    notes += ["nominated"] if nomination else []
    notes += ["draining"] if state != "Draining" and any(map(live.drains, pods)) else []
    if move:
        begun = "successor" if move.successor == roleset.name else "moving"
        notes.append(begun if move.successor else "move requested")
    return StatusRow(
        kind="RoleSet",
        namespace=roleset.namespace,
        name=roleset.name,
        ready=sum(map(live.serves, pods)),
        desired=sum(max(role.replicas, 0) * role.pod_group_size for role in spec.roles),
        unit="pods",
        state=state,
        notes=notes,
        placed=placed.reason if placed else "",
        domains=status.placement if live.node_labels is None else _domains(live, pods, topology),
        message=problem
        or (stranded.message if stranded else "")
        or (placed.message if placed and placed.reason != "Planned" else "")
        or waiting
        or warning,
        nomination=nomination,
        move=move,
        children=roles,
    )


def _role(
    live: LiveWorkloads, roleset: Document, role: RoleSpec, topology: list[str], outdated: bool
) -> StatusRow:
    """Replicas of either form count, since a role that is changing form has both."""
    podsets = [p for p in live.documents.get(roleset.uid, ()) if p.labels.get(keys.ROLE_NAME) == role.name]
    direct = [p for p in live.pods.get(roleset.uid, ()) if p.labels.get(keys.ROLE_NAME) == role.name]
    members = [pod for each in podsets for pod in live.pods.get(each.uid, ())]
    ready = sum(map(live.serves, direct)) + sum(_is_whole(live, each) for each in podsets)
    pods = direct + members
    trouble, draining = _trouble(live, pods) if ready < role.replicas else "", _draining(live, pods)
    return StatusRow(
        kind="Role",
        namespace=roleset.namespace,
        name=role.name,
        ready=ready,
        desired=max(role.replicas, 0),
        unit="podsets" if role.pod_group_size > 1 else "pods",
        state="Ready" if ready >= role.replicas else "NotReady",
        notes=["outdated"] * outdated + ["draining"] * bool(draining),
        domains=_domains(live, pods, topology),
        message="; ".join(filter(None, (trouble, draining))),
    )


def _podset(live: LiveWorkloads, podset: Document) -> StatusRow:
    pods, problem = live.pods.get(podset.uid, ()), _failure(podset_status(podset.status))
    return StatusRow(
        kind="PodSet",
        namespace=podset.namespace,
        name=podset.name,
        ready=sum(map(live.serves, pods)),
        desired=_size(podset),
        unit="pods",
        state=_state(podset, _is_whole(live, podset), problem),
        domains=_domains(live, pods, [keys.ZONE]),
        message=problem or _trouble(live, pods) or _draining(live, pods),
    )


def _size(podset: Document) -> int:
    return int(as_json(podset.spec).get("podGroupSize", 1))


def _is_whole(live: LiveWorkloads, podset: Document) -> bool:
    ready = sum(map(live.serves, live.pods.get(podset.uid, ())))
    return ready >= _size(podset) and not podset.terminating


def _state(item: Document, ready: bool, problem: str) -> str:
    return "Terminating" if item.terminating else "Ready" if ready else "Failing" if problem else "NotReady"


def _failure(status: Status) -> str:
    failure = status.condition("ReplicaFailure")
    return failure.message if failure and failure.status == "True" else ""


def _warning(status: Status) -> str:
    """Of the spec, and of someone else's disruption budget."""
    blocking = (Reason.OVERLAP, Reason.UNCOUNTABLE)
    return "; ".join(
        c.message for c in status.conditions if c.type == Type.SPEC_WARNING or c.reason in blocking
    )


def _trouble(live: LiveWorkloads, pods: Sequence[PodView]) -> str:
    unready = [pod for pod in pods if not pod.ready and not live.drains(pod)]
    if not unready:
        return ""
    first = min(unready, key=lambda pod: not live.notes[pod.uid].trouble)
    cause = "" if first.phase == "Running" else first.phase
    cause = "terminating" if first.terminating else "unschedulable" if first.unschedulable else cause
    detail = live.notes[first.uid].trouble
    if len(unready) == 1:
        return f"pod {first.name} is {cause or 'not ready'}" + (f": {detail}" if detail else "")
    some = f"{len(unready)} pods are not ready, such as {first.name}"
    return some + (f" ({cause})" if cause else "") + (f": {detail}" if detail else "")


def _draining(live: LiveWorkloads, pods: Sequence[PodView]) -> str:
    names = [pod.name for pod in pods if live.drains(pod)]
    if len(names) > 1:
        return f"{len(names)} pods are draining, such as {names[0]}"
    return f"pod {names[0]} is draining" if names else ""


def _domains(live: LiveWorkloads, pods: Sequence[PodView], topology: Sequence[str]) -> dict[str, list[str]]:
    nodes = [(live.node_labels or {}).get(pod.node, {}) for pod in pods if not pod.finished]
    found = {key: sorted({labels[key] for labels in nodes if key in labels}) for key in topology}
    return {key: values for key, values in found.items() if values}
