"""Repairing one service's skew and splits, one move at a time. Placement says which move is a gain.

A move is on record only as its successor, so creating that begins it and deleting either RoleSet ends it.
While the service is not at rest there is no move, and a successor is a surplus RoleSet like any other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reconciler.api import keys
from reconciler.api.models.statuses import Condition
from reconciler.api.placement import RebalanceRequest, Relocation
from reconciler.api.text import located
from reconciler.api.views import Document
from reconciler.plan.conditions import Reason, Type, condition
from reconciler.plan.roleset.status_summary import seconds_between, summary_of
from reconciler.plan.stormservice.plan import ServiceSteps, free_indexes, is_ready
from reconciler.plan.stormservice.relocation import Move, counted_rolesets
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.metadata import revision_of
from reconciler.render.specs import ValidServiceSpec

# No event of a service's own says that a zone is back, so placement is asked at least this often.
ASK_SECONDS = 30.0
# The least pause after a move that was given up.
RETRY_SECONDS = 60.0
# How long a successor may take to become ready, unless the service has a progress deadline.
PATIENCE_SECONDS = 3600


@dataclass(frozen=True)
class RebalanceState:
    """What one reconcile leaves to the next. The status stores the first two fields."""

    condition: Condition | None = None
    last_move: str | None = None
    # The monotonic time at which a move was last given up.
    failed_at: float = -math.inf
    # What the last question to placement depended on, its monotonic time, and its number.
    question: object = None
    asked_at: float = 0.0
    serial: int = 0


@dataclass(frozen=True)
class RebalancePlan:
    """The next state of a service's rebalancing, and what to do on the way there."""

    state: RebalanceState
    # None leaves the service to its ordinary plan.
    steps: ServiceSteps | None = None
    # The question for placement. Planning again from the same state with the answer may get further.
    request: RebalanceRequest | None = None
    requeue_after: float | None = None
    # The message of the event for a move that begins, and for one that is given up.
    begun: str = ""
    abandoned: str = ""
    # Whether a round that a user asked for is over.
    ends_round: bool = False


@dataclass(frozen=True)
class RebalancePlanner:
    """The state machine of rebalancing, at one moment."""

    observed: ObservedService
    frozen: bool
    may_roll: bool
    # Whether placement places the service's groups at all.
    planned: bool
    # The time as statuses store it, and a monotonic one in seconds.
    now: str
    clock: float

    def plan(self, state: RebalanceState, moves: tuple[Relocation, ...] | None = None) -> RebalancePlan:
        """`moves` is placement's answer to the `request` of a plan that was made without it."""
        service, rolesets = self.observed.service, counted_rolesets(self.observed.rolesets)
        if not (service.spec.rebalance or keys.REBALANCE_REQUESTED in self.observed.owner.annotations):
            return RebalancePlan(self._with_condition(state))
        why = halt_reason(service, rolesets, self.observed.revisions.update.name, self.frozen)
        why = why or ("" if self.may_roll else "the cluster or the template is in trouble")
        if not why and (move := under_way(service, rolesets)) and move.successor:
            return self._follow(state, moves, move.roleset, move.successor)
        if why := why or not_at_rest(service, rolesets):
            return RebalancePlan(self._with_condition(state, Reason.HALTED, why))
        return self._begin(self._with_condition(state) if _is_moving(state) else state, moves)

    def _begin(self, state: RebalanceState, moves: tuple[Relocation, ...] | None) -> RebalancePlan:
        observed = self.observed
        if keys.REBALANCE_REQUESTED not in observed.owner.annotations and (wait := self._cooldown(state)) > 0:
            state = self._with_condition(state, Reason.COOLING_DOWN, "a move has just ended")
            return RebalancePlan(state, requeue_after=wait)
        plan = self._ask(state) if self.planned else RebalancePlan(state)
        if self.planned and moves is None:
            return plan
        if not moves:
            state = self._with_condition(plan.state, Reason.IDLE, "no move would be a gain")
            return replace(plan, state=state, ends_round=True)
        move, successor = moves[0], (observed.revisions.update, next(free_indexes(observed.rolesets)))
        begun = f"moving {move.roleset} from {located(move.origin)} to {located(move.target)} ({move.reason})"
        steps = ServiceSteps(create=(successor,), succeeded=move.roleset, repairs=move.reason)
        state = self._with_condition(plan.state, Reason.MOVING, f"moving {move.roleset}")
        return replace(plan, state=state, steps=steps, begun=begun)

    def _follow(
        self, state: RebalanceState, moves: tuple[Relocation, ...] | None, old: Document, successor: Document
    ) -> RebalancePlan:
        service, rolesets, ready = self.observed.service, self.observed.rolesets, is_ready(successor)
        state = self._with_condition(state, Reason.MOVING, f"moving {old.name}")
        plan = self._ask(state, successor) if summary_of(successor.status).placement else RebalancePlan(state)
        patience = service.spec.progress_deadline_seconds or PATIENCE_SECONDS
        left = patience + 1 - seconds_between(successor.created, self.now)
        if (moves == () or not (ready or left > 0)) and can_spare(service, rolesets, successor):
            why = "would be no gain where it landed" if moves == () else f"is not ready after {patience} s"
            state = replace(plan.state, failed_at=self.clock)
            steps = ServiceSteps(delete=(successor,), causes={successor.name: "Move"})
            abandoned = f"{old.name} stays, because its successor {why}"
            return replace(plan, state=state, steps=steps, abandoned=abandoned, ends_round=True)
        if not ready:
            plan = replace(plan, requeue_after=min(max(left, 1), plan.requeue_after or math.inf))
        done = moves and ready and can_spare(service, rolesets, old)
        undecided = frozenset((old.name, successor.name) if moves is None else ())
        steps = ServiceSteps(delete=(old,) if done else (), causes={old.name: "Move"}, undecided=undecided)
        return replace(plan, steps=steps)

    def _ask(self, state: RebalanceState, successor: Document | None = None) -> RebalancePlan:
        """An answer serves until it is old, or until anything that it could depend on has changed."""
        owner, policy = self.observed.owner, self.observed.service.spec.rebalance
        period = min(max(policy.cooldown_seconds, 1), ASK_SECONDS) if policy else ASK_SECONDS
        names = newest_first(counted_rolesets(self.observed.rolesets))
        question = names, owner.annotations.get(keys.REBALANCE_REQUESTED), successor and successor.status
        if question != state.question or self.clock >= state.asked_at + period:
            state = replace(state, question=question, asked_at=self.clock, serial=state.serial + 1)
        move = (successor.annotations[keys.SUCCEEDS], successor.name) if successor else None
        request = RebalanceRequest(owner.uid, owner.namespace, owner.name, names, move, state.serial)
        return RebalancePlan(state, request=request, requeue_after=state.asked_at + period - self.clock)

    def _cooldown(self, state: RebalanceState) -> float:
        policy = self.observed.service.spec.rebalance
        asked = policy.cooldown_seconds if policy and state.last_move else 0
        # Times are whole seconds, so one more makes sure.
        wait = asked + 1 - seconds_between(state.last_move, self.now) if asked else 0
        return max(wait, state.failed_at + RETRY_SECONDS - self.clock)

    def _with_condition(self, state: RebalanceState, reason: str = "", message: str = "") -> RebalanceState:
        """Without a reason there is no condition. `last_move` follows each start and end of a move."""
        moving = reason == Reason.MOVING
        new = condition(Type.REBALANCING, moving, reason, message) if reason else None
        last_move = state.last_move if moving == _is_moving(state) else self.now
        return replace(state, condition=new, last_move=last_move)


