"""`stormray explain`: why the groups of a running service are where they are, or what they lack."""

from msgspec.structs import replace

from reconciler.api.errors import InvalidSpec, StormrayError
from reconciler.api.models.parse import roleset_status
from reconciler.api.placement import GroupRequest
from reconciler.api.views import Document
from reconciler.plan.roleset.placement_request import first_request, is_planned
from reconciler.plan.roleset.snapshot import Snapshot
from reconciler.render.specs import read_roleset
from reconciler.runtime.config import Config
from stormray.common.connection import ScopedClient, name_of, namespace_of
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.rollout.status import rollout_status
from stormray.simulate.plan import WorkloadResult
from stormray.simulate.room import add_remedies
from stormray.simulate.running import RunningWorkloads
from stormray.simulate.simulator import GroupResult, Simulator
from stormray.status.disruptions import moves_among, nomination_of, why_move_waits
from stormray.status.workloads import LiveWorkloads, by_index, read_workloads


async def read_explainable(scope: ScopedClient, name: str) -> LiveWorkloads:
    live = await read_workloads(scope, name)
    if not (live.services or live.rolesets):
        owner = live.podsets[0].owner_name
        hint = f"ask about its RoleSet, {owner}" if owner else "only StormServices and RoleSets are planned"
        raise StormrayError(f"{name} is a PodSet; {hint}")
    return live


def rolesets_in(live: LiveWorkloads) -> list[Document]:
    owned = (each for service in live.services for each in live.documents.get(service["metadata"]["uid"], ()))
    return [*live.rolesets, *owned]


def explain_workloads(cluster: ClusterSnapshot, live: LiveWorkloads, config: Config) -> list[WorkloadResult]:
    subjects = [
        ("StormService", namespace_of(each), name_of(each), live.documents.get(each["metadata"]["uid"], ()))
        for each in live.services
    ] + [("RoleSet", each.namespace, each.name, [each]) for each in live.rolesets]
    rollouts = {(namespace_of(each), name_of(each)): rollout_status(each) for each in live.services}
    asked = {
        each.uid: request_of(cluster, live, each, config) for *_, rolesets in subjects for each in rolesets
    }
    simulator = Simulator(cluster, [each for each in asked.values() if isinstance(each, GroupRequest)])
    waits = {(namespace_of(each), name_of(each)): why_move_waits(each) for each in live.services}
    results, waiting = [], []
    for kind, namespace, name, rolesets in subjects:
        groups = []
        moves = moves_among(
            live.documents.get(rolesets[0].owner_uid, ()) if rolesets and rolesets[0].owner_uid else ()
        )
        for each in by_index(rolesets):
            groups.append(group := _group_result(each, request := asked[each.uid], simulator, config))
            group.nomination, group.move = nomination_of(each), moves.get(each.name)
            if isinstance(request, GroupRequest) and not group.fits and _is_planned(each, config):
                waiting.append((request, group))
        progress = rollouts.get((namespace, name))
        failing = progress is not None and progress.state in ("Failing", "DeadlineExceeded", "Unobserved")
        results.append(
            WorkloadResult(
                kind=kind,
                namespace=namespace,
                name=name,
                fits=all(group.fits for group in groups),
                notes=[f"{progress.state}: {progress.message}"] if progress and failing else [],
                groups=groups,
            )
        )
        results[-1].notes += filter(None, [waits.get((namespace, name))])
    recorded = [group.placed for _, group in waiting]
    add_remedies(simulator, cluster, RunningWorkloads(cluster, config), waiting)
    for (_, group), placed in zip(waiting, recorded, strict=True):
        group.placed = placed
    return results


def _is_planned(roleset: Document, config: Config) -> bool:
    """The controller's own flags may differ from ours, and only a planned group has a Placed condition."""
    recorded = roleset_status(roleset.status).condition("Placed")
    return recorded is not None or is_planned(read_roleset(roleset.spec), config.defaults)


def request_of(
    cluster: ClusterSnapshot, live: LiveWorkloads, roleset: Document, config: Config
) -> GroupRequest | tuple[str, str]:
    """What its shard would ask, or else its state and why it asks nothing."""
    if roleset.terminating:
        return "Terminating", "it has been deleted"
    podsets = live.documents.get(roleset.uid, ())
    members = {each.uid: list(live.pods.get(each.uid, ())) for each in podsets}
    seen = Snapshot(live.pods.get(roleset.uid, ()), podsets, members)
    try:
        admissions = cluster.admissions.get(roleset.namespace, {})
        return first_request(roleset, read_roleset(roleset.spec), config.defaults, seen, admissions)
    except InvalidSpec as invalid:
        return "Invalid", str(invalid)


def _group_result(
    roleset: Document, request: GroupRequest | tuple[str, str], simulator: Simulator, config: Config
) -> GroupResult:
    if not isinstance(request, GroupRequest):
        state, why = request
        return GroupResult(
            name=roleset.name,
            fits=roleset.terminating,
            placed=state,
            message=why,
            pods=0,
            gpus=0,
            domains={},
            assignments=[],
        )
    status = roleset_status(roleset.status)
    recorded, planned = status.condition("Placed"), _is_planned(roleset, config)
    result = simulator.explained(request, simulator.result_of(request, planned))
    if result.placed == "Unplanned" and planned and request.pin != "None":
        result = replace(result, reasons=[result.message], nearest=[])
    elif result.placed == "Unplanned":
        why = "its pin is None" if planned else "it has no placement policy"
        result = replace(result, reasons=[f"{why}, so kube-scheduler chooses its nodes"], nearest=[])
    if result.fits and (missing := sum(each.pods for each in result.assignments if each.new)):
        result.reasons.append(f"there is room for the {missing} of its pods that are not created yet")
    if stranded := status.condition("Stranded"):
        result.reasons.append(f"the controller reports {stranded.reason}: {stranded.message}")
    if (failure := status.condition("ReplicaFailure")) and failure.status == "True":
        result.reasons.append(f"the controller reports: {failure.message}")
    if recorded and result.placed != "Unplanned" and (recorded.status == "True") != result.fits:
        result.reasons.append(f"the controller last reported {recorded.reason}: {recorded.message}")
    if recorded and recorded.status == "False" and not result.fits:
        result.placed = recorded.reason
    return result
