"""Simulated nodes, and regular fleets of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from reconciler.api.jsontypes import Json
from reconciler.api.keys import HOSTNAME, ZONE
from stormray.sandbox.binaries import KUBERNETES_VERSION

RACK: Final = "stormray.dev/rack"
GPU: Final = "nvidia.com/gpu"
# The name of NVIDIA's DRA driver and of its class of GPUs, and its label for the nodes that share NVLink.
GPU_DRIVER: Final = "gpu.nvidia.com"
CLIQUE: Final = "nvidia.com/gpu.clique"

# Generous, so that GPUs run out first unless a test says otherwise.
DEFAULT_RESOURCES: Final = {"cpu": "192", "memory": "2Ti", "ephemeral-storage": "8Ti", "pods": "110"}
_PLATFORM: Final = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


@dataclass(frozen=True)
class SimNode:
    """A simulated node. `labels` and `resources` are laid over those that every node has."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, str | int] = field(default_factory=dict)
    taints: Sequence[Json] = ()
    unschedulable: bool = False
    # Without the labels for its system and architecture, most DaemonSets leave it alone.
    platform_labels: bool = True
    # The GPUs that it publishes in a ResourceSlice.
    dra_gpus: int = 0

    def manifest(self, now: str) -> Json:
        labels = {HOSTNAME: self.name, **(_PLATFORM if self.platform_labels else {})}
        resources = DEFAULT_RESOURCES | {name: str(amount) for name, amount in self.resources.items()}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": {**labels, **self.labels}},
            "spec": {"taints": list(self.taints), "unschedulable": self.unschedulable},
            # It has no address: kindnet adds a route through each node's, and crashes if it cannot.
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [ready_condition(True, now)],
                "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}"},
            },
        }


def ready_condition(reachable: bool, now: str) -> Json:
    status, reason = ("True", "KubeletReady") if reachable else ("Unknown", "NodeStatusUnknown")
    return {
        "type": "Ready",
        "status": status,
        "reason": reason,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }


@dataclass(frozen=True)
class Topology:
    """A regular fleet: `racks` in each zone, `nodes` in each rack and `gpus` on each node.

    Zones are named z1, z2..., racks r1, r2... across all zones, and nodes like z1-r1-n1.
    """

    zones: int = 2
    racks: int = 2
    nodes: int = 2
    gpus: int = 8
    labels: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, str | int] = field(default_factory=dict)
    # Put before every zone, rack and node name, so that two fleets can share a sandbox.
    prefix: str = ""
    # Whether the GPUs are published by DRA, and not in `allocatable`. Each rack is then a clique too.
    dra: bool = False

    def build(self) -> list[SimNode]:
        resources = {**({GPU: self.gpus} if self.gpus and not self.dra else {}), **self.resources}
        racks = (RACK, CLIQUE) if self.dra else (RACK,)
        return [
            SimNode(
                f"{self.prefix}z{zone}-r{rack}-n{node}",
                {
                    ZONE: f"{self.prefix}z{zone}",
                    **dict.fromkeys(racks, f"{self.prefix}r{rack}"),
                    **self.labels,
                },
                resources,
                dra_gpus=self.gpus * self.dra,
            )
            for zone in range(1, self.zones + 1)
            for rack in range((zone - 1) * self.racks + 1, zone * self.racks + 1)
            for node in range(1, self.nodes + 1)
        ]
