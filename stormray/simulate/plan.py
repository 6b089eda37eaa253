"""`stormray plan`: where a file's groups would go if they were all applied now."""

import dataclasses
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from reconciler.api.text import plural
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
    changes = [change_of(workload, cluster.pods, config) for workload in workloads]
    removed = {(pod.namespace, pod.name) for change in changes for pod in change.removed}
    remaining = [pod for pod in cluster.pods if (pod.namespace, pod.name) not in removed]
    simulator = Simulator(
        dataclasses.replace(cluster, pods=remaining), [each for change in changes for each in change.requests]
    )
    return [
        _workload_result(workload, change, simulator, is_planned(workload.roleset_spec, config.defaults))
        for workload, change in zip(workloads, changes, strict=True)
    ]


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
    if freed := sum(bool(pod.node) and not pod.finished for pod in change.removed):
        notes.append(
            f"counts the room of {plural(freed, 'outdated or surplus pod')} as free, as at the end of the "
            "rollout; room to surge on the way is not checked"
        )
    if any(group.placed == "Unplanned" for group in groups):
        notes.append("kube-scheduler will choose the nodes; these are one way in which the pods fit")
    if warning := spec_warning(workload.roleset_spec.spec):
        notes.append(warning.message)
    if not any(group.pods for group in groups):
        notes.append("asks for no pods; a role's replicas is 0 unless it is set")
    return notes
