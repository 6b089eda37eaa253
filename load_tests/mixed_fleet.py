"""A shuffled fleet of mixed groups that is known to fit, because it is built by filling racks."""

import random
from dataclasses import dataclass

NODES_IN_RACK = 4
GPUS_ON_NODE = 8


@dataclass(frozen=True)
class RoleShape:
    """A role's replicas, the pods in each replica, and the GPUs of each pod."""

    name: str
    replicas: int
    gpus: int
    group_size: int = 1


GroupShape = tuple[RoleShape, ...]

# From a small model with one GPU a worker to a large one whose decode worker spans two nodes.
SHAPES: tuple[GroupShape, ...] = (
    (RoleShape("prefill", 1, 1), RoleShape("decode", 1, 1)),
    (RoleShape("prefill", 2, 1), RoleShape("decode", 1, 2)),
    (RoleShape("prefill", 3, 1), RoleShape("decode", 1, 4)),
    (RoleShape("prefill", 2, 2), RoleShape("decode", 1, 4)),
    (RoleShape("prefill", 1, 4), RoleShape("decode", 1, 8)),
    (RoleShape("prefill", 3, 2), RoleShape("decode", 2, 4)),
    (RoleShape("prefill", 2, 4), RoleShape("decode", 1, 8)),
    (RoleShape("prefill", 2, 4), RoleShape("decode", 1, 8, group_size=2)),
)


@dataclass(frozen=True)
class FittedGroup:
    """A group, with a place in which it is known to fit."""

    shape: GroupShape
    # The proof that it fits, which the controller never sees: a rack, and a node there for each pod.
    rack: int
    nodes: tuple[int, ...]

    @property
    def pod_gpus(self) -> list[int]:
        return _pod_gpus(self.shape)


def mixed_fleet(racks: int, seed: int) -> list[FittedGroup]:
    """Each rack takes random shapes until none fits, which leaves at most one GPU of its 32 free."""
    chance = random.Random(seed)
    groups = []
    for rack in range(racks):
        free = [GPUS_ON_NODE] * NODES_IN_RACK
        while fitting := [(shape, nodes) for shape in SHAPES if (nodes := fit(shape, free))]:
            shape, nodes = chance.choice(fitting)
            groups.append(group := FittedGroup(shape, rack, nodes))
            for node, gpus in zip(group.nodes, group.pod_gpus, strict=True):
                free[node] -= gpus
    chance.shuffle(groups)
    return groups


def fit(shape: GroupShape, free: list[int]) -> tuple[int, ...]:
    """The tightest node for each pod, or nothing."""
    free, nodes = list(free), []
    for gpus in _pod_gpus(shape):
        fitting = [node for node, left in enumerate(free) if left >= gpus]
        if not fitting:
            return ()
        nodes.append(min(fitting, key=free.__getitem__))
        free[nodes[-1]] -= gpus
    return tuple(nodes)


def _pod_gpus(shape: GroupShape) -> list[int]:
    return sorted((role.gpus for role in shape for _ in range(role.replicas * role.group_size)), reverse=True)
