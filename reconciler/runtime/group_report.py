"""What a RoleSet tells its users: its status, and the events that are raised once."""

from reconciler.api.models import TopologyPolicy
from reconciler.api.parse import roleset_status
from reconciler.api.statuses import RoleSetStatus
from reconciler.api.views import Document
from reconciler.kube.events import timestamp
from reconciler.kube.resources import ROLESETS
from reconciler.placement.messages import Decision
from reconciler.plan.conditions import condition
from reconciler.plan.group import GroupSteps, Snapshot
from reconciler.plan.group_status import Placed, group_status, lacking_term
from reconciler.render.blueprint import Blueprint
from reconciler.runtime import snapshots
from reconciler.runtime.status import StatusGate, verdict_changed
from reconciler.runtime.tools import LookAgain, Tools

KIND = "RoleSet"


class GroupReport:
    def __init__(self, tools: Tools, look_again: LookAgain) -> None:
        self._tools = tools
        self.gate = StatusGate(tools.writer, look_again)
        self.planned = True
        # Placement's latest word. Until there is one, the stored condition stands.
        self.decision: Decision | None = None
        self._policy: tuple[TopologyPolicy | None] | None = None
        # By role, the hash whose fallback has been announced.
        self._fallbacks: dict[str, str] = {}

    def announce(self, roleset: Document, blueprint: Blueprint, seen: Snapshot, steps: GroupSteps) -> None:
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
        self, roleset: Document, blueprint: Blueprint | None, failure: str, reason: str = "ReconcileError"
    ) -> None:
        seen, before = snapshots.cached(self._tools.caches, roleset), roleset_status(roleset.status)
        placed = self._placed(before)
        status = group_status(roleset.generation, blueprint, seen, placed, failure, before, timestamp())
        if failure and status.condition("ReplicaFailure") != before.condition("ReplicaFailure"):
            self._tools.events.warning(KIND, roleset, reason, failure)
        urgent = verdict_changed(before, status) or 0 < before.handled_generation < roleset.generation
        self.gate.keep_only({roleset.uid, *seen.members})
        await self.gate.write(ROLESETS, roleset, roleset_status, status, urgent)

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
