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
from reconciler.plan.stormservice.rebalance import halt, in_order, unrest
from reconciler.plan.stormservice.relocation import present
from reconciler.render.specs import read_service
from reconciler.runtime.config import Config
from stormray.common.connection import name_of, namespace_of
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.rollout.actions import is_frozen
from stormray.rollout.status import progress_of
from stormray.simulate.explain import request_of
from stormray.simulate.simulator import Simulator
from stormray.status.workloads import Fleet


@dataclass(frozen=True)
class Outlook:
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


def hindrance(fleet: Fleet, service: Json) -> str:
    progress = progress_of(service)
    if progress.state in ("Failing", "Unobserved", "Terminating"):
        return progress.message
    try:
        spec = read_service(msgspec.json.encode(service["spec"]))
        rolesets = present(fleet.documents.get(service["metadata"]["uid"], ()))
        return halt(spec, rolesets, progress.revision, is_frozen(service)) or unrest(spec, rolesets)
    except InvalidSpec as invalid:
        return str(invalid)


def outlook(cluster: ClusterSnapshot, fleet: Fleet, service: Json) -> Outlook:
    if why := hindrance(fleet, service):
        return Outlook(why, (), cluster.notes)
    uid = service["metadata"]["uid"]
    rolesets = present(fleet.documents.get(uid, ()))
    asked = (request_of(fleet, each, Config()) for each in rolesets)
    rehearsal = Simulator(cluster, [each for each in asked if isinstance(each, GroupRequest)])
    survey = RebalanceRequest(uid, namespace_of(service), name_of(service), in_order(rolesets))
    return Outlook("", rehearsal.moves(survey), cluster.notes)


async def ask_for_round(client: Client, fleet: Fleet, service: Json) -> None:
    name = name_of(service)
    if keys.REBALANCE_REQUESTED in service["metadata"].get("annotations", {}):
        return
    if why := hindrance(fleet, service):
        raise StormrayError(f"StormService {name} cannot be rebalanced now: {why}")
    patch = {"metadata": {"annotations": {keys.REBALANCE_REQUESTED: timestamp()}}}
    await client.patch(STORMSERVICES, namespace_of(service), name, patch)
