"""A real Kubernetes control plane on loopback, with simulated nodes. See docs/sandbox.md.

- `cluster` has `Sandbox`, which starts and stops everything.
- `control_plane` runs etcd and Kubernetes' programs, which `binaries/` finds, with the credentials of
  `identity`. `processes` and `guard` make sure that they end with their parent.
- `topology` describes nodes, `nodes` registers them, and `kubelet/` reports on their pods. `drains` cordons
  and evicts, and `dra` stands in for NVIDIA's DRA driver.
- `audit` reads the API server's audit log, and `journal` every change from etcd.
"""

from stormray.sandbox.audit import Request
from stormray.sandbox.cluster import Sandbox
from stormray.sandbox.errors import SandboxError
from stormray.sandbox.identity import ADMIN, CONTROLLER
from stormray.sandbox.journal import Change
from stormray.sandbox.kubelet.controls import Rule
from stormray.sandbox.topology import CLIQUE, GPU, RACK, SimNode, Topology

__all__ = [
    "ADMIN",
    "CLIQUE",
    "CONTROLLER",
    "GPU",
    "RACK",
    "Change",
    "Request",
    "Rule",
    "Sandbox",
    "SandboxError",
    "SimNode",
    "Topology",
]
