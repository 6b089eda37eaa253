"""Groups as the checks see them: what each RoleSet asks for, what it has, and what it has been."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from reconciler.api.jsontypes import Json
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.api_server import ApiServer
from stormray.simulate.virtual.facts import label, name_of, namespace_of, node_of

PODSET = "stormservice.orchestration.aibrix.ai/podset-name"


@dataclass(frozen=True)
class Group:
    """One RoleSet with its pods, terminating ones included."""

    roleset: Json
    pods: list[Json]

    def __str__(self) -> str:
        return name_of(self.roleset)

    @property
    def spec(self) -> Json:
        return dict(self.roleset["spec"])

    @property
    def service(self) -> str:
        return label(self.roleset, "storm-service-name")

    @property
    def bound(self) -> list[Json]:
        return [pod for pod in self.pods if facts.is_active(pod) and node_of(pod)]

    def missing(self) -> dict[str, int]:
        """By role, how many of its pods do not exist or have no node."""
        bound = Counter(label(pod, "role-name") for pod in self.bound)
        wanted = {role["name"]: role["replicas"] * role.get("podGroupSize", 1) for role in self.spec["roles"]}
        return {name: count - bound[name] for name, count in wanted.items() if count > bound[name]}

    def ready_replicas(self) -> dict[str, int]:
        found = {}
        for role in self.spec["roles"]:
            own = (
                pod for pod in self.pods if label(pod, "role-name") == role["name"] and facts.is_ready(pod)
            )
            members = Counter(label(pod, PODSET) or name_of(pod) for pod in own)
            found[role["name"]] = sum(count >= role.get("podGroupSize", 1) for count in members.values())
        return found

    def serves(self) -> bool:
        return all(self.ready_replicas().values())

    def is_ready(self) -> bool:
        ready = self.ready_replicas()
        return all(ready[role["name"]] >= role["replicas"] for role in self.spec["roles"])


class History:
    """The cluster's groups, and what each has been."""

    def __init__(self, api: ApiServer) -> None:
        self.api = api
        # By name: the ready replicas of each group when it was last Ready, and those that have ever served.
        self.when_ready: dict[str, dict[str, int]] = {}
        self.served: set[str] = set()
        # Those that serve, and those that have done so where their shard could see it.
        self._serving: set[str] = set()
        self.seen_serving: set[str] = set()
        self._seen = -1

    def groups(self) -> list[Group]:
        pods = defaultdict(list)
        for pod in self.api.list("Pod"):
            pods[namespace_of(pod), label(pod, "roleset-name")].append(pod)
        return [Group(each, pods[namespace_of(each), name_of(each)]) for each in self.api.list("RoleSet")]

    def service_of(self, item: Json) -> Json | None:
        return self.api.find("StormService", namespace_of(item), label(item, "storm-service-name"))

    def is_frozen(self, item: Json) -> bool:
        return bool(label(self.service_of(item) or item, "stormray.dev/frozen"))

    def note_seen(self) -> None:
        """The shard's watch has delivered all that there is."""
        self.seen_serving |= self._serving

    def update(self) -> None:
        if self._seen != self.api.version:
            self._seen, serving = self.api.version, [group for group in self.groups() if group.serves()]
            self._serving = set(map(str, serving))
            self.served |= self._serving
            self.when_ready |= {str(group): group.ready_replicas() for group in serving if group.is_ready()}
