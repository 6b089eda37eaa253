"""The `stormray-load` command. Subcommand NAME is NAME in the module NAME, imported on use."""

import importlib
import pkgutil
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from stormray.cli import PLAIN, run_app

COMMANDS = ("clean", "compare", "kind", "planner", "replay", "report", "run")


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if module.name in COMMANDS]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            return None
        command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        if not isinstance(command, typer.Typer):
            function, command = command, typer.Typer(**PLAIN)
            command.command()(function)
        return typer.main.get_command(command)


app = typer.Typer(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]}, **PLAIN)


@app.callback(invoke_without_command=True)
def stormray_load(context: typer.Context) -> None:
    """Measure Stormray under load, beside Kubernetes' own controllers."""
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main() -> NoReturn:
    run_app(app, "stormray-load")
