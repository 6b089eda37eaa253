"""How large a replay is."""

from dataclasses import dataclass

from reconciler.api.errors import StormrayError
from reconciler.api.models import limits

# A router, three prefill workers and a decode worker of two pods. Larger groups have more routers.
GROUP_PODS = 6


@dataclass(frozen=True)
class ReplaySizes:
    """The size of the fleet and of each step. Sizes that cannot be replayed raise StormrayError."""

    pods: int
    nodes: int
    services: int
    roleset_pods: int = GROUP_PODS
    # Pods that turn unready and then ready again.
    flaps: int = 1000
    deletions: int = 200
    # New services of one group each.
    burst: int = 250

    def __post_init__(self) -> None:
        if not GROUP_PODS <= self.roleset_pods <= limits.PODS_IN_ROLESET:
            raise StormrayError(f"--roleset-pods must be from {GROUP_PODS} to {limits.PODS_IN_ROLESET}")
        if self.pods % self.roleset_pods or not self.rolesets:
            raise StormrayError(f"--pods {self.pods} is not a multiple of --roleset-pods {self.roleset_pods}")
        if self.services > self.rolesets:
            raise StormrayError(f"--services {self.services} is more than the {self.rolesets} RoleSets")
        largest = self.replicas(0)
        if largest > limits.ROLESETS or largest * self.roleset_pods > limits.PODS_IN_SERVICE:
            raise StormrayError(
                f"a service may have {limits.ROLESETS} RoleSets and {limits.PODS_IN_SERVICE} pods, and one"
                f" would have {largest} of {self.roleset_pods} pods; raise --services or --roleset-pods"
            )
        if max(self.flaps, self.deletions) > self.pods:
            raise StormrayError(f"--flaps and --deletions cannot be more than the {self.pods} pods")

    @property
    def rolesets(self) -> int:
        return self.pods // self.roleset_pods

    def replicas(self, service: int) -> int:
        return self.rolesets // self.services + (service < self.rolesets % self.services)
