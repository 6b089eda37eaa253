"""Which pods a restart lets the controller delete, outside the budgets and without a drain."""

from load_tests.chaos.checks.cluster import ObservedCluster, ObservedObject
from reconciler.api.jsontypes import Json


def has_crashed(pod: ObservedObject, body: Json) -> bool:
    """`body` shows a restart that `pod` did not, and it is not that of an update in place."""
    before = {each["name"]: each for each in pod.status.get("containerStatuses", ())}
    return any(
        each["restartCount"] > old["restartCount"] and each["image"] == old["image"]
        for each in body.get("status", {}).get("containerStatuses", ())
        for old in [before.get(each["name"], each | {"restartCount": 0})]
    )


def is_replaced_as_unhealthy(cluster: ObservedCluster, pod: ObservedObject) -> bool:
    """A PodSet that has lost a member also replaces those that have ever restarted."""
    restarted = any(each["restartCount"] for each in pod.status.get("containerStatuses", ()))
    owner = cluster.owner(pod)
    return restarted and owner is not None and owner.incomplete


def record_doom(cluster: ObservedCluster, changed: ObservedObject) -> None:
    """Marks what goes with each crashed pod of its group. That includes pods that come before it has gone."""
    group = next((each for each in cluster.owner_chain(changed) if each.kind == "RoleSet"), None)
    if group is None:
        return
    for replica in cluster.children(group):
        if any(pod.crashed for pod in cluster.pods(replica)):
            policy = group.options(replica.role).get("onContainerRestart")
            if unit := {"RecreateReplica": replica, "RecreateGroup": group}.get(policy or ""):
                for pod in cluster.pods(unit):
                    pod.doomed = True
