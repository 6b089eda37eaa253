"""`onContainerRestart`: recreating a replica or a whole group because one of its containers has restarted.

The decision is written on the RoleSet before any pod goes, since the restart is on record only in a pod.
While it stands, the pods are deleted and none is created, so that no new rank meets an old one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.backoff import backoff
from reconciler.api.models.statuses import Condition
from reconciler.api.pods.drain import is_draining
from reconciler.api.views import ContainerView, PodView, View, index_in
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset import in_place
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.render.specs import ValidRole

# The first recreation is at once. These are the pause before the second, and the longest.
FIRST_PAUSE_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 300.0
# Longer than a model takes to load, so that a crash at the end of every start still backs off.
FORGET_SECONDS = 3600.0
# A pod that outstays its grace period by this long no longer holds the others back.
_LINGER_SECONDS = 60.0
# An annotation's size is limited.
_MOST_NODES = 500
_GROUP = "*"


class Recreation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The record of one replica, stateless role or group that has lately been recreated."""

    count: int
    # In seconds since the epoch.
    at: int
    # While their pods are going: the UIDs of the direct pods, the PodSet or the RoleSet.
    targets: tuple[str, ...] = ()
    # Where the pods ran, by `slot_of`.
    nodes: dict[str, list[str]] = {}

    @property
    def next_at(self) -> float:
        return self.at + backoff(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, max(self.count - 1, 0))


@dataclass(frozen=True)
class RecreationSteps:
    """What one reconcile does about restarts, in the order of the fields."""

    # The messages of the events for recreations that begin.
    begun: tuple[str, ...] = ()
    # The RoleSet's annotation, if that must change.
    annotation: Mapping[str, str | None] = field(default_factory=dict)
    delete: tuple[PodView, ...] = ()
    # Each pod with the count of restarts that it is forgiven from now on, or None for no record.
    baselines: tuple[tuple[PodView, str | None], ...] = ()
    # The UIDs of the PodSets, or of the RoleSet, that get no pods yet.
    held: frozenset[str] = frozenset()
    condition: Condition | None = None
    requeue_after: float = 0.0


NO_RECREATION = RecreationSteps()


def slot_of(labels: Mapping[str, str]) -> str:
    """What a pod has in common with its replacement."""
    return "/".join(
        labels[key] for key in (keys.ROLE_NAME, keys.REPLICA_INDEX, keys.MEMBER_INDEX) if key in labels
    )


def stored_recreations(roleset: View) -> dict[str, Recreation]:
    try:
        return msgspec.json.decode(
            roleset.annotations.get(keys.RECREATIONS, "{}"), type=dict[str, Recreation]
        )
    except msgspec.DecodeError:
        return {}


def restarted_pods(observed: ObservedRoleSet) -> list[tuple[ValidRole, PodView]]:
    """Those whose restart calls for a recreation. One that drains is going anyway."""
    return [
        (role, pod)
        for role in observed.spec.recreating
        for view in observed.snapshot.present_form(role)
        if not view.terminating
        for pod in observed.snapshot.pods_of(view)
        if (seen := index_in(pod.annotations, keys.RESTARTS_SEEN)) is not None
        and _restarts(role, pod) > seen
        and pod.active
        and not (in_place.in_progress(pod) or is_draining(pod.annotations))
    ]


def plan_recreations(observed: ObservedRoleSet, allowed: bool, now: float) -> RecreationSteps:
    """Unless it is `allowed`, nothing is deleted, and a recreation that is under way is given up."""
    roleset, baselines = observed.roleset, _baselines(observed)
    if not (observed.spec.recreating or keys.RECREATIONS in roleset.annotations):
        return RecreationSteps(baselines=baselines) if baselines else NO_RECREATION
    stored, records = stored_recreations(roleset), dict[str, Recreation]()
    for key, record in stored.items():
        if allowed and _is_under_way(observed, record, now):
            records[key] = record
        elif now < record.at + FORGET_SECONDS:
            records[key] = replace(record, targets=())

    begun, waits, times = list[str](), list[str](), list[float]()
    for key, culprits in sorted(_by_scope(observed).items()):
        last, (role, pod) = records.get(key), culprits[0]
        if any(each.targets for each in (last, records.get(_GROUP)) if each):
            continue
        targets = _targets(observed, key, [each for _, each in culprits])
        pods = _pods_of(observed, targets)
        if not allowed:
            waits.append(f"pod {pod.name} has restarted, and nothing may be deleted for now")
        elif not _have_started(observed, key, role, pods):
            waits.append(f"pod {pod.name} has restarted, and not all the others have started yet")
        elif last and now < last.next_at <= now + LONGEST_PAUSE_SECONDS:
            pause = last.next_at - last.at
            waits.append(
                f"pod {pod.name} has restarted, and waits until {pause:.0f} s after the last recreation"
            )
            times.append(last.next_at - now)
        else:
            records[key] = Recreation(last.count + 1 if last else 1, int(now), targets, _nodes_of(pods))
            begun += [_announcement(key, *each) for each in culprits]

    going = _pods_of(observed, [uid for each in records.values() for uid in each.targets])
    encoded = msgspec.json.encode(records).decode() if records else None
    reason, message = (
        (Reason.RECREATING, "its pods are going") if going else (Reason.WAITING, "; ".join(waits))
    )
    return RecreationSteps(
        tuple(begun),
        {keys.RECREATIONS: encoded} if records != stored else {},
        tuple(pod for pod in going if not pod.terminating),
        baselines,
        # One that ends is on record until this reconcile's write, and would take the new pods too.
        frozenset(uid for each in (*stored.values(), *records.values()) for uid in each.targets),
        condition(Type.RESTARTING, True, reason, message) if message else None,
        min([*times, _LINGER_SECONDS] if going else times, default=0.0),
    )


