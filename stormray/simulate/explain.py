"""`stormray explain`: why the groups of a running service are where they are, or what they lack."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec, StormrayError
from reconciler.api.models.parse import roleset_status
from reconciler.api.placement import GroupRequest
from reconciler.api.views import Document, index_in
from reconciler.plan.roleset.placement_request import first_request, is_planned
from reconciler.plan.roleset.plan import Snapshot
from reconciler.render.specs import read_roleset
from reconciler.runtime.config import Config
from stormray.common.connection import Scope, name_of, namespace_of
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.rollout.status import progress_of
from stormray.simulate.plan import Answer
from stormray.simulate.simulator import Outcome, Simulator
from stormray.status.workloads import Fleet, read_fleet


async def read_subjects(scope: Scope, name: str) -> Fleet:
    fleet = await read_fleet(scope, name)
    if not (fleet.services or fleet.rolesets):
        owner = fleet.podsets[0].owner_name
        hint = f"ask about its RoleSet, {owner}" if owner else "only StormServices and RoleSets are planned"
        raise StormrayError(f"{name} is a PodSet; {hint}")
    return fleet


def inquire(cluster: ClusterSnapshot, fleet: Fleet, config: Config) -> list[Answer]:
    subjects = [
        ("StormService", namespace_of(each), name_of(each), fleet.documents.get(each["metadata"]["uid"], ()))
        for each in fleet.services
    ] + [("RoleSet", each.namespace, each.name, [each]) for each in fleet.rolesets]
    troubles = {(namespace_of(each), name_of(each)): progress_of(each) for each in fleet.services}
    asked = {each.uid: request_of(fleet, each, config) for *_, rolesets in subjects for each in rolesets}
    rehearsal = Simulator(cluster, [each for each in asked.values() if isinstance(each, GroupRequest)])
    answers = []
    for kind, namespace, name, rolesets in subjects:
        groups = [_outcome(each, asked[each.uid], rehearsal, config) for each in _in_order(rolesets)]
        progress = troubles.get((namespace, name))
        amiss = progress is not None and progress.state in ("Failing", "DeadlineExceeded", "Unobserved")
        answers.append(
            Answer(
                kind=kind,
                namespace=namespace,
                name=name,
                fits=all(group.fits for group in groups),
                notes=[f"{progress.state}: {progress.message}"] if progress and amiss else [],
                groups=groups,
            )
        )
    return answers


def _in_order(rolesets: Sequence[Document]) -> list[Document]:
    return sorted(rolesets, key=lambda each: (index_in(each.annotations, keys.ROLESET_INDEX) or 0, each.name))


def request_of(fleet: Fleet, roleset: Document, config: Config) -> GroupRequest | tuple[str, str]:
    """What its shard would ask, or else its state and why it asks nothing."""
    if roleset.terminating:
        return "Terminating", "it has been deleted"
    podsets = fleet.documents.get(roleset.uid, ())
    members = {each.uid: list(fleet.pods.get(each.uid, ())) for each in podsets}
    seen = Snapshot(fleet.pods.get(roleset.uid, ()), podsets, members)
    try:
        return first_request(roleset, read_roleset(roleset.spec), config.defaults, seen)
    except InvalidSpec as invalid:
        return "Invalid", str(invalid)


def _outcome(
    roleset: Document, request: GroupRequest | tuple[str, str], rehearsal: Simulator, config: Config
) -> Outcome:
    if not isinstance(request, GroupRequest):
        state, why = request
        return Outcome(
            name=roleset.name,
            fits=roleset.terminating,
            placed=state,
            message=why,
            pods=0,
            gpus=0,
            domains={},
            seats=[],
        )
    status = roleset_status(roleset.status)
    # The controller's own flags may differ from ours, and only a planned group has this condition.
    recorded = status.condition("Placed")
    planned = recorded is not None or is_planned(read_roleset(roleset.spec), config.defaults)
    outcome = rehearsal.explained(request, rehearsal.outcome(request, planned))
    if outcome.placed == "Unplanned":
        why = "its pin is None" if planned else "it has no placement policy"
        outcome = replace(outcome, reasons=[f"{why}, so kube-scheduler chooses its nodes"], nearest=[])
    if outcome.fits and (missing := sum(seat.pods for seat in outcome.seats if seat.new)):
        outcome.reasons.append(f"there is room for the {missing} of its pods that are not created yet")
    if (failure := status.condition("ReplicaFailure")) and failure.status == "True":
        outcome.reasons.append(f"the controller reports: {failure.message}")
    if recorded and outcome.placed != "Unplanned" and (recorded.status == "True") != outcome.fits:
        outcome.reasons.append(f"the controller last reported {recorded.reason}: {recorded.message}")
    if recorded and recorded.status == "False" and not outcome.fits:
        outcome.placed = recorded.reason
    return outcome
