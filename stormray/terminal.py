"""Printing text that came from users' files and clusters."""


def printable(text: str) -> str:
    """Control characters are spelled out, so that none can move the cursor or start a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
