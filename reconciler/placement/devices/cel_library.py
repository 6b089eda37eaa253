"""The CEL environment of a device selector, with Kubernetes' functions for quantities and versions.

A quantity or a version is a map from its type to its canonical text, so `==` compares values.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings
from semver import Version

from reconciler.api.pods.quantity import parse_quantity

Typed = dict[str, str]

_BOOL, _DOUBLE, _INT, _STRING = cel.Type.BOOL, cel.Type.DOUBLE, cel.Type.INT, cel.Type.STRING
_TYPED = cel.Type.Map(_STRING, _STRING)


def quantity(value: Fraction | str) -> Typed:
    return {"quantity": str(value)}


def version(text: str, normalize: bool = False) -> Typed:
    """`normalize` allows a leading v, leading zeros, and a missing minor or patch number."""
    if normalize:
        parts = text.removeprefix("v").split(".", 2)
        text = ".".join(str(int(part)) if part.isdecimal() else part for part in parts)
    return {"version": str(Version.parse(text, optional_minor_and_patch=normalize).replace(build=None))}


def _number(value: Typed | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _version(value: Typed) -> Version:
    return Version.parse(value["version"])


def _compare(one: Typed, other: Typed) -> int:
    if "version" in one:
        return _version(one).compare(_version(other))
    return _sign(_number(one) - Fraction(other["quantity"]))


def _sign(number: Fraction) -> int:
    return (number > 0) - (number < 0)


def _is_integer(value: Typed) -> bool:
    return _number(value).denominator == 1 and abs(_number(value)) < 2**63


def _as_integer(value: Typed) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return int(_number(value))


def _succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    def check(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


# By name: the result's type, each overload's parameters, and the implementation.
_Functions = dict[str, tuple[cel.Type, list[list[cel.Type]], Callable[..., Any]]]
_OPERANDS = [[_TYPED, _TYPED], [_TYPED, _INT]]
_GLOBAL: _Functions = {
    "quantity": (_TYPED, [[_STRING]], lambda text: quantity(parse_quantity(text))),
    "isQuantity": (_BOOL, [[_STRING]], _succeeds(parse_quantity)),
    "semver": (_TYPED, [[_STRING], [_STRING, _BOOL]], version),
    "isSemver": (_BOOL, [[_STRING], [_STRING, _BOOL]], _succeeds(version)),
}
_MEMBERS: _Functions = {
    "compareTo": (_INT, [[_TYPED, _TYPED]], _compare),
    "isGreaterThan": (_BOOL, [[_TYPED, _TYPED]], lambda one, other: _compare(one, other) > 0),
    "isLessThan": (_BOOL, [[_TYPED, _TYPED]], lambda one, other: _compare(one, other) < 0),
    "add": (_TYPED, _OPERANDS, lambda one, other: quantity(_number(one) + _number(other))),
    "sub": (_TYPED, _OPERANDS, lambda one, other: quantity(_number(one) - _number(other))),
    "sign": (_INT, [[_TYPED]], lambda one: _sign(_number(one))),
    "isInteger": (_BOOL, [[_TYPED]], _is_integer),
    "asInteger": (_INT, [[_TYPED]], _as_integer),
    "asApproximateFloat": (_DOUBLE, [[_TYPED]], lambda one: float(_number(one))),
    "major": (_INT, [[_TYPED]], lambda one: _version(one).major),
    "minor": (_INT, [[_TYPED]], lambda one: _version(one).minor),
    "patch": (_INT, [[_TYPED]], lambda one: _version(one).patch),
}


@cache
def _environment() -> cel.Env:
    functions = [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"{name}/{n}", result, each, table is _MEMBERS, call)
                for n, each in enumerate(overloads)
            ],
        )
        for table in (_GLOBAL, _MEMBERS)
        for name, (result, overloads, call) in table.items()
    ]
    extensions = [
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(_STRING, cel.Type.DYN)}, extensions=extensions, functions=functions
    )


def program(expression: str) -> Callable[[dict[str, Any]], bool | str]:
    """The expression as a function of `device`, which gives its verdict or else says what went wrong."""
    try:
        compiled = _environment().compile(expression)
    except RuntimeError as error:
        problem = str(error)
        return lambda device: problem

    def run(device: dict[str, Any]) -> bool | str:
        result = compiled.eval(data={"device": device})
        if result.type() == _BOOL:
            return bool(result.value())
        return str(result.value()) if result.type() == cel.Type.ERROR else "its result is not true or false"

    return run
