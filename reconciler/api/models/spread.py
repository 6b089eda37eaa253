"""The two kinds of spread: of whole RoleSets, and Kubernetes' own of single pods."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from reconciler.api.models.fields import Int32, LabelKey, Model, stored_default


class SpreadPolicy(Model):
    """The rule that spreads a service's whole RoleSets over the domains of one key."""

    key: LabelKey
    """The node label whose values are the domains, such as topology.kubernetes.io/zone."""
    max_skew: Annotated[Int32, Field(ge=1)] = 1
    """How many more RoleSets the fullest domain may have than the emptiest. Defaults to 1."""
    mode: Literal["Preferred", "Required"] = stored_default("Preferred")
    """Required never places a RoleSet beyond maxSkew. Preferred does when nothing else fits, even splitting
    it, and its Placed condition says so."""
    domains: list[str] = Field(default_factory=list)
    """The domains to use. Name them to include one that an autoscaler can add, or to keep counting one that
    is cordoned. Defaults to those whose usable nodes could hold a RoleSet."""


class SelectorRequirement(Model):
    """Kubernetes' LabelSelectorRequirement."""

    key: str
    """The key of the label to test."""
    operator: str
    """In, NotIn, Exists or DoesNotExist."""
    values: list[str] = Field(default_factory=list)
    """The values, for In and NotIn."""


class LabelSelector(Model):
    """Kubernetes' LabelSelector."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels that must all be present."""
    match_expressions: list[SelectorRequirement] = Field(default_factory=list)
    """Requirements that must all hold."""


class SpreadConstraint(Model):
    """Kubernetes' TopologySpreadConstraint."""

    # A field that is newer than this model reaches the API server, which accepts it or names it.
    model_config = ConfigDict(extra="allow", json_schema_extra={"x-kubernetes-preserve-unknown-fields": True})

    topology_key: LabelKey
    """The node label whose values are the domains."""
    max_skew: Annotated[Int32, Field(ge=1)]
    """How many more matching pods a domain may have than the emptiest."""
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    """Whether a pod waits, or is placed beyond maxSkew."""
    label_selector: LabelSelector | None = None
    """The pods that count. Defaults to those of the same role in the same service."""
    match_label_keys: list[LabelKey] = Field(default_factory=list)
    """Only pods that share the new pod's values of these labels count."""
    min_domains: Annotated[Int32, Field(ge=1)] | None = None
    """With fewer domains than this, the emptiest counts as 0. Only for DoNotSchedule."""
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    """Whether only nodes that match the pod's node affinity count. Defaults to Honor."""
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    """Whether only nodes whose taints the pod tolerates count. Defaults to Ignore."""
