"""What the shards would tell placement of the groups and services that run in a snapshot.

A group is described by its RoleSet, or else by its service's template if its pods run that. Pods alone show
what a group holds and its priority, which is enough to preempt it, but not where else it may go.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.cluster_views import ClusterPod, PriorityClass
from reconciler.api.disruption import ServiceRequest
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.placement import GroupRequest, RoleDemand
from reconciler.api.pods.shape import Shape
from reconciler.api.text import listed
from reconciler.api.views import Document, as_json
from reconciler.plan.conditions import Type
from reconciler.plan.roleset.placement_request import first_request, is_planned
from reconciler.plan.roleset.snapshot import Snapshot, spec_if_valid
from reconciler.plan.roleset.status_summary import ABSENT, StatusView, read_view, summary_of
from reconciler.plan.stormservice.placement_request import service_request
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.service import Revision
from reconciler.render.specs import ValidServiceSpec, read_service
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.changes import runs_template
from stormray.simulate.workloads import Workload

# A namespace and a name.
Key = tuple[str, str]

_NOTHING = Snapshot((), (), {})
_HOW = "add stormservices,rolesets to the dump"


@dataclass(frozen=True)
class RunningGroup:
    """A group that has pods on nodes."""

    # Its request as if it had no pods. Without `described`, that says only what it holds.
    whole: GroupRequest
    pods: Sequence[ClusterPod]
    planned: bool
    described: bool = True

    @property
    def at_rest(self) -> GroupRequest:
        """Its request for nothing more than it has."""
        return replace(self.whole, wanted=(), unnamed={})


class RunningWorkloads:
    """The groups and services of a snapshot. A service that is in the `file` has the file's spec."""

    def __init__(self, cluster: ClusterSnapshot, config: Config, file: Sequence[Workload] = ()) -> None:
        self._cluster, self._config = cluster, config
        self._rolesets = {_key(each): each for each in cluster.rolesets}
        self._stored = {_key(each): each for each in cluster.services}
        self._solos = {_key(each.document): each.document for each in file if not each.service}
        self._services = {key: found for key, each in self._stored.items() if (found := _workload(each))}
        self._services |= {_key(each.document): each for each in file if each.service}
        self._owned: dict[Key, list[Document]] = defaultdict(list)
        for each in cluster.rolesets:
            if each.owner_kind == "StormService":
                self._owned[each.namespace, each.owner_name].append(each)
        self.pods: dict[Key, list[ClusterPod]] = defaultdict(list)
        for pod in cluster.pods:
            if (name := pod.labels.get(keys.ROLESET_NAME)) and not (pod.finished or pod.terminating):
                self.pods[pod.namespace, name].append(pod)
        self._groups: dict[Key, RunningGroup | None] = {}

    def group(self, key: Key) -> RunningGroup | None:
        """None if it has no pod on a node, or is being deleted."""
        if key not in self._groups:
            self._groups[key] = self._group(key)
        return self._groups[key]

    def groups(self, services: Iterable[Key] | None = None) -> list[RunningGroup]:
        """All of them, or those of some services."""
        wanted = None if services is None else set(services)
        chosen = (
            key
            for key, pods in sorted(self.pods.items())
            if wanted is None or (key[0], pods[0].labels.get(keys.SERVICE_NAME, "")) in wanted
        )
        return [group for key in chosen if (group := self.group(key))]

    @cached_property
    def priority_classes(self) -> list[PriorityClass]:
        """Those that the requests of groups that are not described name."""
        values = {pod.extras.priority for pods in self.pods.values() for pod in pods}
        return [PriorityClass("", _class_name(each), "", "", each, False) for each in sorted(values)]

    def is_described(self, service: Key) -> bool:
        return service in self._services

    def movable(self, service: Key) -> bool | None:
        """What its spec says. False if that is unknown."""
        workload = self._services.get(service)
        return workload.service.spec.movable if workload and workload.service else False

    def service(self, key: Key, as_movable: bool = False) -> ServiceRequest | None:
        """Its shard's request, or what that would be `as_movable`. None if its shard makes none."""
        if (workload := self._services.get(key)) is None or (spec := workload.service) is None:
            return ServiceRequest(f"StormService/{key[0]}/{key[1]}", *key)
        if as_movable:
            spec = read_service(msgspec.json.encode(as_json(workload.document.spec) | {"movable": True}))
        stored = self._stored.get(key, workload.document)
        status = read_view(stored.status, StatusView)
        frozen = stored.labels.get(keys.FROZEN) == "true" or status.get(Type.FROZEN) is not ABSENT
        if not (status.update_revision and self._owned[key]):
            return self._by_pods(workload, spec, frozen)
        revision = Revision(status.update_revision, 1, spec.template)
        revisions = Revisions(revision, revision, {revision.name: revision})
        observed = ObservedService(stored, spec, StormServiceStatus(), revisions, self._owned[key])
        return service_request(observed, self._config.defaults, frozen, may_roll=True)

    def unknown(self, groups: Iterable[RunningGroup]) -> str:
        """Names the owners of these groups, with why their specs are missing. Empty without groups."""
        owners = {f"{each.whole.namespace}/{each.whole.service or each.whole.name}" for each in groups}
        why = self._cluster.unlisted or (_HOW if self._cluster.dumped else "they are gone or not valid")
        return f"the specs of {listed(sorted(owners))} are not known ({why})" if owners else ""

    def _by_pods(self, workload: Workload, spec: ValidServiceSpec, frozen: bool) -> ServiceRequest:
        owner, defaults = workload.document, self._config.defaults
        groups = self.groups([_key(owner)])
        size = sum(role.budget.desired * role.size for role in workload.roleset_spec.roles.values())
        ready = sum(sum(pod.ready for pod in each.pods) >= size for each in groups)
        halts = {
            "the service is frozen": frozen,
            "the service is paused": spec.spec.paused,
            "a rollout is under way": not all(runs_template(workload, each.pods) for each in groups),
        }
        return ServiceRequest(
            owner.uid,
            owner.namespace,
            owner.name,
            planned=is_planned(workload.roleset_spec, defaults),
            movable=defaults.movable if spec.spec.movable is None else spec.spec.movable,
            frozen=frozen,
            halted=next((why for why, holds in halts.items() if holds), ""),
            spare=None if spec.tolerance is None else ready - spec.budget.desired + spec.tolerance,
        )

    def _group(self, key: Key) -> RunningGroup | None:
        pods = self.pods.get(key, [])
        if not any(pod.node for pod in pods):
            return None
        service = key[0], pods[0].labels.get(keys.SERVICE_NAME, "")
        roleset = self._rolesets.get(key) or self._solos.get(key)
        if roleset is None and (workload := self._services.get(service)) and runs_template(workload, pods):
            roleset = workload.roleset(key[1], 0)
        if roleset and roleset.terminating:
            return None
        if roleset and (spec := spec_if_valid(roleset.spec)):
            defaults, summary = self._config.defaults, summary_of(roleset.status)
            admissions = self._cluster.admissions.get(key[0], {})
            try:
                whole = first_request(roleset, spec, defaults, _NOTHING, admissions)
            except InvalidSpec:
                pass
            else:
                served = summary.has_served or not summary.conditions or all(pod.ready for pod in pods)
                planned = summary.placement is not None or is_planned(spec, defaults)
                return RunningGroup(replace(whole, has_been_ready=served, only_grows=False), pods, planned)
        return RunningGroup(_holding(key, service[1], pods), pods, any(pod.pin for pod in pods), False)


def _holding(key: Key, service: str, pods: Sequence[ClusterPod]) -> GroupRequest:
    by_role = {pod.labels.get(keys.ROLE_NAME, ""): pod for pod in pods}
    counts = Counter(pod.labels.get(keys.ROLE_NAME, "") for pod in pods if pod.node or pod.planned_node)
    roles = {
        role: RoleDemand(
            counts[role],
            Shape(
                pod.requests,
                priority_class=_class_name(pod.extras.priority),
                claim_templates=pod.extras.resource_claims,
            ),
            {},
        )
        for role, pod in by_role.items()
    }
    uid = f"RoleSet/{key[0]}/{key[1]}"
    return GroupRequest(
        uid, *key, service, None, "Auto", True, roles, has_been_ready=True, standalone=not service
    )


def _class_name(priority: int) -> str:
    """No real name has a slash."""
    return f"priority/{priority}"


def _workload(service: Document) -> Workload | None:
    try:
        spec = read_service(service.spec)
        spec.budget  # noqa: B018
        return Workload("StormService", service, spec.template.valid_spec, spec)
    except InvalidSpec:
        return None


def _key(document: Document) -> Key:
    return document.namespace, document.name
