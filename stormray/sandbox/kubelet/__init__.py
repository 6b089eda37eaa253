"""The simulated kubelet.

`sync` watches bound pods, which it keeps as `bound_pod` defines, and writes their statuses. `pod_status` and
`containers` work out each next status. `controls` lets a test make pods and nodes misbehave.
"""

from stormray.sandbox.kubelet.sync import Kubelet

__all__ = ["Kubelet"]
