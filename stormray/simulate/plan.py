"""`stormray plan`: where a file's groups would go if they were all applied now."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.placement import GroupRequest
from reconciler.api.text import listed, plural
from reconciler.placement.groups.device_requests import has_unmodelled_claims
from reconciler.plan.roleset.placement_request import is_planned
from reconciler.plan.roleset.spec_warnings import spec_warning
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.simulate.changes import WorkloadChange, change_of
from stormray.simulate.headroom import Headroom, headroom_of
from stormray.simulate.loss import move_stranded, request_after
from stormray.simulate.room import add_remedies
from stormray.simulate.running import RunningGroup, RunningWorkloads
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
    headroom: Headroom | None = None


def simulate_plan(
    cluster: ClusterSnapshot,
    workloads: Sequence[Workload],
    config: Config,
    lost: Collection[str] = (),
    headroom: bool = False,
) -> list[WorkloadResult]:
    """The file's workloads, and then the others that have pods on the `lost` nodes. Adds to the notes."""
    running = RunningWorkloads(cluster, config, workloads)
    cluster = dataclasses.replace(cluster, nodes=[each for each in cluster.nodes if each.name not in lost])
    changes = [change_of(workload, cluster, config) for workload in workloads]
    displaced = _displaced(cluster, running, workloads, lost)
    others = [request_after(each, lost) for each in displaced]
    unbound = [pod for each in displaced for pod in each.pods if not pod.node]
    cluster = cluster.without([*unbound, *(p for p in cluster.pods if (p.node or p.planned_node) in lost)])
    after = cluster.without([pod for change in changes for pod in change.removed])
    requests = [*(each for change in changes for each in change.requests), *others]
    # Spread counts a service's groups by what they say of themselves.
    siblings = running.groups(
        (each.namespace, each.service) for each in others if each.spreads and each.service
    )
    requests += [e.at_rest for e in siblings if e.described and not any(pod.node in lost for pod in e.pods)]
    damaged = [*(each for change in changes for each in change.damaged), *others]

    def applied() -> tuple[Simulator, dict[str, GroupResult | str]]:
        simulator = Simulator(after, requests)
        return simulator, move_stranded(simulator, damaged, running)

    def beside_the_others(change: WorkloadChange) -> Simulator:
        """Every other change has been made, and this one has not begun."""
        own = {each.uid for each in change.requests}
        before = cluster.without([pod for each in changes if each is not change for pod in each.removed])
        simulator = Simulator(before, [each for each in requests if each.uid not in own])
        move_stranded(simulator, [each for each in damaged if each.uid not in own], running)
        return simulator

    simulator, moved = applied()
    results, waiting = [], list[tuple[GroupRequest, GroupResult]]()

    def groups_of(asked: Sequence[GroupRequest], planned: bool) -> list[GroupResult]:
        groups = _group_results(asked, simulator, moved, planned)
        waiting.extend(each for each in zip(asked, groups, strict=True) if planned and not each[1].fits)
        return groups

    for workload, change in zip(workloads, changes, strict=True):
        planned, owner = is_planned(workload.roleset_spec, config.defaults), workload.document
        groups = groups_of(change.requests, planned)
        result = _result(workload.kind, owner.namespace, owner.name, _notes(workload, change, groups), groups)
        if (
            result.fits
            and change.requests
            and has_unmodelled_claims(simulator.engine.state, change.requests[0])
        ):
            result.notes.append("its claims are not modelled in full, so it may not fit although it seems to")
        if headroom and not result.fits:
            result.headroom = Headroom(0, 0, next(each.message for each in groups if not each.fits))
        elif headroom:
            result.headroom = headroom_of(workload, after, config, lambda: applied()[0])
        if result.fits and change.surge:
            _check_surge(beside_the_others(change), cluster, running, change, result, planned)
        results.append(result)
    by_owner = defaultdict(list)
    for group, request in zip(displaced, others, strict=True):
        by_owner[_owner(request)].append((request, group.planned))
    for key, owned in sorted(by_owner.items()):
        groups = groups_of([request for request, _ in owned], all(planned for _, planned in owned))
        results.append(
            _result(*key, ["only its groups that lose pods are listed"] * (key[0] != "RoleSet"), groups)
        )
    add_remedies(simulator, cluster, running, waiting)
    return results


