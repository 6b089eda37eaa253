"""What moves and preemptions may never do, and what they must have come to once all is quiet."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from reconciler.api.jsontypes import Json
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.facts import annotation, name_of, namespace_of
from stormray.simulate.virtual.groups import Group, History
from stormray.simulate.virtual.nodes import priority_of

MOVE, SUCCEEDS, REQUESTED = "stormray.dev/move", "stormray.dev/succeeds", "stormray.dev/move-requested"
_PREEMPTOR = re.compile(r"preempted for RoleSet [^/]+/([^,]+),")
_HOUR = 3600


class DisruptionLog:
    """The moves and preemptions so far. It judges each as it is made."""

    def __init__(self, history: History) -> None:
        self._history, self._api = history, history.api
        self.movable_by_default = False
        self.moves = self.preemptions = 0
        # The groups for which something was disrupted since the cluster last changed.
        self.owed: set[str] = set()
        # By service, how many of its RoleSets were preempted and have yet to be replaced.
        self._victims = Counter[str]()
        # When each successor was created.
        self._moved_at: dict[str, float] = {}

    def check_write(self, verb: str, item: Json, why: str, informed: bool) -> Iterator[str]:
        """Unless the controller is `informed`, a watch has stalled, and it may act on older facts."""
        groups = {str(each): each for each in self._history.groups()}
        if preemptor := _PREEMPTOR.search(why):
            self.preemptions += 1
            victim = groups[facts.label(item, "roleset-name") or name_of(item)]
            self._victims[victim.service] += item["kind"] == "RoleSet"
            yield from self._preempted(victim, groups.get(preemptor[1]), informed)
        elif (verb, item["kind"]) == ("create", "RoleSet") and annotation(item, MOVE):
            self.moves += 1
            yield from self._begun(item, groups, informed)
        elif (verb, item["kind"]) == ("create", "RoleSet") and self._replaces_a_victim(item):
            # It arrives as a user's new group would, and goes before those of a lower priority.
            rank = max(priority_of(self._api, role["template"]["spec"]) for role in item["spec"]["roles"])
            self.owed -= {
                name for name in self.owed & groups.keys() if priority(self._history, groups[name]) < rank
            }
        elif (verb, item["kind"]) == ("delete", "RoleSet") and " was moved " in why and informed:
            successors = (
                each for each in groups.values() if annotation(each.roleset, SUCCEEDS) == name_of(item)
            )
            if not any(each.is_ready() for each in successors):
                yield "its move lowers its service's ready groups"

    def _replaces_a_victim(self, roleset: Json) -> bool:
        service = facts.label(roleset, "storm-service-name")
        self._victims[service] -= (replaces := self._victims[service] > 0)
        return replaces

    def in_vain(self) -> Iterator[str]:
        """Once all is quiet: the groups that do not run although room was made for them."""
        for group in self._history.groups():
            if str(group) in self.owed and not (group.is_ready() or facts.is_terminating(group.roleset)):
                yield f"groups were moved or preempted for {group}, which lacks {group.missing()}"
            old = self._api.find("RoleSet", namespace_of(group.roleset), annotation(group.roleset, SUCCEEDS))
            ended = old is None or facts.is_terminating(old) or self._history.is_frozen(old)
            if annotation(group.roleset, MOVE) and group.is_ready() and not ended:
                yield f"{group} is Ready, and its move has not ended"
        self.owed.clear()

    def _preempted(self, victim: Group, preemptor: Group | None, informed: bool) -> Iterator[str]:
        if preemptor is None:
            yield from ["it is preempted for a group that does not exist"] * informed
            return
        if priority(self._history, victim) >= priority(self._history, preemptor):
            yield f"it is preempted for {preemptor}, which has no higher priority"
        if not may_preempt(preemptor):
            yield f"it is preempted for {preemptor}, whose preemptionPolicy is Never"
        self.owed |= {str(preemptor)} if informed else set()

    def _begun(self, successor: Json, groups: dict[str, Group], informed: bool) -> Iterator[str]:
        order, service = json.loads(annotation(successor, MOVE)), self._history.service_of(successor)
        old, self._moved_at[name_of(successor)] = groups[order["roleset"]], self._api.now
        assert service is not None
        if not (
            service["spec"].get("movable", self.movable_by_default) or annotation(old.roleset, REQUESTED)
        ):
            yield f"it succeeds {old}, which is not movable"
        if service["spec"].get("paused") or self._history.is_frozen(successor):
            yield "its service is paused or frozen"
        live = {name: each for name, each in groups.items() if not facts.is_terminating(each.roleset)}
        siblings = [each for each in live.values() if each.service == old.service]
        # A repair whose group became Ready again has ended, though its successor still names that group.
        surplus = len(siblings) > service["spec"]["replicas"]
        if any(
            annotation(each.roleset, SUCCEEDS) in live
            and (surplus or annotation(each.roleset, MOVE) or not each.is_ready())
            for each in siblings
        ):
            yield "its service has another move under way"
        if order["reason"] == "Defragment":
            if self._api.now < self._moved_at.get(str(old), -_HOUR) + _HOUR - 1:
                yield f"{old} was moved less than an hour ago"
            self.owed |= {order["cause"].partition("/")[2]} if informed else set()


def priority(history: History, group: Group) -> int:
    return max(priority_of(history.api, role["template"]["spec"]) for role in group.spec["roles"])


def may_preempt(group: Group) -> bool:
    default = "Never" if group.spec.get("whenUnplaceable") == "Hold" else "PreemptLowerPriority"
    return bool(group.spec.get("preemptionPolicy", default) != "Never")
