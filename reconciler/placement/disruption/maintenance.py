"""Finding the group of each service that must leave its nodes: they are being drained, or a user asked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from reconciler.api import keys
from reconciler.api.disruption import MoveOrder, ServiceRequest
from reconciler.api.pods.scheduling_rules import NodeTerm, Requirement
from reconciler.api.text import listed
from reconciler.placement.cluster.allocations import BOUND
from reconciler.placement.disruption.successors import keep_landings, land_successors
from reconciler.placement.groups.group import Key
from reconciler.placement.groups.state import State

# A service's groups whose successors are simulated in one look, before it says that it waits.
_TRIED = 4


def wanted_moves(state: State, asking: Mapping[Key, ServiceRequest]) -> dict[Key, list[MoveOrder]]:
    """By service, the moves that maintenance calls for. `asking` has the services with users' requests."""
    wanted: dict[Key, dict[str, MoveOrder]] = defaultdict(dict)
    for service, request in asking.items():
        for name, nodes in request.requested:
            avoids = nodes or _named(_nodes_of(state, (service[0], name)))
            wanted[service][name] = MoveOrder(name, "Requested", avoids=avoids)
    for node in sorted(state.cache.draining):
        for allocation in state.cache.allocations(node):
            service = allocation.namespace, allocation.labels.get(keys.SERVICE_NAME, "")
            name, known = allocation.labels.get(keys.ROLESET_NAME, ""), state.service_requests.get(service)
            if (
                name
                and known
                and known.movable
                and allocation.status is BOUND
                and name not in wanted[service]
            ):
                wanted[service][name] = MoveOrder(
                    name, "Drain", listed(draining_under(state, (service[0], name)))
                )
    return {service: list(orders.values()) for service, orders in wanted.items() if orders}


def draining_under(state: State, group: Key) -> list[str]:
    """The nodes with pods of the RoleSet that are being drained."""
    return [node for node in _nodes_of(state, group) if node in state.cache.draining]


def first_that_fits(state: State, service: Key, orders: list[MoveOrder], now: float) -> MoveOrder | str:
    """The first move whose successor fits, for which capacity is then kept. Otherwise why none can begin."""
    request, obstacles = state.service_requests[service], []
    for order in _ready_first(request, orders):
        group = state.groups.get(key := (service[0], order.roleset))
        if order.roleset in request.unready:
            obstacle = "it is not Ready"
        elif group is None and request.planned:
            obstacle = "placement has yet to hear from it"
        elif (group is None or group.request.pin == "None") and not draining_under(state, key):
            # kube-scheduler places its successor, and keeps that off the nodes only if they are cordoned.
            obstacle = "its successor is not pinned, and could land on the same nodes; cordon them"
        elif group is None:
            return order
        elif isinstance(found := land_successors(state, [group], now, order.avoids, explain=True), str):
            obstacle = f"a successor {found}"
        else:
            keep_landings(state, found, now)
            return order
        obstacles.append(waiting_text(order, obstacle))
    return obstacles[0]


def waiting_text(order: MoveOrder, obstacle: str) -> str:
    return f"{order.roleset} is to move {order.why}, but {obstacle}"


def _ready_first(request: ServiceRequest, orders: list[MoveOrder]) -> Iterator[MoveOrder]:
    yield from sorted(orders, key=lambda each: (each.roleset in request.unready, each.roleset))[:_TRIED]


def _nodes_of(state: State, group: Key) -> list[str]:
    pods = state.members.get(group, {}).values()
    return sorted({each.pod.node for each in pods if each.active and each.pod.node})


def _named(nodes: list[str]) -> NodeTerm | None:
    return NodeTerm(match_fields=(Requirement("metadata.name", "In", tuple(nodes)),)) if nodes else None
