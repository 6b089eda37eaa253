"""The error that ends the controller. It is part of the log, so it has the log's format and is redacted."""

import logging
import os
import sys
from itertools import pairwise
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand

from reconciler.api.errors import StormrayError, one_line
from stormray.logs.redact import redact

log = logging.getLogger(__name__)


def fail(error: BaseException, log_format: str) -> NoReturn:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if not isinstance(error, StormrayError):
        log.error("the controller crashed", exc_info=error)
    elif log_format == "json":
        log.error("%s", one_line(error))
    else:
        raise StormrayError(redact(one_line(error))) from None
    sys.exit(1)


class LoggingCommand(TyperCommand):
    """Reports a wrong flag in JSON if that is the format asked for, which no parser can then tell us."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [part for word in args for part in word.split("=", 1)]
        formats = [value for flag, value in pairwise(words) if flag == "--log-format"]
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            wanted = formats[-1] if formats else os.environ.get("STORMRAY_LOG_FORMAT", "")
            # Without a parent, another command is only checking the flags.
            if wanted.lower() != "json" or ctx.parent is None:
                raise
            from stormray.logs.stream import log_to

            log_to(sys.stderr, "json", logging.ERROR)
            log.error("%s", " ".join(error.format_message().split()))
            sys.exit(error.exit_code)
