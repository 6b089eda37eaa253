"""The replay's services as a user writes them, and what a cluster adds to their objects."""

from msgspec import Raw, json

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from stormray.sandbox.topology import GPU

NOW = "2025-01-01T00:00:00Z"
_TOKEN = {
    "name": "kube-api-access",
    "readOnly": True,
    "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
}
_TOKEN_VOLUME = {
    "name": _TOKEN["name"],
    "projected": {
        "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        ],
        "defaultMode": 420,
    },
}
_POD_DEFAULTS = {
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "serviceAccountName": "default",
    "schedulerName": "default-scheduler",
    "priority": 0,
    "volumes": [_TOKEN_VOLUME],
    "tolerations": [
        {
            "key": f"node.kubernetes.io/{why}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 300,
        }
        for why in ("not-ready", "unreachable")
    ],
}
_CONTAINER_DEFAULTS = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "imagePullPolicy": "IfNotPresent",
    "volumeMounts": [_TOKEN],
}
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


def storm_service(namespace: str, name: str, replicas: int, routers: int, domain: str | None) -> Json:
    """No two services have the same template. With a `domain`, each group must lie in one."""
    roles = [
        {"name": "router", "replicas": routers, "template": _template(name, "router", {})},
        {
            "name": "prefill",
            "replicas": 3,
            "stateful": True,
            "template": _template(name, "engine", {GPU: "1"}),
        },
        {
            "name": "decode",
            "replicas": 1,
            "podGroupSize": 2,
            "template": _template(name, "engine", {GPU: "1"}),
        },
    ]
    policy = {"topologyPolicy": {"scope": "RoleSet", "key": domain, "mode": "Required"}} if domain else {}
    return {
        "apiVersion": keys.API_VERSION,
        "kind": "StormService",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"roles": roles, **policy}},
        },
    }


def _template(model: str, program: str, devices: Json) -> Json:
    container = {
        "name": program,
        "image": f"registry.example.com/inference/{program}:1.4.2",
        "args": ["--model", f"/models/{model}", "--port", "8000"],
        "ports": [{"name": "http", "containerPort": 8000}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}},
        "resources": {
            "requests": {"cpu": "2", "memory": "8Gi", **devices},
            "limits": {"memory": "8Gi", **devices},
        },
    }
    return {"metadata": {"labels": {"model.aibrix.ai/name": model}}, "spec": {"containers": [container]}}


def admitted(pod: Json) -> Json:
    """With the API server's defaults."""
    containers = [each | _CONTAINER_DEFAULTS for each in pod["spec"]["containers"]]
    spec = pod["spec"] | _POD_DEFAULTS | {"containers": containers}
    return pod | {"spec": spec, "status": {"phase": "Pending", "qosClass": "Burstable"}}


def bound(pod: Json, node: str) -> Json:
    return pod | {"spec": pod["spec"] | {"nodeName": node}}


def running(pod: Json, ready: bool) -> Json:
    """With a kubelet's status."""
    uid = pod["metadata"]["uid"].replace("-", "")
    address = ".".join(("10", *(str(byte) for byte in bytes.fromhex(uid[:6]))))
    status = {
        "phase": "Running",
        "conditions": [
            {
                "type": kind,
                "status": str(ready or not kind.endswith("Ready")),
                "lastProbeTime": None,
                "lastTransitionTime": NOW,
            }
            for kind in _CONDITIONS
        ],
        "hostIP": "172.16.0.1",
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": NOW,
        "containerStatuses": [
            {
                "name": each["name"],
                "state": {"running": {"startedAt": NOW}},
                "ready": ready,
                "restartCount": 0,
                "image": each["image"],
                "imageID": f"{each['image'].partition(':')[0]}@sha256:{'5d' * 32}",
                "containerID": f"containerd://{uid * 2}",
                "started": True,
            }
            for each in pod["spec"]["containers"]
        ],
        "qosClass": "Burstable",
    }
    return pod | {"status": status}


def managed_fields(body: Json) -> Raw:
    """Nothing reads it, but every reader has to skip it, so it has the usual form and size."""
    entries = [
        {
            "manager": manager,
            "operation": "Update",
            "time": NOW,
            "fieldsType": "FieldsV1",
            "fieldsV1": _fields(part),
        }
        for manager, part in (
            ("stormray", {key: body.get(key) for key in ("metadata", "spec")}),
            ("kubelet", {"status": body.get("status")}),
        )
    ]
    return Raw(json.encode(entries))


def _fields(value: object) -> Json:
    return {f"f:{key}": _fields(item) for key, item in value.items()} if isinstance(value, dict) else {}