def _containers(role: ValidRole, pod: PodView) -> list[ContainerView]:
    """A sidecar that a webhook added is no rank."""
    own = role.images
    return [each for each in pod.containers if each.name in own]


def _restarts(role: ValidRole, pod: PodView) -> int:
    return (
        sum(each.restarts for each in _containers(role, pod))
        if any(c.restarts for c in pod.containers)
        else 0
    )


def _baselines(observed: ObservedRoleSet) -> tuple[tuple[PodView, str | None], ...]:
    """Restarts from before the option was set count for nothing, nor do those of an update in place."""
    watched, changes = (
        {role.name: role for role in observed.spec.recreating},
        list[tuple[PodView, str | None]](),
    )
    for pod in observed.snapshot.all_pods:
        role = watched.get(pod.labels.get(keys.ROLE_NAME, ""))
        if role is None:
            changes += [(pod, None)] if keys.RESTARTS_SEEN in pod.annotations and pod.active else []
        elif (
            pod.active
            and index_in(pod.annotations, keys.RESTARTS_SEEN) is None
            and not in_place.in_progress(pod)
        ):
            changes.append((pod, str(_restarts(role, pod))))
    return tuple(changes)


def _by_scope(observed: ObservedRoleSet) -> dict[str, list[tuple[ValidRole, PodView]]]:
    """The restarted pods by the key of their record. That of the group sorts first."""
    found = defaultdict(list)
    for role, pod in restarted_pods(observed):
        replica = "/".join(slot_of(pod.labels).split("/")[:2])
        whole = role.on_restart == "RecreateGroup" and not _is_on_trial(observed, role, pod)
        found[_GROUP if whole else replica].append((role, pod))
    return found


def _is_on_trial(observed: ObservedRoleSet, role: ValidRole, pod: PodView) -> bool:
    """Whether it runs a new template beside replicas that have served on an earlier one.

    Recreating those would bring them to a template that may be what crashes, outside the rollout's budget.
    """
    replicas = observed.snapshot.replicas(role)
    return any(each.updated and view.uid in (pod.uid, pod.owner_uid) for view, each in replicas) and any(
        each.has_been_ready and not (each.updated or each.terminating) for _, each in replicas
    )


def _targets(observed: ObservedRoleSet, key: str, culprits: Sequence[PodView]) -> tuple[str, ...]:
    if key == _GROUP:
        return (observed.roleset.uid,)
    return tuple(sorted({pod.owner_uid if pod.owner_kind == "PodSet" else pod.uid for pod in culprits}))


def _pods_of(observed: ObservedRoleSet, targets: Sequence[str]) -> list[PodView]:
    pods = observed.snapshot.all_pods if targets else []
    if observed.roleset.uid in targets:
        return pods
    return [pod for pod in pods if pod.uid in targets or pod.owner_uid in targets]


def _is_under_way(observed: ObservedRoleSet, record: Recreation, now: float) -> bool:
    return any(
        not pod.terminating or now < record.at + (pod.grace or 0) + _LINGER_SECONDS
        for pod in _pods_of(observed, record.targets)
    )


def _have_started(observed: ObservedRoleSet, key: str, role: ValidRole, pods: Sequence[PodView]) -> bool:
    """Ranks restart while they wait for one that still pulls its image, and recreating them would not help.

    A group that has been Ready does not wait for pods that have no node, such as those that it would grow by.
    """
    live = [pod for pod in pods if pod.active]
    if key == _GROUP and summary_of(observed.roleset.status).has_been_ready:
        return not any(pod.node and pod.phase == "Pending" for pod in live)
    size = observed.spec.pods if key == _GROUP else role.size
    return len(live) >= size and not any(pod.phase == "Pending" for pod in live)


def _nodes_of(pods: Sequence[PodView]) -> dict[str, list[str]]:
    nodes = defaultdict[str, set[str]](set)
    for pod in [each for each in pods if each.node][:_MOST_NODES]:
        nodes[slot_of(pod.labels)].add(pod.node)
    return {slot: sorted(each) for slot, each in sorted(nodes.items())}


def _announcement(key: str, role: ValidRole, pod: PodView) -> str:
    container = max(
        _containers(role, pod), key=lambda each: (not each.ready and each.restarts > 0, each.restarts)
    )
    how = f"exited with code {container.exit_code} ({container.exit_reason or 'no reason given'})"
    ended = "restarted" if container.exit_code is None else f"{how} and restarted"
    replica = f"the pods of PodSet {pod.owner_name}" if role.grouped else "the pod"
    what = "all the pods of the RoleSet" if key == _GROUP else replica
    return f"container {container.name} of pod {pod.name} {ended}; recreating {what}"
