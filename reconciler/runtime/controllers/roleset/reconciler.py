"""Reconciling one RoleSet, with its PodSets, from one snapshot.

A step that has to repair something first ends the pass, because its writes bring the next one.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from reconciler.api import keys
from reconciler.api.errors import InvalidSpec
from reconciler.api.models.parse import roleset_status
from reconciler.api.placement import Decision, GroupRequest
from reconciler.api.views import Document, View
from reconciler.kube.errors import KubeError
from reconciler.plan.roleset.new_replicas import PODS_PER_PASS, Missing, NewReplica
from reconciler.plan.roleset.node_loss import may_be_serving, replicas_on_lost_nodes
from reconciler.plan.roleset.placement_request import RequestBuilder, delegated, is_planned
from reconciler.plan.roleset.plan import GroupSteps, Snapshot, plan_group
from reconciler.plan.roleset.start_order import waiting_roles
from reconciler.render.replicas import outer_gangs
from reconciler.render.specs import ValidRoleSetSpec, read_roleset
from reconciler.render.validation.pod_template import check_label_value
from reconciler.runtime.access.admission_check import VERDICT_SECONDS
from reconciler.runtime.access.freeze import Frozen
from reconciler.runtime.access.parallel import for_each_task, gather_all
from reconciler.runtime.access.writer import StaleCache
from reconciler.runtime.controllers import adoption as takeover
from reconciler.runtime.controllers.context import LookAgain, ReconcileContext
from reconciler.runtime.controllers.pdb import sync_roleset_pdbs
from reconciler.runtime.controllers.podset import Members
from reconciler.runtime.controllers.roleset import apply as group_writes
from reconciler.runtime.controllers.roleset.create import Creation
from reconciler.runtime.controllers.roleset.status import KIND, GroupReport
from reconciler.runtime.controllers.scale_in import with_victims


class RoleSetReconciler:
    def __init__(self, tools: ReconcileContext, look_again: LookAgain) -> None:
        self._tools, self._look_again = tools, look_again
        self._creation = Creation(tools, look_again)
        self._report = GroupReport(tools, look_again)
        self._demand: RequestBuilder | None = None
        self._uid, self._generation = "", 0
        # Whether placement's last answer had room for any of its pods.
        self._pinning = False

    def close(self) -> None:
        self._tools.placement.release(self._uid)

    async def reconcile(self, roleset: Document) -> None:
        self._uid = roleset.uid
        try:
            blueprint = self._read(roleset)
            if await takeover.recognise(self._tools, roleset, blueprint):
                self._look_again(0.1)
                return
            failure = await self._manage(roleset, blueprint)
        except InvalidSpec as invalid:
            self.close()
            await self._report.write(roleset, None, str(invalid), "InvalidSpec")
        except KubeError as error:
            await self._report.write(roleset, blueprint, str(error))
            raise
        else:
            await self._report.write(roleset, blueprint, failure)

    def _read(self, roleset: Document) -> ValidRoleSetSpec:
        check_label_value(roleset.name, "metadata.name")
        blueprint = read_roleset(roleset.spec)
        if self._generation != roleset.generation:
            planned = is_planned(blueprint, self._tools.config.defaults)
            self._demand = (
                RequestBuilder(roleset, blueprint, self._tools.config.defaults) if planned else None
            )
            self._generation = roleset.generation
            self._creation.backoffs.clear()
            self._report.planned = planned
            if not planned:
                self.close()
        return blueprint

    async def _manage(self, roleset: Document, blueprint: ValidRoleSetSpec) -> str:
        """Returns what is wrong, if anything."""
        tools, gangs = self._tools, outer_gangs(roleset, blueprint)
        seen = tools.caches.group(roleset)
        trouble = await tools.pod_groups.sync(KIND, roleset, gangs)
        dropped = await tools.guard.dropped_fields(roleset, blueprint)
        rejection = await self._rejection(roleset, blueprint, seen)
        if dropped or rejection:
            self._look_again(VERDICT_SECONDS)
        if tools.caches.group(roleset) != seen or not tools.caches.rolesets.is_unchanged(roleset):
            raise StaleCache("the group changed while the API server was being asked")

        frozen = tools.brake.holds(roleset)
        may_roll = not (rejection or dropped or frozen or tools.caches.outage.doubted)
        stored = roleset_status(roleset.status) if blueprint.ordered else None
        waiting = waiting_roles(blueprint, seen, stored) if stored else {}
        steps = self._plan(roleset, blueprint, seen, may_roll, waiting)
        going = {view.uid for view in steps.delete}
        sets = [
            Members(tools, each, seen.members[each.uid])
            for each in seen.podsets
            if not each.terminating
            and each.uid not in going
            and each.labels.get(keys.ROLE_NAME) in blueprint.roles
        ]
        if not frozen:
            self._count_failures(seen, sets)
        missing = self._missing(roleset, blueprint, seen, steps, sets)

        for each in sets:
            trouble = await each.sync_pod_group() or each.problem or trouble
        if trouble:
            self._look_again(VERDICT_SECONDS)
        at_rest = not missing.named and not steps.delete and all(pod.ready for pod in seen.all_pods)
        decision = await self._create(
            roleset, blueprint, Missing([], {}) if dropped else missing, at_rest, waiting
        )
        if self._demand and decision is None:
            steps.delete = [
                view for view in steps.delete if not self._serves_until_replaced(view, blueprint, seen)
            ]
        if not tools.caches.rolesets.is_unchanged(roleset):
            raise StaleCache("the spec changed during the pass")
        with suppress(Frozen):
            await gather_all(
                *group_writes.apply_steps(tools, roleset, seen, steps),
                *for_each_task(
                    sets, partial(group_writes.sync_podset, tools, roleset, blueprint, self._report.gate)
                ),
                *group_writes.dropping_stale(tools, roleset, seen, decision),
            )
        self._report.announce(roleset, blueprint, seen, steps)
        self._report.budget = await sync_roleset_pdbs(tools, self._look_again, roleset, blueprint)
        return dropped or rejection or self._creation.refusal(missing.named) or trouble

    def _plan(
        self,
        roleset: Document,
        blueprint: ValidRoleSetSpec,
        seen: Snapshot,
        may_roll: bool,
        waiting: Collection[str],
    ) -> GroupSteps:
        plan = partial(plan_group, blueprint, seen, may_roll, waiting=waiting)
        steps = with_victims(self._tools.placement, "Pod", roleset, plan)
        outage = self._tools.caches.outage
        steps.delete = [view for view in steps.delete if not may_be_serving(view, seen, outage)]
        lost = replicas_on_lost_nodes(seen, outage.lost, planned=self._demand is not None)
        going = {view.uid for view in steps.delete}
        steps.delete += [view for view in lost if view.uid not in going]
        return steps

    def _missing(
        self,
        roleset: Document,
        blueprint: ValidRoleSetSpec,
        seen: Snapshot,
        steps: GroupSteps,
        sets: list[Members],
    ) -> Missing:
        """A large group that waits for placement asks by count, and names only one replica of each role."""
        repairs = [
            NewReplica(role, each.podset.name, members=each.missing, podset=each.podset)
            for each in sets
            if each.missing and (role := blueprint.roles[each.podset.labels[keys.ROLE_NAME]])
        ]
        pods = sum(role.size for role, _ in steps.create) + sum(len(each.members) for each in repairs)
        counting = pods > PODS_PER_PASS and self._demand is not None and not self._pinning
        return self._creation.openings.name(
            roleset, seen, steps.create, repairs, limit=0 if counting else PODS_PER_PASS
        )

    async def _rejection(self, roleset: Document, blueprint: ValidRoleSetSpec, seen: Snapshot) -> str:
        retiring = any(name not in blueprint.roles for name in seen.by_role)
        if not retiring and not any(map(seen.needs_rollout, blueprint.roles.values())):
            return ""
        return await self._tools.guard.pod_rejection(roleset, blueprint)

    def _count_failures(self, seen: Snapshot, sets: list[Members]) -> None:
        failed: list[View] = [pod for pod in seen.pods if pod.finished and not pod.terminating]
        failed += [each.podset for each in sets if each.has_failed_pod]
        for role in {view.labels.get(keys.ROLE_NAME, "") for view in failed}:
            self._creation.backoffs[role].fail()

    async def _create(
        self,
        roleset: Document,
        blueprint: ValidRoleSetSpec,
        missing: Missing,
        at_rest: bool,
        waiting: Collection[str],
    ) -> Decision | None:
        """Returns placement's decision, if the group is planned and that has arrived."""
        missing = self._creation.due(missing, whole=self._demand is not None)
        if self._demand is None:
            await self._creation.create(roleset, blueprint, missing.named, None)
            if missing.more:
                self._look_again(0)
            return None
        placement = self._tools.placement
        request = self._demand.request(roleset, missing, waiting)
        due = [replica for replica in missing.named if replica.role.name not in waiting]
        expected = self._reported(roleset) if at_rest else None
        decision = placement.ask(request, expected) or self._without_placement(roleset, request)
        if decision:
            self._report.decision = decision
            self._pinning = bool(decision.pins)
            if any(name in decision.pins for replica in due for name in replica.pod_names):
                placement.spend(roleset.uid)
                self._look_again(0)
                await self._creation.create(roleset, blueprint, due, decision.pins)
        return decision

    def _reported(self, roleset: Document) -> Decision | None:
        """What the status of a Ready group says, unless this pass is about to write something else."""
        status = roleset_status(roleset.status)
        placed = status.condition("Placed")
        if not (status.holds("Ready") and placed and (placed.reason, placed.status) == ("Planned", "True")):
            return None
        stored = Decision("Planned", True, placed.message, domains=status.placement)
        return stored if self._report.decision in (None, stored) else None

    def _without_placement(self, roleset: Document, request: GroupRequest) -> Decision | None:
        if not request.wanted:
            return None
        patience = self._tools.config.placement_deadline - self._tools.placement.waited(roleset.uid)
        if patience > 0:
            self._look_again(patience)
            return None
        domains = roleset_status(roleset.status).placement
        self._report.decision = Decision(
            "Held", False, "the placement actor does not answer", domains=domains
        )
        return delegated(request, domains)

    @staticmethod
    def _serves_until_replaced(view: View, blueprint: ValidRoleSetSpec, seen: Snapshot) -> bool:
        """While placement is silent a replacement could not be made, so such a replica stays."""
        role = blueprint.roles.get(view.labels.get(keys.ROLE_NAME, ""))
        return role is not None and (replica := seen.replica(view, role)).ready and not replica.updated
