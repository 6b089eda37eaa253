"""A script that prints the stable names which the Stormray on its import path declares, as JSON by kind."""

import inspect
import json
import re

import msgspec
import typer

import load_tests.cli
import load_tests.targets
import stormray.cli
import stormray.launch
import stormray.sandbox
from load_tests.results import Report
from reconciler.kube import client, resources
from reconciler.placement import engine
from stormray.sandbox.kubelet import Kubelet


def flags(name, command):
    """Commands, their flags and arguments, and the variables and choices of those."""
    yield name
    for each in command.params:
        variables = [each.envvar] if isinstance(each.envvar, str) else each.envvar or ()
        for spelling in (*each.opts, *each.secondary_opts):
            yield f"{name} {spelling}"
            yield from (f"{name} {spelling} ${variable}" for variable in variables)
            for choice in each.type_descriptor.choices or ():
                yield f"{name} {spelling} {getattr(choice, 'value', choice)}"
    if isinstance(command, typer.core.TyperGroup):
        context = typer.Context(command)
        for each in command.list_commands(context):
            yield from flags(f"{name} {each}", command.get_command(context, each))


def members(name, thing):
    """A function's parameters, or a class's public attributes with those of its methods."""
    yield name
    if inspect.isfunction(thing):
        yield from (f"{name}({parameter})" for parameter in inspect.signature(thing).parameters)
    for base in thing.__mro__ if inspect.isclass(thing) else ():
        if base.__module__.startswith(("stormray.", "reconciler.", "load_tests.")):
            assigned = re.findall(r"\bself\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(base))
            for each in (*vars(base), *inspect.get_annotations(base), *assigned):
                if not each.startswith("_") or each in ("__init__", "__aenter__", "__enter__"):
                    yield from members(f"{name}.{each}", inspect.getattr_static(thing, each, None))


def python_names():
    exported = {
        stormray.sandbox: stormray.sandbox.__all__,
        stormray.launch: ["ControllerProcess"],
        engine: engine.__all__,
        load_tests.targets: load_tests.targets.__all__,
        client: ["Client"],
        resources: ["Resource", *filter(str.isupper, vars(resources))],
    }
    for module, names in exported.items():
        for name in names:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from members("stormray.sandbox.Sandbox.kubelet", Kubelet)


def report_keys(kind, path=""):
    """Of the file that `stormray-load --json` writes."""
    for field in getattr(kind, "fields", ()):
        yield (inner := f"{path}.{field.encode_name}")
        yield from report_keys(field.type, inner)
    held = (getattr(kind, each, None) for each in ("type", "item_type", "value_type"))
    for each in (*filter(None, held), *getattr(kind, "types", ())):
        yield from report_keys(each, path)


if __name__ == "__main__":
    programs = {"stormray": stormray.cli.app, "stormray-load": load_tests.cli.app}
    found = {
        "flags": [
            each for name, app in programs.items() for each in flags(name, typer.main.get_command(app))
        ],
        "python": list(python_names()),
        "report": list(report_keys(msgspec.inspect.type_info(Report))),
    }
    print(json.dumps(found))
