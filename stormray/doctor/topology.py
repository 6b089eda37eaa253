"""Whether the nodes carry the labels that placement goes by."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from reconciler.api import keys
from reconciler.api.cluster_views import Node
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.specs import RoleSetSpec
from reconciler.api.pods.requests import is_accelerator
from reconciler.api.text import listed, plural
from reconciler.api.views import decode_document
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.resources import DRA_KINDS, NODES, ROLESETS, STORMSERVICES
from reconciler.placement.cluster.topology import NodeTopology
from reconciler.render.specs import read_roleset, read_service
from stormray.common.connection import views
from stormray.doctor.findings import Finding, Setup
from stormray.inventory.snapshot import read_cluster
from stormray.topology.levels import default_levels

# For each label key: the objects that name it, and whether each cannot do without it.
Uses = dict[str, dict[str, bool]]


async def check(client: Client, setup: Setup) -> list[Finding]:
    cluster = await read_cluster(client, (NODES, *DRA_KINDS))
    return judge(cluster.with_devices().nodes, await _uses(client, setup.namespace))


def judge(nodes: Sequence[Node], uses: Uses) -> list[Finding]:
    if not nodes:
        return [Finding("warning", "the cluster has no nodes", "add some, or wait for the autoscaler")]
    topology, findings = NodeTopology(list(nodes)), []
    for key, users in sorted(uses.items()):
        if said := topology.unknown_key(key):
            message = f"{said}, which is named by {listed(sorted(users))}"
            fix = f"correct the key, or {_labelling(key)}"
            findings.append(Finding("failed" if any(users.values()) else "warning", message, fix))

    # Other nodes, such as the control plane's, are often outside the racks.
    with_gpus = [each for each in nodes if any(is_accelerator(name) and n for name, n in each.allocatable)]
    fleet, noun = (with_gpus, "GPU node") if with_gpus else (nodes, "node")
    levels = default_levels(nodes, uses)
    for key in levels:
        if bare := sorted(each.name for each in fleet if key not in each.labels):
            message = f"{key} is missing on {len(bare)} of {plural(len(fleet), noun)}: {listed(bare)}"
            findings.append(Finding("warning", message, _labelling(key)))
        else:
            domains = plural(len({each.labels[key] for each in fleet}), "domain")
            findings.append(Finding("ok", f"{key} divides {plural(len(fleet), noun)} into {domains}"))
    if not levels:
        message = "no node has a zone or rack label, so groups can be placed only by host"
        findings.append(Finding("warning", message, _labelling(keys.ZONE)))
    return findings


def _labelling(key: str) -> str:
    return f"run `kubectl label node NAME {key}=VALUE` for each node"


async def _uses(client: Client, namespace: str | None) -> Uses:
    """A service's RoleSets repeat its template, and an invalid spec is reported in its own status."""
    uses: Uses = defaultdict(dict)
    for resource in (STORMSERVICES, ROLESETS):
        with contextlib.suppress(NotFound):
            for each in await views(client, resource, decode_document, namespace):
                if each.owner_kind == STORMSERVICES.kind:
                    continue
                with contextlib.suppress(InvalidSpec):
                    group = (
                        read_roleset(each.spec)
                        if resource is ROLESETS
                        else read_service(each.spec).template.valid_spec
                    )
                    name = f"{resource.kind} {each.namespace}/{each.name}"
                    for key, required in keys_of(group.spec):
                        uses[key][name] = required or uses[key].get(name, False)
    return uses


def keys_of(spec: RoleSetSpec) -> Iterator[tuple[str, bool]]:
    """Each node label that the spec names, and whether pods wait without it."""
    nested = (options.topology_policy for options in spec.role_options.values())
    for policy in (spec.topology_policy, *nested):
        if policy:
            yield policy.key, policy.mode == "Required"
    for spread in spec.spread_policy:
        yield spread.key, spread.mode == "Required"
    constraints = [each.to_json() for each in spec.topology_spread_constraints]
    for role in spec.roles:
        own = role.template["spec"].get("topologySpreadConstraints")
        constraints += own if isinstance(own, list) else []
    for each in constraints:
        if isinstance(each, dict) and isinstance(key := each.get("topologyKey"), str):
            yield key, each.get("whenUnsatisfiable") == "DoNotSchedule"
