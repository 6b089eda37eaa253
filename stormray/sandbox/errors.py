"""The sandbox's one error."""

from reconciler.api.errors import StormrayError


class SandboxError(StormrayError):
    """The sandbox cannot start or go on. The message is one line."""
