"""A CEL device selector, which is evaluated once for all the devices that it cannot tell apart."""

import re
from collections.abc import Container, Iterable
from typing import Any

from reconciler.api.device_views import Attribute

_LITERAL = re.compile(r"""'[^']*'|"[^"]*\"""")
# These read an expression that has no spaces, and a lone `"` for each literal.
_DOMAIN = r'device\.(?:attributes|capacity)\["\]'
_FIELD = r'(?:\.\??\w+\b(?!\()|\[\??"\])'
_BINDING = re.compile(rf"cel\.bind\((\w+),{_DOMAIN},")
_NOISE = re.compile(r"^(?:[A-Z_]+: )*(?:<input>:\d+:\d+: )?| \(in container ''\)")
_PROBLEM_LENGTH = 120


class DeviceSelector:
    """One expression, and its verdicts so far."""

    def __init__(self, expression: str) -> None:
        # The library takes 20 MB, which a cluster without DRA need not spend.
        from reconciler.placement.devices import cel_library

        self._library, self._run = cel_library, cel_library.program(expression)
        self._literals = [each[1:-1] for each in _LITERAL.findall(expression)]
        # The names of the attributes that it can read. None if that could be any.
        self.reads = _names_read(expression)
        self._verdicts: dict[tuple[str, tuple[Attribute, ...]], bool | str] = {}

    @property
    def evaluations(self) -> int:
        return len(self._verdicts)

    def verdict(self, driver: str, attributes: tuple[Attribute, ...]) -> bool | str:
        """Whether it selects such a device, or why it fails on it."""
        key = driver, only(attributes, self.reads)
        if (known := self._verdicts.get(key)) is None:
            known = self._verdicts[key] = self._evaluate(*key)
        return known

    def _evaluate(self, driver: str, attributes: tuple[Attribute, ...]) -> bool | str:
        if isinstance(verdict := self._run(self._device(driver, attributes, ())), str):
            # In Kubernetes, looking up a domain that the device lacks gives an empty map.
            verdict = self._run(self._device(driver, attributes, self._literals))
        return (
            _NOISE.sub("", verdict.partition("\n")[0])[:_PROBLEM_LENGTH]
            if isinstance(verdict, str)
            else verdict
        )

    def _device(
        self, driver: str, attributes: tuple[Attribute, ...], domains: Iterable[str]
    ) -> dict[str, Any]:
        parts: dict[str, dict[str, dict[str, object]]] = {
            part: {each: {} for each in domains} for part in ("attributes", "capacity")
        }
        for domain, name, kind, value in attributes:
            fields = parts["capacity" if kind == "quantity" else "attributes"].setdefault(domain, {})
            if kind == "quantity":
                fields[name] = self._library.quantity(str(value))
            elif kind == "version":
                # The build plays no part in comparisons.
                fields[name] = {kind: str(value).partition("+")[0]}
            else:
                fields[name] = value
        return {"driver": driver, "allowMultipleAllocations": False, **parts}


def only(attributes: tuple[Attribute, ...], names: Container[str] | None) -> tuple[Attribute, ...]:
    """Those that have one of the names. None stands for all."""
    return attributes if names is None else tuple([each for each in attributes if each.name in names])


def _names_read(expression: str) -> frozenset[str] | None:
    """Every word in it, if it reaches attributes only by names that it spells out.

    Each device has a `uuid` of its own, so no two would be alike if all their attributes counted.
    """
    if re.search(r"""\\|//|'''|\"\"\"""", expression):
        # Escapes, comments and long strings make literals hard to find.
        return None
    outline = re.sub(r"\s+", "", _LITERAL.sub('"', expression))
    domain = "|".join([_DOMAIN, *_BINDING.findall(outline)])
    by_name = rf'(?<![\w.])(?:{domain}){_FIELD}|(?<!\+)"in(?:{domain})(?![\w.\[])|device\.driver'
    rest = re.sub(by_name, " ", _BINDING.sub(" ", outline))
    if re.search("|".join(["device", *(rf"(?:\b|in){name}\b" for name in _BINDING.findall(outline))]), rest):
        return None
    return frozenset(re.findall(r"\w+", expression))
