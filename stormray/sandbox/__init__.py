"""A real Kubernetes control plane on loopback, with simulated nodes. See docs/sandbox.md."""

from stormray.sandbox.audit import Request
from stormray.sandbox.cluster import Sandbox
from stormray.sandbox.controls import Rule
from stormray.sandbox.errors import SandboxError
from stormray.sandbox.identity import ADMIN, CONTROLLER
from stormray.sandbox.journal import Change
from stormray.sandbox.topology import GPU, RACK, SimNode, Topology

__all__ = [
    "ADMIN",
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
