"""Generated names, each kept until its object exists, so that a repeated create cannot make a second."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator


class RandomNames:
    """The names chosen for one owner's children that do not exist yet, by role or by RoleSet index."""

    def __init__(self) -> None:
        self._names: dict[Hashable, list[str]] = {}

    def of(self, key: Hashable, generate: Callable[[], str]) -> Iterator[str]:
        """The names already chosen for `key`, and then as many new ones as are taken."""
        chosen = self._names.setdefault(key, [])
        yield from tuple(chosen)
        while True:
            chosen.append(generate())
            yield chosen[-1]

    def keep_only(self, keys: Iterable[Hashable], existing: Container[str] = ()) -> None:
        """Forgets the names of other keys, and those whose objects exist."""
        self._names = {key: [n for n in self._names.get(key, ()) if n not in existing] for key in keys}

    def retire(self, key: Hashable, name: str) -> None:
        """Forgets a name that has been used, by us or by someone else."""
        if name in self._names.get(key, ()):
            self._names[key].remove(name)
