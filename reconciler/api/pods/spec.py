"""The parts of a pod spec that scheduling reads, for templates and live pods alike."""

from msgspec import Struct, field

from reconciler.api import keys
from reconciler.api.pods.scheduling_rules import (
    NodePreference,
    NodeSelector,
    NodeTerm,
    PodTerm,
    Selector,
    Toleration,
    equalities,
)

Quantities = dict[str, str | int | float]


class Wire(Struct, rename="camel", gc=False):
    """A part of a Kubernetes object. Fields that are not declared are skipped."""


class Resources(Wire):
    """The requests and limits of a container, or of a whole pod."""

    requests: Quantities = field(default_factory=dict)
    limits: Quantities = field(default_factory=dict)


class Port(Wire):
    """A ContainerPort."""

    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(Wire):
    """A container, as far as it takes resources and ports from its node."""

    name: str = ""
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class WireSelector(Wire):
    """A LabelSelector as it is written. `frozen` gives the form that can be hashed and matched."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: Selector = ()

    def frozen(self) -> Selector:
        return equalities(self.match_labels) + self.match_expressions


class AffinityTerm(Wire):
    """A PodAffinityTerm as it is written."""

    topology_key: str
    label_selector: WireSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: WireSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def frozen(self, weight: int = 0) -> tuple[PodTerm, ...]:
        """The term, or nothing if it can match no pod."""
        if self.label_selector is None:
            return ()
        term = PodTerm(
            self.topology_key,
            self.label_selector.frozen(),
            self.namespaces,
            self.namespace_selector.frozen() if self.namespace_selector else None,
            self.match_label_keys,
            self.mismatch_label_keys,
            weight,
        )
        return (term,)


class WeightedTerm(Wire):
    """A WeightedPodAffinityTerm."""

    weight: int
    pod_affinity_term: AffinityTerm


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class PodAffinity(Wire):
    """A PodAffinity or a PodAntiAffinity, which have the same fields."""

    required: tuple[AffinityTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WeightedTerm, ...] = field(default=(), name=PREFERRED)


class NodeTerms(Wire):
    """A NodeSelector as it is written: alternatives, of which a node must match one."""

    node_selector_terms: NodeSelector | None = None


class WireNodeAffinity(Wire):
    """A pod's required and preferred node affinity."""

    required: NodeTerms | None = field(default=None, name=REQUIRED)
    preferred: tuple[NodePreference, ...] = field(default=(), name=PREFERRED)


class Affinity(Wire):
    """A pod's `affinity`."""

    node_affinity: WireNodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Present(Wire):
    """An object of which only the presence matters."""


class PodClaim(Wire):
    """An entry of a pod's `resourceClaims`."""

    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire):
    """The fields of a pod spec that decide where the pod can run."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities = field(default_factory=dict)
    host_network: bool = False
    node_name: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[Present, ...] = ()
    scheduler_name: str = ""
    priority: int | None = None
    resource_claims: tuple[PodClaim, ...] = ()

    def claim_templates(self) -> tuple[str, ...]:
        return tuple([name for each in self.resource_claims if (name := each.resource_claim_template_name)])

    def required_nodes(self) -> tuple[NodeSelector, ...]:
        """`nodeSelector` and required node affinity, as selectors that must all hold."""
        found: list[NodeSelector] = []
        if self.node_selector:
            found.append((NodeTerm(equalities(self.node_selector)),))
        affinity = self.affinity.node_affinity if self.affinity else None
        if affinity and affinity.required and affinity.required.node_selector_terms:
            found.append(affinity.required.node_selector_terms)
        return tuple(found)

    def required_anti_affinity(self) -> tuple[PodTerm, ...]:
        """Without the term that keeps ComputeDomains apart, for which placement has a faster rule."""
        if (anti := self.affinity.pod_anti_affinity if self.affinity else None) is None:
            return ()
        terms = (term for each in anti.required for term in each.frozen())
        return tuple(term for term in terms if [e.key for e in term.selector] != [keys.COMPUTE_DOMAIN] * 2)
