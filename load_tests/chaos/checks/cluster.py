"""The cluster as the observer knows it: raw objects, and what has happened to each.

The observer must not inherit the controller's mistakes, so it reads the API's fields itself, and
compares images where the controller compares hashes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from reconciler.api.jsontypes import Json

AIBRIX = "stormservice.orchestration.aibrix.ai/"
KINDS = {
    *("StormService", "RoleSet", "PodSet", "RoleScaler"),
    *("Pod", "Service", "ControllerRevision", "Node", "PriorityClass"),
}


@dataclass(eq=False)
class ObservedObject:
    """One object as it was last stored, with the history that the checks need."""

    body: Json
    # Each spec that its controller may still be acting on, with the revision that stored it, by generation.
    specs: dict[int, tuple[int, Json]] = field(default_factory=dict)
    # The revisions at which it first and last became ready, or 0. A pod whose image is patched starts over.
    first_ready_at: int = 0
    ready_at: int = 0
    ready: bool = False
    # It has had a pod on, or meant for, a node that went down or was cordoned.
    hit: bool = False
    # For a RoleSet: since everything converged with it whole, it has lacked pods that fitted nowhere.
    refused: bool = False
    # It has lost a pod to an eviction since it last became ready.
    evicted: bool = False
    # For a RoleSet: its own pods that were ready when they were evicted, each with the revision of that.
    evicted_ready: list[tuple[int, "ObservedObject"]] = field(default_factory=list)
    # For a StormService or a RoleSet: the revision at which its template or its roles last changed.
    revised_at: int = 0
    # For a RoleSet that was put on an earlier revision of its service: the `since` of the spec in force.
    reverted_under: int = 0
    # By role, the most replicas that have been ready at once.
    most_ready: Counter[str] = field(default_factory=Counter)
    # The revision at which its drain began, or 0. A PodSet drains with its first pod.
    draining_at: int = 0
    # For a RoleSet: it has been asked to drain since everything converged. Its shard may yet act on that.
    asked_to_drain: bool = False
    # For a PodSet: it lacked a member, and not because it was being deleted. That holds until it is ready.
    incomplete: bool = False
    # For a pod: a container of it has restarted by itself; and `onContainerRestart` wants it recreated.
    crashed: bool = False
    doomed: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def spec(self) -> Json:
        return self.body.get("spec") or {}

    @property
    def status(self) -> Json:
        return self.body.get("status") or {}

    @property
    def terminating(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def owner_uid(self) -> str:
        return "".join(each["uid"] for each in self.body["metadata"].get("ownerReferences", ())[:1])

    @property
    def node(self) -> str:
        return str(self.spec.get("nodeName", ""))

    @property
    def planned_node(self) -> str:
        return self.annotation("stormray.dev/planned-node")

    @property
    def role(self) -> str:
        return self.label("role-name")

    @property
    def images(self) -> list[str]:
        return images_of(self.spec)

    def label(self, key: str) -> str:
        return str(self.body["metadata"].get("labels", {}).get(key, ""))

    def annotation(self, key: str) -> str:
        return str(self.body["metadata"].get("annotations", {}).get(key, ""))

    def options(self, role: str) -> Json:
        """A RoleSet's roleOptions."""
        return dict(self.spec.get("roleOptions", {}).get(role, {}))

    def holds(self, condition: str) -> bool:
        conditions = self.status.get("conditions") or ()
        return any(each["type"] == condition and each["status"] == "True" for each in conditions)


def images_of(spec: Json) -> list[str]:
    """Of a pod, a role or any of the three kinds, whichever registry they come from."""
    if "template" in spec:
        return images_of(spec["template"]["spec"])
    if "roles" in spec:
        return [image for role in spec["roles"] for image in images_of(role)]
    return [container["image"].rpartition("/")[2] for container in spec["containers"]]


def is_scaled(spec: Json, role: str) -> bool:
    """A RoleScaler holds this role's count, according to a RoleSet's spec."""
    return bool(spec.get("roleOptions", {}).get(role, {}).get("scaler"))


def is_draining(body: Json) -> bool:
    """Of a pod, or of a RoleSet that its service has asked to."""
    annotations = body["metadata"].get("annotations", {})
    if body["kind"] == "RoleSet":
        return "stormray.dev/drain" in annotations
    return bool(annotations.get("aibrix.ai/draining") == "true")


def revision_of(spec: Json) -> list[tuple[int | None, list[str]]]:
    """All that the workload changes in a StormService's template, or in a RoleSet, but a scaler's counts."""
    if "template" in spec:
        return revision_of(spec["template"]["spec"])
    return [
        (None if is_scaled(spec, role["name"]) else role["replicas"], images_of(role))
        for role in spec["roles"]
    ]


