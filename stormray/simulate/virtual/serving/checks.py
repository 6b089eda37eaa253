"""What may never cut a drain short, and what labels, counts and restarts must be once all is quiet."""

import json
from collections import Counter
from collections.abc import Iterator

from reconciler.api.jsontypes import Json
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.facts import annotation, label, name_of, namespace_of
from stormray.simulate.virtual.groups import PODSET, Group, History

DRAINING, DRAINED = "aibrix.ai/draining", "stormray.dev/drained"


class ServingLog:
    """Since when each pod has been kept from traffic. It judges each deletion as it is made."""

    def __init__(self, history: History) -> None:
        self._history, self._api = history, history.api
        self._since: dict[str, float] = {}
        # How many ready pods were deleted after a drain.
        self.drained = 0

    def check_write(self, verb: str, item: Json, why: str, informed: bool) -> Iterator[str]:
        """Unless the controller is `informed`, a watch has stalled, and a ready pod may seem unready."""
        uid = item["metadata"].get("uid", "")
        if (verb, item["kind"]) == ("change", "Pod") and annotation(item, DRAINING):
            self._since.setdefault(uid, self._api.now if facts.is_ready(item) else self._began_beside(item))
        elif (verb, item["kind"]) == ("change", "Pod"):
            self._since.pop(uid, None)
        withdrawn = item["kind"] == "Pod" and why and "preempted for" not in why
        if verb != "delete" or withdrawn or not informed:
            return
        name = label(item, "roleset-name") or name_of(item)
        group = next((each for each in self._history.groups() if str(each) == name), None)
        for pod in self._serving_pods(group, item) if group else ():
            assert group is not None
            waited = self._api.now - self._since.get(pod["metadata"]["uid"], self._api.now)
            if waited <= (timeout := self._timeout(group, pod)) and timeout and not annotation(pod, DRAINED):
                yield f"pod {name_of(pod)} is ready, and has drained for {waited:g} of {timeout} s"
            self.drained += bool(timeout)

    def _began_beside(self, pod: Json) -> float:
        """A pod that joins its group's drain before it is ready gets no request, so it adds no time."""
        group = label(pod, "roleset-name")
        peers = (each for each in self._api.list("Pod") if label(each, "roleset-name") == group)
        return min(
            (self._since.get(each["metadata"]["uid"], self._api.now) for each in peers), default=self._api.now
        )

    def _serving_pods(self, group: Group, doomed: Json) -> list[Json]:
        """Those that go with it. An owner is judged once, and a broken replica serves nobody."""
        podset = self._api.find("PodSet", namespace_of(doomed), label(doomed, PODSET))
        if facts.is_terminating(group.roleset) or (podset and facts.is_terminating(podset)):
            return []
        if doomed["kind"] == "RoleSet":
            return [pod for pod in group.pods if facts.is_ready(pod)]
        records = json.loads(annotation(group.roleset, "stormray.dev/recreations") or "{}").values()
        recreated = {uid for each in records for uid in each.get("targets", ())}
        if recreated & {each["metadata"]["uid"] for each in (group.roleset, podset, doomed) if each}:
            return []
        podset = podset or (doomed if doomed["kind"] == "PodSet" else None)
        members = [pod for pod in group.pods if podset and label(pod, PODSET) == name_of(podset)]
        if podset and sum(map(self._can_serve, members)) < podset["spec"]["podGroupSize"]:
            return []
        return [pod for pod in (members if doomed is podset else [doomed]) if facts.is_ready(pod)]

    def _can_serve(self, pod: Json) -> bool:
        node = self._api.find("Node", "", facts.node_of(pod))
        return facts.is_active(pod) and node is not None and "unreachable" not in str(node["spec"])

    def _timeout(self, group: Group, pod: Json) -> int:
        role = next(each for each in group.spec["roles"] if each["name"] == label(pod, "role-name"))
        return int(role.get("drain", {}).get("timeoutSeconds", 0))

    def is_busy(self) -> bool:
        """Whether a drain or a recreation's back-off has yet to run out."""
        said = (facts.condition(each, "Restarting").get("message", "") for each in self._api.list("RoleSet"))
        draining = (annotation(pod, DRAINING) and facts.is_active(pod) for pod in self._api.list("Pod"))
        return any(draining) or any("waits until" in message for message in said)

    def broken(self) -> Iterator[str]:
        """Once all is quiet: each way in which labels, restarts or counts are wrong."""
        groups = [each for each in self._history.groups() if not facts.is_terminating(each.roleset)]
        for group in groups:
            active = [pod for pod in group.pods if facts.is_active(pod)]
            labelled = [pod for pod in group.pods if label(pod, "stormray.dev/scale-target")]
            if group.service and active and [facts.is_active(pod) for pod in labelled] != [True]:
                yield f"{group} has the scale label on {[*map(name_of, labelled)]}"
            for pod in active if not facts.condition(group.roleset, "Restarting") else ():
                options = group.spec.get("roleOptions", {}).get(label(pod, "role-name"), {})
                forgiven = int(annotation(pod, "stormray.dev/restarts-seen") or 0)
                if (
                    options.get("onContainerRestart", "Ignore") != "Ignore"
                    and facts.restarts_of(pod) > forgiven
                ):
                    yield f"pod {name_of(pod)} has restarted, and {group} neither recreates it nor says why"
        for service in self._api.list("StormService"):
            yield from self._miscounted(
                service, [each for each in groups if each.service == name_of(service)]
            )

    def _miscounted(self, service: Json, groups: list[Group]) -> Iterator[str]:
        template, desired = service["spec"]["template"]["spec"], service["spec"]["replicas"]
        for role in template["roles"] if desired else ():
            name = role["name"]
            if not template.get("roleOptions", {}).get(name, {}).get("scaler"):
                continue
            scaler = self._api.find("RoleScaler", namespace_of(service), f"{name_of(service)}-{name}")
            total = scaler["spec"]["replicas"] if scaler else -1
            counts = Counter(
                r["replicas"] for each in groups for r in each.spec["roles"] if r["name"] == name
            )
            even = counts.keys() <= {total // desired, -(-total // desired)}
            if not even or (len(groups) == desired and sum(counts.elements()) != total):
                yield f"the RoleSets of {name_of(service)} have {sorted(counts.elements())} of {total} {name}"
