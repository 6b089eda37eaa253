"""The invariants of disruption budgets, start order and rebalancing."""

from collections import Counter
from collections.abc import Iterator

from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject
from load_tests.chaos.checks.demands import demands


def eviction(cluster: ObservedCluster, pod: ObservedObject) -> Iterator[str]:
    """A group that became ready in this round may not be under its budget yet, so it is not judged."""
    conditions = pod.status.get("conditions") or ()
    if not any(each.get("reason") == "EvictionByEvictionAPI" for each in conditions):
        return
    *_, group, service = [pod, *cluster.owner_chain(pod)]
    protected = group.ready and group.ready_at <= cluster.converged_at
    group.evicted = True
    if pod.ready and cluster.owner(pod) is group:
        group.evicted_ready.append((cluster.revision, pod))
    specs = [spec for _, spec in service.specs.values()]
    if not protected or service.terminating or not all("disruptionTolerance" in spec for spec in specs):
        return
    floor = min(spec["replicas"] - spec["disruptionTolerance"]["maxUnavailable"] for spec in specs)
    left = sum(
        bool(each.ready_at) and not (each.terminating or each.evicted) for each in cluster.children(service)
    )
    if left < floor:
        yield f"{pod} was evicted, which leaves {service} {left} whole groups, and the floor is {floor}"


def early_start(group: ObservedObject, replica: ObservedObject) -> Iterator[str]:
    earlier = group.spec.get("roleOptions", {}).get(replica.role, {}).get("startsAfter", ())
    for role in earlier if group.kind == "RoleSet" else ():
        if group.most_ready[role] < min(each.count for each in demands(group, role)):
            yield f"{replica} was created before role {role} was ready"


def skew(cluster: ObservedCluster, service: ObservedObject, groups: list[ObservedObject]) -> Iterator[str]:
    """A service that rebalances ends even, once every node is back and no rollout is held."""
    spec = service.spec
    if "rebalance" not in spec or spec["updateStrategy"].get("partition") or cluster.down or cluster.cordoned:
        return
    for policy in spec["template"]["spec"].get("spreadPolicy", ()):
        counts = Counter({node.label(policy["key"]): 0 for node in cluster.nodes.values()})
        for group in groups:
            counts.update(
                {cluster.nodes[pod.node].label(policy["key"]) for pod in cluster.pods(group) if pod.node}
            )
        if max(counts.values()) - min(counts.values()) > policy.get("maxSkew", 1):
            yield f"{service} is still skewed: {dict(counts)}"
