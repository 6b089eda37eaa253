"""docs/cli.md, from the parsers themselves."""

import enum
import inspect
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from stormray.reference.markdown import bounds, code, link, prose, table

_INTRODUCTION = """\
# Command reference

Every command takes `--help`. A flag overrides its variable. A StormService is `NAME` or `stormservice/NAME`.
A failure is one line on standard error. Unless the command says otherwise, the exit status is then 2 for
wrong arguments and 1 for anything else."""

# A default that only words can give ends the help text.
_DEFAULT = re.compile(r"(?:^|(?<=\. ))Default: (.+?)\.?$")

# An option that is the same in this many commands is described once.
_SHARED_BY = 3
_PLACEHOLDERS: dict[object, str] = {int: "N", float: "N", list[int]: "N", Path: "FILE"}
_HEADINGS = ("Argument", "Variable", "Default", "Meaning")

Parameter = TyperArgument | TyperOption
Row = tuple[str, str, str, str]


def commands_page(apps: Mapping[str, typer.Typer]) -> str:
    blocks = [_INTRODUCTION]
    for program, app in apps.items():
        (_, root), *below = walk(program, typer.main.get_command(app))
        leaves = [(name, command) for name, command in below if not isinstance(command, TyperGroup)]
        blocks += [f"## {program}", *_paragraphs(root)]
        index = ((link(code(name), name), _paragraphs(command)[0]) for name, command in leaves)
        blocks += [table(("Command", "Does"), index), *_parameters(root, {}, "")]
        shared, heading = _shared([command for _, command in leaves]), f"Shared options of {program}"
        if shared:
            blocks += [f"### {heading}", table(_HEADINGS, shared)]
        for name, command in leaves:
            blocks += [f"### {name}", *_paragraphs(command), *_parameters(command, shared, heading)]
    return "\n\n".join(blocks) + "\n"


def walk(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    """The command and all that lie under it, each with its full name."""
    yield name, command
    if isinstance(command, TyperGroup):
        context = typer.Context(command)
        for each in command.list_commands(context):
            if (child := command.get_command(context, each)) and not child.hidden:
                yield from walk(f"{name} {each}", child)


def _paragraphs(command: Any) -> list[str]:
    return [prose(each.replace("\b", "")) for each in inspect.cleandoc(command.help or "").split("\n\n")]


def _shared(commands: list[Any]) -> dict[Row, str]:
    """Each shared option's flag. Of two meanings of one flag, only the commoner is shared."""
    options = (each for command in commands for each in command.params if isinstance(each, TyperOption))
    counts = Counter((each.opts[0], _row(each)) for each in options if not each.hidden)
    rows: dict[str, Row] = {}
    for (flag, row), count in counts.most_common():
        if count >= _SHARED_BY:
            rows.setdefault(flag, row)
    return {row: flag for flag, row in sorted(rows.items())}


def _parameters(command: Any, shared: Mapping[Row, str], heading: str) -> Iterator[str]:
    rows = [_row(each) for each in command.params if not each.hidden]
    if own := [row for row in rows if row not in shared]:
        yield table(_HEADINGS, own)
    if flags := [code(flag) for row, flag in shared.items() if row in rows]:
        yield f"{link('Shared options', heading)}: {', '.join(flags)}."


def _row(parameter: Parameter) -> Row:
    meaning, default = " ".join((parameter.help or "").split()), _default(parameter)
    if worded := _DEFAULT.search(meaning):
        meaning, default = meaning[: worded.start()], prose(worded[1])
    notes = [prose(meaning)]
    if limits := bounds(parameter.min, parameter.max):
        notes.append(f"Range: {limits}.")
    if isinstance(parameter, TyperOption) and parameter.multiple and "repeat" not in meaning.lower():
        notes.append("May be repeated.")
    variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
    return _spelling(parameter), ", ".join(map(code, variables)), default, " ".join(filter(None, notes))


def _spelling(parameter: Parameter) -> str:
    choices = "|".join(map(_plain, parameter.type_descriptor.choices or ()))
    if isinstance(parameter, TyperArgument):
        return code(choices or parameter.metavar or str(parameter.name).upper())
    first, *others = *parameter.opts, *parameter.secondary_opts
    if not (parameter.is_flag or parameter.count):
        kind = _PLACEHOLDERS.get(parameter.type_descriptor.annotation, "VALUE")
        first += f" {parameter.metavar or choices or kind}"
    return ", ".join(map(code, (first, *others)))


def _default(parameter: Parameter) -> str:
    value = parameter.default
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return prose(parameter.show_default)
    if isinstance(value, bool) and parameter.secondary_opts:
        return code((parameter.opts if value else parameter.secondary_opts)[0])
    if value is None or value is False or value == "" or callable(value):
        return ""
    return ", ".join(code(_plain(each)) for each in (value if isinstance(value, list | tuple) else [value]))


def _plain(value: object) -> str:
    value = value.value if isinstance(value, enum.Enum) else value
    return f"{value:g}" if isinstance(value, float) else str(value)
