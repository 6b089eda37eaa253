"""One line for each step: a spinner on a terminal while it runs, and a tick once it is done."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from stormray.common.terminal import printable


class StepDisplay:
    """Prints the demo's steps, each with the time that it took."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._status = console.status("")
        self._text = ""

    @contextlib.contextmanager
    def step(self, doing: str) -> Iterator[None]:
        """The line that stays is the last one given to `say`."""
        started = time.monotonic()
        self.say(doing)
        with self._status if self._console.is_terminal else contextlib.nullcontext():
            yield
        tick = "✓" if self._console.encoding.startswith("utf") else "*"
        took = f"  {time.monotonic() - started:.1f} s"
        self._console.print(Text.assemble((f"{tick} ", "green"), self._text, (took, "dim")), soft_wrap=True)

    def say(self, text: str) -> None:
        self._text = printable(text)
        self._status.update(Text(self._text))

    def note(self, text: str) -> None:
        self._console.print(Text(f"  {printable(text)}", "dim"), soft_wrap=True)
