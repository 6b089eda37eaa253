"""The specs of StormService, RoleSet and PodSet."""

from typing import Annotated, Literal

from pydantic import Field

from reconciler.api.models.fields import Int32, IntOrPercent, LabelKey, Model, Opaque, stored_default
from reconciler.api.models.gang_strategies import SchedulingStrategy
from reconciler.api.models.spread import LabelSelector, SpreadConstraint, SpreadPolicy
from reconciler.api.pins import PinMode, PreemptionPolicy, Scope, WhenUnplaceable

RecoveryPolicy = Literal["ReplaceUnhealthy", "Recreate"]
RoleOrder = Literal["Sequential", "Parallel", "Interleave"]
PodReplacementPolicy = Literal["TerminationComplete", "TerminationStarted"]
RestartPolicy = Literal["Ignore", "RecreateReplica", "RecreateGroup"]


class BudgetFields(Model):
    """The maxSurge and maxUnavailable of an update strategy, as they are written."""

    max_surge: IntOrPercent | None = None
    """How many replicas may exist beyond the desired count: a number, or a percentage rounded up. Defaults
    to 0."""
    max_unavailable: IntOrPercent | None = None
    """How many replicas a rollout may take down: a number, or a percentage rounded down. It is 1 when both
    budgets come to 0. Defaults to 0."""


class DisruptionTolerance(Model):
    """A limit on evictions, which is enforced with a PodDisruptionBudget."""

    max_unavailable: IntOrPercent | None = None
    """How many may be down before evictions are refused: a number, or a percentage rounded up. Without it
    no PodDisruptionBudget is kept."""


class Drain(Model):
    """How long a role's pods get to finish their requests before the controller removes them."""

    timeout_seconds: Annotated[Int32, Field(ge=0)] = 0
    """A ready pod is annotated aibrix.ai/draining, which gateways skip, this long before it is deleted or
    restarted. Defaults to 0, which deletes it at once."""


class HistoricalNode(Model):
    """The preference of replacements for the nodes that their role has run on."""

    mode: Literal["Preferred"] | None = Field(
        default=None, json_schema_extra={"x-stored-default": "Preferred"}
    )
    """Preferred is the only mode: a replacement goes elsewhere if those nodes are full."""


class ReplacementScheduling(Model):
    """Where the replacements of a role's replicas should run."""

    historical_node: HistoricalNode = HistoricalNode()
    """Prefer the nodes that the role has run on, where its images and weights are cached."""


class RoleUpdateStrategy(BudgetFields):
    """How a role's replicas reach a new pod template."""

    type: Literal["Recreate", "InPlaceIfPossible"] = stored_default("Recreate")
    """Recreate replaces replicas gradually, within the budgets. InPlaceIfPossible patches running pods when
    only container images changed."""
    replacement_scheduling: ReplacementScheduling = ReplacementScheduling()
    """Where replacements should run. A change affects later pods only."""


class RoleSpec(Model):
    """One role of a RoleSet: a pod template and a number of replicas."""

    # A list's key must be required or have a default. If it were required, an object that was stored
    # without it could not even lose its finalizer.
    name: str = stored_default("")
    """The role's name, such as prefill or decode. Unique in the RoleSet, and a valid label value.
    Required."""
    replicas: Int32 = 0
    """How many replicas the role has in each RoleSet. Defaults to 0, with a warning."""
    upgrade_order: Annotated[Int32, Field(ge=1)] | None = None
    """Under the Sequential strategy, lower numbers roll first and roles without one last. Ties follow the
    order of roles."""
    pod_group_size: Annotated[Int32, Field(ge=1, le=100)] = 1
    """Pods in each replica. Above 1, each replica is a PodSet. Defaults to 1."""
    stateful: bool = False
    """Give each pod an index, a stable name and a DNS entry. PodSets always have them."""
    template: Opaque = Field(default_factory=dict)
    """A Kubernetes pod template. Fields that are newer than Stormray pass through. Required."""
    update_strategy: RoleUpdateStrategy = RoleUpdateStrategy()
    """How the role's replicas reach a new template. By default they are replaced one at a time."""
    scheduling_strategy: SchedulingStrategy | None = None
    """A PodGroup for each of the role's PodSets. No effect when podGroupSize is 1."""
    disruption_tolerance: DisruptionTolerance = DisruptionTolerance()
    """Limits evictions, in whole replicas of the role across all the service's RoleSets. The service's own
    disruptionTolerance overrides it."""
    drain: Drain = Drain()
    """Lets requests finish before a scale-in, rollout, move or preemption removes a pod."""


