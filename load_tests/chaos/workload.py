"""The services that are changed while the faults strike."""

from collections import defaultdict
from dataclasses import dataclass, replace
from random import Random

from load_tests.chaos.webhook import MIRRORED
from reconciler.api.jsontypes import Json
from reconciler.api.keys import API_VERSION, ZONE
from stormray.sandbox import GPU, RACK, SimNode, Topology

NAMESPACE = "default"
# Any one rack could hold everything, so that a group which does not start is never just short of capacity.
TOPOLOGY = Topology(zones=2, racks=2, nodes=2, gpus=256, resources={"pods": 500})
# Each of those nodes has a small twin in a tainted pool, for which the `crowded` services ask too much.
SMALL = "small-"
_POOL = "example.com/pool"
NODES = TOPOLOGY.build() + [
    SimNode(
        SMALL + node.name,
        {**node.labels, RACK: SMALL + node.labels[RACK], _POOL: "small"},
        {GPU: 8},
        [{"key": _POOL, "effect": "NoSchedule"}],
    )
    for node in TOPOLOGY.build()
]
_IN_THE_POOL = {"nodeSelector": {_POOL: "small"}, "tolerations": [{"key": _POOL, "operator": "Exists"}]}
# The image whose containers never become ready.
CRASHING = "engine:crashing"

