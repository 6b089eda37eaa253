"""One StormService, run by the real planners and renderers, with the budgets checked at every write."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.models.statuses import StormServiceStatus
from reconciler.api.views import Document, RevisionView, as_json, decode_revision
from reconciler.plan.stormservice import revisions
from reconciler.plan.stormservice.partition import recorded_shares, with_shares
from reconciler.plan.stormservice.plan import is_ready, plan_service
from reconciler.plan.stormservice.status import count_replicas, with_conditions
from reconciler.render import names
from reconciler.render.metadata import revision_of
from reconciler.render.service import Revision, controller_revision, roleset
from reconciler.render.specs import read_service
from tests.api.builders import SERVICE, document, encode, stored
from tests.plan.builders import index_of, reported
from tests.plan.kubelet import BROKEN
from tests.plan.lagging import Lagging
from tests.plan.roleset.world import Write, limits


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
        self.apply(spec)

    def apply(self, spec: Json) -> None:
        self.service = read_service(encode(spec))
        in_place = spec["updateStrategy"]["type"] == "InPlaceUpdate"
        self.partition = kept_by(spec["updateStrategy"].get("partition", 0), spec["replicas"])
        self.limits = (0, spec["replicas"]) if in_place else limits(spec["replicas"], spec["updateStrategy"])

    def reconcile(self, crash_after: int | None = None, shuffle: Random | None = None) -> None:
        self.served.update(name for name, view in self.rolesets.seen.items() if is_ready(view))
        lineage = self._record_revision()
        writes = list(self._writes(lineage))
        if shuffle:
            shuffle.shuffle(writes)
        for write in [*writes, partial(self._conclude, lineage)][:crash_after]:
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

    def _record_revision(self) -> revisions.Revisions:
        template, history = self.service.template, list(self.history.values())
        number = revisions.number_for(
            revisions.matching(template, history, self.status.update_revision), history
        )
        update = decode_revision(stored(controller_revision(SERVICE, template, number, 0)))
        self.history[update.name] = update
        seen = list(self.rolesets.seen.values())
        current, partitioned = self.status.current_revision, self.service.partitioned
        recorded = list(self.history.values())
        lineage = revisions.revisions_of(template, update, recorded, seen, current, partitioned)
        return with_shares(
            self.service, lineage, seen, recorded_shares(self.service, self.status), self.status.replicas
        )

    def _writes(self, lineage: revisions.Revisions) -> Iterator[Write]:
        steps = plan_service(self.service, list(self.rolesets.seen.values()), lineage, self.status)
        yield from (partial(self._delete, view, lineage) for view in steps.delete)
        yield from (partial(self._create, revision, index, lineage) for revision, index in steps.create)
        yield from (partial(self._retarget, view, index, lineage) for view, index in steps.retarget)

    def _render(self, name: str, index: int, revision: Revision, lineage: revisions.Revisions) -> Document:
        return document(roleset(SERVICE, name, index, self.service.spec.replicas, revision, lineage.current))

    def _live(self) -> list[Document]:
        return [view for view in self.rolesets.seen.values() if not view.terminating]

    def _outdated(self, lineage: revisions.Revisions) -> int:
        return sum(revision_of(view) != lineage.update.name for view in self._live())

    def _delete(self, view: Document, lineage: revisions.Revisions) -> None:
        before, surplus = sum(map(is_ready, self._live())), len(self._live()) > self.service.spec.replicas
        self.rolesets.update(view, terminating=True)
        assert sum(map(is_ready, self._live())) >= min(self.limits[0], before), "it went below its floor"
        if view.name in self.served:
            left = sum(each.name in self.served for each in self._live())
            assert left >= self.limits[0], "one that has served was given up beyond the budget"
        if not surplus:
            self._check_partition(view, lineage)

    def _check_partition(self, view: Document, lineage: revisions.Revisions) -> None:
        """A vacancy may stand for a kept one that was lost or added. An undo fills its target's share."""
        if revision_of(view) != lineage.update.name:
            others = sum(each.name != view.name for each in self._live())
            vacancies = max(self.service.spec.replicas - others - 1, 0)
            kept, running = Counter(self.status.partitioned_replicas), Counter(map(revision_of, self._live()))
            added = max(self.service.spec.replicas - self.status.replicas, 0) if kept else 0
            lost = min(vacancies, (kept - running).total() + added)
            target = self.status.partitioned_replicas.get(lineage.update.name, 0)
            assert self._outdated(lineage) + lost + target >= self.partition, "the partition was overrun"

    def _create(self, revision: Revision, index: int, lineage: revisions.Revisions) -> None:
        assert index not in map(index_of, self.rolesets.true.values())
        running = {revision_of(view) for view in self._live()}
        kept = self.status.partitioned_replicas
        if running - {lineage.update.name} and revision is not lineage.update:
            assert revision.name in {*running, *kept}, "a revision that a rollout had removed came back"
        self.serial += 1
        self.rolesets.create(
            self._render(names.fit("chat-roleset", f"{self.serial:05}"), index, revision, lineage)
        )
        assert len(self.rolesets.true) <= self.limits[1], "the service went above its ceiling"

    def _retarget(self, view: Document, index: int, lineage: revisions.Revisions) -> None:
        assert not self.service.spec.paused
        assert index == index_of(view)
        new = self._render(view.name, index, lineage.update, lineage)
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
        self._check_partition(view, lineage)

    def _conclude(self, lineage: revisions.Revisions) -> None:
        seen, names_in_use = list(self.rolesets.seen.values()), (lineage.current.name, lineage.update.name)
        shares = {"partitioned_replicas": dict(lineage.shares)}
        counts = count_replicas(SERVICE, seen, *names_in_use, 0).model_copy(update=shares)
        self.status = with_conditions(counts, self.service, seen, "", self.status, "now")
        in_use = {*names_in_use, *lineage.shares, *map(revision_of, seen)}
        for view in revisions.expired(
            list(self.history.values()), in_use, self.service.spec.revision_history_limit
        ):
            del self.history[view.name]
