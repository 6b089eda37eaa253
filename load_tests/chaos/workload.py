"""The services that are changed while the faults strike."""

from dataclasses import dataclass, replace
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.keys import API_VERSION, ZONE
from stormray.sandbox import GPU, RACK, Topology

NAMESPACE = "default"
# Any one rack could hold everything, so that a group which does not start is never just short of room.
TOPOLOGY = Topology(zones=2, racks=2, nodes=2, gpus=256, resources={"pods": 500})

_RACK = {"topologyPolicy": {"scope": "RoleSet", "key": RACK, "mode": "Required"}}
# By default Kubernetes counts a zone that is down as the emptiest, and so lets no pod be replaced.
_EVEN = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
_PLACEMENTS: dict[str, Json] = {
    "plain": {},
    "rack": _RACK,
    "zones": _RACK | {"spreadPolicy": [{"key": ZONE, "mode": "Required"}]},
    "spread": {"topologySpreadConstraints": [_EVEN]},
}
_TOLERANCE = {"disruptionTolerance": {"maxUnavailable": 1}}
_OPERATIONS: dict[str, Json] = {
    "rack": _TOLERANCE,
    "zones": _TOLERANCE | {"rebalance": {"cooldownSeconds": 1}},
    # Faults exceed it, and the rollout must go on regardless.
    "spread": {"progressDeadlineSeconds": 3},
}
_FORMS: dict[str, Json] = {"router": {}, "prefill": {"stateful": True}, "decode": {"podGroupSize": 2}}
# maxSurge and maxUnavailable.
_BUDGETS = ((0, 1), (1, 0), (1, 1))


@dataclass(frozen=True)
class Service:
    name: str
    placement: str = "plain"
    strategy: str = "RollingUpdate"
    replicas: int = 2
    # The replicas of each role, in the order of their forms: stateless, stateful, grouped.
    roles: tuple[int, ...] = (2, 2, 1)
    image: int = 1
    budget: tuple[int, int] = (0, 1)
    order: str = "Parallel"
    partition: int = 0
    # With the fields for drains, deadlines, start order and rebalancing that go with its placement.
    operated: bool = False

    def spec(self) -> Json:
        budget = {"maxSurge": self.budget[0], "maxUnavailable": self.budget[1]}
        gpus = {} if self.placement == "plain" else {"resources": {"limits": {GPU: 1}}}
        template = {"spec": {"containers": [{"name": "main", "image": f"engine:{self.image}", **gpus}]}}
        roles = [
            {"name": name, "replicas": count, "updateStrategy": budget, "template": template, **form}
            for (name, form), count in zip(_FORMS.items(), self.roles, strict=False)
        ]
        strategy = {"type": self.strategy, **(budget if self.strategy == "RollingUpdate" else {})}
        group: Json = {"roles": roles, "updateStrategy": self.order, **_PLACEMENTS[self.placement]}
        if self.operated and self.placement == "rack":
            group["roleOptions"] = {"decode": {"startsAfter": ["prefill"]}}
        if self.operated and self.placement == "spread":
            group["roles"] = [role | _TOLERANCE for role in roles]
        return {
            "replicas": self.replicas,
            "updateStrategy": strategy | ({"partition": self.partition} if self.partition else {}),
            "selector": {"matchLabels": {"app": self.name}},
            "template": {"metadata": {"labels": {"app": self.name}}, "spec": group},
            **(_OPERATIONS.get(self.placement, {}) if self.operated else {}),
        }

    def manifest(self) -> Json:
        metadata = {"namespace": NAMESPACE, "name": self.name}
        return {"apiVersion": API_VERSION, "kind": "StormService", "metadata": metadata, "spec": self.spec()}


@dataclass(frozen=True)
class Edit:
    verb: str
    # As it is afterwards, or as it was if it is deleted.
    service: Service

    def __str__(self) -> str:
        return f"{self.verb} {self.service.name}"


class Workload:
    """Chooses edits. It keeps five services going, so that every placement and strategy is always there."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._born = 0
        first, second = random.sample(("RollingUpdate", "InPlaceUpdate"), 2)
        kinds = (("plain", first), ("plain", second), ("rack", first), ("zones", second), ("spread", first))
        self._services = [self._new(*kind) for kind in kinds]

    def first(self) -> list[Edit]:
        return [Edit("create", service) for service in self._services]

    def next(self, count: int, settled: bool) -> list[Edit]:
        """A canary begins only in a `settled` service, so that it is plain which revision stays."""
        return [
            edit
            for place in self._random.sample(range(len(self._services)), count)
            for edit in self._edit(place, settled)
        ]

    def _edit(self, place: int, settled: bool) -> list[Edit]:
        random, old = self._random, self._services[place]
        step = "promote" if old.partition else "canary"
        weights = (4, 2, 2, 1, 3 if settled or old.partition else 0)
        (verb,) = random.choices(("roll", "scale", "resize", "replace", step), weights)
        if verb == "replace":
            new = self._services[place] = self._new(old.placement, old.strategy)
            return [Edit("delete", old), Edit("create", new)]
        if verb == "roll":
            new = replace(old, image=old.image + 1, partition=0)
        elif verb == step:
            new = (
                replace(old, partition=0) if old.partition else replace(old, image=old.image + 1, partition=1)
            )
        elif verb == "scale":
            new = replace(old, replicas=random.choice([n for n in (1, 2, 3) if n != old.replicas]))
        else:
            role = random.randrange(len(old.roles))
            new = replace(old, roles=tuple(3 - n if at == role else n for at, n in enumerate(old.roles)))
        self._services[place] = new
        return [Edit(verb, new)]

    def _new(self, placement: str, strategy: str) -> Service:
        self._born += 1
        return Service(
            f"{placement}-{self._born}",
            placement,
            strategy,
            budget=self._random.choice(_BUDGETS),
            order=self._random.choice(("Parallel", "Sequential", "Interleave")),
            operated=True,
        )
