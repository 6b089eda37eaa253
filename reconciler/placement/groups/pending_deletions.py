"""Pods and RoleSets that are about to go. Spread counts them as gone before the watch says so."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class PendingDeletion:
    """The pods or RoleSets that one owner is about to delete."""

    namespace: str
    kind: str
    # For RoleSets, the service that they belong to.
    service: str
    names: set[str]
    expires: float


@dataclass(slots=True)
class PendingDeletions:
    """Each owner's pending deletion by its UID, the oldest first. All last equally long."""

    _by_owner: dict[str, PendingDeletion] = field(default_factory=dict)
    # By kind and namespace, and then by name: the UIDs of the owners that delete it.
    _named: dict[tuple[str, str], dict[str, set[str]]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._named)

    def includes(self, kind: str, namespace: str, name: str) -> bool:
        return name in self._named.get((kind, namespace), ())

    def record(self, uid: str, deletion: PendingDeletion) -> None:
        """Adds the deletion of an owner that has none."""
        self._by_owner[uid] = deletion
        for name in deletion.names:
            self._named.setdefault((deletion.kind, deletion.namespace), {}).setdefault(name, set()).add(uid)

    def revoke(self, uid: str) -> PendingDeletion | None:
        if deletion := self._by_owner.pop(uid, None):
            bucket = deletion.kind, deletion.namespace
            for name in deletion.names:
                owners = self._named[bucket][name]
                owners.remove(uid)
                if not owners:
                    self._unlist(bucket, name)
        return deletion

    def forget(self, kind: str, namespace: str, name: str) -> None:
        """It has gone, and a successor may take its name."""
        if self.includes(kind, namespace, name):
            for uid in self._unlist((kind, namespace), name):
                self._by_owner[uid].names.remove(name)

    def first_expired(self, now: float) -> str | None:
        """The owner of the oldest, if that has run out."""
        owner = next(iter(self._by_owner), None)
        return owner if owner is not None and now >= self._by_owner[owner].expires else None

    def _unlist(self, bucket: tuple[str, str], name: str) -> set[str]:
        owners = self._named[bucket].pop(name)
        if not self._named[bucket]:
            del self._named[bucket]
        return owners