def _result(
    kind: str, namespace: str, name: str, notes: list[str], groups: list[GroupResult]
) -> WorkloadResult:
    fits = all(group.fits for group in groups)
    return WorkloadResult(kind=kind, namespace=namespace, name=name, fits=fits, notes=notes, groups=groups)


def _owner(request: GroupRequest) -> tuple[str, str, str]:
    if request.standalone:
        return "RoleSet", request.namespace, request.name
    return "StormService", request.namespace, request.service


def _displaced(
    cluster: ClusterSnapshot, running: RunningWorkloads, workloads: Sequence[Workload], lost: Collection[str]
) -> list[RunningGroup]:
    """The groups outside the file that lose pods and can be placed again. The rest get a note."""
    gone = [pod for pod in cluster.pods if pod.node in lost and not (pod.finished or pod.terminating)]
    names = sorted({(pod.namespace, pod.labels.get(keys.ROLESET_NAME, "")) for pod in gone})
    in_file = {(each.kind, each.document.namespace, each.document.name) for each in workloads}
    groups = [
        group
        for key in names
        if (group := running.group(key)) and in_file.isdisjoint((_owner(group.whole), ("RoleSet", *key)))
    ]
    if unknown := [each for each in groups if not each.described]:
        cluster.notes.append(
            f"{running.unknown(unknown)}, so {plural(len(unknown), 'group')} with pods on the lost nodes "
            f"{'is' if len(unknown) == 1 else 'are'} not placed again"
        )
    if foreign := sum(keys.ROLESET_NAME not in pod.labels for pod in gone):
        cluster.notes.append(
            f"the lost nodes have {plural(foreign, 'pod')} of other owners, not placed again"
        )
    return [each for each in groups if each.described]


def _check_surge(
    simulator: Simulator,
    cluster: ClusterSnapshot,
    running: RunningWorkloads,
    change: WorkloadChange,
    result: WorkloadResult,
    planned: bool,
) -> None:
    """A rollout that would fit at its end never gets there if its first step does not fit."""
    simulator.decide([replace(each, hold=True) for each in change.surge])
    by_name = {group.name: group for group in result.groups}
    renamed = (group for group in result.groups if all(each.new for each in group.assignments))
    stalled = []
    for request in (each for each in change.surge if not simulator.fits(each)):
        group = by_name.get(request.name) or next(renamed, result.groups[0])
        group.fits, group.placed, group.assignments, group.domains = False, "Held", [], {}
        why = simulator.decision(request).text
        group.message = f"no room to surge beside the running pods: {why}; or set maxUnavailable to 1"
        result.fits = False
        stalled.append((request, group))
    add_remedies(simulator, cluster, running, stalled if planned else ())


def _group_results(
    requests: Sequence[GroupRequest],
    simulator: Simulator,
    moved: Mapping[str, GroupResult | str],
    planned: bool,
) -> list[GroupResult]:
    groups = []
    # New groups that lack the same thing have the same explanation, and there may be thousands.
    explained: dict[str, GroupResult] = {}
    for request in requests:
        move = moved.get(request.uid, "")
        result = move if isinstance(move, GroupResult) else simulator.result_of(request, planned)
        if not result.fits and result.assignments:
            result = simulator.explained(request, result)
            result.reasons += [move] if move and isinstance(move, str) else []
        elif not result.fits:
            if result.message not in explained:
                explained[result.message] = simulator.explained(request, result)
            result = replace(explained[result.message], name=result.name)
        groups.append(result)
    return groups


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
    if not workload.groups:
        notes.append("asks for no pods; its replicas is 0")
    elif not any(group.pods for group in groups):
        notes.append("asks for no pods; a role's replicas is 0 unless it is set")
    return notes
