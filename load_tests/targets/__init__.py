"""The clusters that load runs use, behind one interface. See docs/load-clusters.md."""

from contextlib import AbstractAsyncContextManager

from load_tests.targets.sandbox import sandbox_target
from load_tests.targets.target import RUN_LABEL, Choice, Target

__all__ = ["RUN_LABEL", "Choice", "Target", "open_target"]


def open_target(choice: Choice) -> AbstractAsyncContextManager[Target]:
    """On leaving, also by cancellation, the simulated nodes go. What else was created is the caller's."""
    return sandbox_target()
