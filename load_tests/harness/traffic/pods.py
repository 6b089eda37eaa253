"""A pod, as far as it matters to a request."""

import msgspec
from msgspec import Struct

from reconciler.api.jsontypes import Json

_decoder = msgspec.json.Decoder(dict)


class ServingPod(Struct, frozen=True, gc=False):
    """What the gateway and the judge each keep of one pod."""

    namespace: str
    name: str
    uid: str
    version: str
    service: str
    roleset: str
    role: str
    # The same for all the pods that serve a request together: the UID of their PodSet, or else its own.
    replica: str
    # It is alone, or the first of its PodSet.
    leads: bool
    ready: bool
    draining: bool
    terminating: bool
    image: str
    # The image that its container was last started from.
    running: str
    restarts: int


def decode_serving_pod(raw: bytes | msgspec.Raw) -> ServingPod:
    pod: Json = _decoder.decode(raw)
    meta, status = pod["metadata"], pod.get("status", {})
    labels, containers = meta.get("labels", {}), status.get("containerStatuses", ())
    podsets = (each["uid"] for each in meta.get("ownerReferences", ()) if each["kind"] == "PodSet")
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    return ServingPod(
        *(meta["namespace"], meta["name"], meta["uid"], meta["resourceVersion"]),
        service=labels.get("storm-service-name", ""),
        roleset=labels.get("roleset-name", ""),
        role=labels.get("role-name", ""),
        replica=next(podsets, meta["uid"]),
        leads=labels.get("stormservice.orchestration.aibrix.ai/pod-group-index", "0") == "0",
        ready=conditions.get("Ready") == "True",
        draining=meta.get("annotations", {}).get("aibrix.ai/draining") == "true",
        terminating="deletionTimestamp" in meta,
        image=pod["spec"]["containers"][0]["image"],
        running=containers[0]["image"] if containers else "",
        restarts=sum(each["restartCount"] for each in containers),
    )
