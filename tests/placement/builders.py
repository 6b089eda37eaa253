"""Nodes, pod specs and groups with valid defaults."""

from dataclasses import dataclass, field

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.pins import PinMode, Scope
from reconciler.placement.messages import Colocation

GPU = "nvidia.com/gpu"
RACK = "example.com/rack"
ZONE = keys.ZONE
HOST = keys.HOSTNAME
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name: str, gpus: int = 8, rack: str = "r0", zone: str = "a", labels: Json | None = None) -> Json:
    return {
        "metadata": {"name": name, "labels": {HOST: name, RACK: rack, ZONE: zone, **(labels or {})}},
        "spec": {},
        "status": {"allocatable": {GPU: str(gpus), "cpu": "64", "memory": "512Gi", "pods": "110"}},
    }


def racks(*gpus: list[int]) -> list[Json]:
    """`racks([8, 8], [4])` is nodes r0n0, r0n1 and r1n0. Each rack is a zone of the same name too."""
    return [
        node(f"r{rack}n{number}", count, f"r{rack}", f"r{rack}")
        for rack, counts in enumerate(gpus)
        for number, count in enumerate(counts)
    ]


def spec(gpus: int = 0, **fields: object) -> Json:
    limits = {"cpu": "1"} | ({GPU: gpus} if gpus else {})
    return {"containers": [{"name": "main", "resources": {"limits": limits}}], **fields}


def apart(role: str, required: bool = False, key: str = HOST) -> Json:
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {keys.ROLE_NAME: role}}}
    terms = {REQUIRED: [term]} if required else {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}
    return {"podAntiAffinity": terms}


def within(key: str = RACK, scope: Scope = "RoleSet", required: bool = True) -> Colocation:
    return Colocation(scope, key, required)


@dataclass
class Role:
    replicas: int
    spec: Json
    size: int = 1
    surge: int = 0
    # Part of the pods' names, so changing it asks for new ones.
    revision: str = ""


def role(replicas: int, gpus: int, size: int = 1, **fields: object) -> Role:
    return Role(replicas, spec(gpus, **fields), size)


@dataclass
class RoleSet:
    name: str
    roles: dict[str, Role]
    colocation: Colocation | None = field(default_factory=within)
    hold: bool = True
    pin: PinMode = "Auto"
    service: str = "chat"
    service_replicas: int = 1
    has_been_ready: bool = False


def group(name: str, replicas: int, gpus: int, **options) -> RoleSet:
    """A RoleSet with the one role `w`."""
    return RoleSet(name, {"w": role(replicas, gpus)}, **options)
