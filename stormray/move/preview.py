"""`stormray move --dry-run`: where the production engine would put each successor, one after another."""

from collections.abc import Sequence

from reconciler.api.pods.scheduling_rules import NodeTerm, Requirement
from reconciler.api.text import listed, located
from reconciler.placement.disruption.successors import land_successors
from reconciler.runtime.config import Config
from stormray.inventory.snapshot import ClusterSnapshot
from stormray.move.selection import Target
from stormray.simulate.running import RunningWorkloads
from stormray.simulate.simulator import NOW, Simulator


def preview(cluster: ClusterSnapshot, targets: Sequence[Target], config: Config) -> None:
    """Fills in the `move` of each target that is not refused."""
    running = RunningWorkloads(cluster, config)
    left = [each for each in targets if each.move.state == "Selected" and _may_begin(each, running)]
    groups = running.groups((each.move.namespace, each.move.service) for each in left)
    simulator, before = Simulator(cluster, [each.at_rest for each in groups if each.described]), -1
    # What one leaves behind on other nodes may be what another needs.
    while len(left) != before:
        before = len(left)
        left = [each for each in left if not _move(each, running, simulator)]


def _may_begin(target: Target, running: RunningWorkloads) -> bool:
    move = target.move
    service = running.service((move.namespace, move.service), as_movable=True)
    group = running.group((move.namespace, move.name))
    if service and service.moving and service.moving.order.roleset == move.name:
        move.state, move.successor = "Moving", service.moving.successor
        move.message = f"it goes once {move.successor} is Ready"
    elif service and service.halted:
        move.state, move.message = "WouldWait", service.halted
    elif group is None or (service and move.name in service.unready):
        move.state, move.message = "WouldWait", "it is not Ready"
    elif not group.described:
        move.state, move.message = "WouldWait", "its spec is not valid"
    return move.state == "Selected"


def _move(target: Target, running: RunningWorkloads, simulator: Simulator) -> bool:
    move, state = target.move, simulator.engine.state
    group = running.group(key := (move.namespace, move.name))
    assert group is not None
    pinned = group.planned and group.whole.pin != "None"
    own = NodeTerm(match_fields=(Requirement("metadata.name", "In", tuple(move.nodes)),))
    # Only cordons, which the engine sees for itself, keep the successor of an unpinned group off a node.
    avoids = (target.avoids or own) if pinned else None
    if isinstance(why := land_successors(state, [state.groups[key]], NOW, avoids, explain=True), str):
        move.state, move.message = "WouldWait", f"a successor {why}"
        return False
    result = simulator.move(group.at_rest, avoids=avoids)
    move.state, move.domains = "WouldMove", result.domains
    move.targets = result.nodes
    where = f" in {located(move.domains)}" if move.domains else ""
    move.message = f"from {listed(move.nodes)} to {listed(move.targets)}{where}"
    move.message += "" if pinned else ", or wherever kube-scheduler chooses"
    return True
