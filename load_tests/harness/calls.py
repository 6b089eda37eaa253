"""Requests, as the API server counts them.

Its counter names no user, so a request is told from the rest of the cluster's by what it addresses.
"""

import re
from collections import Counter

from reconciler.api.errors import StormrayError
from reconciler.kube.client import Client

# By verb and resource, like ("PATCH", "rolesets/status").
Calls = Counter[tuple[str, str]]

READS = frozenset({"GET", "LIST", "WATCH"})
# Not the work of a workload's controller, whoever asks for it.
_BACKGROUND = frozenset(
    {
        # kube-scheduler's. Controllers record their events in the core group.
        "pods/binding",
        "events.events.k8s.io",
        # The kubelets' and kube-scheduler's.
        "pods/status",
        "nodes/status",
        "serviceaccounts/token",
        # Every component renews one. A controller's own are counted from a watch.
        "leases",
        # The API server's own, and the endpoint controllers'.
        "endpoints",
        "endpointslices",
        "tokenreviews",
        "subjectaccessreviews",
    }
)
_SERIES = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')


async def read_calls(client: Client) -> Calls:
    page = await client.transport.request("GET", "/metrics", headers={"Accept": "text/plain"})
    return parse_calls(page.decode())


def parse_calls(page: str) -> Calls:
    if not (series := _SERIES.findall(page)):
        raise StormrayError("the API server's /metrics has no apiserver_request_total")
    calls: Calls = Counter()
    for text, value in series:
        labels = dict(_LABEL.findall(text))
        # Health checks and discovery address no resource.
        if resource := labels.get("resource"):
            if labels.get("group") == "events.k8s.io":
                resource += ".events.k8s.io"
            name = "/".join(filter(None, (resource, labels.get("subresource"))))
            verb = labels["verb"]
            if verb != "WATCH" and name not in _BACKGROUND and (name != "nodes" or verb in READS):
                calls[verb, f"{name} (dry run)" if labels.get("dry_run") else name] += int(float(value))
    return calls


def writes(calls: Calls) -> int:
    return sum(count for (verb, _), count in calls.items() if verb not in READS)


def by_verb(calls: Calls) -> dict[str, dict[str, int]]:
    nested: dict[str, dict[str, int]] = {}
    for (verb, resource), count in sorted(calls.items()):
        nested.setdefault(verb, {})[resource] = count
    return nested
