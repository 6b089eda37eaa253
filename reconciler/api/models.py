"""The specs of StormService, RoleSet and PodSet."""

from typing import Annotated, Literal

from pydantic import Field

from reconciler.api.fields import Int32, IntOrPercent, LabelKey, Model, Opaque, stored_default
from reconciler.api.pins import PinMode, Scope, WhenUnplaceable
from reconciler.api.scheduling import SchedulingStrategy
from reconciler.api.spread import LabelSelector, SpreadConstraint, SpreadPolicy

RecoveryPolicy = Literal["ReplaceUnhealthy", "Recreate"]
RoleOrder = Literal["Sequential", "Parallel", "Interleave"]


class Budgets(Model):
    max_surge: IntOrPercent | None = None
    """How many replicas may exist beyond the desired count: a number, or a percentage rounded up."""
    max_unavailable: IntOrPercent | None = None
    """How many replicas a rollout may take down: a number, or a percentage rounded down. It is 1
    when both budgets come to 0."""


class DisruptionTolerance(Model):
    max_unavailable: IntOrPercent | None = None
    """Accepted for compatibility with AIBrix; it has no effect."""


class RoleUpdateStrategy(Budgets):
    type: Literal["Recreate", "InPlaceIfPossible"] = stored_default("Recreate")
    """Recreate replaces replicas gradually. InPlaceIfPossible patches running pods when only
    container images changed."""


class RoleSpec(Model):
    name: str = ""
    """The role's name, such as prefill or decode. Unique in the RoleSet, and a valid label value."""
    replicas: Int32 = 0
    """How many replicas the role has. Defaults to 0."""
    upgrade_order: Annotated[Int32, Field(ge=1)] | None = None
    """Under the Sequential strategy, lower numbers roll first and roles without one last."""
    pod_group_size: Annotated[Int32, Field(ge=1, le=100)] = 1
    """Pods in each replica. Above 1, each replica is a PodSet."""
    stateful: bool = False
    """Give each pod an index, a stable name and a DNS entry. PodSets always have them."""
    template: Opaque = Field(default_factory=dict)
    """The pod template, passed on untouched."""
    update_strategy: RoleUpdateStrategy = RoleUpdateStrategy()
    """How the role's replicas are updated."""
    scheduling_strategy: SchedulingStrategy | None = None
    """A PodGroup for each of the role's PodSets. No effect when podGroupSize is 1."""
    disruption_tolerance: DisruptionTolerance = DisruptionTolerance()
    """Accepted for compatibility with AIBrix."""


class TopologyPolicy(Model):
    scope: Scope
    """Which pods share one domain: all of the StormService, those of each RoleSet, or those of each
    Role across the service."""
    key: LabelKey
    """The node label whose values are the domains, such as topology.kubernetes.io/zone."""
    mode: Literal["Preferred", "Required"] = stored_default("Preferred")
    """Required never splits the pods over domains. Preferred uses as few as it can."""


class ReplicaTopologyPolicy(Model):
    key: LabelKey
    """The node label whose values are the inner domains, such as an NVLink domain or the hostname."""
    mode: Literal["Preferred", "Required"] = stored_default("Preferred")
    """Required never splits a replica over inner domains. Preferred uses as few as it can."""


class RoleOptions(Model):
    topology_policy: ReplicaTopologyPolicy | None = None
    """Keeps each replica of the role in one domain, inside its group's domain."""
    recovery_policy: RecoveryPolicy | None = None
    """The recovery policy of the role's PodSets."""


class RoleSetSpec(Model):
    roles: list[RoleSpec] = Field(default_factory=list)
    """The roles that serve together as one group."""
    update_strategy: RoleOrder = stored_default("Sequential")
    """The order in which roles roll: one after another, all at once, or together in steps."""
    scheduling_strategy: SchedulingStrategy | None = None
    """One PodGroup for all the RoleSet's pods."""
    topology_policy: TopologyPolicy | None = None
    """Keeps pods together in one topology domain. A change affects later pods only."""
    spread_policy: list[SpreadPolicy] = Field(default_factory=list)
    """Spreads the service's RoleSets over domains, each RoleSet whole inside one."""
    topology_spread_constraints: list[SpreadConstraint] = Field(default_factory=list)
    """Kubernetes' constraints, given to the pods of every role. A change affects later pods only."""
    pod_template_generation_label: bool = False
    """Label pods with stormray.dev/pod-template-generation, for use in matchLabelKeys."""
    pin: PinMode | None = None
    """What planned pods are tied to: their Node, their Domain, or None. Auto is Node, except on
    Karpenter's nodes. Defaults to the controller's --pin."""
    when_unplaceable: WhenUnplaceable | None = None
    """When the group does not fit, Delegate creates its pods for the scheduler and autoscalers to
    see, and Hold creates none. Defaults to the controller's --when-unplaceable."""
    role_options: dict[str, RoleOptions] = Field(default_factory=dict)
    """Further settings by role name. They stand apart because autoscalers rewrite roles."""


class TemplateMetadata(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels of each RoleSet. They must match the selector."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Annotations of each RoleSet."""
    name: str = ""
    """No effect."""
    namespace: str = ""
    """No effect."""
    finalizers: list[str] = Field(default_factory=list)
    """No effect."""


class RoleSetTemplate(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    """The metadata of each RoleSet."""
    spec: RoleSetSpec = RoleSetSpec()
    """The spec of each RoleSet."""


class ServiceUpdateStrategy(Budgets):
    type: Literal["RollingUpdate", "InPlaceUpdate"] = stored_default("RollingUpdate")
    """RollingUpdate replaces RoleSets within the budgets. InPlaceUpdate updates them all at once,
    and each then rolls its own roles."""


class StormServiceSpec(Model):
    selector: LabelSelector
    """Must match the template's labels."""
    template: RoleSetTemplate
    """What each RoleSet is made from. Any change is a new revision."""
    replicas: Int32 = 1
    """How many RoleSets to run. Defaults to 1."""
    update_strategy: ServiceUpdateStrategy = ServiceUpdateStrategy()
    """How RoleSets reach a new revision."""
    revision_history_limit: Int32 = 10
    """How many unused revisions to keep. Defaults to 10."""
    paused: bool = False
    """Stops rollouts. The count of RoleSets is still corrected."""
    stateful: bool = False
    """No effect."""
    disruption_tolerance: DisruptionTolerance = DisruptionTolerance()
    """Accepted for compatibility with AIBrix."""


class PodSetSpec(Model):
    pod_group_size: Annotated[Int32, Field(ge=2, le=100)]
    """How many pods the set has."""
    template: Opaque
    """The pod template, passed on untouched. A change affects later pods only."""
    recovery_policy: RecoveryPolicy = stored_default("ReplaceUnhealthy")
    """When a member is lost, ReplaceUnhealthy replaces it and any member that has restarted, and
    Recreate replaces them all."""
    scheduling_strategy: SchedulingStrategy | None = None
    """A PodGroup for the set's pods."""
    stateful: bool = False
    """No effect."""