class TopologyPolicy(Model):
    """The rule that keeps a set of pods in one topology domain."""

    scope: Scope
    """Which pods share one domain: all of the StormService, those of each RoleSet, or those of each
    Role across the service."""
    key: LabelKey
    """The node label whose values are the domains, such as topology.kubernetes.io/zone."""
    mode: Literal["Preferred", "Required"] = stored_default("Preferred")
    """Required never splits the pods over domains. Preferred uses as few as it can."""


class ReplicaTopologyPolicy(Model):
    """The rule that keeps each replica of a role in one inner domain."""

    key: LabelKey
    """The node label whose values are the inner domains, such as an NVLink domain or the hostname."""
    mode: Literal["Preferred", "Required"] = stored_default("Preferred")
    """Required never splits a replica over inner domains. Preferred uses as few as it can."""


class RoleOptions(Model):
    """Stormray's own settings for one role."""

    colocate: bool = True
    """False exempts the role from the RoleSet's topologyPolicy and spreadPolicy, so that a router can run on
    other nodes than its engines. A change affects later pods only."""
    topology_policy: ReplicaTopologyPolicy | None = None
    """Keeps each replica of the role in one domain, inside its group's domain."""
    recovery_policy: RecoveryPolicy | None = None
    """The recoveryPolicy of the role's PodSets. Defaults to ReplaceUnhealthy."""
    starts_after: list[str] = Field(default_factory=list)
    """Roles that must be ready before this one first starts. Its capacity is reserved meanwhile."""
    scaler: bool = False
    """Keep a RoleScaler named <service>-<role>, whose count is used instead of the role's replicas. It is
    what an HPA or KEDA scales. No effect on a RoleSet without a service."""
    pod_replacement_policy: PodReplacementPolicy = "TerminationComplete"
    """TerminationStarted replaces a stateless pod without waiting for it to be gone. Stateful pods and
    PodSets have fixed names, and always wait. Defaults to TerminationComplete."""
    on_container_restart: RestartPolicy = "Ignore"
    """When one of the role's containers restarts, RecreateReplica recreates all the pods of that replica, and
    RecreateGroup all those of the RoleSet, preferring the same nodes. Defaults to Ignore."""


