"""The planner benchmark: the placement engine alone, with no Kubernetes and no Ray."""

import os
import platform
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer

from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK, Group, mixed_fleet
from reconciler.api import keys
from reconciler.api.cluster_views import Node
from reconciler.api.pod_requests import amounts
from reconciler.placement.engine import Engine
from reconciler.placement.messages import Colocation, GroupRequest, RoleDemand, Spread, Wanted
from reconciler.placement.shape import shape_of
from stormray.cli import run_app
from stormray.sandbox.topology import GPU, RACK

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


ZONES = 3
GROUPS_IN_SERVICE = 100


class Spreading(StrEnum):
    NONE = "none"
    GROUPS = "groups"
    PODS = "pods"


@dataclass(frozen=True)
class Run:
    groups: int
    pods: int
    # The CPU time of each call.
    seconds: list[float]


@app.command()
def planner(
    racks: Annotated[int, typer.Option(min=1, max=25_000, help="Racks of 4 nodes with 8 GPUs each.")] = 1250,
    batch: Annotated[int, typer.Option(min=1, help="Groups in each call of the batched run.")] = 64,
    seed: Annotated[int, typer.Option(help="Chooses the groups and their order.")] = 1,
    spread: Annotated[
        Spreading,
        typer.Option(help="Form services of 100 groups, whose groups or pods prefer to spread by zone."),
    ] = Spreading.NONE,
) -> None:
    """Fill an empty cluster with mixed groups, each wanted in one rack, and time the decisions."""
    requests = [_request(n, group, spread) for n, group in enumerate(mixed_fleet(racks, seed))]
    typer.echo(
        f"{len(requests)} groups of {sum(len(each.wanted) for each in requests)} pods "
        f"on {racks * NODES_IN_RACK} nodes (seed {seed}). Times are CPU time.\n"
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}.\n"
    )
    for size in dict.fromkeys((batch, 1)):
        run = measure(requests, racks, size)
        p99 = sorted(run.seconds)[int(0.99 * len(run.seconds))]
        typer.echo(
            f"{size} to a call: {run.groups} groups placed, {run.pods / sum(run.seconds):,.0f} pods/s, "
            f"median call {statistics.median(run.seconds) * 1000:.2f} ms, p99 {p99 * 1000:.2f} ms"
        )


def measure(requests: Sequence[GroupRequest], racks: int, batch: int) -> Run:
    engine = Engine()
    allocatable = amounts({GPU: GPUS_ON_NODE, "cpu": 128, "memory": "1Ti", "pods": 110})
    for number in range(racks * NODES_IN_RACK):
        name = f"node-{number}"
        labels = {keys.HOSTNAME: name, RACK: f"rack-{number // NODES_IN_RACK}"}
        labels[keys.ZONE] = f"zone-{number // NODES_IN_RACK % ZONES}"
        engine.observe(None, Node("", name, name, "1", labels, (), allocatable), 0)
    seconds, pins = [], list[int]()
    for start in range(0, len(requests), batch):
        began = time.process_time()
        decisions = engine.decide(requests[start : start + batch], 0)
        seconds.append(time.process_time() - began)
        pins += (len(decision.pins) for decision in decisions.values() if decision.pins)
    return Run(len(pins), sum(pins), seconds)


def _request(number: int, group: Group, spread: Spreading) -> GroupRequest:
    name = f"group-{number}"
    service = name if spread is Spreading.NONE else f"service-{number // GROUPS_IN_SERVICE}"
    roles, wanted = {}, []
    for role in group.shape:
        limits = {GPU: role.gpus, "cpu": 4 * role.gpus, "memory": f"{32 * role.gpus}Gi"}
        constraint = {
            "topologyKey": keys.ZONE,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {keys.SERVICE_NAME: service, keys.ROLE_NAME: role.name}},
        }
        constraints = [constraint] if spread is Spreading.PODS else []
        shape = shape_of(
            {"containers": [{"resources": {"limits": limits}}], "topologySpreadConstraints": constraints}
        )
        labels = {keys.SERVICE_NAME: service, keys.ROLESET_NAME: name, keys.ROLE_NAME: role.name}
        roles[role.name] = RoleDemand(role.replicas * role.group_size, shape, labels)
        for index in range(role.replicas):
            replica = f"{name}-{role.name}-{index}"
            wanted += [
                Wanted(f"{replica}-{n}", role.name, shape, labels, replica) for n in range(role.group_size)
            ]
    policy = Colocation("RoleSet", RACK, required=True)
    zones = (Spread(keys.ZONE),) if spread is Spreading.GROUPS else ()
    return GroupRequest(name, "load", name, service, policy, "Auto", True, roles, tuple(wanted), spread=zones)


if __name__ == "__main__":
    run_app(app, "planner")
