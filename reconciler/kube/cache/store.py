"""An indexed cache that never runs behind this process's own writes.

The answer to a write is stored at once, and resource versions keep the watch, which arrives later,
from undoing it. So a reconcile needs no separate record of writes that it has not seen yet.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Generic, Protocol, TypeVar

Key = tuple[str, str]


class Stored(Protocol):
    """What a store needs to know of an object: its identity and its resource version."""

    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def version(self) -> str: ...


T = TypeVar("T", bound=Stored)


class Store(Generic[T]):
    """The cached objects of one kind, by name and by any number of indexes."""

    def __init__(
        self,
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        indexes: Mapping[str, Callable[[T], Hashable]] | None = None,
    ) -> None:
        """`on_change(old, new)` never pairs two UIDs: a namesake comes as a removal and an addition.

        An item is left out of an index that gives None for it.
        """
        self._on_change = on_change
        # By namespace and then name, which saves a tuple for each.
        self._items: dict[str, dict[str, T]] = {}
        self._indexers = dict(indexes or {})
        self._indexes: dict[str, dict[Hashable, dict[str, T]]] = {name: {} for name in self._indexers}
        # The resource version that the watch has reached.
        self.version = 0
        # Rises with every change, so what was read at an equal count still holds.
        self.changes = 0

    def __len__(self) -> int:
        return sum(map(len, self._items.values()))

    def __iter__(self) -> Iterator[T]:
        return iter([item for named in self._items.values() for item in named.values()])

    def get(self, namespace: str, name: str) -> T | None:
        named = self._items.get(namespace)
        return named.get(name) if named else None

    def by(self, index: str, value: Hashable) -> list[T]:
        return list(self._indexes[index].get(value, {}).values())

    def count(self, index: str, value: Hashable) -> int:
        return len(self._indexes[index].get(value, ()))

    def put(self, item: T) -> None:
        """Store `item`, unless something newer has its name."""
        old = self.get(item.namespace, item.name)
        if old is None or int(item.version) > int(old.version):
            self.overwrite(item)

    def assume(self, item: T) -> bool:
        """Store a write's answer. False if the watch has passed it, and so knows better."""
        if int(item.version) <= self.version:
            return False
        self.put(item)
        return True

    def overwrite(self, item: T) -> None:
        old = self.get(item.namespace, item.name)
        if old is not None and old.uid != item.uid:
            self.remove(old)
            old = None
        self._items.setdefault(item.namespace, {})[item.name] = item
        for name, indexer in self._indexers.items():
            value = indexer(item)
            if old is not None and (before := indexer(old)) != value:
                self._unindex(name, before, item.uid)
            if value is not None:
                self._indexes[name].setdefault(value, {})[item.uid] = item
        self.changes += 1
        self._on_change(old, item)

    def remove(self, item: T) -> None:
        """Forget `item`, but not a successor that has its name."""
        old = self.get(item.namespace, item.name)
        if old is None or old.uid != item.uid:
            return
        del self._items[item.namespace][item.name]
        if not self._items[item.namespace]:
            del self._items[item.namespace]
        for name, indexer in self._indexers.items():
            self._unindex(name, indexer(old), item.uid)
        self.changes += 1
        self._on_change(old, None)

    def merge_listing(self, items: Collection[T], version: int) -> list[T]:
        """Take in a complete listing, and return what was stored before it and is missing from it."""
        # Versions run backwards only when etcd is restored from a backup, and then none can be compared.
        rewound = version < self.version
        for item in items:
            (self.overwrite if rewound else self.put)(item)
        self.version = version
        if len(self) == len(items):
            return []
        listed = {(item.namespace, item.name) for item in items}
        return [
            old
            for old in self
            if (old.namespace, old.name) not in listed and (rewound or int(old.version) <= version)
        ]

    def _unindex(self, index: str, value: Hashable, uid: str) -> None:
        if value is None:
            return
        bucket = self._indexes[index][value]
        del bucket[uid]
        if not bucket:
            del self._indexes[index][value]
