"""Flags that lift Kubernetes' own brakes, so that its controllers are measured at their best."""

from typing import Final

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