def _is_moving(state: RebalanceState) -> bool:
    return state.condition is not None and state.condition.reason == Reason.MOVING


def halt_reason(service: ValidServiceSpec, rolesets: Sequence[Document], revision: str, frozen: bool) -> str:
    """What forbids any move, even one that has begun. `revision` is that of the service's template."""
    stranded = any(summary_of(each.status).stranding for each in rolesets if not each.terminating)
    return rollout_halt(service, rolesets, revision, frozen) or ("a RoleSet is stranded" if stranded else "")


def rollout_halt(service: ValidServiceSpec, rolesets: Sequence[Document], revision: str, frozen: bool) -> str:
    """The freeze, pause or rollout that holds moves back. Empty if there is none."""
    live = [each for each in rolesets if not each.terminating]
    if frozen:
        return "the service is frozen"
    if service.spec.paused:
        return "the service is paused"
    if any(revision_of(each) != revision or _is_rolling(each) for each in live):
        return "a rollout is under way"
    return ""


def not_at_rest(service: ValidServiceSpec, rolesets: Sequence[Document]) -> str:
    """What keeps a move from beginning."""
    if len(rolesets) != service.budget.desired or not all(map(is_ready, rolesets)):
        return "not every RoleSet is ready"
    return ""


def newest_first(rolesets: Sequence[Document]) -> tuple[str, ...]:
    """Their names. Of those that are alike, the newest moves."""
    ordered = sorted(rolesets, key=lambda each: (each.created, each.name), reverse=True)
    return tuple(each.name for each in ordered)


def under_way(service: ValidServiceSpec, rolesets: Sequence[Document]) -> Move | None:
    """The move that has begun. If its group breaks there is none, and the worse of the two goes."""
    live = {each.name: each for each in rolesets if not each.terminating}
    if len(live) == service.budget.desired + 1:
        for successor in sorted(live.values(), key=lambda each: each.created, reverse=True):
            roleset = live.get(successor.annotations.get(keys.SUCCEEDS, ""))
            if roleset and is_ready(roleset) and keys.REBALANCES in successor.annotations:
                return Move(roleset, successor)
    return None


def absorbed(service: ValidServiceSpec, rolesets: Sequence[Document]) -> set[str]:
    """The successors that a scale-out or a loss has kept beside their groups. They succeed nothing."""
    successors = [each for each in rolesets if keys.REBALANCES in each.annotations]
    live = {each.name for each in rolesets if not each.terminating} if successors else set()
    if len(live) > service.budget.desired:
        return set()
    return {each.name for each in successors if each.annotations.get(keys.SUCCEEDS) in live}


def can_spare(service: ValidServiceSpec, rolesets: Sequence[Document], roleset: Document) -> bool:
    """Whether `roleset` may go to end a move.

    Others may have gone down while the successor started. Without a tolerance, none is spared.
    """
    floor = service.budget.desired - (service.tolerance or 0)
    return not is_ready(roleset) or sum(map(is_ready, rolesets)) > floor


def _is_rolling(roleset: Document) -> bool:
    summary = summary_of(roleset.status)
    unhandled = roleset.generation > 1 and summary.handled_generation != roleset.generation
    return unhandled or any(role.updated_replicas < role.replicas for role in summary.roles)
