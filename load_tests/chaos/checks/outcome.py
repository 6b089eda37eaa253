"""What must hold once the faults are over. Each function yields what does not hold yet."""

from collections.abc import Container, Iterator, Mapping

from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject, is_scaled, revision_of
from load_tests.chaos.checks.demands import demand, replica_index
from load_tests.chaos.checks.drains import left_draining
from load_tests.chaos.checks.observer import Violation
from load_tests.chaos.checks.operations import skew
from load_tests.chaos.checks.scaling import miscounted, mislabelled
from load_tests.chaos.workload import ChaosService
from reconciler.api.jsontypes import Json
from stormray.simulate.virtual.api_server import ApiServer
from stormray.simulate.virtual.groups import History
from stormray.simulate.virtual.promise import Promise


def unconverged(cluster: ObservedCluster, wanted: Mapping[str, ChaosService]) -> Iterator[Violation]:
    services = {each.name: each for each in cluster.all("StormService") if not each.terminating}
    for name, asked in wanted.items():
        if asked.crowded and name in services:
            # `unkept` says which of its groups should be whole. A move adds one.
            if not 0 <= len(_live(cluster, services[name])) - asked.replicas <= 1:
                yield Violation("convergence", f"{services[name]} does not have {asked.replicas} RoleSets")
            continue
        for problem in (
            _service_problems(cluster, services[name], asked) if name in services else [f"{name} is missing"]
        ):
            yield Violation("convergence", problem)


def unkept(cluster: ObservedCluster) -> Iterator[Violation]:
    """The promise that every group is whole or waits for a true reason, by the simulator's own search."""
    history = History(ApiServer([item.body for item in cluster.by_key.values()]))
    for group in (each for each in cluster.all("RoleSet") if each.ready_at):
        history.when_ready[group.name] = {role["name"]: role["replicas"] for role in group.spec["roles"]}
    for group in cluster.all("RoleSet"):
        if all(group.most_ready[role["name"]] for role in group.spec["roles"]):
            history.served.add(group.name)
    return (Violation("promise", problem) for problem in Promise(history).broken())


def untidy(cluster: ObservedCluster, wanted: Mapping[str, ChaosService]) -> Iterator[Violation]:
    """What would mislead a gateway or an autoscaler."""
    yield from (Violation("draining", each) for each in left_draining(cluster))
    yield from (Violation("scale-label", each) for each in mislabelled(cluster))
    yield from (Violation("scaler", each) for asked in wanted.values() for each in miscounted(cluster, asked))


def stuck(cluster: ObservedCluster) -> Iterator[Violation]:
    for item in cluster.by_key.values():
        if item.terminating:
            holders = ", ".join(item.body["metadata"].get("finalizers", ())) or "its node"
            yield Violation("finalizer", f"{item} is still terminating, held by {holders}")


def orphans(cluster: ObservedCluster, services: Container[str]) -> Iterator[Violation]:
    for item in cluster.by_key.values():
        root = list(cluster.owner_chain(item))[-1]
        native = root.kind in ("Node", "PriorityClass") or (root.kind, root.name) == ("Service", "kubernetes")
        if not native and not (root.kind == "StormService" and root.name in services):
            yield Violation("orphan", f"{item} belongs to no service")


def leaks(metrics: str) -> Iterator[Violation]:
    name = "stormray_placement_reservations"
    counts = [float(line.split()[-1]) for line in metrics.splitlines() if line.split(" ")[0] == name]
    if counts != [0]:
        yield Violation("reservation", f"{name} is {counts[0]:g}" if counts else f"{name} is not reported")


def _service_problems(
    cluster: ObservedCluster, service: ObservedObject, asked: ChaosService
) -> Iterator[str]:
    groups, spec = _live(cluster, service), asked.spec()
    if len(groups) != spec["replicas"]:
        yield f"{service} has {len(groups)} RoleSets and wants {spec['replicas']}"
    kept = min(asked.partition, asked.replicas)
    held = [each for each in groups if kept and revision_of(each.spec) != revision_of(spec)]
    if len(held) > kept or (len(held) < kept and not asked.late_partition):
        yield f"{service} has {len(held)} RoleSets on an earlier revision, and its partition is {kept}"
    yield from skew(cluster, service, groups)
    for group in groups:
        replicas, roles = (
            _live(cluster, group),
            (group.spec if group in held else spec["template"]["spec"])["roles"],
        )
        if strays := {each.role for each in replicas} - {role["name"] for role in roles}:
            yield f"{group} has replicas of the unknown role {min(strays)}"
        # `untidy` compares these with the RoleScaler's.
        shares = {role["name"]: role["replicas"] for role in group.spec["roles"]}
        for role in roles:
            share = {"replicas": shares[role["name"]]} if is_scaled(group.spec, role["name"]) else {}
            yield from _role_problems(
                cluster, group, role | share, [each for each in replicas if each.role == role["name"]]
            )
    current = service.status.get("observedGeneration") == service.body["metadata"]["generation"]
    stored = service.spec["updateStrategy"].get("partition", 0), revision_of(service.spec)
    if not (current and service.holds("Ready") and stored == (asked.partition, revision_of(spec))):
        yield f"{service} does not report that it is ready: {service.status.get('conditions')}"


def _role_problems(
    cluster: ObservedCluster, group: ObservedObject, role: Json, replicas: list[ObservedObject]
) -> Iterator[str]:
    wanted = demand("RoleSet", 0, {"roles": [role]}, role["name"])
    size = role.get("podGroupSize", 1)
    indexes = [str(index) if role.get("stateful") or size > 1 else "" for index in range(wanted.count)]
    if sorted(replica_index(group, each) for each in replicas) != sorted(indexes):
        names = sorted(each.name for each in replicas)
        yield f"{group} wants {wanted.count} of role {role['name']} and has {names}"
    for replica in replicas:
        pods = cluster.pods(replica)
        if not replica.ready or len(pods) != size:
            yield f"{replica} is not ready"
        if not all(map(wanted.is_met_by, pods)):
            yield f"{replica} is outdated"


def _live(cluster: ObservedCluster, owner: ObservedObject) -> list[ObservedObject]:
    return [each for each in cluster.children(owner) if not each.terminating]