class ObservedCluster:
    """Every observed object, indexed by owner, and the nodes that have been lost or drained."""

    def __init__(self) -> None:
        self.revision = 0
        # The revision at which everything had last converged.
        self.converged_at = 0
        self.by_key: dict[str, ObservedObject] = {}
        self.nodes: dict[str, ObservedObject] = {}
        # Nodes that have been down since everything converged. The controller may not have seen them return.
        self.lost: set[str] = set()
        self._drained: set[str] = set()
        self._by_uid: dict[str, ObservedObject] = {}
        self._children: dict[str, list[ObservedObject]] = defaultdict(list)

    def all(self, kind: str) -> list[ObservedObject]:
        return [item for item in self.by_key.values() if item.kind == kind]

    def owner(self, item: ObservedObject) -> ObservedObject | None:
        return self._by_uid.get(item.owner_uid)

    def owner_chain(self, item: ObservedObject) -> Iterator[ObservedObject]:
        """The object, then its owners."""
        yield item
        if owner := self.owner(item):
            yield from self.owner_chain(owner)

    def children(self, owner: ObservedObject) -> list[ObservedObject]:
        """Its RoleSets, PodSets and pods."""
        found = self._children.get(owner.uid, ())
        return [each for each in found if each.kind in ("RoleSet", "PodSet", "Pod")]

    def pods(self, item: ObservedObject) -> list[ObservedObject]:
        if item.kind == "Pod":
            return [item]
        return [pod for child in self.children(item) for pod in self.pods(child)]

    @property
    def down(self) -> set[str]:
        return {name for name, node in self.nodes.items() if not node.holds("Ready")}

    @property
    def cordoned(self) -> set[str]:
        return {name for name, node in self.nodes.items() if node.spec.get("unschedulable")}

    def is_taken_from_controller(self, pod: ObservedObject) -> bool:
        """It is being evicted or preempted by Kubernetes, or its node has been down."""
        return pod.holds("DisruptionTarget") or pod.node in self.lost

    def mark_converged(self) -> None:
        """Everything has converged, so past outages explain nothing from here on."""
        self.lost, self._drained, self.converged_at = self.down, self.cordoned, self.revision
        for item in self.by_key.values():
            item.hit, item.refused = False, item.refused and not item.ready
            item.crashed = item.doomed = False
            item.evicted_ready.clear()
            item.asked_to_drain = item.asked_to_drain and bool(item.draining_at)

    def store(self, key: str, body: Json) -> ObservedObject:
        if (item := self.by_key.get(key)) is None:
            item = self.by_key[key] = ObservedObject(body)
            self._by_uid[item.uid] = item
            self._children[item.owner_uid].append(item)
        elif (former := item.owner_uid) != ObservedObject(body).owner_uid:
            self._children[former].remove(item)
            self._children[ObservedObject(body).owner_uid].append(item)
        if item.kind == "Pod" and item.images != images_of(body["spec"]):
            item.first_ready_at = item.ready_at = 0
        if item.kind in ("StormService", "RoleSet") and (
            not item.revised_at or revision_of(item.spec) != revision_of(body["spec"])
        ):
            item.revised_at = self.revision
        item.body = body
        if item.kind in ("StormService", "RoleSet", "PodSet"):
            self._record_spec(item)
        if item.kind == "Node":
            self.nodes[item.name] = item
            self.lost |= self.down
            self._drained |= self.cordoned
        for pod in self.all("Pod") if item.kind == "Node" else [item] if item.kind == "Pod" else []:
            if (self.lost | self._drained).intersection((pod.node, pod.planned_node)):
                for each in self.owner_chain(pod):
                    each.hit = True
        said = {(each["type"], each["status"]) for each in item.status.get("conditions") or ()}
        if said & {("PodScheduled", "False"), ("Placed", "False")}:
            for each in self.owner_chain(item):
                each.refused = each.kind == "RoleSet"
        self._record_readiness(item)
        self._record_drain(item)
        return item

    def remove(self, key: str) -> None:
        item = self.by_key.pop(key)
        del self._by_uid[item.uid]
        self._children[item.owner_uid].remove(item)
        if owner := self.owner(item):
            self._record_readiness(owner)
            self._record_drain(owner)

    def _record_spec(self, item: ObservedObject) -> None:
        generation = item.body["metadata"]["generation"]
        item.specs.setdefault(generation, (self.revision, item.spec))
        handled = min(item.status.get("observedGeneration", 0), generation)
        item.specs = {number: spec for number, spec in item.specs.items() if number >= handled}

    def _record_drain(self, item: ObservedObject) -> None:
        line = list(self.owner_chain(item))
        for each in line:
            draining = is_draining(each.body)
            if each.kind == "PodSet":
                members = [pod for pod in self.children(each) if not pod.terminating]
                draining = any(pod.draining_at for pod in self.children(each))
                going = any(owner.terminating for owner in self.owner_chain(each))
                short = len(members) < each.spec["podGroupSize"] and not going
                taken = any(map(self.is_taken_from_controller, members))
                each.incomplete = taken or short or (each.incomplete and not each.ready)
            each.draining_at = (each.draining_at or self.revision) if draining else 0
            each.asked_to_drain |= draining and each.kind == "RoleSet"

    def _record_readiness(self, item: ObservedObject) -> None:
        for each in self.owner_chain(item):
            was, each.ready = each.ready, self._is_ready(each)
            if each.ready and not was:
                each.ready_at, each.evicted = self.revision, False
                each.first_ready_at = each.first_ready_at or self.revision
            if each.kind == "RoleSet":
                each.most_ready |= Counter(child.role for child in self.children(each) if child.ready)

    def _is_ready(self, item: ObservedObject) -> bool:
        """By its pods, never by a status that the controller wrote."""
        if item.terminating:
            return False
        ready = [child for child in self.children(item) if child.ready]
        if item.kind == "PodSet":
            return bool(len(ready) >= item.spec["podGroupSize"])
        if item.kind == "RoleSet":
            roles = [child.role for child in ready]
            return all(roles.count(role["name"]) >= role["replicas"] for role in item.spec["roles"])
        if item.kind != "Pod" or not item.holds("Ready"):
            return False
        # A patched pod stays Ready until its kubelet notices.
        running = item.status.get("containerStatuses")
        return not running or images_of({"containers": running}) == item.images
