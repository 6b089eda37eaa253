"""`stormray plan`: where a file's groups would go if they were all applied now."""

import dataclasses
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from reconciler.api.cluster_views import ClusterPod, ClusterView
from reconciler.api.quotas import Quota
from reconciler.api.text import listed, plural
from reconciler.plan.roleset.placement_request import is_planned
from reconciler.plan.roleset.spec_warnings import spec_warning
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.changes import WorkloadChange, change_of
from stormray.simulate.simulator import GroupResult, Simulator
from stormray.simulate.workloads import Workload


class WorkloadResult(Struct, kw_only=True):
    """Where the groups of one StormService or RoleSet go. The field names are the keys of its JSON."""

    kind: str
    namespace: str
    name: str
    fits: bool
    notes: list[str]
    groups: list[GroupResult]


def simulate_plan(
    cluster: ClusterSnapshot, workloads: Sequence[Workload], config: Config
) -> list[WorkloadResult]:
    changes = [change_of(workload, cluster, config) for workload in workloads]
    removed = {(pod.namespace, pod.name) for change in changes for pod in change.removed}
    remaining = [pod for pod in cluster.pods if (pod.namespace, pod.name) not in removed]
    catalog = _quotas_without(cluster, [pod for change in changes for pod in change.removed])
    simulator = Simulator(
        dataclasses.replace(cluster, pods=remaining, catalog=catalog),
        [each for change in changes for each in change.requests],
    )
    results = [
        _workload_result(workload, change, simulator, is_planned(workload.roleset_spec, config.defaults))
        for workload, change in zip(workloads, changes, strict=True)
    ]
    for result, change in zip(results, changes, strict=True):
        if result.fits and change.surge:
            _check_surge(cluster, change, result)
    return results


def _check_surge(cluster: ClusterSnapshot, change: WorkloadChange, result: WorkloadResult) -> None:
    """A rollout that would fit at its end never gets there if its first step does not fit."""
    simulator = Simulator(cluster, [replace(each, hold=True) for each in change.surge])
    stalled = [found for each in change.surge if not (found := simulator.result_of(each, planned=True)).fits]
    by_name = {group.name: group for group in result.groups}
    renamed = (group for group in result.groups if all(each.new for each in group.assignments))
    for found in stalled:
        group = by_name.get(found.name) or next(renamed, result.groups[0])
        group.fits, group.placed, group.assignments, group.domains = False, "Held", [], {}
        group.message = (
            f"no room to surge beside the running pods: {found.message}; or set maxUnavailable to 1"
        )
        result.fits = False


def _workload_result(
    workload: Workload, change: WorkloadChange, simulator: Simulator, planned: bool
) -> WorkloadResult:
    groups = []
    # New groups that lack the same thing have the same explanation, and there may be thousands.
    explained: dict[str, GroupResult] = {}
    for request in change.requests:
        result = simulator.result_of(request, planned)
        if not result.fits and result.assignments:
            result = simulator.explained(request, result)
        elif not result.fits:
            if result.message not in explained:
                explained[result.message] = simulator.explained(request, result)
            result = replace(explained[result.message], name=result.name)
        groups.append(result)
    return WorkloadResult(
        kind=workload.kind,
        namespace=workload.document.namespace,
        name=workload.document.name,
        fits=all(group.fits for group in groups),
        notes=_notes(workload, change, groups),
        groups=groups,
    )


def _notes(workload: Workload, change: WorkloadChange, groups: Sequence[GroupResult]) -> list[str]:
    notes = []
    if change.kept:
        notes.append(f"keeps {plural(len(change.kept), 'running pod')} in place")
    if nodes := sorted({pod.node for pod in change.lost}):
        notes.append(
            f"must replace {plural(len(change.lost), 'pod')} on nodes that are gone: {listed(nodes)}"
        )
    if freed := sum(bool(pod.node) and not pod.finished and pod not in change.lost for pod in change.removed):
        notes.append(
            f"counts the room of {plural(freed, 'outdated or surplus pod')} as free, as at the end of the "
            "rollout"
        )
    if any(group.placed == "Unplanned" for group in groups):
        notes.append("kube-scheduler will choose the nodes; these are one way in which the pods fit")
    if warning := spec_warning(workload.roleset_spec.spec):
        notes.append(warning.message)
    if not any(group.pods for group in groups):
        notes.append("asks for no pods; a role's replicas is 0 unless it is set")
    return notes


def _quotas_without(cluster: ClusterSnapshot, removed: Sequence[ClusterPod]) -> list[ClusterView]:
    """The catalog, with what the removed pods are charged given back to each quota.

    A dump shows their requests alone, so an entry with a scope or on limits is given back whole.
    """

    def relieved(quota: Quota) -> Quota:
        pods = [pod for pod in removed if pod.namespace == quota.namespace and not pod.finished]
        limits = []
        for each in quota.limits if pods else ():
            freed = sum(dict(pod.requests).get(each.resource, 0) for pod in pods)
            limits.append(
                each._replace(used=0 if quota.scopes or each.of_limits else max(each.used - freed, 0))
            )
        return replace(quota, limits=tuple(limits)) if pods else quota

    return [relieved(each) if isinstance(each, Quota) else each for each in cluster.catalog]
