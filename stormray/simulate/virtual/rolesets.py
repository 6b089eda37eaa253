"""A RoleSet's reconcile in the simulator: the production planners, with their steps applied at once."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import Condition, RoleSetStatus
from reconciler.api.pins import Pin
from reconciler.api.placement import Decision, GroupRequest
from reconciler.api.pods.drain import DRAIN_ANNOTATIONS, drain_request
from reconciler.api.pods.shape import Shape
from reconciler.api.views import Document, PodView
from reconciler.plan.admitted import (
    admission_of,
    admission_seen_in,
    admission_without_devices,
    asking_no_devices,
    examples_of,
)
from reconciler.plan.conditions import Reason, Type, condition, with_timestamps
from reconciler.plan.deletion_safety import admissible_roleset_steps, safe_roleset_steps
from reconciler.plan.podset import count_members, degradation
from reconciler.plan.roleset.drain import DrainSteps, drain_group
from reconciler.plan.roleset.new_pods import PodFinisher
from reconciler.plan.roleset.new_replicas import NewReplica, NewReplicas, repairs_of
from reconciler.plan.roleset.node_loss import is_abandoned
from reconciler.plan.roleset.placement_request import RequestBuilder, is_planned
from reconciler.plan.roleset.plan import RoleSetSteps
from reconciler.plan.roleset.snapshot import ObservedRoleSet
from reconciler.plan.roleset.start_order import waiting_roles
from reconciler.plan.roleset.status import group_status, may_serve, placed_as
from reconciler.plan.roleset.stranding import Stranding, stranding
from reconciler.render.specs import podset_outline, read_roleset
from reconciler.runtime.access.backoff import RoleBackoffs
from stormray.simulate.virtual.api_server import ExceededQuota, Refused
from stormray.simulate.virtual.services import Choose, with_choice
from stormray.simulate.virtual.shard import OwnerKey, Shard, marked

# It pauses at its request, so that the requests of several RoleSets reach placement together.
Reconcile = Generator[GroupRequest, Decision, None]
# A group that waits asks the API server about its pods this often.
_DRY_RUN_SECONDS = 10


class RoleSetReconciler:
    """Reconciles one RoleSet for as long as it exists, or until its shard restarts."""

    def __init__(self, shard: Shard, choose: Choose, random: Random) -> None:
        self._shard, self._choose, self._names = shard, choose, NewReplicas(random)
        self._requests: RequestBuilder | None = None
        self._admissions: dict[str, Shape] = {}
        self._stranding = Stranding()
        # Whether it has created pods, or tried to, with the pins of its last request.
        self.spent = False
        self._backoffs, self._generation = RoleBackoffs(lambda: shard.api.now), 0
        # When to reconcile it again although nothing has changed.
        self.requeue_at = math.inf
        self.key: OwnerKey = ("", "", "")

    def reconcile(self, roleset: Document) -> Reconcile:
        shard, spec, defaults = self._shard, read_roleset(roleset.spec), self._shard.defaults
        self.key, drains_for = ("RoleSet", roleset.namespace, roleset.name), _follow_request(shard, roleset)
        snapshot, limits = shard.snapshot(roleset), shard.limits(roleset)
        waiting = waiting_roles(spec, snapshot, roleset_status(roleset.status))
        observed = ObservedRoleSet(roleset, spec, snapshot, is_planned(spec, defaults), waiting)
        steps = with_choice("Pod", roleset, partial(safe_roleset_steps, observed), limits, self._choose)
        missing = self._names.name(roleset, snapshot, steps.create, repairs_of(spec, steps.podsets))
        if self._generation != roleset.generation:
            self._generation, self._requests = roleset.generation, RequestBuilder(roleset, spec, defaults)
            self._backoffs.by_role.clear()
        if not limits.frozen:
            self._backoffs.observe(snapshot.all_pods)
        backing_off, decision = self._backoffs.backing_off(missing.named), None
        missing, pause = self._backoffs.due(missing, whole=observed.planned)
        self.requeue_at = shard.api.now + (pause or math.inf)
        if observed.planned and (requests := self._requests):
            self._admit(observed, requests.samples(roleset, missing))
            decision = yield requests.request(
                observed, missing, self._admissions, limits.keeps_pods, backing_off
            )
            if not decision.placed:
                self.requeue_at = min(self.requeue_at, shard.api.now + _DRY_RUN_SECONDS)
        due = [each for each in missing.named if each.role.name not in waiting]
        if decision:
            due = [each for each in due if all(name in decision.pins for name in each.pod_names)]
        self.spent = bool(due)
        self._create_all(observed, due, decision.pins if decision else {})
        self._apply(observed, final := admissible_roleset_steps(steps, observed, limits, decision), decision)
        for delay in filter(None, (drains_for, final.drain.remaining, final.recreation.requeue_after)):
            self.requeue_at = min(self.requeue_at, shard.api.now + delay)
        observed = replace(observed, snapshot=shard.snapshot(roleset))
        self._report(observed, decision, limits.frozen, final.recreation.condition)

    def _admit(self, observed: ObservedRoleSet, samples: Mapping[str, Callable[[], Json]]) -> None:
        api, examples = self._shard.api, examples_of(observed.snapshot.all_pods)
        backoffs = self._backoffs.by_role
        refused = [role for role in observed.spec.roles.values() if backoffs[role.name].refusal]
        again, passed = {role.hash for role in refused}, dict[str, float]()
        for hashed in (each for each in samples if each in again or each not in self._admissions):
            sent = samples[hashed]()
            try:
                self._admissions[hashed] = admission_of(sent, api.create(sent, dry_run=True))
                passed[hashed] = api.now
            except Refused as refusal:
                if isinstance(refusal, ExceededQuota):
                    passed[hashed] = api.now
                if example := api.find("Pod", observed.roleset.namespace, examples.get(hashed, "")):
                    self._admissions.setdefault(hashed, admission_seen_in(sent, example))
                with suppress(Refused):
                    stored = api.create(asking_no_devices(sent), dry_run=True)
                    self._admissions.setdefault(hashed, admission_without_devices(sent, stored))
        self._backoffs.accepted({role.name: passed.get(role.hash, -math.inf) for role in refused})

    def _create_all(
        self, observed: ObservedRoleSet, due: Sequence[NewReplica], pins: Mapping[str, Pin]
    ) -> None:
        """A new group tries a role that was refused first, and no other unless that succeeds."""
        backoffs, new = (
            self._backoffs.by_role,
            not may_serve(observed.roleset, observed.spec, observed.snapshot),
        )
        finisher = PodFinisher(observed, due, pins)
        roles = dict.fromkeys(each.role.name for each in due)
        refused = [role for role in roles if new and backoffs[role].refusal]
        for role in (*refused, *(role for role in roles if role not in refused)):
            if role not in refused and any(backoffs[each].refusal for each in refused):
                return
            try:
                for replica in (each for each in due if each.role.name == role):
                    self._create(observed, replica, finisher)
                backoffs[role].refusal = ""
            except Refused as refusal:
                backoffs[role].fail(str(refusal))

    def _create(self, observed: ObservedRoleSet, replica: NewReplica, finisher: PodFinisher) -> None:
        roleset, spec = observed.roleset, observed.spec
        if replica.members and replica.podset is None:
            replica = replace(replica, podset=self._shard.create(replica.new_podset(roleset, spec)))
        for pod in replica.pods(roleset, spec):
            self._shard.create(finisher.finish(replica.role, pod))
        self._names.names.retire(replica.role.name, replica.name)

    def _apply(self, observed: ObservedRoleSet, steps: RoleSetSteps, decision: Decision | None) -> None:
        shard, preempted = self._shard, decision.preempted if decision else ""
        if steps.annotations:
            shard.mark("RoleSet", observed.roleset, annotations=steps.annotations)
        for view in steps.delete:
            unready = isinstance(view, PodView) and view.active and not view.ready
            shard.delete("Pod" if isinstance(view, PodView) else "PodSet", view, preempted, unchanged=unready)
        for pod, why in steps.stale:
            shard.delete("Pod", pod, why, unchanged=True)
        for pod in steps.recreation.delete:
            shard.delete("Pod", pod)
        _apply_drain(shard, steps.drain)
        for pod, count in steps.recreation.baselines:
            shard.mark("Pod", pod, annotations={keys.RESTARTS_SEEN: count})
        for pod in steps.handover.lose:
            shard.mark("Pod", pod, labels={keys.SCALE_TARGET: None})
        if steps.handover.gain:
            shard.mark("Pod", steps.handover.gain, labels={keys.SCALE_TARGET: "true"})
        for podset, members in steps.podsets:
            for pod in (pod for going in members.delete.values() for pod in going):
                shard.delete("Pod", pod)
            pods = observed.snapshot.members[podset.uid]
            status = count_members(podset_outline(podset.spec).pod_group_size, pods).to_json()
            if degraded := degradation(podset, pods):
                status["conditions"] = [degraded.to_json()]
            if not members.status_waits:
                shard.change("PodSet", podset, partial(_with_status, status))
        for podset in shard.children("PodSet", observed.roleset):
            if podset.terminating and not shard.limits(observed.roleset).frozen:
                _tear_down(shard, "PodSet", podset)

    def _report(
        self, observed: ObservedRoleSet, decision: Decision | None, frozen: bool, restarting: Condition | None
    ) -> None:
        shard, roleset = self._shard, observed.roleset
        self._stranding = stranding(self._stranding, observed, shard.outage, decision, frozen)
        placed = placed_as(decision) if decision else None
        before, now, stranded = roleset_status(roleset.status), shard.api.timestamp, self._stranding.condition
        status = group_status(
            roleset.generation,
            observed.spec,
            observed.snapshot,
            placed,
            "",
            before,
            now,
            stranded,
            [restarting],
        )
        if status != before:
            shard.change("RoleSet", roleset, partial(_with_status, status.to_json()))


def _follow_request(shard: Shard, roleset: Document) -> float:
    """Drains the whole group if its service has asked for that. Returns the seconds that are left."""
    limits = shard.limits(roleset)
    if drain_request(roleset.annotations) is None or limits.frozen:
        return 0
    steps = drain_group(roleset, shard.snapshot(roleset), shard.outage.lost, limits.now)
    _apply_drain(shard, steps)
    answer = {keys.DRAINED: None if steps.remaining else "true"}

    def answered(stored: Json) -> Json:
        unchanged = stored["metadata"]["resourceVersion"] == roleset.version
        return marked(stored, annotations=answer) if unchanged else stored

    shard.change("RoleSet", roleset, answered)
    return steps.remaining


def _apply_drain(shard: Shard, steps: DrainSteps) -> None:
    for pod in steps.release:
        shard.mark("Pod", pod, annotations=dict.fromkeys(DRAIN_ANNOTATIONS))
    for pod, annotations in steps.mark:
        shard.mark("Pod", pod, annotations=annotations)


def tear_down(shard: Shard, roleset: Document) -> None:
    """Deletes a terminating RoleSet's children, and lets it go once they have."""
    if shard.limits(roleset).frozen:
        return
    for podset in shard.children("PodSet", roleset):
        _tear_down(shard, "PodSet", podset) if podset.terminating else shard.delete("PodSet", podset)
    _tear_down(shard, "RoleSet", roleset)
    owners = (roleset, *shard.children("PodSet", roleset))
    pods = [pod for owner in owners for pod in shard.children("Pod", owner)]
    if pods and all(is_abandoned(pod, shard.outage.lost) for pod in pods):
        lost, before = (
            condition(Type.STRANDED, True, Reason.AWAITING_LOST_NODES),
            roleset_status(roleset.status),
        )
        status = RoleSetStatus(conditions=with_timestamps([lost], before, shard.api.timestamp))
        shard.change("RoleSet", roleset, partial(_with_status, status.to_json()))


def _tear_down(shard: Shard, kind: str, owner: Document) -> None:
    pods = shard.children("Pod", owner)
    for pod in (pod for pod in pods if not pod.terminating):
        shard.delete("Pod", pod)
    if not (pods or shard.children("PodSet", owner)):
        shard.change(
            kind, owner, lambda stored: stored | {"metadata": stored["metadata"] | {"finalizers": []}}
        )


def _with_status(status: Json, stored: Json) -> Json:
    return stored | {"status": status}
