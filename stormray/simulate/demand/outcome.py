"""What a replay found. The field names, in camel case, are the keys of its JSON."""

from msgspec import Struct


class Waits(Struct, rename="camel", kw_only=True):
    """How some groups fared."""

    # The groups that were placed, successors aside.
    starts: int = 0
    # The groups that waited for a minute or more, whether or not they were placed in the end.
    waits: int = 0
    mean_wait_seconds: float = 0.0
    longest_wait_seconds: float = 0.0
    wanted_gpu_hours: float = 0.0
    # Those that wanted groups spent without a place, and the part of them while the fleet could hold all.
    waiting_gpu_hours: float = 0.0
    avoidable_gpu_hours: float = 0.0
    # The successors that were created, and the groups that were preempted.
    moves: int = 0
    preemptions: int = 0


class ServiceWaits(Waits, kw_only=True):
    """Those of one service."""

    namespace: str
    name: str
    # Of one group.
    gpus: int


class SizeWaits(Waits, kw_only=True):
    """Those of all the services whose groups take so many GPUs."""

    gpus: int


class Interval(Struct, rename="camel"):
    """A stretch of the history, which begins at `seconds`. The GPUs are means over it."""

    seconds: float
    fleet_gpus: float = 0.0
    wanted_gpus: float = 0.0
    # Those that the services' pods hold, with successors and partial groups.
    allocated_gpus: float = 0.0
    waiting_gpus: float = 0.0
    avoidable_gpus: float = 0.0
    moves: int = 0
    preemptions: int = 0


class Outcome(Waits, kw_only=True):
    """That of the whole fleet."""

    # How long the history lasts.
    seconds: float
    # The GPUs that the services could use at the start.
    fleet_gpus: int
    abandoned_moves: int
    # Those that kube-scheduler preempted for pinned pods.
    preempted_pods: int
    sizes: list[SizeWaits]
    services: list[ServiceWaits]
    allocation: list[Interval]
    # What the replay leaves out of account.
    notes: list[str]
