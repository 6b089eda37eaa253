"""The RoleSets of a replay. One sample is rendered for each service, and the rest are copies of it."""

from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod
from reconciler.api.encoded import Encoded
from reconciler.api.models.statuses import Condition, RoleSetStatus, RoleStatus
from reconciler.api.pins import Pin, PlacementDefaults
from reconciler.api.placement import Decision, GroupRequest, PendingPod, RoleDemand
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason, Type, condition, nominated_condition
from reconciler.plan.roleset.new_replicas import Missing
from reconciler.plan.roleset.placement_request import Admissions, RequestBuilder, first_request, is_planned
from reconciler.plan.roleset.snapshot import ObservedRoleSet, Snapshot
from stormray.simulate.workloads import Workload

_NO_CHILDREN = Snapshot((), (), {})
_NOTHING_MISSING = Missing()


@dataclass(eq=False, slots=True)
class Slot:
    """One of a group's pods: what is asked for, and the pod while that exists."""

    group: "Group"
    wanted: PendingPod
    pod: ClusterPod | None = None
    pin: Pin | None = None


@dataclass(eq=False, slots=True)
class Group:
    """One RoleSet."""

    template: "Template"
    roleset: Document
    roles: dict[str, RoleDemand]
    # Since when it has had no place. None while all its pods have nodes.
    waiting_since: float | None
    slots: list[Slot] = field(default_factory=list)
    ready_at: float | None = None
    ready: bool = False
    has_been_ready: bool = False
    # Whether it has been counted as a start, or never will be.
    counted: bool = False
    decision: Decision | None = None

    @property
    def is_bound(self) -> bool:
        return all(each.pod and each.pod.node for each in self.slots)


class Template:
    """Makes the groups of one service, their requests and their statuses."""

    def __init__(self, workload: Workload, defaults: PlacementDefaults, admissions: Admissions) -> None:
        self.key = workload.document.namespace, workload.document.name
        self._spec, self._admissions = workload.roleset_spec, admissions
        self.planned = is_planned(self._spec, defaults)
        self.roleset = workload.roleset("sample", 0)
        self.sample = first_request(self.roleset, self._spec, defaults, _NO_CHILDREN, admissions)
        self._builder = RequestBuilder(self.roleset, self._spec, defaults)
        self._status = lru_cache(maxsize=64)(self._encoded_status)

    def group(self, name: str, created: str, annotations: dict[str, str], now: float) -> Group:
        roleset = replace(
            self.roleset,
            name=name,
            uid=f"RoleSet/{self.key[0]}/{name}",
            created=created,
            annotations=self.roleset.annotations | annotations,
        )
        own = {keys.ROLESET_NAME: name}
        roles = {role: replace(each, labels=each.labels | own) for role, each in self.sample.roles.items()}
        group = Group(self, roleset, roles, now)
        for pod in self.sample.wanted:
            replica, labels = f"{name}/{pod.replica}", pod.labels | own
            if keys.PODSET_NAME in labels:
                labels[keys.PODSET_NAME] = replica
            group.slots.append(
                Slot(group, replace(pod, name=f"{name}/{pod.name}", labels=labels, replica=replica))
            )
        return group

    def request(self, group: Group) -> GroupRequest:
        observed = ObservedRoleSet(group.roleset, self._spec, _NO_CHILDREN, planned=True)
        request = self._builder.request(observed, _NOTHING_MISSING, self._admissions)
        wanted = tuple([each.wanted for each in group.slots if each.pod is None])
        return replace(request, roles=group.roles, wanted=wanted)

    def report(self, group: Group) -> bool:
        """Writes the group's status. True if that has changed."""
        decision, placed, nominated = group.decision, None, None
        if decision:
            placed = decision.placed, decision.reason
            nominated = nominated_condition(decision.nominated) if decision.nominated else None
        status = self._status(group.ready, group.has_been_ready, placed, nominated)
        if changed := status != group.roleset.status:
            group.roleset = replace(group.roleset, status=status)
        return changed

    def _encoded_status(
        self, ready: bool, has_been_ready: bool, placed: tuple[bool, str] | None, nominated: Condition | None
    ) -> bytes:
        roles = [
            RoleStatus(
                name=name,
                replicas=(count := role.budget.desired),
                ready_replicas=count * ready,
                not_ready_replicas=count * (not ready),
                updated_replicas=count,
                updated_ready_replicas=count * ready,
            )
            for name, role in self._spec.roles.items()
        ]
        conditions = (
            condition(Type.READY, ready, Reason.ROLESET_READY if ready else Reason.ROLESET_NOT_READY),
            condition(Type.PLACED, *placed) if placed else None,
            nominated,
            condition(
                Type.RECONCILED, True, Reason.STARTED if has_been_ready else Reason.STARTING, "generation 1"
            ),
        )
        status = RoleSetStatus(roles=roles, conditions=[each for each in conditions if each])
        return Encoded(msgspec.json.encode(status.to_json()))
