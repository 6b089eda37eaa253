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
from stormray.simulate.simulator import Outcome, Simulator
from stormray.simulate.workloads import Workload


class Answer(Struct, kw_only=True):
    """About one StormService or RoleSet."""

    kind: str
    namespace: str
    name: str
    fits: bool
    notes: list[str]
    groups: list[Outcome]


def forecast(cluster: ClusterSnapshot, workloads: Sequence[Workload], config: Config) -> list[Answer]:
    changes = [change_of(workload, cluster.pods, config) for workload in workloads]
    leaving = {(pod.namespace, pod.name) for change in changes for pod in change.leaving}
    remaining = [pod for pod in cluster.pods if (pod.namespace, pod.name) not in leaving]
    rehearsal = Simulator(
        dataclasses.replace(cluster, pods=remaining), [each for change in changes for each in change.requests]
    )
    return [
        _answer(workload, change, rehearsal, is_planned(workload.blueprint, config.defaults))
        for workload, change in zip(workloads, changes, strict=True)
    ]


def _answer(workload: Workload, change: WorkloadChange, rehearsal: Simulator, planned: bool) -> Answer:
    groups = []
    # New groups that lack the same thing have the same explanation, and there may be thousands.
    explained: dict[str, Outcome] = {}
    for request in change.requests:
        outcome = rehearsal.outcome(request, planned)
        if not outcome.fits and outcome.seats:
            outcome = rehearsal.explained(request, outcome)
        elif not outcome.fits:
            if outcome.message not in explained:
                explained[outcome.message] = rehearsal.explained(request, outcome)
            outcome = replace(explained[outcome.message], name=outcome.name)
        groups.append(outcome)
    return Answer(
        kind=workload.kind,
        namespace=workload.document.namespace,
        name=workload.document.name,
        fits=all(group.fits for group in groups),
        notes=_notes(workload, change, groups),
        groups=groups,
    )


def _notes(workload: Workload, change: WorkloadChange, groups: Sequence[Outcome]) -> list[str]:
    notes = []
    if change.staying:
        notes.append(f"keeps {plural(len(change.staying), 'running pod')} in place")
    if freed := sum(bool(pod.node) and not pod.finished for pod in change.leaving):
        notes.append(
            f"counts the room of {plural(freed, 'outdated or surplus pod')} as free, as at the end of the "
            "rollout; room to surge on the way is not checked"
        )
    if any(group.placed == "Unplanned" for group in groups):
        notes.append("kube-scheduler will choose the nodes; these are one way in which the pods fit")
    if warning := spec_warning(workload.blueprint.spec):
        notes.append(warning.message)
    if not any(group.pods for group in groups):
        notes.append("asks for no pods; a role's replicas is 0 unless it is set")
    return notes
