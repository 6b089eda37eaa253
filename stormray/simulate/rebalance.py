"""`stormray rebalance`: the moves that would repair a service, and asking the controller to make them."""

from dataclasses import dataclass

import msgspec

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec, StormrayError
from reconciler.api.jsontypes import Json
from reconciler.api.placement import GroupRequest, RebalanceRequest, Relocation
from reconciler.api.text import located
from reconciler.kube.client import Client
from reconciler.kube.events import timestamp
from reconciler.kube.resources import STORMSERVICES
from reconciler.plan.stormservice.rebalance import halt_reason, newest_first, not_at_rest
from reconciler.plan.stormservice.relocation import counted_rolesets
from reconciler.render.specs import read_service
from reconciler.runtime.config import Config
from stormray.common.connection import name_of, namespace_of
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.rollout.actions import is_frozen
from stormray.rollout.status import rollout_status
from stormray.simulate.explain import request_of
from stormray.simulate.simulator import Simulator
from stormray.status.workloads import LiveWorkloads


@dataclass(frozen=True)
class RebalancePreview:
    """The moves that a round would make, or why it could make none. Its fields are the keys of its JSON."""

    # Why no move could begin now. Empty if one could.
    halted: str
    moves: tuple[Relocation, ...]
    notes: list[str]

    def __str__(self) -> str:
        lines = [
            f"move {each.roleset} from {located(each.origin)} to {located(each.target)} ({each.reason})"
            for each in self.moves
        ]
        return "\n".join(lines) or (
            f"nothing would move: {self.halted}" if self.halted else "no move would be a gain"
        )


def why_halted(live: LiveWorkloads, service: Json) -> str:
    progress = rollout_status(service)
    if progress.state in ("Failing", "Unobserved", "Terminating"):
        return progress.message
    try:
        spec = read_service(msgspec.json.encode(service["spec"]))
        rolesets = counted_rolesets(live.documents.get(service["metadata"]["uid"], ()))
        return halt_reason(spec, rolesets, progress.revision, is_frozen(service)) or not_at_rest(
            spec, rolesets
        )
    except InvalidSpec as invalid:
        return str(invalid)


def preview_rebalance(cluster: ClusterSnapshot, live: LiveWorkloads, service: Json) -> RebalancePreview:
    if why := why_halted(live, service):
        return RebalancePreview(why, (), cluster.notes)
    uid = service["metadata"]["uid"]
    rolesets = counted_rolesets(live.documents.get(uid, ()))
    asked = (request_of(cluster, live, each, Config()) for each in rolesets)
    simulator = Simulator(cluster, [each for each in asked if isinstance(each, GroupRequest)])
    request = RebalanceRequest(uid, namespace_of(service), name_of(service), newest_first(rolesets))
    return RebalancePreview("", simulator.moves(request), cluster.notes)


async def ask_for_round(client: Client, live: LiveWorkloads, service: Json) -> None:
    name = name_of(service)
    if keys.REBALANCE_REQUESTED in service["metadata"].get("annotations", {}):
        return
    if why := why_halted(live, service):
        raise StormrayError(f"StormService {name} cannot be rebalanced now: {why}")
    patch = {"metadata": {"annotations": {keys.REBALANCE_REQUESTED: timestamp()}}}
    await client.patch(STORMSERVICES, namespace_of(service), name, patch)
