"""Repairing one service's skew and splits, one move at a time. Placement says which move is a gain."""

import math
import time
from collections.abc import Sequence

from reconciler.api import keys
from reconciler.api.models.statuses import Condition, StormServiceStatus
from reconciler.api.placement import RebalanceRequest, Relocation
from reconciler.api.text import located
from reconciler.api.views import Document
from reconciler.kube.events import timestamp
from reconciler.kube.resources import STORMSERVICES
from reconciler.plan.conditions import condition
from reconciler.plan.roleset.placement_request import is_planned
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.plan.stormservice.plan import ServiceSteps, free_indexes, is_ready
from reconciler.plan.stormservice.progress_deadline import seconds_between
from reconciler.plan.stormservice.rebalance import REBALANCING, can_spare, halt, in_order, under_way, unrest
from reconciler.plan.stormservice.relocation import present
from reconciler.plan.stormservice.revisions import Revisions
from reconciler.render.service import metadata_pointer
from reconciler.render.specs import ValidServiceSpec
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext

KIND = "StormService"
MOVING = "Moving"
# No event of a service's own says that a zone is back, so placement is asked at least this often.
SURVEY_SECONDS = 30.0
# The least pause after a move that was given up.
RETRY_SECONDS = 60.0
# How long a successor may take to become ready, unless the service has a progress deadline.
PATIENCE_SECONDS = 3600


class RebalanceController:
    def __init__(self, tools: ReconcileContext, look_again: LookAgain, stored: StormServiceStatus) -> None:
        self._tools, self._look_again = tools, look_again
        self.condition: Condition | None = stored.condition(REBALANCING)
        self.last_move = stored.last_move_time
        self._failed_at = -math.inf
        self._question: tuple[object, float] = None, 0.0
        self._serial = 0

    async def steps(
        self, owner: Document, service: ValidServiceSpec, lineage: Revisions, may_roll: bool
    ) -> ServiceSteps | None:
        """The steps of a move. None leaves the service to its ordinary plan."""
        requested = keys.REBALANCE_REQUESTED in owner.annotations
        if not (requested or service.spec.rebalance):
            self._say(None)
            self._tools.placement.forget_survey(owner.uid)
            return None
        rolesets = present(self._tools.caches.owned.of(owner))
        why = halt(service, rolesets, lineage.update.name, self._tools.brake.holds_service(owner))
        why = why or ("" if may_roll else "the cluster or the template is in trouble")
        if not why and (move := under_way(service, rolesets)) and move.successor:
            return await self._follow(owner, service, rolesets, move.roleset, move.successor)
        if why := why or unrest(service, rolesets):
            self._say(condition(REBALANCING, False, "Halted", why))
            self._tools.placement.forget_survey(owner.uid)
            return None
        if self.condition and self.condition.reason == MOVING:
            self._say(None)
        return await self._begin(owner, service, lineage, rolesets)

    async def _begin(
        self, owner: Document, service: ValidServiceSpec, lineage: Revisions, rolesets: Sequence[Document]
    ) -> ServiceSteps | None:
        if keys.REBALANCE_REQUESTED not in owner.annotations and (wait := self._cooldown(service)) > 0:
            self._look_again(wait)
            self._say(condition(REBALANCING, False, "CoolingDown", "a move has just ended"))
            return None
        planned = is_planned(service.template.blueprint, self._tools.config.defaults)
        if (moves := self._ask(owner, service, rolesets) if planned else ()) is None:
            return None
        if not moves:
            await self._end_round(owner)
            self._say(condition(REBALANCING, False, "Idle", "no move would be a gain"))
            return None
        first = moves[0]
        path = f"from {located(first.origin)} to {located(first.target)}"
        self._tools.events.normal(KIND, owner, REBALANCING, f"moving {first.roleset} {path} ({first.reason})")
        self._say(condition(REBALANCING, True, MOVING, f"moving {first.roleset}"))
        opening = lineage.update, next(free_indexes(self._tools.caches.owned.of(owner)))
        return ServiceSteps(create=[opening], succeeded=first.roleset, repairs=first.reason)

    async def _follow(
        self,
        owner: Document,
        service: ValidServiceSpec,
        rolesets: Sequence[Document],
        roleset: Document,
        successor: Document,
    ) -> ServiceSteps:
        self._say(condition(REBALANCING, True, MOVING, f"moving {roleset.name}"))
        standing, ready = summary_of(successor.status), is_ready(successor)
        patience = service.spec.progress_deadline_seconds or PATIENCE_SECONDS
        left = patience + 1 - seconds_between(successor.created, timestamp())
        moves = self._ask(owner, service, rolesets, successor) if standing.placement else None
        if (moves == () or not (ready or left > 0)) and can_spare(service, rolesets, successor):
            why = "would be no gain where it landed" if moves == () else f"is not ready after {patience} s"
            message = f"{roleset.name} stays, because its successor {why}"
            self._tools.events.warning(KIND, owner, "RebalanceAbandoned", message)
            self._failed_at = time.monotonic()
            await self._end_round(owner)
            return ServiceSteps(delete=[successor])
        if not ready:
            self._look_again(max(left, 1))
        return ServiceSteps(
            delete=[roleset] if moves and ready and can_spare(service, rolesets, roleset) else []
        )

    def _ask(
        self,
        owner: Document,
        service: ValidServiceSpec,
        rolesets: Sequence[Document],
        successor: Document | None = None,
    ) -> tuple[Relocation, ...] | None:
        """An answer serves until it is old, or until anything that it could depend on has changed."""
        cooldown = service.spec.rebalance.cooldown_seconds if service.spec.rebalance else SURVEY_SECONDS
        period, now = min(max(cooldown, 1), SURVEY_SECONDS), time.monotonic()
        names = in_order(rolesets)
        question = names, owner.annotations.get(keys.REBALANCE_REQUESTED), successor and successor.status
        if question != self._question[0] or now >= self._question[1] + period:
            self._question, self._serial = (question, now), self._serial + 1
        self._look_again(self._question[1] + period - now)
        moving = (successor.annotations[keys.SUCCEEDS], successor.name) if successor else None
        return self._tools.placement.survey(
            RebalanceRequest(owner.uid, owner.namespace, owner.name, names, moving, self._serial)
        )

    def _cooldown(self, service: ValidServiceSpec) -> float:
        asked = service.spec.rebalance.cooldown_seconds if service.spec.rebalance and self.last_move else 0
        # Times are whole seconds, so one more makes sure.
        wait = asked + 1 - seconds_between(self.last_move, timestamp()) if asked else 0
        return max(wait, self._failed_at + RETRY_SECONDS - time.monotonic())

    def _say(self, new: Condition | None) -> None:
        was_moving, moving = (each is not None and each.reason == MOVING for each in (self.condition, new))
        if was_moving != moving:
            self.last_move = timestamp()
        self.condition = new

    async def _end_round(self, owner: Document) -> None:
        if (asked := owner.annotations.get(keys.REBALANCE_REQUESTED)) is not None:
            path = metadata_pointer("annotations", keys.REBALANCE_REQUESTED)
            removal = [{"op": "test", "path": path, "value": asked}, {"op": "remove", "path": path}]
            await self._tools.writer.edit(STORMSERVICES, owner, removal)
            self._tools.events.normal(
                KIND, owner, "RebalanceFinished", "the round that was asked for has ended"
            )
