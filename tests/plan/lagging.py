"""Objects as they are, and as a controller sees them."""

import itertools
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from reconciler.api.views import View

V = TypeVar("V", bound=View)


class Lagging(Generic[V]):
    """`seen` holds the answer to each of the controller's writes at once, and other changes late."""

    def __init__(self) -> None:
        self.true: dict[str, V] = {}
        self.seen: dict[str, V] = {}
        self.changes = 0
        self._late: list[tuple[str, V | None]] = []
        self._serial = itertools.count()

    def happen(self, name: str, view: V | None) -> None:
        """Someone else changes an object, or with None removes it."""
        if self.true.get(name) != view:
            self.changes += 1
            _put(self.true, name, view)
            self._late.append((name, view))

    def deliver(self, count: int | None = None) -> None:
        arriving = self._late[:count]
        del self._late[: len(arriving)]
        for name, view in arriving:
            _put(self.seen, name, view)

    def create(self, view: V) -> bool:
        """False if the name is taken."""
        if view.name in self.true:
            return False
        serial = next(self._serial)
        self.write(view.name, replace(view, uid=f"{view.name}/{serial}", created=f"{serial:06}"))
        return True

    def update(self, view: V, **fields: Any) -> None:
        live = self.true.get(view.name)
        self.write(view.name, live and replace(live, **fields))

    def write(self, name: str, view: V | None) -> None:
        self.happen(name, view)
        self._late = [event for event in self._late if event[0] != name]
        _put(self.seen, name, view)


def _put(views: dict[str, V], name: str, view: V | None) -> None:
    if view is None:
        views.pop(name, None)
    else:
        views[name] = view
