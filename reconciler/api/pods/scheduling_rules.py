"""Selectors, taints and affinity terms, frozen and hashable so that their answers can be cached."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from reconciler.api.selectors import meets

Labels = Mapping[str, str]


class Requirement(Struct, frozen=True, gc=False):
    """One expression of a label selector or a node selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def met_by(self, labels: Labels) -> bool:
        if self.operator == "In":
            return labels.get(self.key) in self.values
        return meets({"key": self.key, "operator": self.operator, "values": self.values}, labels)


Selector = tuple[Requirement, ...]


def equalities(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def matches(selector: Selector, labels: Labels) -> bool:
    for requirement in selector:  # noqa: SIM110 (a generator costs more than the comparisons)
        if not requirement.met_by(labels):
            return False
    return True


class NodeTerm(Struct, frozen=True, rename="camel", gc=False):
    """A NodeSelectorTerm. An empty one matches no node."""

    match_expressions: Selector = ()
    match_fields: Selector = ()

    def selects(self, name: str, labels: Labels) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and matches(self.match_expressions, labels)
            and matches(self.match_fields, {"metadata.name": name})
        )


# Alternatives, of which a node must match one.
NodeSelector = tuple[NodeTerm, ...]


class NodePreference(Struct, frozen=True, gc=False):
    """A PreferredSchedulingTerm: a node selector term with a weight."""

    weight: int
    preference: NodeTerm = NodeTerm()


class Taint(Struct, frozen=True, gc=False):
    """A taint of a node."""

    key: str
    effect: str
    value: str = ""


class Toleration(Struct, frozen=True, gc=False):
    """A toleration of a pod."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value))
        )


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    return [taint for taint in taints if not any(each.tolerates(taint) for each in tolerations)]


class PodTerm(Struct, frozen=True, cache_hash=True):
    """A PodAffinityTerm that has a selector. One without matches no pod."""

    key: str
    selector: Selector
    # With neither of these, the term means the namespace of the pod that carries it.
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()
    # Zero for a required term. Negative for preferred anti-affinity.
    weight: int = 0

    def carried_by(self, namespace: str, labels: Labels) -> "PodTerm":
        """The term with everything that it takes from its own pod filled in."""
        own = [
            Requirement(key, operator, (labels[key],))
            for operator, names in (("In", self.match_label_keys), ("NotIn", self.mismatch_label_keys))
            for key in names
            if key in labels
        ]
        namespaces = self.namespaces or ((namespace,) if self.namespace_selector is None else ())
        selector = tuple(dict.fromkeys((*self.selector, *own)))
        return PodTerm(self.key, selector, namespaces, self.namespace_selector, weight=self.weight)

    def selects(self, namespace: str, labels: Labels) -> bool:
        """Namespaces are known by name only, so a requirement on another label counts as met."""
        in_scope = namespace in self.namespaces or (
            self.namespace_selector is not None
            and all(
                each.key != NAMESPACE_NAME or each.met_by({NAMESPACE_NAME: namespace})
                for each in self.namespace_selector
            )
        )
        return in_scope and matches(self.selector, labels)


class SpreadRule(Struct, frozen=True, cache_hash=True):
    """A TopologySpreadConstraint."""

    key: str
    max_skew: int
    hard: bool
    # None matches no pod.
    selector: Selector | None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False

    def selects(self, labels: Labels) -> bool:
        """Whether the pod that carries it matches it."""
        return self.selector is not None and matches(self.selector, labels)

    def term(self, namespace: str, labels: Labels) -> PodTerm | None:
        """The pods that count for this one. kube-scheduler counts none for an empty selector."""
        if self.selector is None:
            return None
        term = PodTerm("", self.selector, match_label_keys=self.match_label_keys).carried_by(
            namespace, labels
        )
        return term if term.selector else None


NAMESPACE_NAME = "kubernetes.io/metadata.name"
