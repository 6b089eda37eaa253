"""Pods and RoleSets that are about to go. Spread counts them as gone before the watch says so."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(slots=True)
class PendingDeletion:
    namespace: str
    kind: str
    # For RoleSets, the service that they belong to.
    service: str
    names: set[str]
    expires: float


@dataclass(slots=True)
class PendingDeletions:
    """Sentences by the UID of whoever passed them, the oldest first. All last equally long."""

    _sentences: dict[str, PendingDeletion] = field(default_factory=dict)
    # By kind and namespace, and then by name: the UIDs whose sentences name it.
    _named: dict[tuple[str, str], dict[str, set[str]]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._named)

    def includes(self, kind: str, namespace: str, name: str) -> bool:
        return name in self._named.get((kind, namespace), ())

    def record(self, uid: str, sentence: PendingDeletion) -> None:
        self.revoke(uid)
        self._sentences[uid] = sentence
        for name in sentence.names:
            self._named.setdefault((sentence.kind, sentence.namespace), {}).setdefault(name, set()).add(uid)

    def revoke(self, uid: str) -> PendingDeletion | None:
        if sentence := self._sentences.pop(uid, None):
            shelf = sentence.kind, sentence.namespace
            for name in sentence.names:
                owners = self._named[shelf][name]
                owners.remove(uid)
                if not owners:
                    self._unlist(shelf, name)
        return sentence

    def forget(self, kind: str, namespace: str, name: str) -> None:
        """The victim has gone, and a successor may take its name."""
        if self.includes(kind, namespace, name):
            for uid in self._unlist((kind, namespace), name):
                self._sentences[uid].names.remove(name)

    def expire(self, now: float) -> Iterator[PendingDeletion]:
        while self._sentences:
            uid, sentence = next(iter(self._sentences.items()))
            if now < sentence.expires:
                return
            self.revoke(uid)
            yield sentence

    def _unlist(self, shelf: tuple[str, str], name: str) -> set[str]:
        owners = self._named[shelf].pop(name)
        if not self._named[shelf]:
            del self._named[shelf]
        return owners
