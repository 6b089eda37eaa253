"""A shape completed with what the cluster adds to it: classes, bound volumes and devices."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from reconciler.api.cluster_views import Claim, ClusterView, PriorityClass, RuntimeClass, Volume
from reconciler.api.pods.requests import is_accelerator, summed
from reconciler.api.pods.scheduling_rules import NodeSelector, NodeTerm, equalities
from reconciler.api.pods.shape import Shape
from reconciler.placement.cluster.capacity import Access
from reconciler.placement.devices.catalog import Demand, DeviceCatalog
from reconciler.placement.devices.resources import Counted

_RESOLVED = 2048
_RECENT_SHAPES = 512
# No node offers this.
_NOWHERE = (("what does not exist", 1),)


class Devices(NamedTuple):
    """How many of which device one pod takes, and on which nodes."""

    resource: str
    amount: int
    access: Access


@dataclass(frozen=True, slots=True, eq=False)
class PodInfo:
    """A pod's shape as kube-scheduler will see it, with what its classes and bound volumes add."""

    shape: Shape
    priority: int
    # The accelerator that such pods are packed by. Empty if they need none.
    scarce: str
    # Devices, CPU and memory: the order in which pods and groups count as larger.
    size: tuple[int, int, int]
    # The node affinity of its bound volumes, which ends `shape.required_nodes`.
    volumes: tuple[NodeSelector, ...]
    devices: Devices
    # Whether its PriorityClass lets it preempt.
    preempts: bool = True
    # A template or a class that its claims name and that does not exist. It completes "role x ...".
    missing: str = ""
    # Whether its claims may keep it out of any domain that is chosen for it.
    unpinned: bool = False

    @property
    def selectors(self) -> tuple[NodeSelector, ...]:
        """What the pod itself requires of a node."""
        return self.shape.required_nodes[: len(self.shape.required_nodes) - len(self.volumes)]


class PodInfoResolver:
    """The cluster's claims, volumes and classes, which turn a shape into a `PodInfo`."""

    def __init__(self) -> None:
        # By kind, and then by namespace and name.
        self._views: dict[type, dict[tuple[str, str], Any]] = {
            kind: {} for kind in (Claim, Volume, PriorityClass, RuntimeClass)
        }
        self._resolved: dict[tuple[str, Shape], PodInfo] = {}
        # By id, since comparing a shape with an equal one is slow. Holding it keeps the id from being reused.
        self._recent: dict[int, tuple[Shape, PodInfo]] = {}
        self._recent_in: dict[tuple[str, int], tuple[Shape, PodInfo]] = {}
        self.devices = DeviceCatalog()

    def put(self, view: ClusterView, present: bool) -> None:
        if (views := self._views.get(type(view))) is None:
            raise TypeError(f"placement does not read a {type(view).__name__}")
        views[key := (view.namespace if isinstance(view, Claim) else "", view.name)] = view
        if not present:
            del views[key]
        self.forget()

    def forget(self) -> None:
        """Drops what it has resolved, because something that it was resolved from has changed."""
        self._resolved.clear()
        self._recent.clear()
        self._recent_in.clear()

    def forget_naming(self, templates: Container[tuple[str, str]]) -> None:
        """Drops what it has resolved from these claim templates, each a namespace and a name."""
        for key in [key for key in self._resolved if any((key[0], e) in templates for e in key[1].templates)]:
            del self._resolved[key]
        self._recent_in.clear()

    def resolve(self, namespace: str, shape: Shape) -> PodInfo:
        if known := self._recent.get(id(shape)):
            return known[1]
        namespaced = shape.claims or shape.claim_templates or shape.channel
        if namespaced and (known := self._recent_in.get((namespace, id(shape)))):
            return known[1]
        if (info := self._resolved.get(key := (namespace if namespaced else "", shape))) is None:
            if len(self._resolved) >= _RESOLVED:
                self._resolved.clear()
            info = self._resolved[key] = self._resolve(namespace, shape)
        recent: dict[Any, tuple[Shape, PodInfo]] = self._recent_in if namespaced else self._recent
        if len(recent) >= _RECENT_SHAPES:
            recent.clear()
        recent[(namespace, id(shape)) if namespaced else id(shape)] = shape, info
        return info

    def _resolve(self, namespace: str, shape: Shape) -> PodInfo:
        admitted = self._with_runtime(shape)
        mounted = self._with_volumes(namespace, admitted)
        volumes = mounted.required_nodes[len(admitted.required_nodes) :]
        full, demand = self._with_devices(namespace, mounted)
        requests = dict(full.requests)
        scarce = next(filter(is_accelerator, requests), demand.counted.scarce)
        size = (requests.get(scarce, 0), requests.get("cpu", 0), requests.get("memory", 0))
        devices = Devices(scarce, size[0], (full.required_nodes, full.tolerations, full.offered))
        found = self._priority_class(shape)
        priority, preempts = (found.value, found.preempts) if found else (0, True)
        # Where claims cannot be read, the accelerators of a device plugin still tell domains apart.
        unpinned = full.unmodelled != mounted.unmodelled and (self.devices.visible or not scarce)
        return PodInfo(full, priority, scarce, size, volumes, devices, preempts, demand.missing, unpinned)

    def _with_devices(self, namespace: str, shape: Shape) -> tuple[Shape, Demand]:
        extended = tuple([each for each in shape.requests if self.devices.serves(each[0])])
        if not (extended or shape.has_claims):
            return shape, Demand(Counted())
        demand = self.devices.demand(namespace, extended, shape.templates)
        shared = [f"a shared claim, {name}" for name in shape.shared_claims if self.devices.visible]
        completed = replace(
            shape,
            requests=summed(
                (each for each in shape.requests if each not in extended), demand.counted.requests
            ),
            offered=_NOWHERE if demand.missing else demand.counted.offered,
            unmodelled=tuple(dict.fromkeys((*shape.unmodelled, *demand.counted.unmodelled, *shared))),
            charged=summed(shape.requests, self.devices.charges(namespace, extended, shape.templates)),
        )
        return completed, demand

    def _priority_class(self, shape: Shape) -> PriorityClass | None:
        classes: dict[tuple[str, str], PriorityClass] = self._views[PriorityClass]
        if named := classes.get(("", shape.priority_class)):
            return named
        return min((each for each in classes.values() if each.default), key=lambda e: e.value, default=None)

    def _with_runtime(self, shape: Shape) -> Shape:
        if (runtime := self._views[RuntimeClass].get(("", shape.runtime_class))) is None:
            return shape
        requests = dict(shape.requests)
        for name, amount in () if shape.has_overhead else runtime.overhead:
            requests[name] = requests.get(name, 0) + amount
        selector = (NodeTerm(equalities(runtime.node_selector)),)
        return replace(
            shape,
            requests=tuple(sorted(item for item in requests.items() if item[1] > 0)),
            required_nodes=shape.required_nodes + ((selector,) if runtime.node_selector else ()),
            tolerations=shape.tolerations + runtime.tolerations,
        )

    def _with_volumes(self, namespace: str, shape: Shape) -> Shape:
        for name in shape.claims:
            claim = self._views[Claim].get((namespace, name))
            volume = self._views[Volume].get(("", claim.volume)) if claim else None
            if volume is None:
                shape = replace(shape, unmodelled=(*shape.unmodelled, f"an unbound volume claim, {name}"))
            elif volume.nodes:
                shape = replace(shape, required_nodes=(*shape.required_nodes, volume.nodes))
        return shape