class ComputeDomain(Model):
    """The settings of the NVIDIA ComputeDomain that each RoleSet gets."""

    claim_name: Annotated[str, Field(min_length=1, max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
    """The name under which pods claim their channel, in resourceClaims and in their GPU containers."""


class RoleSetSpec(Model):
    """The spec of a RoleSet: one group of roles that serve, and are placed, together."""

    roles: list[RoleSpec] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """The roles that serve together as one group. Server-side apply merges them by name."""
    update_strategy: RoleOrder = stored_default("Sequential")
    """The order in which roles roll. Under Sequential a role starts once the earlier ones are updated and
    ready. Under Parallel all roll at once. Under Interleave they advance together, in steps of each role's
    maxSurge + maxUnavailable."""
    scheduling_strategy: SchedulingStrategy | None = None
    """One PodGroup for all the RoleSet's pods."""
    topology_policy: TopologyPolicy | None = None
    """Keeps pods together in one topology domain. A change affects later pods only."""
    spread_policy: list[SpreadPolicy] = Field(default_factory=list)
    """Spreads the service's RoleSets over domains, each RoleSet whole inside one. Each entry has its own
    key. A change affects later pods only."""
    topology_spread_constraints: list[SpreadConstraint] = Field(default_factory=list)
    """Kubernetes' constraints, given to the pods of every role. A change affects later pods only."""
    pod_template_generation_label: bool = False
    """Label pods with stormray.dev/pod-template-generation, for use in matchLabelKeys."""
    pin: PinMode | None = None
    """What planned pods are tied to: their Node, their Domain, or None. Auto is Node, except on
    Karpenter's nodes. Defaults to the controller's --pin."""
    when_unplaceable: WhenUnplaceable | None = None
    """When the group does not fit, Delegate creates its pods for the scheduler and autoscalers to see, and
    Hold creates none. Defaults to the controller's --when-unplaceable."""
    preemption_policy: PreemptionPolicy | None = None
    """Whether a group that fits nowhere may preempt whole groups of a lower priority, if its PriorityClass
    allows that too. Defaults to PreemptLowerPriority under Delegate, and to Never under Hold."""
    compute_domain: ComputeDomain | None = None
    """One NVIDIA ComputeDomain for the RoleSet, through which its GPU pods share NVLink across nodes. No two
    such RoleSets share a node. A change replaces the GPU pods."""
    role_options: dict[str, RoleOptions] = Field(default_factory=dict)
    """Further settings by role name. They stand apart because autoscalers rewrite roles."""


class TemplateMetadata(Model):
    """The metadata in a StormService's template."""

    labels: dict[str, str] = Field(default_factory=dict)
    """Labels of each RoleSet. They must match the selector."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Annotations of each RoleSet."""
    name: str = ""
    """No effect. RoleSets are named after their service."""
    namespace: str = ""
    """No effect. RoleSets are in their service's namespace."""
    finalizers: list[str] = Field(default_factory=list)
    """No effect. RoleSets get only the controller's finalizer."""


class RoleSetTemplate(Model):
    """A StormService's template, from which each of its RoleSets is made."""

    metadata: TemplateMetadata = TemplateMetadata()
    """The metadata of each RoleSet."""
    spec: RoleSetSpec = RoleSetSpec()
    """The spec of each RoleSet."""


class ServiceUpdateStrategy(BudgetFields):
    """How a StormService's RoleSets reach a new revision."""

    type: Literal["RollingUpdate", "InPlaceUpdate"] = stored_default("RollingUpdate")
    """RollingUpdate replaces RoleSets within the budgets. InPlaceUpdate ignores the budgets and rewrites
    all RoleSets at once, and each then rolls its own roles."""
    partition: IntOrPercent | None = None
    """How many RoleSets a rollout leaves on the revisions they run: a number, or a percentage rounded up.
    `stormray rollout promote` removes it. Defaults to 0."""


class Rebalance(Model):
    """The settings of automatic rebalancing, which is on wherever they are present."""

    cooldown_seconds: Annotated[Int32, Field(ge=0)] = 300
    """The pause between the end of one move and the start of the next. Defaults to 300."""


class StormServiceSpec(Model):
    """The spec of a StormService: a number of identical RoleSets."""

    selector: LabelSelector
    """Must match the template's labels. A service manages only the RoleSets that it owns, so selectors may
    overlap."""
    template: RoleSetTemplate
    """What each RoleSet is made from. Any change is a new revision."""
    replicas: Int32 = stored_default(1)
    """How many RoleSets to run. `kubectl scale` and autoscalers set it."""
    mode: Literal["Replica", "Pooled"] | None = None
    """Tells AIBrix's autoscaler whether to scale RoleSets or roles. Pooled allows at most one RoleSet, and
    updates it in place whatever updateStrategy.type says. It is never defaulted."""
    scale_target_role: str = ""
    """The role whose first pod stands for each RoleSet in /scale, and so whose metrics an HPA reads. Defaults
    to the first role that asks for accelerators, else the first that has a claim, else the first."""
    pod_replacement_policy: PodReplacementPolicy | None = None
    """TerminationStarted replaces a RoleSet without waiting for it to be gone. That is the default if every
    role has it in roleOptions, and otherwise TerminationComplete is."""
    update_strategy: ServiceUpdateStrategy = ServiceUpdateStrategy()
    """How RoleSets reach a new revision. By default they are replaced one at a time."""
    revision_history_limit: Int32 = 10
    """How many unused ControllerRevisions to keep for `stormray rollout undo`. Defaults to 10."""
    paused: bool = False
    """Stops rollouts. The count of RoleSets is still corrected, keeping the proportion between the
    revisions."""
    stateful: bool = False
    """No effect. Set stateful on a role."""
    disruption_tolerance: DisruptionTolerance = DisruptionTolerance()
    """Limits evictions, in whole RoleSets."""
    progress_deadline_seconds: Annotated[Int32, Field(ge=1)] | None = None
    """How long a rollout may go without another replica updated or ready before Progressing turns False.
    Time spent paused, frozen or draining does not count. By default there is no deadline."""
    rebalance: Rebalance | None = None
    """Move RoleSets, one at a time and successor first, to repair a spreadPolicy's skew or a Split group."""
    movable: bool | None = None
    """Whether its healthy RoleSets may be moved, successor first, to make room for a waiting group or to
    leave a cordoned node. Defaults to the controller's --movable. False also refuses `stormray move`."""

    @property
    def updates_in_place(self) -> bool:
        return self.mode == "Pooled" or self.update_strategy.type == "InPlaceUpdate"


class PodSetSpec(Model):
    """The spec of a PodSet: the pods that make up one replica of a role."""

    pod_group_size: Annotated[Int32, Field(ge=2, le=100)]
    """How many pods the set has."""
    template: Opaque
    """A Kubernetes pod template. A change affects later pods only."""
    recovery_policy: RecoveryPolicy = stored_default("ReplaceUnhealthy")
    """When a member is lost, ReplaceUnhealthy replaces it and any member that has restarted, and Recreate
    replaces them all. Restarts in a full set cause nothing."""
    scheduling_strategy: SchedulingStrategy | None = None
    """A PodGroup for the set's pods."""
    stateful: bool = False
    """No effect. Members always have an index and a stable name."""
