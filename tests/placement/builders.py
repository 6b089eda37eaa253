"""Nodes, pod specs and groups with valid defaults."""

from dataclasses import dataclass, field

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.pins import PinMode, Scope
from reconciler.api.placement import Colocation, Nesting, Spread, TaskScope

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


def constraint(key: str = ZONE, hard: bool = True, **fields: object) -> Json:
    """Over the pods of role `w` of the service `chat`."""
    return {
        "topologyKey": key,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        "labelSelector": {"matchLabels": {keys.SERVICE_NAME: "chat", keys.ROLE_NAME: "w"}},
        **fields,
    }


def zones(**gpus: list[int]) -> list[Json]:
    """`zones(a=[8, 8], b=[4])` is nodes a0, a1 and b0. Each node is a rack of the same name too."""
    return [
        node(f"{zone}{number}", count, f"{zone}{number}", zone)
        for zone, counts in gpus.items()
        for number, count in enumerate(counts)
    ]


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
    nesting: Nesting | None = None
    indexed: bool = False
    # The numbers of the replicas that it wants, where they are not simply the first ones.
    numbers: list[int] | None = None
    task: TaskScope | None = None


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
    spread: tuple[Spread, ...] = ()
    cohort: str = ""
    waiting: tuple[str, ...] = ()
    succeeds: str = ""
    exempt: tuple[str, ...] = ()
    standalone: bool = False


def group(name: str, replicas: int, gpus: int, **options) -> RoleSet:
    """A RoleSet with the one role `w`."""
    return RoleSet(name, {"w": role(replicas, gpus)}, **options)


def spreading(name: str, replicas: int, *constraints: Json, gpus: int = 1, **options) -> RoleSet:
    """A RoleSet whose one role has these constraints, or else a hard one over zones."""
    pods = role(replicas, gpus, topologySpreadConstraints=list(constraints or [constraint()]))
    return RoleSet(name, {"w": pods}, colocation=None, **options)


def fleet(names: str, *policies: Spread, pods: int = 1, gpus: int = 1, **options) -> list[RoleSet]:
    """One RoleSet for each letter, under these policies, or else a required one over zones."""
    options = {"colocation": None, "spread": policies or (Spread(ZONE, required=True),), **options}
    return [group(name, pods, gpus, **options) for name in names]
