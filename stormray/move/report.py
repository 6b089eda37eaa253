"""What `stormray move` says of each group."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from reconciler.api.text import plural

State = Literal[
    # It is to move, and nothing has been written for it.
    "Selected",
    "Requested",
    "Moving",
    "Terminating",
    "Moved",
    # It was deleted for another reason.
    "Gone",
    "Abandoned",
    "Staying",
    "Cancelled",
    # There was no request to cancel.
    "Unrequested",
    # Those of a dry run.
    "WouldMove",
    "WouldWait",
    "WouldCancel",
]

UNDER_WAY: tuple[State, ...] = ("Requested", "Moving", "Terminating")
_FAILED: tuple[State, ...] = ("Selected", "Abandoned", "Staying", "WouldWait")
_WORDS: dict[State, str] = {
    "Selected": "not requested",
    "Abandoned": "given up",
    "Unrequested": "without a request",
    "WouldMove": "would move",
    "WouldWait": "would wait",
    "WouldCancel": "would be cancelled",
}


class GroupMove(Struct, kw_only=True):
    """One group's move. The field names are the keys of its JSON."""

    namespace: str
    name: str
    # Empty for a RoleSet that stands alone.
    service: str
    state: State = "Selected"
    message: str = ""
    # Whether its request stands, so that the controller will still move it.
    requested: bool = False
    # The nodes that it had pods on.
    nodes: list[str] = []
    successor: str = ""
    # Where the successor is, or would go. Only a dry run gives the nodes.
    domains: dict[str, list[str]] = {}
    targets: list[str] = []

    def __str__(self) -> str:
        said = ": ".join(filter(None, (_words(self.state), self.message)))
        return f"{self.namespace}/{self.name}: {said}"


class MoveReport(Struct):
    """The outcome of one command. The field names are the keys of its JSON, beside `ok`."""

    items: list[GroupMove] = []
    # Those that --node or --selector names.
    nodes: list[str] = []
    # Why the command ended before the moves did. Empty if it did not.
    stopped: str = ""
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        return not (self.stopped or any(each.state in _FAILED for each in self.items))

    @property
    def tally(self) -> str:
        """Such as "2 moved, 1 staying"."""
        counts = Counter(each.state for each in self.items)
        return ", ".join(f"{count} {_words(state)}" for state, count in counts.items())

    @property
    def standing(self) -> str:
        """What the controller will still do."""
        if not (count := sum(each.requested for each in self.items)):
            return "no request stands"
        verb = "stands" if count == 1 else "stand"
        return f"{plural(count, 'request')} still {verb}: run this again to follow, or with --cancel"


def _words(state: State) -> str:
    return _WORDS.get(state, state.lower())
