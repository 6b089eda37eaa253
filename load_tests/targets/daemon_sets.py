"""Keeping DaemonSets off simulated nodes.

No taint stops those that tolerate everything. Most of them, kube-proxy and kindnet included, select
`kubernetes.io/os`, which the nodes lack. Nothing about a node stops the rest, so a run refuses to start.
"""

import msgspec

from reconciler.api.errors import StormrayError
from reconciler.api.pods.scheduling_rules import Taint, untolerated
from reconciler.api.pods.spec import PodSpec
from reconciler.kube.client import Client
from reconciler.kube.resources import Resource
from stormray.sandbox import SimNode

DAEMON_SETS = Resource("apps/v1", "daemonsets", "DaemonSet")


async def require_no_daemons(client: Client, nodes: list[SimNode]) -> None:
    names = []
    for each in await client.list(DAEMON_SETS):
        spec = msgspec.convert(each["spec"]["template"]["spec"], PodSpec)
        if any(would_run(spec, node) for node in nodes):
            names.append("{namespace}/{name}".format_map(each["metadata"]))
    if names:
        raise StormrayError(
            f"DaemonSet {', '.join(names)} would run on every simulated node; "
            "add `kubernetes.io/os: linux` to its nodeSelector"
        )


def would_run(spec: PodSpec, node: SimNode) -> bool:
    labels = node.manifest("")["metadata"]["labels"]
    taints = [msgspec.convert(each, Taint) for each in node.taints if each["effect"] != "PreferNoSchedule"]
    return (
        spec.node_name in ("", node.name)
        and not untolerated(taints, spec.tolerations)
        and all(any(term.selects(node.name, labels) for term in terms) for terms in spec.required_nodes())
    )
