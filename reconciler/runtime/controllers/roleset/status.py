"""What a RoleSet tells its users: its status, and the events that are raised once."""

import time

from reconciler.api.models.parse import roleset_status
from reconciler.api.models.specs import TopologyPolicy
from reconciler.api.models.statuses import Condition, RoleSetStatus
from reconciler.api.placement import Decision
from reconciler.api.views import Document
from reconciler.kube.events import timestamp
from reconciler.kube.resources import ROLESETS
from reconciler.plan.conditions import condition
from reconciler.plan.roleset.node_loss import STRANDED, stranding
from reconciler.plan.roleset.plan import GroupSteps, Snapshot
from reconciler.plan.roleset.status import Placed, group_status, lacking_term, role_status, unready_roles
from reconciler.render.specs import ValidRoleSetSpec
from reconciler.runtime.access.status_writer import StatusWriter, verdict_changed
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext

KIND = "RoleSet"
STUCK_SECONDS = 2.0


class GroupReport:
    def __init__(self, tools: ReconcileContext, look_again: LookAgain) -> None:
        self._tools, self._look_again = tools, look_again
        # The nodes that it has had since it was last ready, and since when it has found no room.
        self._hosts: set[str] = set()
        self._stuck_since: float | None = None
        self._seen_ready = False
        self.gate = StatusWriter(tools.writer, look_again)
        self.planned = True
        # Placement's latest word. Until there is one, the stored condition stands.
        self.decision: Decision | None = None
        # What its own disruption budgets allow, if it keeps any.
        self.budget: Condition | None = None
        self._policy: tuple[TopologyPolicy | None] | None = None
        # By role, the hash whose fallback has been announced.
        self._fallbacks: dict[str, str] = {}

    def announce(
        self, roleset: Document, blueprint: ValidRoleSetSpec, seen: Snapshot, steps: GroupSteps
    ) -> None:
        events = self._tools.events
        for role, hindrance in steps.fallbacks.items():
            if self._fallbacks.get(role) != blueprint.roles[role].hash:
                self._fallbacks[role] = blueprint.roles[role].hash
                events.normal(
                    KIND, roleset, "InPlaceFallback", f"replacing the replicas of {role}: {hindrance}"
                )
        policy = blueprint.spec.topology_policy
        # After a restart, a generation that the status has handled was announced by the predecessor.
        unhandled = roleset_status(roleset.status).handled_generation != roleset.generation
        changed = unhandled if self._policy is None else self._policy != (policy,)
        self._policy = (policy,)
        if changed and (count := lacking_term(roleset, blueprint, seen)):
            message = f"{count} running replicas predate the topology policy, and follow it once replaced"
            events.warning(KIND, roleset, "TopologyPolicyPendingPodReplacement", message)

    async def write(
        self,
        roleset: Document,
        blueprint: ValidRoleSetSpec | None,
        failure: str,
        reason: str = "ReconcileError",
    ) -> None:
        seen, before = self._tools.caches.group(roleset), roleset_status(roleset.status)
        placed = self._placed(before)
        stranded = self._stranding(roleset, blueprint, seen, before) if blueprint else None
        status = group_status(
            roleset.generation, blueprint, seen, placed, failure, before, timestamp(), stranded, self.budget
        )
        begun = [name for name in status.started_roles if name not in before.started_roles]
        for name in begun:
            self._tools.events.normal(KIND, roleset, "RoleStarted", f"role {name} has started")
        if stranded and stranded.reason != getattr(before.condition(STRANDED), "reason", ""):
            self._tools.events.warning(KIND, roleset, stranded.reason, stranded.message)
        if failure and status.condition("ReplicaFailure") != before.condition("ReplicaFailure"):
            self._tools.events.warning(KIND, roleset, reason, failure)
        urgent = verdict_changed(before, status) or 0 < before.handled_generation < roleset.generation
        urgent = urgent or bool(begun)
        self.gate.keep_only({roleset.uid, *seen.members})
        await self.gate.write(ROLESETS, roleset, roleset_status, status, urgent)

    def _stranding(
        self, roleset: Document, blueprint: ValidRoleSetSpec, seen: Snapshot, before: RoleSetStatus
    ) -> Condition | None:
        hosts = {pod.node for pod in seen.all_pods}
        if not unready_roles(blueprint, [role_status(role, seen) for role in blueprint.roles.values()]):
            self._hosts, self._stuck_since, self._seen_ready = hosts, None, True
            return None
        caches, stored = self._tools.caches, before.condition(STRANDED)
        self._hosts |= hosts | {pod.node for pod in seen.abandoned_pods}
        # A restarted placement calls no node lost at first. The dead pods then count again, and the
        # group asks for nothing, which must not pass for having found room.
        unsettled = self.decision is None or (
            before.holds(STRANDED) and any(pod.terminating for pod in seen.all_pods)
        )
        if stored and unsettled and self.planned and not caches.outage.doubted:
            return stored
        drained = self._drained(seen, before)
        affected = stored is not None or bool(drained) or not self._hosts.isdisjoint(caches.outage.lost)
        stuck = self._stuck(seen, settled=before.holds(STRANDED)) if affected else ""
        return stranding(roleset, blueprint, caches.outage, self._hosts, stuck, stored, drained)

    def _drained(self, seen: Snapshot, before: RoleSetStatus) -> list[str]:
        """An evicted pod leaves no trace, so after a restart any drain in its domain is blamed."""
        forgotten = before.has_been_ready and not (self._seen_ready or before.resizing)
        around = self.decision.drained if self.decision else ()
        left = set(around) - {pod.node for pod in seen.all_pods if pod.active} if around else ()
        return sorted(node for node in left if forgotten or node in self._hosts)

    def _stuck(self, seen: Snapshot, settled: bool) -> str:
        """Why placement finds no room, once that has lasted and no pod of its own is about to free any."""
        if (
            self.decision is None
            or self.decision.placed
            or (not settled and any(pod.terminating for pod in seen.all_pods))
        ):
            self._stuck_since = None
            return ""
        self._stuck_since = self._stuck_since or time.monotonic()
        if not settled and (wait := self._stuck_since + STUCK_SECONDS - time.monotonic()) > 0:
            self._look_again(wait)
            return ""
        return self.decision.message

    def _placed(self, before: RoleSetStatus) -> Placed | None:
        if not self.planned:
            self.decision = None
            return None
        if decision := self.decision:
            return Placed(
                condition("Placed", decision.placed, decision.reason, decision.message), decision.domains
            )
        stored = before.condition("Placed")
        return Placed(stored, before.placement) if stored else None
