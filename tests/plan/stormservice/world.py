"""One StormService, run by the real planners and renderers, with its rules checked at every write."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.outage import Outage
from reconciler.api.views import Document, RevisionView, as_json, decode_revision
from reconciler.plan.deletion_safety import Limits, admissible_service_steps, safe_service_steps
from reconciler.plan.stormservice.partition import resolve_revisions
from reconciler.plan.stormservice.plan import ServiceSteps, is_ready
from reconciler.plan.stormservice.revisions import Revisions, expired, matching, number_for
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from reconciler.render import names
from reconciler.render.metadata import revision_of
from reconciler.render.service import Revision, controller_revision, roleset
from reconciler.render.specs import read_service
from tests.api.builders import SERVICE, document, encode, stored
from tests.plan.builders import index_of, reported
from tests.plan.kubelet import BROKEN
from tests.plan.lagging import Lagging
from tests.plan.roleset.world import Write, limits, oldest


def kept_by(partition: int | str, replicas: int) -> int:
    """Worked out apart from the code under test."""
    return min(
        partition if isinstance(partition, int) else -(-replicas * int(partition[:-1]) // 100), replicas
    )


class ServiceWorld:
    def __init__(self, spec: Json) -> None:
        self.rolesets: Lagging[Document] = Lagging()
        self.history: dict[str, RevisionView] = {}
        self.status = StormServiceStatus()
        self.serial = 0
        # The names of the RoleSets that have been ready, and of those that take long to terminate.
        self.served: set[str] = set()
        self.lingering: set[str] = set()
        self.calm_down()
        self.apply(spec)

    def calm_down(self) -> None:
        """Ends whatever holds deletions back."""
        self.frozen, self.outage, self.placement_answers = False, Outage(), True
        self.pdb_written = self.pdb_enforced = True

    def apply(self, spec: Json) -> None:
        self.service = read_service(encode(spec))
        in_place = spec["updateStrategy"]["type"] == "InPlaceUpdate"
        self.partition = kept_by(spec["updateStrategy"].get("partition", 0), spec["replicas"])
        self.limits = (0, spec["replicas"]) if in_place else limits(spec["replicas"], spec["updateStrategy"])

    def reconcile(self, crash_after: int | None = None, shuffle: Random | None = None) -> None:
        self.served.update(name for name, view in self.rolesets.seen.items() if is_ready(view))
        revisions = self._record_revision()
        writes = list(self._writes(revisions))
        if shuffle:
            shuffle.shuffle(writes)
        for write in [*writes, partial(self._conclude, revisions)][:crash_after]:
            write()

    def tick(self, view: Document) -> None:
        if view.terminating and view.name not in self.lingering:
            self.rolesets.happen(view.name, None)
        elif not view.terminating:
            self.rolesets.happen(view.name, reported(view, BROKEN.encode() not in view.spec))

    def round(self) -> bool:
        """Everyone takes one step. False if nothing changed."""
        before = self.rolesets.changes, self.status
        self.rolesets.deliver()
        self.reconcile()
        for view in list(self.rolesets.true.values()):
            self.tick(view)
        return (self.rolesets.changes, self.status) != before

    def settle(self) -> None:
        self.lingering.clear()
        assert any(not self.round() for _ in range(100)), "the planner never comes to rest"
        assert len(self.rolesets.true) >= self.service.spec.replicas

    def assert_converged(self) -> None:
        specs = [as_json(view.spec) for view in self.rolesets.true.values()]
        assert specs == [self.service.template.source["spec"]] * self.service.spec.replicas
        assert self.status.holds("Ready")
        assert len(self.history) <= self.service.spec.revision_history_limit + 1

    def _record_revision(self) -> Revisions:
        template, history = self.service.template, list(self.history.values())
        number = number_for(matching(template, history, self.status.update_revision), history)
        update = decode_revision(stored(controller_revision(SERVICE, template, number, 0)))
        self.history[update.name] = update
        seen, recorded = list(self.rolesets.seen.values()), list(self.history.values())
        return resolve_revisions(self.service, self.status, update, recorded, seen)

    def _plan(self, observed: ObservedService) -> ServiceSteps:
        """The statuses that the controller sees are taken to agree with the pods."""
        steps, chosen = safe_service_steps(observed, {}, Limits(self.frozen, self.outage)), frozenset[str]()
        if self.placement_answers and (chosen := oldest(steps.ties)):
            steps = safe_service_steps(observed, {}, Limits(self.frozen, self.outage, chosen=chosen))
        staying = [view for view in self._live() if view not in steps.delete and is_ready(view)]
        for view in steps.delete:
            lost_readiness = view.name in self.served and not is_ready(view)
            assert not (self.outage.stale and lost_readiness), "one went that may only seem to be down"
            if self.service.template.model.spec.spread_policy and is_ready(view) and view.name not in chosen:
                alike = revision_of(view) in map(revision_of, staying)
                assert not alike, "a scale-in did not follow placement's choice"
        return steps

    def _writes(self, revisions: Revisions) -> Iterator[Write]:
        seen = list(self.rolesets.seen.values())
        steps = self._plan(observed := ObservedService(SERVICE, self.service, self.status, revisions, seen))
        steps = admissible_service_steps(steps, observed, self.pdb_written, self.pdb_enforced)
        assert not (self.frozen and (steps.delete or steps.retarget)), "a freeze was ignored"
        assert not (self.outage.doubted and (steps.delete or steps.retarget)), "an outage was ignored"
        assert self.pdb_enforced or not any(map(is_ready, steps.delete)), "a ready one went ahead of its PDB"
        assert self.pdb_written or not steps.retarget, "one was rewritten although its PDB was not"
        return self._writes_of(steps, revisions)

    def _writes_of(self, steps: ServiceSteps, revisions: Revisions) -> Iterator[Write]:
        yield from (partial(self._delete, view, revisions) for view in steps.delete)
        yield from (partial(self._create, revision, index, revisions) for revision, index in steps.create)
        yield from (partial(self._retarget, view, index, revisions) for view, index in steps.retarget)

    def _render(self, name: str, index: int, revision: Revision, revisions: Revisions) -> Document:
        return document(
            roleset(SERVICE, name, index, self.service.spec.replicas, revision, revisions.current)
        )

    def _live(self) -> list[Document]:
        return [view for view in self.rolesets.seen.values() if not view.terminating]

    def _outdated(self, revisions: Revisions) -> int:
        return sum(revision_of(view) != revisions.update.name for view in self._live())

    def _kept(self) -> Counter[str]:
        """What the partition keeps, by revision. At 0 replicas a status has no counts, only the name."""
        if self.status.holds("Partitioned") and not self.status.partitioned_replicas:
            return Counter({self.status.current_revision: self.partition})
        return Counter(self.status.partitioned_replicas)

    def _delete(self, view: Document, revisions: Revisions) -> None:
        before, surplus = sum(map(is_ready, self._live())), len(self._live()) > self.service.spec.replicas
        self.rolesets.update(view, terminating=True)
        assert sum(map(is_ready, self._live())) >= min(self.limits[0], before), "it went below its floor"
        if view.name in self.served:
            left = sum(each.name in self.served for each in self._live())
            assert left >= self.limits[0], "one that has served was given up beyond the budget"
        if not surplus:
            self._check_partition(view, revisions)

    def _check_partition(self, view: Document, revisions: Revisions) -> None:
        """A vacancy may stand for a kept one that was lost or added. An undo fills its target's share."""
        if revision_of(view) != revisions.update.name:
            others = sum(each.name != view.name for each in self._live())
            vacancies = max(self.service.spec.replicas - others - 1, 0)
            kept, running = self._kept(), Counter(map(revision_of, self._live()))
            counted = self.status.partitioned_replicas
            added = max(self.service.spec.replicas - self.status.replicas, 0) if counted else 0
            lost = min(vacancies, (kept - running).total() + added)
            if target := kept[revisions.update.name]:
                # Those that a scale-out has just added to that share are not outdated, yet they are kept.
                target += max(added - vacancies, 0)
            assert self._outdated(revisions) + lost + target >= self.partition, "the partition was overrun"

    def _create(self, revision: Revision, index: int, revisions: Revisions) -> None:
        assert index not in map(index_of, self.rolesets.true.values())
        running = {revision_of(view) for view in self._live()}
        kept = +self._kept()
        if running - {revisions.update.name} and revision is not revisions.update:
            assert revision.name in {*running, *kept}, "a revision that a rollout had removed came back"
        self.serial += 1
        self.rolesets.create(
            self._render(names.fit("chat-roleset", f"{self.serial:05}"), index, revision, revisions)
        )
        assert len(self.rolesets.true) <= self.limits[1], "the service went above its ceiling"

    def _retarget(self, view: Document, index: int, revisions: Revisions) -> None:
        assert not self.service.spec.paused
        assert index == index_of(view)
        new = self._render(view.name, index, revisions.update, revisions)
        if self.service.spec.update_strategy.type == "RollingUpdate":
            before, after = (as_json(each.spec)["roles"][0]["template"] for each in (view, new))
            assert before == after, "pods would roll outside the service's budget"
        self.rolesets.update(
            view,
            spec=new.spec,
            labels=new.labels,
            annotations=new.annotations,
            generation=view.generation + 1,
        )
        self._check_partition(view, revisions)

    def _conclude(self, revisions: Revisions) -> None:
        seen, names_in_use = (
            list(self.rolesets.seen.values()),
            (revisions.current.name, revisions.update.name),
        )
        shares = {"partitioned_replicas": dict(revisions.shares)}
        counts = count_replicas(SERVICE, seen, *names_in_use, 0).model_copy(update=shares)
        self.status = with_conditions(counts, self.service, seen, "", self.status, "now")
        in_use = {*names_in_use, *revisions.shares, *map(revision_of, seen)}
        for view in expired(list(self.history.values()), in_use, self.service.spec.revision_history_limit):
            del self.history[view.name]
