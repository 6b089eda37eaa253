"""Ray's label selectors, which choose the nodes that may run actors."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reconciler.api.errors import StormrayError
from reconciler.api.selectors import is_label_key, is_label_value

Labels = Mapping[str, str]

_TERM = re.compile(r"([^=]+)=(!?)(?:in\((.*)\)|(.*))")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_LISTED = 8


@dataclass(frozen=True)
class _Term:
    text: str
    key: str
    negated: bool
    values: frozenset[str]


class RayNodeSelector:
    """Matches the nodes that meet every term: KEY=VALUE, KEY=!VALUE, KEY=in(A,B) or KEY=!in(A,B)."""

    def __init__(self, given: Iterable[str] = ()) -> None:
        """Each string may hold several terms, with commas between. Raises ValueError."""
        terms = (term.strip() for each in given for term in _COMMA_OUTSIDE_BRACKETS.split(each))
        self._terms = [_parse(term) for term in terms if term]

    def __str__(self) -> str:
        return ",".join(term.text for term in self._terms)

    def __bool__(self) -> bool:
        return bool(self._terms)

    def matches(self, labels: Labels) -> bool:
        return all((labels.get(term.key) in term.values) != term.negated for term in self._terms)

    def require_one_of(self, nodes: Sequence[Labels]) -> None:
        if any(map(self.matches, nodes)):
            return
        keys = {term.key for term in self._terms}
        present = sorted({f"{key}={labels[key]}" for labels in nodes for key in keys if key in labels})
        found = f"they have {', '.join(present[:_LISTED])}" if present else "none has such a label"
        raise StormrayError(
            f"--ray-node-selector {self} matches none of Ray's {len(nodes)} live nodes: {found}; "
            "label a node with `ray start --labels`"
        )


def _parse(text: str) -> _Term:
    if found := _TERM.fullmatch(text):
        key, negated, several, one = found.groups()
        values = frozenset([one] if several is None else map(str.strip, several.split(",")))
        if is_label_key(key) and all(value and is_label_value(value) for value in values):
            return _Term(text, key, bool(negated), values)
    raise ValueError(f"{text!r} is not KEY=VALUE, KEY=!VALUE, KEY=in(A,B) or KEY=!in(A,B)")
