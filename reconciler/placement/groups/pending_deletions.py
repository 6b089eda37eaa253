"""Pods and RoleSets that are about to go. Spread counts them as gone before the watch says so."""

from dataclasses import dataclass


@dataclass(slots=True)
class PendingDeletion:
    """The pods or RoleSets that one owner is about to delete."""

    namespace: str
    kind: str
    # For RoleSets, the service that they belong to.
    service: str
    names: set[str]
    expires: float


class PendingDeletions:
    """Each owner's pending deletion by its UID, the oldest first. All last equally long."""

    def __init__(self) -> None:
        self._by_owner: dict[str, PendingDeletion] = {}
        # By kind, namespace and name: the UIDs of the owners that delete it.
        self._owners: dict[tuple[str, str, str], set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._owners)

    def includes(self, kind: str, namespace: str, name: str) -> bool:
        return (kind, namespace, name) in self._owners

    def named(self, kind: str) -> list[tuple[str, str]]:
        """The namespaces and names of all of one kind."""
        return [key[1:] for key in self._owners if key[0] == kind]

    def record(self, uid: str, deletion: PendingDeletion) -> None:
        """Adds the deletion of an owner that has none."""
        self._by_owner[uid] = deletion
        for name in deletion.names:
            self._owners.setdefault((deletion.kind, deletion.namespace, name), set()).add(uid)

    def revoke(self, uid: str) -> PendingDeletion | None:
        if deletion := self._by_owner.pop(uid, None):
            for name in deletion.names:
                self._owners[key := (deletion.kind, deletion.namespace, name)].remove(uid)
                if not self._owners[key]:
                    del self._owners[key]
        return deletion

    def forget(self, kind: str, namespace: str, name: str) -> None:
        """Stops counting something as gone because it has gone, and a successor may take its name."""
        for uid in self._owners.pop((kind, namespace, name), ()):
            self._by_owner[uid].names.remove(name)

    def first_expired(self, now: float) -> str | None:
        """The owner of the oldest, if that has run out."""
        owner = next(iter(self._by_owner), None)
        return owner if owner is not None and now >= self._by_owner[owner].expires else None
