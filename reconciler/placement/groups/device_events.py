"""The handlers of DRA's watch events, which count devices among nodes' resources and pods' requests."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.api.cluster_views import ClusterPod, Extras, Node
from reconciler.api.device_views import ClaimTemplate, DeviceClass, ResourceClaim, ResourceSlice
from reconciler.api.encoded import interner
from reconciler.api.pods.requests import Amounts, summed
from reconciler.api.quotas import is_claim_quota
from reconciler.placement.cluster.allocations import Allocation
from reconciler.placement.devices.catalog import Changes, DeviceCatalog
from reconciler.placement.devices.inventory import Pool
from reconciler.placement.groups.events import observe_node, observe_pod
from reconciler.placement.groups.group import Key
from reconciler.placement.groups.state import State

# Nothing preempts a claim, and no quota counts it as a pod.
_STAND_IN = Extras(priority=2**31 - 1, charged=())
_MEMOIZED = 4096
_shared = interner(4096)


class _Inputs(NamedTuple):
    """All that decides how a pod is counted, beside the catalog."""

    charged: Amounts
    # Its node's own.
    allocatable: Amounts
    namespace: str
    templates: tuple[str, ...]
    # What each of its allocated claims takes.
    held: tuple[Amounts, ...]
    holds_node: bool


class DeviceEvents:
    """Passes nodes and pods on to the engine with their devices counted, and again when those change.

    A pod counts the devices of its claims once they are allocated, and until then what its templates ask
    for. A claim that is no one pod's counts as a pod of its own. Changes take effect with `flush`.
    """

    def __init__(self, state: State) -> None:
        self._state, self._catalog = state, state.cache.resolver.devices
        # As the API server has them.
        self._nodes: dict[str, Node] = {}
        # The allocated claims, and their keys by their pod and by the pools of their devices.
        self._claims: dict[Key, ResourceClaim] = {}
        self._of_pod: dict[Key, set[Key]] = {}
        self._in_pool: dict[Pool, set[Key]] = {}
        # The claims whose pod has ended, the oldest first, with until when their deallocation is expected.
        self._releasing: dict[Key, float] = {}
        # The pods that are counted by their templates, with those.
        self._unallocated: dict[Key, tuple[str, ...]] = {}
        self._located: dict[Key, tuple[str, Amounts]] = {}
        self._counts: dict[_Inputs, tuple[Amounts, Amounts | None, bool]] = {}
        self._stale_claims: set[Key] = set()
        self._stale_pods: set[Key] = set()

    def observe_node(self, node: Node, present: bool) -> None:
        if before := self._nodes.pop(node.name, None):
            self._catalog.count_plugins(before.allocatable, -1)
        if present:
            self._nodes[node.name] = node
            self._catalog.count_plugins(node.allocatable, 1)
        if self._catalog.resources.extended and (before and before.allocatable) != (
            present and node.allocatable
        ):
            # Which of their resources DRA serves depends on the node's device plugin.
            self._stale_pods.update(
                (each.namespace, each.name) for each in self._state.cache.allocations(node.name)
            )
        observe_node(self._state, self._with_devices(node) if self._catalog.visible else node, present)

    def observe_pod(self, pod: ClusterPod, present: bool, now: float) -> None:
        if not (self._catalog.classes or self._claims or pod.extras.resource_claims or self._unallocated):
            observe_pod(self._state, pod, present, now)
            return
        key = pod.namespace, pod.name
        for claim in map(self._claims.__getitem__, self._of_pod.get(key, ())):
            own = claim.namespace, claim.name
            if claim.pod_uid == pod.uid and (pod.finished or not present):
                tracked = self._state.pod(*key)
                if tracked and tracked.pod.uid == pod.uid and not tracked.pod.finished:
                    self._releasing[own] = now + self._state.timing.lag
            elif self._is_holder(pod, claim) and self._state.pod(*_stand_in(own)) is None:
                continue
            self._stale_claims.add(own)
        self._unallocated.pop(key, None)
        observe_pod(self._state, self._counted(pod) if present else pod, present, now)

    def observe(
        self, view: ResourceSlice | DeviceClass | ClaimTemplate | ResourceClaim, present: bool
    ) -> None:
        if not isinstance(view, ResourceClaim):
            self._catalog.put(view, present)
            return
        key = view.namespace, view.name
        before, after = self._claims.pop(key, None), view if present and view.devices else None
        if before:
            self._index(before, False)
            self._located.pop(key, None)
        if after:
            self._claims[key] = after
            self._index(after, True)
        if before or after:
            self._stale_claims.add(key)
        # Its pod is taken out of `reservedFor` first, but is still its owner.
        if not (before and after and before.pod_uid == after.pod_uid):
            self._releasing.pop(key, None)

    def is_due(self, now: float) -> bool:
        expired = bool(self._releasing) and next(iter(self._releasing.values())) <= now
        return self._catalog.stale or expired or bool(self._stale_claims or self._stale_pods)

    def flush(self, now: float) -> Changes:
        """Passes on all that has changed. It may leave more to do, if a pod has brought a new selector."""
        state, catalog = self._state, self._catalog
        changes = catalog.refresh() if catalog.stale else Changes(False, set(), set(), set())
        while self._releasing and self._releasing[key := next(iter(self._releasing))] <= now:
            del self._releasing[key]
            self._stale_claims.add(key)
        for name in self._nodes if changes.everything else changes.nodes & self._nodes.keys():
            observe_node(state, self._with_devices(self._nodes[name]), True)
        if changes.everything:
            self._stale_claims.update(self._claims)
            self._stale_pods.update(
                (pod.namespace, pod.name)
                for pod in (each.pod for pods in state.pods.values() for each in pods.values())
                if catalog.classes or pod.extras.resource_claims or pod.extras.charged is not None
            )
        for pool in changes.pools:
            self._stale_claims.update(self._in_pool.get(pool, ()))
        if changes.everything or changes.templates:
            self._counts.clear()
            self._stale_pods.update(
                key
                for key, names in self._unallocated.items()
                if any((key[0], e) in changes.templates for e in names)
            )
        claims, self._stale_claims = sorted(self._stale_claims), set()
        for key in claims:
            if claim := self._claims.get(key):
                self._located.pop(key, None)
                self._stale_pods.add((claim.namespace, claim.pod))
        pods, self._stale_pods = sorted(self._stale_pods), set()
        for key in pods:
            if (tracked := state.pod(*key)) and tracked.pod.extras is not _STAND_IN:
                self._unallocated.pop(key, None)
                if (counted := self._counted(tracked.pod)) is not tracked.pod:
                    observe_pod(state, counted, True, now)
        for key in claims:
            self._sync_stand_in(key, now)
        return changes

    def recount(self, allocations: Iterable[Allocation]) -> None:
        """Has the capacity of pods that do not exist follow a change in how their devices are counted."""
        for each in allocations:
            extras = each.pod.extras
            charged = each.requests if extras.charged is None else extras.charged
            inputs = _Inputs(charged, (), each.namespace, extras.resource_claims, (), True)
            if (requests := _count(self._catalog, inputs)[0]) != each.requests:
                self._state.cache.resize(each, requests, charged)

    def _index(self, claim: ResourceClaim, present: bool) -> None:
        pod = claim.namespace, claim.pod
        self._stale_pods.add(pod)
        for index, keys in ((self._of_pod, {pod}), (self._in_pool, {each[:2] for each in claim.devices})):
            for key in keys:
                members = index.setdefault(key, set())
                (members.add if present else members.discard)((claim.namespace, claim.name))
                if not members:
                    del index[key]

    def _with_devices(self, node: Node) -> Node:
        catalog = self._catalog
        allocatable = catalog.resources.allocatable(
            catalog.inventory.profile(node.name), node.allocatable, node.zero_is_absent
        )
        return node if allocatable == node.allocatable else replace(node, allocatable=allocatable)

    def _counted(self, pod: ClusterPod) -> ClusterPod:
        """The pod with its devices among its requests. It may have been counted before."""
        extras, key, node = pod.extras, (pod.namespace, pod.name), pod.node or pod.planned_node
        claims = [self._claims[each] for each in self._of_pod.get(key, ())]
        held = tuple([self._locate(each)[1] for each in claims if self._is_holder(pod, each)])
        inputs = _Inputs(
            pod.charged,
            self._nodes[node].allocatable if node in self._nodes else (),
            pod.namespace,
            extras.resource_claims,
            held,
            not extras.finished and bool(node or extras.nominated_node),
        )
        if (known := self._counts.get(inputs)) is None:
            if len(self._counts) >= _MEMOIZED:
                self._counts.clear()
            known = self._counts[inputs] = _count(self._catalog, inputs)
        requests, charged, by_templates = known
        if by_templates:
            self._unallocated[key] = extras.resource_claims
        if (requests, charged) == (pod.requests, extras.charged):
            return pod
        return replace(pod, requests=requests, extras=_shared(replace(extras, charged=charged)))

    def _is_holder(self, pod: ClusterPod, claim: ResourceClaim) -> bool:
        """Whether the pod's own allocation counts the claim's devices."""
        node = pod.node or pod.planned_node
        return claim.pod_uid == pod.uid and not pod.extras.finished and self._locate(claim)[0] in (node, "")

    def _locate(self, claim: ResourceClaim) -> tuple[str, Amounts]:
        """The node of the claim's devices and what they take of it, as far as they are published."""
        if (known := self._located.get(key := (claim.namespace, claim.name))) is None:
            found = [each for each in map(self._catalog.inventory.find, claim.devices) if each and each[0]]
            held = self._catalog.resources.held(kind for _, kind in found)
            known = self._located[key] = found[0][0] if found else "", _shared(summed(held.items()))
        return known

    def _sync_stand_in(self, key: Key, now: float) -> None:
        state, claim = self._state, self._claims.get(key)
        tracked = state.pod(key[0], claim.pod) if claim else None
        if claim and key not in self._releasing and not (tracked and self._is_holder(tracked.pod, claim)):
            node, requests = self._locate(claim)
            if requests:
                identity = *_stand_in(key), claim.uid, claim.version
                observe_pod(
                    state, ClusterPod(*identity, {}, requests, node, True, "", "", _STAND_IN), True, now
                )
                return
        if before := state.pod(*_stand_in(key)):
            observe_pod(state, before.pod, False, now)


def _stand_in(claim: Key) -> Key:
    """No pod has a space in its name."""
    return claim[0], f"ResourceClaim {claim[1]}"


def _count(catalog: DeviceCatalog, pod: _Inputs) -> tuple[Amounts, Amounts | None, bool]:
    """A pod's requests, its `Extras.charged`, and whether some of its claims are yet to be allocated."""
    own = tuple([each for each in pod.charged if not is_claim_quota(each[0])])
    # A node's device plugin comes first.
    extended = tuple([e for e in own if catalog.serves(e[0]) and not dict(pod.allocatable).get(e[0])])
    if not (catalog.visible and (extended or pod.held or pod.templates)):
        return own, None, False
    devices = Counter(dict(summed(*pod.held)))
    if by_templates := pod.holds_node and len(pod.held) < len(pod.templates) + bool(extended):
        devices |= Counter(dict(catalog.demand(pod.namespace, extended, pod.templates).counted.requests))
    requests = summed((each for each in own if each not in extended), devices.items())
    charged = summed(own, catalog.charges(pod.namespace, extended, pod.templates))
    return requests, charged, by_templates or len(pod.held) < len(pod.templates)
