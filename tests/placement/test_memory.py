"""What one more pod costs the placement actor, with its share of its group."""

import tracemalloc
from uuid import UUID

from msgspec import json, msgpack

from reconciler.api import keys
from reconciler.api.cluster_views import decode_cluster_pod, decode_node
from reconciler.api.placement import GroupRequest, RoleDemand
from reconciler.api.pods.shape import shape_of
from reconciler.kube.cache.store import Store
from reconciler.placement.engine import Engine
from tests.placement.builders import node, spec, within

ROLES = {"prefill": 3, "decode": 2, "router": 1}
# Enough to fill the caches of fixed size, and to double every table once when as many again are added.
SERVICES = 400


def service(number: int) -> tuple[bytes, list[bytes]]:
    name, roles, pods = f"service-{number}", {}, []
    roleset = f"{name}-roleset-abcde"
    for role, count in ROLES.items():
        labels = {"app": name, keys.SERVICE_NAME: name, keys.ROLESET_NAME: roleset, keys.ROLE_NAME: role}
        labels |= {keys.TEMPLATE_HASH: f"{role}123", keys.ROLE_REVISION: "1", keys.SLOT: str(number % 64)}
        roles[role] = RoleDemand(count, shape_of(spec(1)), labels)
        for index in range(count):
            metadata = {"namespace": "ns", "name": f"{roleset}-{role}-abcd{index}", "labels": labels}
            metadata |= {"uid": str(UUID(int=10 * number + len(pods))), "resourceVersion": "1234567"}
            pods.append(json.encode({"metadata": metadata, "spec": spec(1, nodeName=f"n{number // 5}")}))
    request = GroupRequest(str(UUID(int=number)), "ns", roleset, name, within(), "Auto", True, roles)
    return msgpack.encode(request), pods


def test_a_pod_of_a_six_pod_service_takes_under_a_kibibyte():
    engine, used = Engine(), []
    store = Store(lambda old, new: engine.observe(old, new, 0))
    fleet = [service(number) for number in range(2 * SERVICES)]
    for number in range(len(fleet) // 5):
        engine.observe(None, decode_node(json.encode(node(f"n{number}", 32))), 0)
    tracemalloc.start()
    try:
        for part in (fleet[:SERVICES], fleet[SERVICES:]):
            for request, pods in part:
                for pod in pods:
                    store.put(decode_cluster_pod(pod))
                engine.decide([msgpack.decode(request, type=GroupRequest)], 0)
            # Without the tables of interned strings, which grow in steps that depend on other tests.
            snapshot = tracemalloc.take_snapshot()
            used.append(sum(trace.size for trace in snapshot.traces if trace.size < 200_000))
            del snapshot
    finally:
        tracemalloc.stop()
    assert engine.stats().groups["Planned"] == len(fleet)
    assert (used[1] - used[0]) / (SERVICES * sum(ROLES.values())) < 1024
