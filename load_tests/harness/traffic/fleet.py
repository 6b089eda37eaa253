"""The services that take requests, and how to tell that a change of theirs is over."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from load_tests.harness.traffic.pods import ServingPod
from load_tests.harness.workload import LoadService, Manifests
from load_tests.mixed_fleet import GroupShape, RoleShape
from reconciler.api.jsontypes import Json

DECODE_PODS = 2
SHAPE: GroupShape = (RoleShape("prefill", 2, 1), RoleShape("decode", 2, 1, DECODE_PODS))
# The service's updateStrategy and its roles': it replaces RoleSets, replaces replicas, or restarts pods.
_STRATEGIES: tuple[tuple[Json, str], ...] = (
    ({"type": "RollingUpdate", "maxSurge": 1, "maxUnavailable": 0}, "Recreate"),
    ({"type": "InPlaceUpdate"}, "Recreate"),
    ({"type": "InPlaceUpdate"}, "InPlaceIfPossible"),
)


@dataclass(frozen=True)
class ServedModel:
    """One service as it should be. Its number chooses how it rolls out."""

    number: int
    groups: int
    # Of each role, in each group.
    replicas: int = 2
    image: str = "engine:1"

    @property
    def name(self) -> str:
        return f"load-{self.number}"

    def manifest(self, manifests: Manifests, drain: int) -> Json:
        """A `drain` of 0 leaves the field out."""
        body = manifests.storm_service(LoadService(self.name, self.groups, SHAPE))
        body["spec"]["updateStrategy"], of_roles = _STRATEGIES[self.number % len(_STRATEGIES)]
        group = body["spec"]["template"]["spec"]
        for role in group["roles"]:
            role["template"]["spec"]["containers"][0]["image"] = self.image
            role["updateStrategy"] = {"type": of_roles, "maxSurge": 0, "maxUnavailable": 1}
            role |= {"drain": {"timeoutSeconds": drain}} if drain else {}
            group.setdefault("roleOptions", {}).setdefault(role["name"], {})["scaler"] = True
        return body

    def is_met_by(self, pods: Sequence[ServingPod]) -> bool:
        """They are exactly the wanted pods, and all serve."""
        counts = Counter((pod.roleset, pod.role) for pod in pods)
        sizes = {role.name: self.replicas * role.group_size for role in SHAPE}
        return (
            len(counts) == self.groups * len(sizes)
            and all(count == sizes[role] for (_, role), count in counts.items())
            and all(pod.ready and not (pod.draining or pod.terminating) for pod in pods)
            and all(pod.image == pod.running == self.image for pod in pods)
        )
