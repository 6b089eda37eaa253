"""What can be found wrong with a command without running it."""

import importlib
import importlib.util
import os
import re
import subprocess
from collections.abc import Iterator
from functools import cache

import typer

from stormray.reference.commands import walk
from tests.docs.pages import ROOT
from tests.docs.shell import commands

PROGRAMS = {"stormray": "stormray.cli", "stormray-load": "load_tests.cli"}
_PACKAGES = "actors|load_tests|reconciler|stormray"
# The variables that the reader's shell has.
_NAMED = re.compile(r"\$(ROLESET|POD|NODE)\b")
_PATH = re.compile(rf"(?:\./)?((?:{_PACKAGES}|dashboards|docs|manifests|tests)/[\w./*-]*)")


def mistakes(command: list[str]) -> Iterator[str]:
    """Our programs go through their parsers, make through the Makefile, and paths must exist."""
    yield from (problem for word in command for problem in missing_paths(word.rpartition("=")[2]))
    match [command[0].removeprefix(".venv/bin/"), *command[1:]]:
        case [program, *arguments] if program in PROGRAMS:
            yield from _parse(PROGRAMS[program], arguments)
        case ["python" | "python3", "-m", module, *arguments] if re.match(_PACKAGES, module):
            yield from _module(module, arguments)
        case ["make", *arguments]:
            yield from _make(arguments)
        case ["ray", "job", name, *arguments]:
            yield from _ray_job(name, arguments)
    if "--" in command[:-1]:
        yield from mistakes(command[command.index("--") + 1 :])


def mentioned_mistakes(text: str) -> Iterator[str]:
    """For code in a sentence, which may lack arguments or have placeholders."""
    match text.split():
        case [program, first, *rest] if program in PROGRAMS:
            command, arguments = _resolve(PROGRAMS[program], [first, *rest])
            flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
            if hasattr(command, "list_commands") and arguments and re.match("[a-z]", arguments[0]):
                yield f"no such command: {arguments[0]}"
            for word in arguments[: arguments.index("--") if "--" in arguments else None]:
                if re.match("--?[A-Za-z]", word) and word.partition("=")[0] not in {*flags, "--help"}:
                    yield f"no such option: {word}"
        case ["make", target, *_]:
            yield from _make([target])
        case ["python", "-m", module, *_] if re.match(_PACKAGES, module):
            yield from _module(module, None)
        case words:
            yield from (problem for word in words for problem in missing_paths(word))


def missing_paths(word: str) -> Iterator[str]:
    if (path := _PATH.fullmatch(word)) and not any(ROOT.glob(path[1].rstrip("/"))):
        yield f"no such path: {word}"


@cache
def parsers(module: str) -> dict[tuple[str, ...], object]:
    root = typer.main.get_command(importlib.import_module(module).app)
    return {tuple(name.split()): command for name, command in walk("", root)}


def _resolve(module: str, arguments: list[str]):
    name = max((each for each in parsers(module) if tuple(arguments[: len(each)]) == each), key=len)
    return parsers(module)[name], arguments[len(name) :]


def _parse(module: str, arguments: list[str]) -> Iterator[str]:
    command, rest = _resolve(module, arguments)
    if hasattr(command, "list_commands") and rest and not rest[0].startswith("-"):
        yield f"no such command: {rest[0]}"
    if command.name == "submit" and "--" in rest:
        yield from _parse(module, ["run", *rest[rest.index("--") + 1 :]])
    try:
        command.make_context(command.name, [_NAMED.sub("chat", each) for each in rest if each != "--help"])
    except typer.TyperException as error:
        yield error.format_message()


def _ray_job(name: str, arguments: list[str]) -> Iterator[str]:
    from click import UsageError
    from ray.dashboard.modules.job.cli import job_cli_group

    try:
        job_cli_group.commands[name].make_context(name, list(arguments))
    except UsageError as error:
        yield error.format_message()


def _module(name: str, arguments: list[str] | None) -> Iterator[str]:
    if (spec := importlib.util.find_spec(name)) is None:
        yield f"no such module: {name}"
    elif arguments is not None and name.startswith("load_tests"):
        main = f"{name}.__main__" if spec.submodule_search_locations else name
        yield from _parse(PROGRAMS["stormray-load"] if name == "load_tests" else main, arguments)


def _make(arguments: list[str]) -> Iterator[str]:
    """`make test` passes its own ARGS down through the environment, so that is left out."""
    made = subprocess.run(
        ["make", "--dry-run", "--old-file=.venv/.installed", *arguments],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    if made.returncode:
        yield made.stderr.strip()
    for line in made.stdout.replace("\\\n", " ").splitlines():
        yield from (problem for command in commands(line) for problem in mistakes(command))
