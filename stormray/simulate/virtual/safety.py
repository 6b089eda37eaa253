"""What no write of the controller may ever do. Each is judged against the cluster as it really is."""

from collections.abc import Iterator

from reconciler.api.jsontypes import Json
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.facts import annotation, label, name_of, namespace_of, node_of
from stormray.simulate.virtual.groups import Group, History


class Violation(Exception):
    """The controller has done harm, or has not kept its promise."""


def check_write(history: History, verb: str, item: Json, why: str) -> None:
    """`why` is placement's reason, if it was placement that asked for a deletion."""
    checks = {
        ("create", "Pod"): _pod_created,
        ("create", "RoleSet"): _roleset_created,
        ("delete", "RoleSet"): _roleset_deleted,
    }
    check = _pod_withdrawn if why and item["kind"] == "Pod" else checks.get((verb, item["kind"]))
    # A preemption is judged with the moves.
    for problem in check(history, item) if check and "preempted for" not in why else ():
        raise Violation(f"{verb} {item['kind']} {name_of(item)}: {problem}")
    if verb == "delete" and history.is_frozen(item):
        raise Violation(f"{item['kind']} {name_of(item)} was deleted in a freeze")


def _pod_created(history: History, pod: Json) -> Iterator[str]:
    api, pin, planned = history.api, annotation(pod, "stormray.dev/pin"), facts.planned_node(pod)
    roleset = api.find("RoleSet", namespace_of(pod), label(pod, "roleset-name"))
    if pin == "Delegated" and roleset and roleset["spec"].get("whenUnplaceable") == "Hold":
        yield "its group is to be held, and not delegated"
    if pin == "Node" and (node := api.find("Node", "", planned)) and facts.gpus_of(pod["spec"]):
        there = [
            each for each in api.list("Pod") if facts.planned_node(each) == planned and facts.is_active(each)
        ]
        if sum(facts.gpus_of(each["spec"]) for each in (pod, *there)) > int(
            node["status"]["capacity"][facts.GPU]
        ):
            yield f"the GPUs of {planned} are promised twice"


def _pod_withdrawn(history: History, pod: Json) -> Iterator[str]:
    group = next(each for each in history.groups() if str(each) == label(pod, "roleset-name"))
    if node_of(pod) and (group.serves() or str(group) in history.seen_serving):
        yield "placement gave up a pod of a group that has served"


def _roleset_created(history: History, roleset: Json) -> Iterator[str]:
    if service := history.service_of(roleset):
        spec, live = service["spec"], _others(history, roleset)
        if len(live) > spec["replicas"] + spec["updateStrategy"].get("maxSurge", 0):
            yield f"its service has {len(live)} others, which is more than one move explains"


def _roleset_deleted(history: History, roleset: Json) -> Iterator[str]:
    """One that serves goes in a rollout, once its successor has served, or beside enough others that have."""
    victim = next(each for each in history.groups() if str(each) == name_of(roleset))
    service, others = history.service_of(roleset), _others(history, roleset)
    if service is None or not victim.serves():
        return
    spec, served = service["spec"], [each for each in others if str(each) in history.served]
    if _templates(victim.spec) != _templates(spec["template"]["spec"]):
        floor = spec["replicas"] - spec["updateStrategy"].get("maxUnavailable", 0)
        if victim.is_ready() and len(served) < floor:
            yield f"it is Ready, only {len(served)} others have served, and the floor is {floor}"
        return
    succeeded = any(annotation(each.roleset, "stormray.dev/succeeds") == str(victim) for each in served)
    if str(victim) in history.when_ready and len(served) < spec["replicas"] and not succeeded:
        yield f"it serves, has no successor that does, and only {len(served)} others have served"


def _others(history: History, roleset: Json) -> list[Group]:
    service = label(roleset, "storm-service-name")
    siblings = (
        each for each in history.groups() if each.service == service and str(each) != name_of(roleset)
    )
    return [each for each in siblings if not facts.is_terminating(each.roleset)]


def _templates(spec: Json) -> list[Json]:
    return [role["template"] for role in spec["roles"]]
