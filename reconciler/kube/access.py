"""How to reach a cluster, as plain data that can be sent to an actor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Access:
    # None means $KUBECONFIG, then the pod's service account, then ~/.kube/config.
    kubeconfig: str | None = None
    context: str | None = None
    # The client-side rate limit of each client, and so of each actor.
    qps: float = 500.0
    burst: int = 1000
