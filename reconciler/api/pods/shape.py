"""A pod template reduced to what decides where its pods can run."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.pods.quantity import parse_quantity
from reconciler.api.pods.requests import Amounts, HostPort, host_ports_of, limits_of, requests_of
from reconciler.api.pods.scheduling_rules import (
    NAMESPACE_NAME,
    NodePreference,
    NodeSelector,
    NodeTerm,
    PodTerm,
    Requirement,
    SpreadRule,
    Toleration,
)
from reconciler.api.pods.spec import Affinity, PodAffinity, PodSpec, Present, Quantities, Wire, WireSelector


class Shape(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """Classes and claims are held by name: the engine looks them up when it decides."""

    requests: Amounts = (("pods", 1),)
    host_ports: tuple[HostPort, ...] = ()
    # A node must satisfy every one of these.
    required_nodes: tuple[NodeSelector, ...] = ()
    preferred_nodes: tuple[NodePreference, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    # Preferred affinity and anti-affinity, told apart by the sign of the weight.
    preferred_pods: tuple[PodTerm, ...] = ()
    claims: tuple[str, ...] = ()
    priority_class: str = ""
    runtime_class: str = ""
    # `requests` includes an overhead that the template states, so the RuntimeClass must not add it.
    has_overhead: bool = False
    # Why such a pod gets no node pin. Each entry completes "the pod has ...".
    unmodelled: tuple[str, ...] = ()
    spread: tuple[SpreadRule, ...] = ()
    # What only a quota reads: its limits, and whether it has an `activeDeadlineSeconds`.
    limits: Amounts = ()
    has_deadline: bool = False
    # Its ResourceClaimTemplates, with that of its ComputeDomain apart, and the ResourceClaims that it names.
    claim_templates: tuple[str, ...] = ()
    channel: str = ""
    shared_claims: tuple[str, ...] = ()
    # The engine fills these in for a pod with DRA devices: what a node must have, free or not, for its
    # devices to be the right ones, and what quotas charge in place of `requests`.
    offered: Amounts = ()
    charged: Amounts | None = None

    @property
    def templates(self) -> tuple[str, ...]:
        return (*self.claim_templates, self.channel) if self.channel else self.claim_templates

    @property
    def has_claims(self) -> bool:
        return bool(self.claim_templates or self.channel or self.shared_claims)


class _ClaimSource(Wire):
    claim_name: str


class _Volume(Wire):
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: Present | None = None


class _Constraint(Wire):
    topology_key: str
    max_skew: Annotated[int, Meta(ge=1, lt=2**31)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: WireSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None

    def frozen(self) -> SpreadRule:
        return SpreadRule(
            self.topology_key,
            self.max_skew,
            self.when_unsatisfiable == "DoNotSchedule",
            self.label_selector.frozen() if self.label_selector else None,
            self.match_label_keys,
            self.min_domains or 1,
            self.node_affinity_policy != "Ignore",
            self.node_taints_policy == "Honor",
        )


class _Template(PodSpec):
    volumes: tuple[_Volume, ...] = ()
    topology_spread_constraints: tuple[_Constraint, ...] = ()
    priority_class_name: str = ""
    runtime_class_name: str = ""
    active_deadline_seconds: int | None = None


def shape_of(pod_spec: Json) -> Shape:
    """The shape of a template's spec. Raises ValueError, naming the field, if it is malformed."""
    try:
        spec = msgspec.convert(pod_spec, _Template)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise ValueError(f"spec{path.rstrip('`')}: {problem}") from None
    _check_quantities(spec)
    affinity = spec.affinity or Affinity()
    preferred = (*_preferred(affinity.pod_affinity, 1), *_preferred(affinity.pod_anti_affinity, -1))
    named = NodeTerm(match_fields=(Requirement("metadata.name", "In", (spec.node_name,)),))
    templates = spec.claim_templates()
    channel = next((each for each in templates if each.endswith(keys.CHANNEL_SUFFIX)), "")
    return Shape(
        requests=requests_of(spec),
        host_ports=host_ports_of(spec),
        required_nodes=spec.required_nodes() + (((named,),) if spec.node_name else ()),
        preferred_nodes=affinity.node_affinity.preferred if affinity.node_affinity else (),
        tolerations=spec.tolerations,
        anti_affinity=spec.required_anti_affinity(),
        preferred_pods=preferred,
        claims=tuple(claim.claim_name for each in spec.volumes if (claim := each.persistent_volume_claim)),
        priority_class=spec.priority_class_name,
        runtime_class=spec.runtime_class_name,
        has_overhead=bool(spec.overhead),
        unmodelled=tuple(_unmodelled(spec, affinity)),
        spread=tuple(each.frozen() for each in spec.topology_spread_constraints),
        limits=limits_of(spec),
        has_deadline=spec.active_deadline_seconds is not None,
        claim_templates=tuple(each for each in templates if each != channel),
        channel=channel,
        shared_claims=tuple(name for each in spec.resource_claims if (name := each.resource_claim_name)),
    )


def _preferred(affinity: PodAffinity | None, sign: int) -> Iterator[PodTerm]:
    for each in affinity.preferred if affinity else ():
        yield from each.pod_affinity_term.frozen(sign * max(1, min(each.weight, 100)))


def _unmodelled(spec: _Template, affinity: Affinity) -> Iterator[str]:
    if not all(
        each.resource_claim_name or each.resource_claim_template_name for each in spec.resource_claims
    ):
        yield "resource claims"
    if any(volume.ephemeral for volume in spec.volumes):
        yield "an ephemeral volume claim"
    if affinity.pod_affinity and affinity.pod_affinity.required:
        yield "its own required pod affinity"
    if any(
        requirement.key != NAMESPACE_NAME
        for term in spec.required_anti_affinity()
        for requirement in term.namespace_selector or ()
    ):
        yield "anti-affinity that selects namespaces by label"
    if spec.scheduler_name not in ("", "default-scheduler"):
        yield f"another scheduler, {spec.scheduler_name}"
    if spec.scheduling_gates:
        yield "scheduling gates"
    if spec.node_name:
        yield "its own nodeName"


def _check_quantities(spec: _Template) -> None:
    for path, quantities in _quantities(spec):
        for name, value in quantities.items():
            try:
                negative = parse_quantity(value) < 0
            except ValueError as error:
                raise ValueError(f"spec.{path}[{name}]: {error}") from None
            if negative:
                raise ValueError(f"spec.{path}[{name}]: {value!r} is negative")


def _quantities(spec: _Template) -> Iterator[tuple[str, Quantities]]:
    yield "overhead", spec.overhead
    owners = {"resources": spec.resources}
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        owners |= {f"{field}[{index}].resources": each.resources for index, each in enumerate(containers)}
    for path, resources in owners.items():
        if resources:
            yield f"{path}.requests", resources.requests
            yield f"{path}.limits", resources.limits
