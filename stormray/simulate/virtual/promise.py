"""The promise, judged once all is quiet: every group is whole, or waits for a true reason."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from reconciler.api.jsontypes import Json
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.facts import condition, label, name_of, namespace_of, node_of
from stormray.simulate.virtual.groups import PODSET, Group, History
from stormray.simulate.virtual.nodes import UNREACHABLE, priority_of
from stormray.simulate.virtual.room.checks import REQUESTED, may_preempt
from stormray.simulate.virtual.search import Unit, domains_of, fits

_SUSPICIOUS_SHARE = 0.55
_FREE = re.compile(
    rf"needs \d+ {facts.GPU} in (?:one )?(\w+)(?: (\w+))?; (?:the best, (\w+),|it) has (\d+) free"
)


class Promise:
    """The cluster at one quiet moment, and the search for what its controller has overlooked."""

    def __init__(self, history: History) -> None:
        self._history, self._api = history, history.api
        self._nodes = {name_of(node): node for node in self._api.list("Node")}
        self._everywhere = frozenset(self._nodes)
        self._groups = [each for each in history.groups() if not facts.is_terminating(each.roleset)]
        planned = (each for each in self._groups if condition(each.roleset, "Placed"))
        self.short = [each for each in planned if each.missing()]

    def broken(self) -> Iterator[str]:
        """Each way in which it is not kept."""
        down = sum(UNREACHABLE in str(node["spec"].get("taints")) for node in self._nodes.values())
        if down >= max(2, _SUSPICIOUS_SHARE * len(self._nodes)):
            return
        yield from (problem for group in self._groups for problem in self._untrue(group))
        waiting = [group for group in self.short if not self._history.is_frozen(group.roleset)]
        idle = [each for each in waiting if not self._has_served(each) and self._gpus(each.pods)]
        yield from self._overlooked(waiting)
        for group in waiting:
            if group in idle and self._gpus(group.bound) and group.spec.get("whenUnplaceable") == "Hold":
                yield f"{group} is held, and its pods hold GPUs"
            if self._could_be_whole(group, []):
                yield f"{group} lacks {group.missing()}, and could be whole"
            lesser = [
                each for each in idle if each is not group and self._priority(each) <= self._priority(group)
            ]
            if lesser and self._could_be_whole(group, lesser):
                yield f"{group} could be whole without the partial {', '.join(map(str, lesser))}"

    def _overlooked(self, waiting: list[Group]) -> Iterator[str]:
        """The preemptions that would place a group, and the moves off cordoned nodes that could be made."""
        unfrozen = [each for each in self._groups if not self._history.is_frozen(each.roleset)]
        for group in waiting if not self._api.list("ResourceQuota") else ():
            lower = [each for each in unfrozen if self._priority(each) < self._priority(group)]
            new = not (self._has_served(group) or self._replaces_one(group)) and all(
                map(facts.is_active, group.pods)
            )
            by_rack = group.spec.get("topologyPolicy", {}).get("scope") == "RoleSet" and not group.spec.get(
                "spreadPolicy"
            )
            if lower and new and by_rack and may_preempt(group) and self._could_be_whole(group, lower):
                yield f"{group} could be whole by preempting {', '.join(map(str, lower))}"
        for group in unfrozen:
            service, nodes = self._history.service_of(group.roleset), map(node_of, group.bound)
            cordoned = any(
                "unschedulable" in str(self._nodes[name]["spec"]) for name in nodes if name in self._nodes
            )
            if service and service["spec"].get("movable") and cordoned and group.is_ready():
                said = condition(service, "Moving").get("message", "")
                if not said or (
                    f"{group} is" in said
                    and "a successor needs" in said
                    and self._fits(group, [], afresh=True)
                ):
                    yield f"{group} stays on a cordoned node, and its service says: {said or 'nothing'}"

    def _nominated(self, group: Group) -> set[str]:
        """The nodes of the domains that are kept for starving groups of at least its priority."""
        closed = set[str]()
        for other in (each for each in self.short if each is not group):
            said = condition(other.roleset, "Nominated")
            if said.get("reason") == "Starving" and self._priority(other) >= self._priority(group):
                key, _, domain = said["message"].partition(": ")[0].partition("=")
                closed |= {name for name, node in self._nodes.items() if label(node, key) == domain}
        return closed

    def _untrue(self, group: Group) -> Iterator[str]:
        placed = condition(group.roleset, "Placed")
        lingers = any(not facts.is_active(pod) for pod in group.pods)
        if placed.get("status") == "True" and group.missing() and not lingers:
            yield f"{group} lacks {group.missing()}, and says: {placed['message']}"
        # A freeze keeps even a surplus replica that lacks a node or its members.
        surplus = any(
            role.get("notReadyReplicas") for role in group.roleset.get("status", {}).get("roles", ())
        )
        kept = self._history.is_frozen(group.roleset) and (_pending(group) or surplus)
        if placed.get("status") == "False" and group.is_ready() and not (self._is_rolling(group) or kept):
            yield f"{group} is whole, and says: {placed['message']}"
        stranded = condition(group.roleset, "Stranded")
        anchored = any(node_of(pod) for pod in group.pods) and (group.missing() or lingers)
        if stranded.get("reason") in ("NoCapacity", "Immovable", "Frozen") and not anchored:
            yield f"{group} is tied to no domain, and says: {stranded['message']}"
        if found := _FREE.search(placed.get("message", "")):
            key = next(
                key
                for node in self._nodes.values()
                for key in node["metadata"]["labels"]
                if key.endswith(found[1])
            )
            inside = domains_of(list(self._nodes.values()), key).get(found[2] or found[3], frozenset())
            free = self._free([])
            if int(found[4]) > sum(max(free[name], 0) for name in inside):
                yield f"{group} overstates what is free: {placed['message']}"

    def _could_be_whole(self, group: Group, without: Sequence[Group]) -> bool:
        """In place, by starting over if it serves nobody, or else by a successor."""
        gone = [pod for each in without for pod in each.pods if facts.is_active(pod)]
        if self._fits(group, gone, afresh=False):
            return True
        if all(map(facts.is_active, group.pods)) and not (self._has_served(group) and group.bound):
            succeeds = facts.annotation(group.roleset, "stormray.dev/succeeds")
            needless = [pod for each in self._groups if str(each) == succeeds for pod in _pending(each)]
            return self._fits(group, gone + group.pods + [p for p in needless if p not in gone], afresh=True)
        return self._may_have_successor(group) and self._fits(group, gone + _pending(group), afresh=True)

    def _may_have_successor(self, group: Group) -> bool:
        policy = group.spec.get("topologyPolicy", {})
        if not group.service or (policy.get("mode") == "Required" and policy["scope"] != "RoleSet"):
            return False
        had, ready = self._history.when_ready.get(str(group)), group.ready_replicas()
        wanted = {role["name"]: role["replicas"] for role in group.spec["roles"]}
        only_grows = had and all(ready[name] >= min(had.get(name, 0), wanted[name]) for name in wanted)
        # A service has one move at a time, and the successor of another is judged as a group of its own.
        begun = any(
            each.service == group.service
            and each is not group
            and each.missing()
            and (self._replaces_one(each) or self._is_resized(group) > self._is_resized(each))
            for each in self._groups
        )
        return not (only_grows or begun)

    def _is_resized(self, group: Group) -> bool:
        """Whether its service now asks for another size, which is then that of its successor."""
        service = self._history.service_of(group.roleset)
        return service is not None and _sizes(service["spec"]["template"]["spec"]) != _sizes(group.spec)

    def _replaces_one(self, group: Group) -> bool:
        return facts.annotation(group.roleset, "stormray.dev/succeeds") in map(str, self._groups)

    def _fits(self, group: Group, gone: list[Json], afresh: bool) -> bool:
        """Whether its missing pods, or `afresh` all of them, would run if the `gone` pods had."""
        roles = {role["name"]: role for role in group.spec["roles"]}
        whole = {name: role["replicas"] * role.get("podGroupSize", 1) for name, role in roles.items()}
        counts, own = whole if afresh else group.missing(), [] if afresh else self._anchors(group)
        pending = [] if afresh else _pending(group)
        freed = self._gpus(
            [pod for pod in gone + pending if namespace_of(pod) == namespace_of(group.roleset)]
        )
        needed = sum(facts.gpus_of(roles[name]["template"]["spec"]) * count for name, count in counts.items())
        if needed > max(self._api.quota_left(namespace_of(group.roleset)) + freed, 0):
            return False
        free = self._free(gone) | dict.fromkeys(self._nominated(group), 0)
        if afresh and group.is_ready() and facts.annotation(group.roleset, REQUESTED) == "true":
            # Its successor must keep off the nodes that it was asked to leave.
            free |= dict.fromkeys(map(node_of, group.bound), 0)
        # A frozen group keeps even a stale pin, and kube-scheduler would give it what is freed there.
        for pod in (pod for each in self.short if self._history.is_frozen(each.roleset) for pod in each.pods):
            if gone and not node_of(pod) and (planned := facts.planned_node(pod)) in free:
                free[planned] = max(free[planned] - facts.gpus_of(pod["spec"]), 0)
        for zone, (areas, copies) in product(
            self._zones(group, own, gone), self._areas(group, own, gone, counts)
        ):
            units = [
                unit
                for name, count in counts.items()
                for unit in self._units(group, roles[name], count, areas[name] & zone, own) * copies[name]
            ]
            if fits(units, free):
                return True
        return False

    def _anchors(self, group: Group) -> list[Json]:
        """Its pods that kube-scheduler keeps the others beside."""
        bound = (pod for pod in group.pods if node_of(pod) in self._nodes and not facts.has_failed(pod))
        return [pod for pod in bound if _is_colocated(group, label(pod, "role-name"))]

    def _areas(
        self, group: Group, own: list[Json], gone: list[Json], counts: dict[str, int]
    ) -> Iterator[tuple[dict[str, frozenset[str]], dict[str, int]]]:
        """Each choice of nodes by role that the topology policy allows, and for how many groups."""
        policy, service = group.spec.get("topologyPolicy", {}), self._history.service_of(group.roleset)
        if policy.get("mode") != "Required":
            yield dict.fromkeys(counts, self._everywhere), dict.fromkeys(counts, 1)
            return
        wide = service is not None and policy["scope"] != "RoleSet"
        if wide:
            siblings = (each for each in self._history.groups() if each.service == group.service)
            own = [pod for each in siblings for pod in self._anchors(each) if pod not in gone]
        domains = domains_of(list(self._nodes.values()), policy["key"])
        parts = [[name] for name in counts] if policy["scope"] == "Role" else [list(counts)]
        options, copies = [], dict[str, int]()
        for part in parts:
            peers = [pod for pod in own if policy["scope"] != "Role" or label(pod, "role-name") in part]
            occupied = {label(self._nodes[node_of(pod)], policy["key"]) for pod in peers}
            options.append([domains[each] for each in occupied or domains] if len(occupied) < 2 else [])
            # The first group of a service that shares a domain takes one that has room for them all.
            first = service and wide and not any(map(facts.is_active, peers))
            copies |= dict.fromkeys(part, service["spec"]["replicas"] if service and first else 1)
        for chosen in product(*options):
            yield {name: area for part, area in zip(parts, chosen, strict=True) for name in part}, copies

    def _zones(self, group: Group, own: list[Json], gone: list[Json]) -> list[frozenset[str]]:
        """The domains that a required spread policy surely allows: its own, or else the emptiest."""
        if not (
            policies := [each for each in group.spec.get("spreadPolicy", ()) if each["mode"] == "Required"]
        ):
            return [self._everywhere]
        key = policies[0]["key"]
        domains = domains_of(list(self._nodes.values()), key)
        if occupied := {label(self._nodes[node_of(pod)], key) for pod in own if facts.is_active(pod)}:
            return [domains[each] for each in occupied] if len(occupied) == 1 else []
        siblings = [each for each in self._groups if each.service == group.service and each is not group]
        if any(each.missing() or each.spec != group.spec for each in siblings if each.pods):
            return []
        counts = Counter(
            label(self._nodes[node_of(self._anchors(each)[0])], key)
            for each in siblings
            if self._anchors(each)
        )
        return [
            nodes for zone, nodes in domains.items() if counts[zone] == min(counts[each] for each in domains)
        ]

    def _units(
        self, group: Group, role: Json, count: int, area: frozenset[str], own: list[Json]
    ) -> list[Unit]:
        spec, size = self._api.mutate(role["template"]["spec"]), role.get("podGroupSize", 1)
        pod = (
            facts.gpus_of(spec),
            frozenset(name for name, node in self._nodes.items() if facts.admits(node, spec)),
        )
        area = area if _is_colocated(group, role["name"]) else self._everywhere
        nesting = group.spec.get("roleOptions", {}).get(role["name"], {}).get("topologyPolicy", {})
        if nesting.get("mode") != "Required":
            return [Unit((pod,), (area,))] * count
        inner = [nodes & area for nodes in domains_of(list(self._nodes.values()), nesting["key"]).values()]
        members = [each for each in own if label(each, "role-name") == role["name"] and facts.is_active(each)]
        units = []
        for podset, present in Counter(label(each, PODSET) for each in members).items():
            node = next(node_of(each) for each in members if label(each, PODSET) == podset)
            if present < size:
                units.append(Unit((pod,) * (size - present), tuple(each for each in inner if node in each)))
                count -= size - present
        return units + [Unit((pod,) * size, tuple(inner))] * -(-max(count, 0) // size)

    def _has_served(self, group: Group) -> bool:
        return group.serves() or str(group) in self._history.served | self._history.when_ready.keys()

    def _is_rolling(self, group: Group) -> bool:
        return any(
            role["replicas"] > role.get("updatedReplicas", 0) for role in group.roleset["status"]["roles"]
        )

    def _free(self, gone: list[Json]) -> dict[str, int]:
        return facts.free_gpus(
            self._nodes.values(), [pod for pod in self._api.list("Pod") if pod not in gone]
        )

    def _gpus(self, pods: list[Json]) -> int:
        return sum(facts.gpus_of(pod["spec"]) for pod in pods)

    def _priority(self, group: Group) -> int:
        return max(priority_of(self._api, role["template"]["spec"]) for role in group.spec["roles"])


def _pending(group: Group) -> list[Json]:
    return [pod for pod in group.pods if facts.is_active(pod) and not node_of(pod)]


def _is_colocated(group: Group, role: str) -> bool:
    return bool(group.spec.get("roleOptions", {}).get(role, {}).get("colocate", True))


def _sizes(spec: Json) -> list[int]:
    return [role["replicas"] for role in spec["roles"]]
