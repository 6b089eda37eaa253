"""Errors that a user can act on."""


class StormrayError(Exception):
    """The base of these errors. Its text is one line that names the cause, fit to print without a
    traceback.
    """


class InvalidSpec(StormrayError):
    """An object that the API server accepted and the controller cannot follow."""

    def __init__(self, field: str, problem: str, fix: str) -> None:
        super().__init__(field, problem, fix)
        self.field, self.problem, self.fix = field, problem, fix

    def __str__(self) -> str:
        return f"{self.field} {self.problem}; {self.fix}"


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__
