"""Reconciling one RoleSet, with its PodSets, from one snapshot.

A step that has to repair something first ends the reconcile, because its writes bring the next one.
"""

import time
from dataclasses import replace
from functools import partial

from msgspec import structs

from reconciler.api.errors import InvalidSpec
from reconciler.api.models.parse import roleset_status
from reconciler.api.models.statuses import RoleSetStatus
from reconciler.api.placement import Decision, GroupRequest
from reconciler.api.pods.drain import drain_request
from reconciler.api.views import Document
from reconciler.kube.errors import KubeError
from reconciler.plan.admitted import examples_of
from reconciler.plan.conditions import Type
from reconciler.plan.deletion_safety import Limits, admissible_roleset_steps, safe_roleset_steps
from reconciler.plan.roleset.drain import release
from reconciler.plan.roleset.new_replicas import PODS_PER_RECONCILE, Missing, repairs_of
from reconciler.plan.roleset.placement_request import Admissions, RequestBuilder, delegated, is_planned
from reconciler.plan.roleset.plan import RoleSetSteps, follows_progress
from reconciler.plan.roleset.recreation import restarted_pods
from reconciler.plan.roleset.snapshot import ObservedRoleSet, Snapshot
from reconciler.plan.roleset.start_order import waiting_roles
from reconciler.plan.roleset.status_summary import summary_of
from reconciler.render.replicas import outer_gangs
from reconciler.render.specs import ValidRoleSetSpec, read_roleset
from reconciler.render.validation.pod_template import check_label_value
from reconciler.runtime.access.admission_check import VERDICT_SECONDS
from reconciler.runtime.access.admitted_shapes import REFRESH_SECONDS
from reconciler.runtime.access.writer import StaleCache
from reconciler.runtime.controllers import adoption
from reconciler.runtime.controllers.compute_domain import creatable_without, sync_compute_domain
from reconciler.runtime.controllers.context import Outcome, ReconcileContext, RequeueAfter
from reconciler.runtime.controllers.drain import apply_drain, follow_request
from reconciler.runtime.controllers.pdb import sync_roleset_pdbs
from reconciler.runtime.controllers.podset import sync_pod_group
from reconciler.runtime.controllers.roleset.apply import apply_steps
from reconciler.runtime.controllers.roleset.create import ReplicaCreator
from reconciler.runtime.controllers.roleset.status import KIND, RoleSetReporter
from reconciler.runtime.controllers.scale_in import plan_with_choice


