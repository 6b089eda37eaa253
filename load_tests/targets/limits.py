"""Flags that raise Kubernetes' own rate limits, so that its controllers are measured at their best."""

from typing import Final

from reconciler.kube.client import Client
from reconciler.kube.resources import PODS

_RATE: Final = {"kube-api-qps": "5000", "kube-api-burst": "10000"}

RAISED: Final = {
    "kube-apiserver": {"max-requests-inflight": "4000", "max-mutating-requests-inflight": "2000"},
    "kube-scheduler": _RATE,
    "kube-controller-manager": {
        **_RATE,
        "concurrent-deployment-syncs": "50",
        "concurrent-replicaset-syncs": "50",
        "concurrent-gc-syncs": "50",
    },
}


async def limits_of(client: Client) -> dict[str, dict[str, str]]:
    """What the same flags are in a cluster whose control plane runs in pods, as kubeadm's and kind's do."""
    found: dict[str, dict[str, str]] = {}
    for pod in await client.list(PODS, "kube-system", "tier=control-plane"):
        if (program := pod["metadata"]["labels"].get("component")) in RAISED:
            container = pod["spec"]["containers"][0]
            words = [*container.get("command", ()), *container.get("args", ())]
            given = dict(word.removeprefix("--").partition("=")[::2] for word in words)
            found[program] = {flag: given.get(flag, "default") for flag in RAISED[program]}
    return found
