"""The engine's surroundings on a virtual clock: shards that ask, and pods that come and go.

Pods are rendered and decoded by the production code. Binding is judged here, without the engine.
"""

import itertools
from collections import Counter
from collections.abc import Iterable

from msgspec.json import encode

from reconciler.api import keys
from reconciler.api.cluster_views import Claim, ClusterPod, Node, Volume, decode_cluster_pod, decode_node
from reconciler.api.jsontypes import Json
from reconciler.api.pins import Pin
from reconciler.api.placement import (
    Candidates,
    Decision,
    GroupRequest,
    PendingPod,
    RoleDemand,
    ScaleInRequest,
)
from reconciler.api.pods.scheduling_rules import NodeTerm, equalities
from reconciler.api.pods.shape import shape_of
from reconciler.placement.engine import Engine, Timing
from reconciler.render.affinity import pinned
from tests.placement.builders import GPU, RoleSet, spec
from tests.support.devices import view_of

TIMING = Timing()


class World:
    def __init__(self, nodes: Iterable[Json] = ()) -> None:
        self.engine = Engine(TIMING)
        self.now = 0.0
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, ClusterPod] = {}
        self.groups: dict[str, RoleSet] = {}
        self.decisions: dict[str, Decision] = {}
        # Nodes whose kubelet fails every pod at admission.
        self.rejecting: set[str] = set()
        # Every pod that a shard created: when, its name and its pin.
        self.created: list[tuple[float, str, Pin]] = []
        self._raw: dict[str, Json] = {}
        self._uids = itertools.count()
        for each in nodes:
            self.put_node(each)

    def put_node(self, raw: Json) -> None:
        self._raw[f"node/{raw['metadata']['name']}"] = raw
        new = decode_node(encode(raw))
        self.engine.observe(self.nodes.get(new.name), new, self.now)
        self.nodes[new.name] = new

    def put(self, *objects: Json) -> None:
        """Adds or replaces objects of DRA's kinds, in the namespace `ns`."""
        for each in objects:
            self.engine.observe(None, view_of(each, "ns"), self.now)

    def drop(self, *objects: Json) -> None:
        for each in objects:
            self.engine.observe(view_of(each, "ns"), None, self.now)

    def taint(self, name: str, effect: str = "NoSchedule") -> None:
        self.put_node(self._raw[f"node/{name}"] | {"spec": {"taints": [{"key": "broken", "effect": effect}]}})

    def remove_node(self, name: str) -> None:
        self.engine.observe(self.nodes.pop(name), None, self.now)

    def restart(self) -> None:
        self.engine = Engine(TIMING)
        for view in (*self.nodes.values(), *self.pods.values()):
            self.engine.observe(None, view, self.now)

    def stranger(self, name: str, node: str, gpus: int, labels: Json | None = None, **fields: object) -> None:
        """Another owner's bound pod."""
        metadata = {"name": name, "namespace": "ns", "uid": name, "labels": labels or {}}
        self._put({"metadata": metadata, "spec": spec(gpus, nodeName=node, **fields), "status": {}})

    def create(self, group: RoleSet, pod: PendingPod, pin: Pin) -> None:
        uid = f"uid-{next(self._uids)}"
        metadata = {"name": pod.name, "namespace": "ns", "uid": uid, "labels": pod.labels, "annotations": {}}
        self.created.append((self.now, pod.name, pin))
        self._put(pinned({"metadata": metadata, "spec": group.roles[pod.role].spec, "status": {}}, pin))

    def change(self, name: str, **parts: Json) -> None:
        raw = self._raw[name]
        self._put(raw | {part: raw[part] | fields for part, fields in parts.items()})

    def make_ready(self, name: str) -> None:
        self.change(name, status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})

    def refuse(self, name: str) -> None:
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        self.change(name, status={"conditions": [refusal]})

    def terminate(self, name: str) -> None:
        self.change(name, metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})

    def remove(self, *names: str) -> None:
        for name in names:
            self.engine.observe(self.pods.pop(name), None, self.now)

    def request(self, group: RoleSet) -> GroupRequest:
        roles, wanted = {}, []
        for name, role in group.roles.items():
            labels = {keys.ROLESET_NAME: group.name, keys.ROLE_NAME: name}
            labels |= {keys.SERVICE_NAME: group.service} if group.service else {}
            labels |= {keys.TEMPLATE_HASH: role.revision} if role.revision else {}
            shape = shape_of(role.spec)
            labels |= {keys.COMPUTE_DOMAIN: group.name} if shape.channel else {}
            roles[name] = RoleDemand(
                role.replicas * role.size, shape, labels, role.size, role.nesting, role.task
            )
            numbers = range(role.replicas + role.surge) if role.numbers is None else role.numbers
            for place, number in enumerate(numbers):
                replica, index = (
                    f"{group.name}-{name}{role.revision}-{number}",
                    number if role.indexed else None,
                )
                own = labels | ({keys.PODSET_NAME: replica} if role.size > 1 else {})
                own |= {keys.REPLICA_INDEX: str(index)} if role.indexed else {}
                for pod in [f"{replica}-{n}" for n in range(role.size)] if role.size > 1 else [replica]:
                    if pod not in self.pods:
                        wanted.append(
                            PendingPod(pod, name, shape, own, replica, place >= role.replicas, index)
                        )
        terms = (group.service, group.colocation, group.pin, group.hold, roles, tuple(wanted))
        fleet = (group.service_replicas, group.has_been_ready, group.spread, group.cohort)
        succeeds = "" if group.has_been_ready else group.succeeds
        return GroupRequest(
            group.name,
            "ns",
            group.name,
            *terms,
            *fleet,
            group.waiting,
            succeeds,
            exempt=group.exempt,
            standalone=group.standalone,
        )

    def scale_in(
        self, owner: str, count: int, candidates: Iterable[str], doomed: Iterable[str] = ()
    ) -> list[str]:
        """Asks which of a RoleSet's pods, or which of a service's RoleSets, should go."""
        kind = "Pod" if owner in self.groups else "RoleSet"
        asked = ScaleInRequest(
            owner, "ns", owner, kind, (Candidates(count, tuple(candidates)),), tuple(doomed)
        )
        chosen = self.engine.cull(asked, self.now)
        assert chosen is not None
        assert len(set(chosen)) == count
        return list(chosen)

    def delete(self, *groups: str) -> None:
        for name in groups:
            self.release(name)
            self.remove(*(pod.name for pod in self.members(name)))

    def bind_claim(self, claim: str, key: str, value: str) -> None:
        volume = Volume("", f"pv-{claim}", claim, "1", (NodeTerm(equalities({key: value})),))
        for view in (volume, Claim("ns", claim, claim, "1", volume.name)):
            self.engine.observe(None, view, self.now)

    def pods_by(self, key: str) -> Counter[str]:
        bound = (pod for pod in self.pods.values() if pod.node and not pod.terminating)
        return Counter(self.nodes[pod.node].labels[key] for pod in bound)

    def groups_by(self, key: str) -> Counter[str]:
        """A group that is in two domains counts in both."""
        bound = (pod for pod in self.pods.values() if pod.node and not pod.terminating)
        found = {(pod.labels[keys.ROLESET_NAME], self.nodes[pod.node].labels[key]) for pod in bound}
        return Counter(domain for _, domain in found)

    def ask(self, *groups: RoleSet) -> Decision:
        """One batch of requests, with nothing created. Returns the last one's answer."""
        self.groups |= {group.name: group for group in groups}
        requests = [self.request(group) for group in groups]
        before = encode(requests)
        self.decisions |= self.engine.decide(requests, self.now)
        assert encode(requests) == before
        return self.decisions[groups[-1].name]

    def act(self, *groups: RoleSet) -> None:
        """What shards do in one reconcile: ask, create the pinned pods, and delete the stale and failed."""
        self.ask(*groups)
        for group in groups:
            decision = self.decisions[group.name]
            for pod in self.request(group).wanted:
                if (pin := decision.pins.get(pod.name)) and pod.role not in group.waiting:
                    self.create(group, pod, pin)
            for stale in decision.stale:
                assert not (self.pods[stale.name].ready and group.has_been_ready)
                (self.terminate if self.pods[stale.name].node else self.remove)(stale.name)

    def run(self, *groups: RoleSet, ready: bool = True) -> None:
        """Acts for the groups, and then for those that the engine wakes, until nothing changes."""
        due = {group.name for group in groups}
        self.groups |= {group.name: group for group in groups}
        for _ in range(100):
            before = dict(self.pods)
            if due := (due | self.engine.tick(self.now)) & self.groups.keys():
                self.act(*(self.groups[name] for name in sorted(due)))
            self.schedule(ready)
            self.remove(*(name for name, pod in self.pods.items() if pod.failed))
            if not due and before == self.pods:
                return
            changed = (
                pod for name, pod in (before | self.pods).items() if before.get(name) != self.pods.get(name)
            )
            due = {pod.labels.get(keys.ROLESET_NAME, "") for pod in changed} | {
                name for name in due if self.decisions[name].pins and not self.groups[name].waiting
            }
        raise AssertionError("never settled")

    def wait(self, seconds: float, ready: bool = True) -> None:
        for _ in range(int(seconds)):
            self.now += 1
            self.run(ready=ready)

    def release(self, name: str) -> None:
        del self.groups[name]
        self.engine.release(name, self.now)

    def schedule(self, ready: bool = True) -> None:
        for name in [name for name, pod in self.pods.items() if not (pod.node or pod.extras.gated)]:
            preferred = (pin.prefers for _, pod, pin in reversed(self.created) if pod == name)
            ranked = sorted(self.nodes, key=next(preferred, "").__ne__)
            node = next((node for node in ranked if self.admits(node, self.pods[name])), None)
            if node is None:
                self.refuse(name)
                continue
            self.change(name, spec={"nodeName": node}, status={"conditions": []})
            if node in self.rejecting:
                self.change(name, status={"phase": "Failed"})
            elif ready:
                self.make_ready(name)
        for group in self.groups.values():
            serving = Counter(pod.labels[keys.ROLE_NAME] for pod in self.members(group.name) if pod.ready)
            group.has_been_ready |= all(serving[n] >= r.replicas * r.size for n, r in group.roles.items())

    def admits(self, name: str, pod: ClusterPod) -> bool:
        node = self.nodes[name]
        return (
            not any(taint.effect == "NoSchedule" for taint in node.taints)
            and all(any(term.selects(name, node.labels) for term in each) for each in pod.required_nodes)
            and self.free(name) >= dict(pod.requests).get(GPU, 0)
            and self._meets_colocation(node, pod)
        )

    def free(self, node: str) -> int:
        bound = (pod for pod in self.pods.values() if pod.node == node and not pod.finished)
        return dict(self.nodes[node].allocatable).get(GPU, 0) - sum(
            dict(pod.requests).get(GPU, 0) for pod in bound
        )

    def members(self, group: str) -> list[ClusterPod]:
        return [pod for pod in self.pods.values() if pod.labels.get(keys.ROLESET_NAME) == group]

    def hosts(self, group: str) -> list[str]:
        """An unbound pod's host is empty."""
        return sorted(pod.node for pod in self.members(group))

    def _meets_colocation(self, node: Node, pod: ClusterPod) -> bool:
        group = self.groups.get(pod.labels[keys.ROLESET_NAME])
        if not (group and group.service and (policy := group.colocation) and policy.required):
            return True
        if pod.labels[keys.ROLE_NAME] in group.exempt:
            return True
        narrower = {"RoleSet": keys.ROLESET_NAME, "Role": keys.ROLE_NAME}.get(policy.scope, keys.SERVICE_NAME)
        anchors = {
            self.nodes[other.node].labels.get(policy.key)
            for other in self.pods.values()
            if other.node in self.nodes
            and not other.finished
            and other.labels.get(keys.ROLE_NAME) not in group.exempt
            and all(other.labels.get(key) == pod.labels[key] for key in (keys.SERVICE_NAME, narrower))
        }
        return policy.key in node.labels and (not anchors or node.labels[policy.key] in anchors)

    def _put(self, raw: Json) -> None:
        new = decode_cluster_pod(encode(raw))
        self._raw[new.name] = raw
        self.engine.observe(self.pods.get(new.name), new, self.now)
        self.pods[new.name] = new


def nodes_of(decision: Decision) -> list[str]:
    return sorted(pin.node for pin in decision.pins.values())
