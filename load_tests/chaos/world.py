"""The cluster as the observer knows it: raw objects, and what has happened to each.

The observer must not inherit the controller's mistakes, so it reads the API's fields itself, and
compares images where the controller compares hashes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from reconciler.api.jsontypes import Json

AIBRIX = "stormservice.orchestration.aibrix.ai/"
KINDS = {"StormService", "RoleSet", "PodSet", "Pod", "Service", "ControllerRevision", "Node"}


@dataclass(eq=False)
class Thing:
    body: Json
    # Each spec that its controller may still be acting on, with the revision that stored it, by generation.
    specs: dict[int, tuple[int, Json]] = field(default_factory=dict)
    # The revisions at which it first and last became ready, or 0. A pod whose image is patched starts over.
    first_ready_at: int = 0
    ready_at: int = 0
    ready: bool = False
    # It has had a pod on, or meant for, a node that went down or was cordoned.
    hit: bool = False
    # It has lost a pod to an eviction since it last became ready.
    evicted: bool = False
    # For a StormService or a RoleSet: the revision at which its template or its roles last changed.
    revised_at: int = 0
    # For a RoleSet that was put on an earlier revision of its service: the `since` of the spec in force.
    reverted_under: int = 0
    # By role, the most replicas that have been ready at once.
    most_ready: Counter[str] = field(default_factory=Counter)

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


def revision_of(spec: Json) -> list[tuple[int, list[str]]]:
    """All that the workload changes in a StormService's template, or in a RoleSet."""
    if "template" in spec:
        return revision_of(spec["template"]["spec"])
    return [(role["replicas"], images_of(role)) for role in spec["roles"]]


class World:
    def __init__(self) -> None:
        self.revision = 0
        # The revision at which everything had last converged.
        self.calm_at = 0
        self.by_key: dict[str, Thing] = {}
        self.nodes: dict[str, Thing] = {}
        # Nodes that have been down since the last `calm`. The controller may not have seen them return.
        self.lost: set[str] = set()
        self._drained: set[str] = set()
        self._by_uid: dict[str, Thing] = {}
        self._children: dict[str, list[Thing]] = defaultdict(list)

    def all(self, kind: str) -> list[Thing]:
        return [thing for thing in self.by_key.values() if thing.kind == kind]

    def owner(self, thing: Thing) -> Thing | None:
        return self._by_uid.get(thing.owner_uid)

    def lineage(self, thing: Thing) -> Iterator[Thing]:
        """The thing, then its owners."""
        yield thing
        if owner := self.owner(thing):
            yield from self.lineage(owner)

    def children(self, owner: Thing) -> list[Thing]:
        """Its RoleSets, PodSets and pods."""
        found = self._children.get(owner.uid, ())
        return [each for each in found if each.kind in ("RoleSet", "PodSet", "Pod")]

    def pods(self, thing: Thing) -> list[Thing]:
        if thing.kind == "Pod":
            return [thing]
        return [pod for child in self.children(thing) for pod in self.pods(child)]

    @property
    def down(self) -> set[str]:
        return {name for name, node in self.nodes.items() if not node.holds("Ready")}

    @property
    def cordoned(self) -> set[str]:
        return {name for name, node in self.nodes.items() if node.spec.get("unschedulable")}

    def calm(self) -> None:
        """Everything has converged, so past outages explain nothing from here on."""
        self.lost, self._drained, self.calm_at = self.down, self.cordoned, self.revision
        for thing in self.by_key.values():
            thing.hit = False

    def store(self, key: str, body: Json) -> Thing:
        if (thing := self.by_key.get(key)) is None:
            thing = self.by_key[key] = Thing(body)
            self._by_uid[thing.uid] = thing
            self._children[thing.owner_uid].append(thing)
        elif (former := thing.owner_uid) != Thing(body).owner_uid:
            self._children[former].remove(thing)
            self._children[Thing(body).owner_uid].append(thing)
        if thing.kind == "Pod" and thing.images != images_of(body["spec"]):
            thing.first_ready_at = thing.ready_at = 0
        if thing.kind in ("StormService", "RoleSet") and (
            not thing.revised_at or revision_of(thing.spec) != revision_of(body["spec"])
        ):
            thing.revised_at = self.revision
        thing.body = body
        if thing.kind in ("StormService", "RoleSet", "PodSet"):
            self._note_spec(thing)
        if thing.kind == "Node":
            self.nodes[thing.name] = thing
            self.lost |= self.down
            self._drained |= self.cordoned
        for pod in self.all("Pod") if thing.kind == "Node" else [thing] if thing.kind == "Pod" else []:
            if (self.lost | self._drained).intersection((pod.node, pod.planned_node)):
                for each in self.lineage(pod):
                    each.hit = True
        self._note_readiness(thing)
        return thing

    def remove(self, key: str) -> None:
        thing = self.by_key.pop(key)
        del self._by_uid[thing.uid]
        self._children[thing.owner_uid].remove(thing)
        if owner := self.owner(thing):
            self._note_readiness(owner)

    def _note_spec(self, thing: Thing) -> None:
        generation = thing.body["metadata"]["generation"]
        thing.specs.setdefault(generation, (self.revision, thing.spec))
        handled = min(thing.status.get("observedGeneration", 0), generation)
        thing.specs = {number: spec for number, spec in thing.specs.items() if number >= handled}

    def _note_readiness(self, thing: Thing) -> None:
        for each in self.lineage(thing):
            was, each.ready = each.ready, self._is_ready(each)
            if each.ready and not was:
                each.ready_at, each.evicted = self.revision, False
                each.first_ready_at = each.first_ready_at or self.revision
            if each.kind == "RoleSet":
                each.most_ready |= Counter(child.role for child in self.children(each) if child.ready)

    def _is_ready(self, thing: Thing) -> bool:
        """By its pods, never by a status that the controller wrote."""
        if thing.terminating:
            return False
        ready = [child for child in self.children(thing) if child.ready]
        if thing.kind == "PodSet":
            return bool(len(ready) >= thing.spec["podGroupSize"])
        if thing.kind == "RoleSet":
            roles = [child.role for child in ready]
            return all(roles.count(role["name"]) >= role["replicas"] for role in thing.spec["roles"])
        if thing.kind != "Pod" or not thing.holds("Ready"):
            return False
        # A patched pod stays Ready until its kubelet notices.
        running = thing.status.get("containerStatuses")
        return not running or images_of({"containers": running}) == thing.images
