"""A pod as the simulated kubelet keeps it: encoded, which is small and spares the garbage collector."""

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.api.pods.spec import Wire


class BoundPod(msgspec.Struct, frozen=True, gc=False):
    """A pod's identity, node and restart count, with the rest of it still encoded."""

    namespace: str
    name: str
    uid: str
    version: str
    node: str
    restarts: int
    encoded: bytes

    def body(self) -> Json:
        body: Json = msgspec.json.decode(self.encoded)
        # So that a test's predicate can look at any pod's labels.
        body["metadata"].setdefault("labels", {})
        body["metadata"].setdefault("annotations", {})
        return body


class _Meta(Wire):
    namespace: str
    name: str
    uid: str
    resource_version: str


class _Spec(Wire):
    node_name: str = ""


class _Container(Wire):
    restart_count: int = 0


class _Status(Wire):
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Pod(Wire):
    metadata: _Meta
    spec: _Spec
    status: _Status


_pods = msgspec.json.Decoder(_Pod)


def decode_pod(raw: bytes | msgspec.Raw) -> BoundPod:
    pod = _pods.decode(raw)
    meta, status = pod.metadata, pod.status
    restarts = sum(each.restart_count for each in status.init_container_statuses + status.container_statuses)
    return BoundPod(
        meta.namespace, meta.name, meta.uid, meta.resource_version, pod.spec.node_name, restarts, bytes(raw)
    )
