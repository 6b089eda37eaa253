"""One StormService, run by the real planners and renderers, with the budgets checked at every write."""

from collections.abc import Iterator
from functools import partial
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.api.statuses import StormServiceStatus
from reconciler.api.views import Document, RevisionView, as_json, decode_revision
from reconciler.plan import revisions
from reconciler.plan.service import is_ready, plan_service
from reconciler.plan.service_status import concluded, counted
from reconciler.render import names
from reconciler.render.blueprint import read_service
from reconciler.render.metadata import revision_of
from reconciler.render.service import Revision, controller_revision, roleset
from tests.api.builders import SERVICE, document, encode, stored
from tests.plan.builders import index_of, reported
from tests.plan.group_world import Write, limits
from tests.plan.kubelet import BROKEN
from tests.plan.lagging import Lagging


class ServiceWorld:
    def __init__(self, spec: Json) -> None:
        self.rolesets: Lagging[Document] = Lagging()
        self.history: dict[str, RevisionView] = {}
        self.status = StormServiceStatus()
        self.serial = 0
        self.apply(spec)

    def apply(self, spec: Json) -> None:
        self.service = read_service(encode(spec))
        in_place = spec["updateStrategy"]["type"] == "InPlaceUpdate"
        self.limits = (0, spec["replicas"]) if in_place else limits(spec["replicas"], spec["updateStrategy"])

    def reconcile(self, crash_after: int | None = None, shuffle: Random | None = None) -> None:
        lineage = self._record_revision()
        writes = list(self._writes(lineage))
        if shuffle:
            shuffle.shuffle(writes)
        for write in [*writes, partial(self._conclude, lineage)][:crash_after]:
            write()

    def tick(self, view: Document) -> None:
        self.rolesets.happen(
            view.name, None if view.terminating else reported(view, BROKEN.encode() not in view.spec)
        )

    def round(self) -> bool:
        """Everyone takes one step. False if nothing changed."""
        before = self.rolesets.changes, self.status
        self.rolesets.deliver()
        self.reconcile()
        for view in list(self.rolesets.true.values()):
            self.tick(view)
        return (self.rolesets.changes, self.status) != before

    def settle(self) -> None:
        assert any(not self.round() for _ in range(100)), "the planner never comes to rest"
        assert len(self.rolesets.true) >= self.service.spec.replicas

    def assert_converged(self) -> None:
        specs = [as_json(view.spec) for view in self.rolesets.true.values()]
        assert specs == [self.service.template.source["spec"]] * self.service.spec.replicas
        assert self.status.holds("Ready")
        assert len(self.history) <= self.service.spec.revision_history_limit + 1

    def _record_revision(self) -> revisions.Lineage:
        template, history = self.service.template, list(self.history.values())
        number = revisions.number_for(
            revisions.matching(template, history, self.status.update_revision), history
        )
        update = decode_revision(stored(controller_revision(SERVICE, template, number, 0)))
        self.history[update.name] = update
        seen = list(self.rolesets.seen.values())
        current, partitioned = self.status.current_revision, self.service.partitioned
        return revisions.lineage_of(template, update, list(self.history.values()), seen, current, partitioned)

    def _writes(self, lineage: revisions.Lineage) -> Iterator[Write]:
        steps = plan_service(self.service, list(self.rolesets.seen.values()), lineage, self.status)
        yield from (partial(self._delete, view) for view in steps.delete)
        yield from (partial(self._create, revision, index, lineage) for revision, index in steps.create)
        yield from (partial(self._retarget, view, index, lineage) for view, index in steps.retarget)

    def _render(self, name: str, index: int, revision: Revision, lineage: revisions.Lineage) -> Document:
        return document(roleset(SERVICE, name, index, self.service.spec.replicas, revision, lineage.current))

    def _delete(self, view: Document) -> None:
        before = sum(map(is_ready, self.rolesets.seen.values()))
        self.rolesets.update(view, terminating=True)
        after = sum(map(is_ready, self.rolesets.seen.values()))
        assert after >= min(self.limits[0], before), "the service went below its floor"

    def _create(self, revision: Revision, index: int, lineage: revisions.Lineage) -> None:
        assert index not in map(index_of, self.rolesets.true.values())
        self.serial += 1
        self.rolesets.create(
            self._render(names.fit("chat-roleset", f"{self.serial:05}"), index, revision, lineage)
        )
        assert len(self.rolesets.true) <= self.limits[1], "the service went above its ceiling"

    def _retarget(self, view: Document, index: int, lineage: revisions.Lineage) -> None:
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

    def _conclude(self, lineage: revisions.Lineage) -> None:
        seen, names_in_use = list(self.rolesets.seen.values()), (lineage.current.name, lineage.update.name)
        self.status = concluded(
            counted(SERVICE, seen, *names_in_use, 0), self.service, seen, "", self.status, "now"
        )
        in_use = {*names_in_use, *map(revision_of, seen)}
        for view in revisions.expired(
            list(self.history.values()), in_use, self.service.spec.revision_history_limit
        ):
            del self.history[view.name]
