"""Printing text that came from users' files and clusters."""

import sys
from collections.abc import Iterable


def printable(text: str) -> str:
    """Control characters are spelled out, so that none can move the cursor or start a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)