_RACK = {"topologyPolicy": {"scope": "RoleSet", "key": RACK, "mode": "Required"}}
# By default Kubernetes counts a zone that is down as the emptiest, and so lets no pod be replaced.
_EVEN = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
_PLACEMENTS: dict[str, Json] = {
    "plain": {},
    "rack": _RACK,
    "hold": _RACK | {"whenUnplaceable": "Hold"},
    "delegate": _RACK | {"whenUnplaceable": "Delegate"},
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
# Each role's drain, in seconds.
_DRAINS = ((1, 1, 1), (0, 1, 1), (0, 0, 2), ())
# maxSurge and maxUnavailable.
BUDGETS = ((0, 1), (1, 0), (1, 1))
# How often each edit is chosen: for a service that has converged, and for one that may be busy.
_SETTLED = {"roll": 4, "break": 3, "scale": 2, "resize": 2, "replace": 1, "canary": 3}
_BUSY = {"roll": 3, "break": 1, "scale": 2, "resize": 2, "replace": 1, "canary": 3, "partition": 3}


@dataclass(frozen=True)
class ChaosService:
    """The settings from which one StormService's manifest is made."""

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
    # The partition was set in the middle of a rollout, so fewer RoleSets may have been left for it to hold.
    late_partition: bool = False
    # It has the crashing image in place of `image`.
    broken: bool = False
    # Its roles patch their pods' images where they can.
    in_place: bool = False
    # The webhook rewrites its pods.
    mirrored: bool = False
    # With the fields for drains, deadlines, start order and rebalancing that go with its placement.
    operated: bool = False
    # The seconds of each role's drain, in the order of `roles`.
    drains: tuple[int, ...] = ()
    # Each is a role and its onContainerRestart.
    on_restart: tuple[tuple[str, str], ...] = ()
    # Its routers and its RoleSets are replaced while they terminate.
    replaced_early: bool = False
    # Replacements prefer the nodes that their role has run on.
    historical: bool = False
    mode: str = ""
    scale_target: str = ""
    # The role that has a RoleScaler, and the count that this must end with, if the edits tell.
    scaler: str = ""
    scaled_to: int | None = None

    @property
    def scaler_name(self) -> str:
        return f"{self.name}-{self.scaler}"

    @property
    def crowded(self) -> bool:
        """Whether it runs in the small pool, and so may rightly stay short."""
        return self.placement in ("hold", "delegate")

    def spec(self) -> Json:
        budget = {"maxSurge": self.budget[0], "maxUnavailable": self.budget[1]}
        updates: Json = budget | ({"type": "InPlaceIfPossible"} if self.in_place else {})
        if self.historical:
            updates |= {"replacementScheduling": {"historicalNode": {"mode": "Preferred"}}}
        drains = {
            name: {"drain": {"timeoutSeconds": n}} for name, n in zip(_FORMS, self.drains, strict=False) if n
        }
        roles = [
            {
                "name": name,
                "replicas": count,
                "updateStrategy": updates,
                "template": self._template(name),
                **form,
                **drains.get(name, {}),
            }
            for (name, form), count in zip(_FORMS.items(), self.roles, strict=False)
        ]
        strategy = {"type": self.strategy, **(budget if self.strategy == "RollingUpdate" else {})}
        group: Json = {"roles": roles, "updateStrategy": self.order, **_PLACEMENTS[self.placement]}
        if options := self._role_options():
            group["roleOptions"] = options
        if self.operated and self.placement == "spread":
            group["roles"] = [role | _TOLERANCE for role in roles]
        optional = {
            "mode": self.mode,
            "scaleTargetRole": self.scale_target,
            "podReplacementPolicy": "TerminationStarted" * self.replaced_early,
        }
        return {
            "replicas": self.replicas,
            "updateStrategy": strategy | ({"partition": self.partition} if self.partition else {}),
            "selector": {"matchLabels": {"app": self.name}},
            "template": {"metadata": {"labels": {"app": self.name}}, "spec": group},
            **(_OPERATIONS.get(self.placement, {}) if self.operated else {}),
            **{name: value for name, value in optional.items() if value},
        }

    def _role_options(self) -> Json:
        options: dict[str, Json] = defaultdict(dict)
        if self.operated and self.placement == "rack":
            options["decode"]["startsAfter"] = ["prefill"]
        if self.replaced_early:
            options["router"]["podReplacementPolicy"] = "TerminationStarted"
        if self.scaler:
            options[self.scaler]["scaler"] = True
        for role, policy in self.on_restart:
            options[role]["onContainerRestart"] = policy
        return dict(options)

    def _template(self, role: str) -> Json:
        # A router needs no GPU there, so it can start where its engines cannot follow.
        count = 4 * (role != "router") if self.crowded else int(self.placement != "plain")
        gpus = {"resources": {"limits": {GPU: count}}} if count else {}
        main = {"name": "main", "image": CRASHING if self.broken else f"engine:{self.image}", **gpus}
        metadata = {"metadata": {"labels": MIRRORED}} if self.mirrored else {}
        containers = [main, {"name": "sidecar", "image": "sidecar:1"}]
        return {"spec": {"containers": containers, **(_IN_THE_POOL if self.crowded else {})}, **metadata}

    def manifest(self) -> Json:
        metadata = {"namespace": NAMESPACE, "name": self.name}
        return {"apiVersion": API_VERSION, "kind": "StormService", "metadata": metadata, "spec": self.spec()}


@dataclass(frozen=True)
class Edit:
    """One creation, change or deletion of a service."""

    verb: str
    # As it is afterwards, or as it was if it is deleted.
    service: ChaosService
    # If set, this is written to the service's RoleScaler, and nothing to the service.
    count: int | None = None

    def __str__(self) -> str:
        return f"{self.verb} {self.service.name}"


class EditGenerator:
    """Chooses edits. It keeps five services going, so that every placement and strategy is always there."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._created = 0
        # Services that have had the crashing image in this round.
        self._stalled: set[str] = set()
        # Those that have been scaled in this round, which changes their RoleScalers' counts too.
        self._scaled: set[str] = set()
        first, second = random.sample(("RollingUpdate", "InPlaceUpdate"), 2)
        kinds = (("plain", first), ("plain", second), ("rack", first), ("zones", second), ("spread", first))
        self._services = [self._new(*kind) for kind in kinds]

    def first(self) -> list[Edit]:
        return [Edit("create", service) for service in self._services]

    def next(self) -> tuple[list[Edit], list[Edit], list[Edit]]:
        """A round's edits: its first, those in the middle of their rollouts, and those that end stalls."""
        places = range(len(self._services))
        self._scaled.clear()
        busy, other = self._random.sample(places, 2)
        first = [*self._edit(busy, settled=True), *self._edit(other, settled=True)]
        anywhere = self._random.choice([place for place in places if place != busy])
        late = [*self._edit(busy, settled=False), *self._edit(anywhere, settled=False)]
        late += self._autoscale(self._random.choice([at for at in places if self._services[at].scaler]))
        return first, late, [self._fix(at) for at in places if self._services[at].name in self._stalled]

    def _edit(self, place: int, settled: bool) -> list[Edit]:
        old, weights = self._services[place], _SETTLED if settled else _BUSY
        (verb,) = self._random.choices(list(weights), list(weights.values()))
        if verb == "replace":
            new = self._services[place] = self._new(old.placement, old.strategy)
            return [Edit("delete", old), Edit("create", new)]
        if verb == "canary" and old.partition and self._random.random() < 0.7:
            verb = "promote"
        if verb == "scale":
            self._scaled.add(old.name)
        if verb == "break":
            self._stalled.add(old.name)
        new = self._services[place] = self._changed(old, verb, settled)
        return [Edit(verb, new)]

    def _autoscale(self, place: int) -> list[Edit]:
        """To between one and three replicas in each RoleSet, which need not all get the same."""
        old = self._services[place]
        count = self._random.choice(
            [n for n in range(old.replicas, 3 * old.replicas + 1) if n != old.scaled_to]
        )
        new = self._services[place] = replace(old, scaled_to=None if old.name in self._scaled else count)
        return [Edit("autoscale", new, count)]

    def _changed(self, old: ChaosService, verb: str, settled: bool) -> ChaosService:
        random, rolled = self._random, replace(old, image=old.image + 1, broken=False, partition=0)
        match verb:
            case "roll":
                return rolled
            case "break":
                return replace(old, broken=True, late_partition=True)
            case "canary" if settled:
                return replace(rolled, partition=1, late_partition=False)
            case "canary":
                return replace(rolled, partition=random.choice((1, 2)), late_partition=True)
            case "partition":
                return replace(old, partition=2 if old.partition == 1 else 1, late_partition=True)
            case "promote":
                return replace(old, partition=0)
            case "scale":
                replicas = random.choice([n for n in (1, 2, 3) if n != old.replicas])
                return replace(old, replicas=replicas, scaled_to=None)
        role = random.choice([at for at, name in enumerate(_FORMS) if name != old.scaler])
        return replace(old, roles=tuple(3 - n if at == role else n for at, n in enumerate(old.roles)))

    def _fix(self, place: int) -> Edit:
        """Back to the last good image, or on to a new one. A partition could hold a crashing RoleSet."""
        old = self._services[place]
        self._stalled.remove(old.name)
        image = old.image + self._random.randrange(2)
        new = self._services[place] = replace(old, image=image, broken=False, partition=0)
        return Edit("mend", new)

    def _new(self, placement: str, strategy: str) -> ChaosService:
        self._created += 1
        # One service always has both, since a webhook makes updates in place harder.
        both = (placement, strategy) == ("plain", "InPlaceUpdate")
        service = ChaosService(
            f"{placement}-{self._created}",
            placement,
            strategy,
            budget=self._random.choice(BUDGETS),
            order=self._random.choice(("Parallel", "Sequential", "Interleave")),
            in_place=both or self._random.random() < 0.5,
            mirrored=both or self._random.random() < 0.5,
            operated=True,
            drains=self._random.choice(_DRAINS[:-1] if both or placement == "rack" else _DRAINS),
        )
        role, replica = self._random.choice(list(_FORMS)), (("decode", "RecreateReplica"),)
        match placement:
            case "plain" if both:
                return replace(service, on_restart=replica, scale_target="prefill", historical=True)
            case "plain":
                return replace(service, scaler=role, replaced_early=True, mode="Replica")
            case "rack":
                return replace(service, on_restart=(("prefill", "RecreateGroup"),), scale_target="decode")
            case "zones":
                return replace(service, scaler=role, historical=True)
        return replace(service, on_restart=replica, replaced_early=True, mode="Replica")


def crowd(random: Random, first: bool) -> list[Edit]:
    """A round's edits of the small pool's services. They ask for five groups or six, and it holds four."""
    drains = _DRAINS[0]
    holding = random.randint(1, 3)
    counts = {"hold": holding, "delegate": random.randint(5, 6) - holding}
    services = [
        ChaosService(f"crowded-{placement}", placement, replicas=count, roles=(1, prefills, 1), drains=drains)
        for (placement, count), prefills in zip(counts.items(), (1, 2), strict=True)
    ]
    return [Edit("create" if first else "scale", each) for each in services]
