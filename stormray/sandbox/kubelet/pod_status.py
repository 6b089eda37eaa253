"""Pure: the status that a kubelet would report next. The pod's last status is all the state there is."""

import zlib

from reconciler.api.jsontypes import Json
from stormray.sandbox.kubelet.containers import SimContainer, exited
from stormray.sandbox.kubelet.controls import Behaviour

_STATUS_FIELDS = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}


def is_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_ready(status: Json) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))


def next_status(pod: Json, behaviour: Behaviour, now: str, *, warm: bool) -> Json:
    """`warm` says that any start delay has passed."""
    status: Json = pod["status"]
    if is_finished(pod):
        return status
    if behaviour.rejected and "startTime" not in status:
        message = "Pod was rejected: Allocate failed due to no healthy devices present, which is unexpected"
        return status | {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}

    policy = pod["spec"]["restartPolicy"]
    inits, mains = _containers(pod, "initContainers"), _containers(pod, "containers")
    launched = mains[0].has_run
    unblocked = warm or any(each.has_run for each in (*inits, *mains))
    reported: Json = {"initContainerStatuses": [], "containerStatuses": []}
    for each in inits:
        if not unblocked:
            new = each.waiting("PodInitializing")
        elif _is_sidecar(each.spec):
            new = each.running(behaviour, now, warm=warm, restarts=True)
            unblocked = launched or new["started"]
        else:
            new = each.completed(behaviour, now, restarts=policy != "Never")
            unblocked = new["ready"]
        reported["initContainerStatuses"].append(new)
    for each in mains:
        reported["containerStatuses"].append(
            each.running(behaviour, now, warm=warm, restarts=policy != "Never")
            if unblocked
            else each.waiting("PodInitializing" if inits else "ContainerCreating")
        )
    return _with_containers(pod, reported, now)


def restarted(pod: Json, name: str | None, behaviour: Behaviour, now: str) -> Json:
    """The status once the named container, or else the first, has died and been started again."""
    name = name or pod["spec"]["containers"][0]["name"]
    reported = {field: list(pod["status"].get(field, ())) for field in _STATUS_FIELDS.values()}
    for kind, field in _STATUS_FIELDS.items():
        for index, each in enumerate(_containers(pod, kind)):
            if each.spec["name"] == name and "running" in each.last.get("state", ()):
                reported[field][index] = each.started(behaviour, now)
                return _with_containers(pod, reported, now)
    raise LookupError(f"pod {pod['metadata']['name']} has no running container named {name!r}")


def failed(pod: Json, reason: str, now: str) -> Json:
    """The status once the kubelet has killed the pod, as it does under node pressure."""
    reported = {
        field: [
            exited(each, 137, "Error", now) if "running" in each["state"] else each
            for each in pod["status"].get(field, ())
        ]
        for field in _STATUS_FIELDS.values()
    }
    message = "The pod was stopped by its node."
    return _with_containers(pod, reported, now) | {"phase": "Failed", "reason": reason, "message": message}


def unreachable(pod: Json, now: str) -> Json:
    """The status that the node lifecycle controller gives the pods of a node that it has lost."""
    status: Json = pod["status"]
    return status | {"conditions": _conditions(status, {"Ready": "NodeNotReady"}, now)}


def _with_containers(pod: Json, reported: Json, now: str) -> Json:
    spec, status = pod["spec"], pod["status"]
    inits, mains = reported["initContainerStatuses"], reported["containerStatuses"]
    launched = any("containerID" in each for each in mains)
    all_exited = launched and all("terminated" in each["state"] for each in mains)
    init_failed = any(each["state"].get("terminated", {}).get("exitCode") for each in inits)
    containers_ready = launched and all(each["ready"] for each in (*inits, *mains))
    true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
    gates_open = all(gate["conditionType"] in true for gate in spec.get("readinessGates", ()))

    not_ready = None if containers_ready else "ContainersNotReady"
    obstacles = {
        "PodScheduled": None,
        "PodReadyToStartContainers": None,
        "Initialized": None if launched or not spec.get("initContainers") else "ContainersNotInitialized",
        "ContainersReady": not_ready,
        "Ready": not_ready or (None if gates_open else "ReadinessGatesNotReady"),
    }
    host_ip = _address(spec["nodeName"])
    pod_ip = host_ip if spec.get("hostNetwork") else _address(pod["metadata"]["uid"])
    return {
        **status,
        **{field: statuses for field, statuses in reported.items() if statuses},
        "phase": "Failed" if all_exited or init_failed else "Running" if launched else "Pending",
        "conditions": _conditions(status, obstacles, now),
        "startTime": status.get("startTime", now),
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": pod_ip,
        "podIPs": [{"ip": pod_ip}],
    }


def _conditions(status: Json, obstacles: dict[str, str | None], now: str) -> list[Json]:
    """Sets each named condition, False if it has an obstacle, and keeps the rest and unchanged timestamps."""
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    for kind, obstacle in obstacles.items():
        old = conditions.get(kind, {})
        value = "False" if obstacle else "True"
        if (old.get("status"), old.get("reason")) != (value, obstacle):
            since = old.get("lastTransitionTime", now) if old.get("status") == value else now
            reason = {"reason": obstacle} if obstacle else {}
            conditions[kind] = {"type": kind, "status": value, "lastTransitionTime": since, **reason}
    return list(conditions.values())


def _containers(pod: Json, kind: str) -> list[SimContainer]:
    last = {each["name"]: each for each in pod["status"].get(_STATUS_FIELDS[kind], ())}
    uid = pod["metadata"]["uid"]
    return [SimContainer(uid, spec, last.get(spec["name"], {})) for spec in pod["spec"].get(kind, ())]


def _is_sidecar(spec: Json) -> bool:
    return spec.get("restartPolicy") == "Always"


def _address(seed: str) -> str:
    """In 198.18.0.0/15, which is set aside for benchmarks, so that it is no real pod's or machine's."""
    _, second, third, fourth = zlib.crc32(seed.encode()).to_bytes(4)
    return f"198.{18 + second % 2}.{third}.{fourth}"