class RoleSetReconciler:
    """Reconciles one RoleSet for as long as it exists."""

    def __init__(self, ctx: ReconcileContext, requeue_after: RequeueAfter) -> None:
        self._ctx, self._requeue_after = ctx, requeue_after
        self._creator = ReplicaCreator(ctx, requeue_after)
        self._reporter = RoleSetReporter(ctx, requeue_after)
        self._requests: RequestBuilder | None = None
        self._uid, self._generation = "", 0
        # Whether placement's last answer had capacity for any of its pods.
        self._pinning = False
        # Holds the answers to the dry runs of its templates.
        self._answers: object = None

    def close(self) -> None:
        self._ctx.placement.release(self._uid)

    async def reconcile(self, roleset: Document) -> Outcome | None:
        self._uid = roleset.uid
        try:
            spec = self._read(roleset)
            await follow_request(self._ctx, self._requeue_after, roleset)
            if await adoption.recognise(self._ctx, roleset, spec):
                self._requeue_after(0.1)
                return None
            observed, limits, failure = await self._manage(roleset, spec)
        except InvalidSpec as invalid:
            self.close()
            await follow_request(self._ctx, self._requeue_after, roleset)
            if drain_request(roleset.annotations) is None:
                await apply_drain(self._ctx, roleset, release(self._ctx.caches.group(roleset).all_pods))
            await self._reporter.write(roleset, None, str(invalid), "InvalidSpec")
        except KubeError as error:
            await self._reporter.write(roleset, spec, str(error))
            raise
        else:
            status = await self._reporter.write(roleset, spec, failure)
            if not failure and not follows_progress(spec):
                return self._outcome(observed, limits, status)
        return None

    def _outcome(self, observed: ObservedRoleSet, limits: Limits, status: RoleSetStatus) -> Outcome | None:
        """By what the caches hold once the reconcile's writes are in."""
        caches, roleset, decision = self._ctx.caches, observed.roleset, self._reporter.decision
        snapshot, stored = caches.group(roleset), caches.rolesets.get(roleset.namespace, roleset.name)
        if stored is None or status.condition(Type.STRANDED) or not snapshot.is_complete(observed.spec):
            return None
        unchanged = snapshot is observed.snapshot or snapshot == observed.snapshot
        if self._reporter.statuses.is_waiting(roleset):
            placed = not observed.planned or (decision is not None and decision.placed)
            # New PodSets get their statuses from the next reconcile.
            waits = placed and not status.has_been_ready and (unchanged or not snapshot.podsets)
            return Outcome.STARTING if waits else None
        if not (unchanged and status.holds(Type.READY) and roleset_status(stored.status) == status):
            return None
        if self._requests and stored.status != roleset.status:
            # A request says what the stored status does.
            admissions = self._ctx.shapes.known(roleset.namespace, self._requests.samples(stored, Missing()))
            after = replace(observed, roleset=stored)
            request = self._requests.request(after, Missing(), admissions, limits.keeps_pods)
            self._ctx.placement.ask(request, self._expected(after))
        return Outcome.SETTLED

    def _read(self, roleset: Document) -> ValidRoleSetSpec:
        check_label_value(roleset.name, "metadata.name")
        spec = read_roleset(roleset.spec)
        if self._generation != roleset.generation:
            defaults = self._ctx.config.defaults
            planned = is_planned(spec, defaults)
            self._requests = RequestBuilder(roleset, spec, defaults) if planned else None
            self._generation, self._reporter.planned = roleset.generation, planned
            self._creator.backoffs.by_role.clear()
            if not planned:
                self.close()
        return spec

    async def _manage(self, roleset: Document, spec: ValidRoleSetSpec) -> tuple[ObservedRoleSet, Limits, str]:
        """Observes, plans and applies. Returns what it planned from, and what is wrong, if anything."""
        ctx, snapshot = self._ctx, self._ctx.caches.group(roleset)
        trouble = await ctx.pod_groups.sync(KIND, roleset, outer_gangs(roleset, spec))
        dropped = await ctx.admission.dropped_fields(roleset, spec)
        lacking = await sync_compute_domain(ctx, roleset, spec, snapshot)
        refusal = dropped or lacking
        rejection = await self._rejection(roleset, spec, snapshot)
        if refusal or rejection:
            self._requeue_after(VERDICT_SECONDS)
        if ctx.caches.group(roleset) != snapshot or not ctx.caches.rolesets.is_unchanged(roleset):
            raise StaleCache("the group changed while the API server was being asked")
        limits = Limits(
            ctx.freeze.holds(roleset), ctx.caches.outage, blocked=bool(refusal or rejection), now=time.time()
        )
        waiting = waiting_roles(spec, snapshot, roleset_status(roleset.status))
        observed = ObservedRoleSet(roleset, spec, snapshot, self._requests is not None, waiting)

        steps = plan_with_choice(ctx, "Pod", roleset, partial(safe_roleset_steps, observed), limits)
        missing = self._missing(observed, steps)

        if not limits.frozen:
            self._creator.backoffs.observe(snapshot.all_pods)
        for podset, members in steps.podsets:
            trouble = await sync_pod_group(ctx, podset) or members.problem or trouble
        if trouble:
            self._requeue_after(VERDICT_SECONDS)
        at_rest = not missing.named and not steps.delete
        if refusal:
            missing = Missing() if dropped else creatable_without(observed, missing)
        decision = await self._create(observed, missing, limits, at_rest, refusal)
        if not ctx.caches.rolesets.is_unchanged(roleset):
            raise StaleCache("the spec changed during the reconcile")
        final = admissible_roleset_steps(steps, observed, limits, decision)
        for delay in filter(None, (final.drain.remaining, final.recreation.requeue_after)):
            self._requeue_after(delay)
        self._reporter.restarting = final.recreation.condition
        await apply_steps(ctx, self._reporter.statuses, observed, final)

        self._reporter.announce(observed, final)
        self._reporter.disruption = await sync_roleset_pdbs(ctx, self._requeue_after, roleset, spec)
        failure = refusal or rejection or self._creator.backoffs.refusal(missing.named) or trouble
        return observed, limits, failure

    def _missing(self, observed: ObservedRoleSet, steps: RoleSetSteps) -> Missing:
        """A large group that waits for placement asks by count, and names only one replica of each role."""
        repairs = repairs_of(observed.spec, steps.podsets)
        pods = sum(role.size for role, _ in steps.create) + sum(len(each.members) for each in repairs)
        by_count = pods > PODS_PER_RECONCILE and observed.planned and not self._pinning
        names, limit = self._creator.new_replicas, 0 if by_count else PODS_PER_RECONCILE
        return names.name(observed.roleset, observed.snapshot, steps.create, repairs, limit)

    async def _rejection(self, roleset: Document, spec: ValidRoleSetSpec, snapshot: Snapshot) -> str:
        if snapshot.is_complete(spec) and not spec.recreating:
            return ""
        retiring = any(name not in spec.roles for name in snapshot.by_role)
        restarted = restarted_pods(ObservedRoleSet(roleset, spec, snapshot, planned=False))
        if not (retiring or restarted or any(map(snapshot.needs_rollout, spec.roles.values()))):
            return ""
        return await self._ctx.admission.pod_rejection(roleset, spec)

    async def _create(
        self, observed: ObservedRoleSet, missing: Missing, limits: Limits, at_rest: bool, refusal: str
    ) -> Decision | None:
        """Returns placement's decision, if the group is planned and that has arrived.

        `refusal` says why the replicas that `missing` leaves out cannot be created, if it leaves any out.
        """
        backing_off = refusal or self._creator.backoffs.backing_off(missing.named)
        missing, pause = self._creator.backoffs.due(missing, whole=observed.planned)
        if pause:
            self._requeue_after(pause)
        if self._requests is None:
            await self._creator.create(observed, missing.named, None)
            if missing.more:
                self._requeue_after(0)
            return None
        placement, roleset, waiting = self._ctx.placement, observed.roleset, observed.waiting
        admissions = await self._admissions(self._requests, observed, missing)
        request = self._requests.request(observed, missing, admissions, limits.keeps_pods, backing_off)
        due = [replica for replica in missing.named if replica.role.name not in waiting]
        expected = self._expected(observed) if at_rest else None
        self._pinning = self._pinning and expected is None
        decision = placement.ask(request, expected) or self._without_placement(roleset, request)
        if decision:
            self._reporter.decision = decision
            self._pinning = bool(decision.pins)
            if any(name in decision.pins for replica in due for name in replica.pod_names):
                self._requeue_after(0)
                with placement.spending(roleset.uid):
                    await self._creator.create(observed, due, decision.pins)
        return decision

    async def _admissions(
        self, requests: RequestBuilder, observed: ObservedRoleSet, missing: Missing
    ) -> Admissions:
        """A whole group asks the API server nothing, unless rebalancing or a scale-in may read its shapes."""
        roleset, last = observed.roleset, self._reporter.decision
        short = bool(missing.named) or not all(pod.node and pod.active for pod in observed.snapshot.all_pods)
        ask = short or observed.spec.spreads or (last is not None and last.reason == "Split")
        samples, waits = requests.samples(roleset, missing), short and last is not None and not last.placed
        shapes, namespace, roles = self._ctx.shapes, roleset.namespace, observed.spec.roles
        self._answers = shapes.keep(namespace, samples)
        if ask:
            await shapes.ask(namespace, samples, examples_of(observed.snapshot.all_pods), refresh=waits)
        admissions = shapes.known(namespace, samples)
        if waits:
            passed = {name: shapes.accepted_at(namespace, role.hash) for name, role in roles.items()}
            self._creator.backoffs.accepted(passed)
            self._requeue_after(REFRESH_SECONDS if len(admissions) == len(samples) else 2 * VERDICT_SECONDS)
        return admissions

    def _expected(self, observed: ObservedRoleSet) -> Decision | None:
        """The decision that would tell a group with nothing to create or delete only what it knows."""
        if last := self._reporter.decision:
            plain = Decision("Planned", True, last.message, domains=last.domains)
            known = structs.replace(last, pins={}) == plain and observed.snapshot.is_complete(observed.spec)
            return plain if known else None
        status = roleset_status(observed.roleset.status)
        ready = status.holds(Type.READY) and all(pod.ready for pod in observed.snapshot.all_pods)
        placed = status.condition(Type.PLACED)
        if not (ready and placed and (placed.reason, placed.status) == ("Planned", "True")):
            return None
        return Decision("Planned", True, placed.message, domains=status.placement)

    def _without_placement(self, roleset: Document, request: GroupRequest) -> Decision | None:
        if not request.wanted:
            return None
        patience = self._ctx.config.placement_deadline - self._ctx.placement.waited(roleset.uid)
        if patience > 0:
            self._requeue_after(patience)
            return None
        domains, nominated = roleset_status(roleset.status).placement, summary_of(roleset.status).nominated
        message = "the placement actor does not answer"
        self._reporter.decision = Decision("Held", False, message, domains=domains, nominated=nominated)
        return delegated(request, domains)
