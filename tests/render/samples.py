"""A pod template that leaves unset as many of the fields with server defaults as it can."""

_FIELD = {"fieldRef": {"fieldPath": "metadata.name"}}
_ENGINE = {
    "name": "engine",
    "image": "example.com/engine:v1",
    "args": ["--model", "llama"],
    "ports": [{"containerPort": 8000}],
    "env": [
        {"name": "EMPTY", "value": ""},
        {"name": "POD", "valueFrom": _FIELD},
        {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
    ],
    "resources": {"limits": {"nvidia.com/gpu": 8, "memory": "65536Mi"}, "requests": {"cpu": 0.5}},
    "readinessProbe": {"httpGet": {"port": 8000}},
    "livenessProbe": {"grpc": {"port": 8001}},
    "startupProbe": {"tcpSocket": {"port": 8000}, "failureThreshold": 60},
    "lifecycle": {"preStop": {"httpGet": {"port": 8000, "path": "/drain"}}},
    "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm", "readOnly": False}],
}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
_SOURCES = {
    "shm": {"emptyDir": {"medium": "Memory", "sizeLimit": "2048Mi"}},
    "scratch": {"emptyDir": {}},
    "host": {"hostPath": {"path": "/models"}},
    "config": {"configMap": {"name": "config"}},
    "secret": {"secret": {"secretName": "token"}},
    "facts": {"downwardAPI": {"items": [{"path": "name", **_FIELD}]}},
    "projected": {"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    "cache": {"ephemeral": {"volumeClaimTemplate": {"spec": _CLAIM}}},
    "rbd": {"rbd": {"monitors": ["monitor"], "image": "weights"}},
    "iscsi": {"iscsi": {"targetPortal": "portal", "iqn": "iqn.2001-04.com.example:disk", "lun": 1}},
}
RICH = {
    "metadata": {"labels": {"model": "llama"}, "annotations": {"note": "größe"}},
    "spec": {
        "automountServiceAccountToken": False,
        "initContainers": [
            {"name": "fetch", "image": "fetch"},
            {"name": "pinned", "image": "fetch@sha256:" + "a" * 64},
        ],
        "containers": [_ENGINE, {"name": "helper", "image": "helper:latest"}],
        "volumes": [{"name": name, **source} for name, source in _SOURCES.items()],
    },
}
