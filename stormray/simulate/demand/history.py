"""A history of demand: a table of `seconds`, `service` and `replicas`, as spreadsheets save it."""

import csv
import io
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import pairwise
from typing import NamedTuple

from reconciler.api.errors import InvalidSpec
from reconciler.api.models import limits
from reconciler.render.specs import ValidServiceSpec
from stormray.common.manifests import ManifestError, decode_text, read_bytes
from stormray.common.yaml_documents import BadDocument
from stormray.simulate.workloads import Workload

_COLUMNS = ("seconds", "service", "replicas")
_DELIMITERS = ",;\t|"
_MAX_BYTES = 64 * 2**20
_LONGEST_DAYS = 731
# How long a history with a single moment lasts.
_ONLY_STEP = 3600.0
_NUMBER = re.compile(r"\+?[0-9]{1,15}([.,][0-9]{1,20})?([eE][-+]?[0-9]{1,2})?")
# Its last three digits could be a fraction or thousands.
_AMBIGUOUS = re.compile(r"\+?[1-9][0-9]{0,2}[.,][0-9]{3}")


class Change(NamedTuple):
    """From `seconds` on, the service wants so many groups."""

    seconds: float
    namespace: str
    service: str
    replicas: int


def read_history(path: str, workloads: Sequence[Workload]) -> list[Change]:
    """The changes in a file, or on standard input for `-`, in order of time. There is at least one."""
    return parse_history(*read_bytes(path, _MAX_BYTES), workloads)


def parse_history(data: bytes, source: str, workloads: Sequence[Workload]) -> list[Change]:
    if len(data) > _MAX_BYTES:
        raise ManifestError(source, None, f"larger than {_MAX_BYTES // 2**20} MiB; keep only the changes")
    try:
        return _changes(_rows(decode_text(data)), workloads)
    except BadDocument as error:
        raise ManifestError(source, error.line, error.problem) from error


def step_of(history: Iterable[Change]) -> float:
    """The usual time between two moments. The last demand lasts this long."""
    gaps = [later - earlier for earlier, later in pairwise(sorted({each.seconds for each in history}))]
    return statistics.median_low(gaps) if gaps else _ONLY_STEP


def scaled(service: ValidServiceSpec, replicas: int) -> ValidServiceSpec:
    return ValidServiceSpec(service.spec.model_copy(update={"replicas": replicas}), service.template)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its cells in the order of `_COLUMNS`. Whatever is above the header is a title."""
    lines = io.StringIO(text, newline="").readlines()
    above, delimiter, header = _header(lines)
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    places = [header.index(name) for name in _COLUMNS]
    try:
        for row in reader:
            cells, line = [each.strip() for each in row], above + reader.line_num
            if any(cells[len(header) :]):
                raise BadDocument(line, f"has {len(cells)} cells, and the header has {len(header)}")
            picked = [cells[at] if at < len(cells) else "" for at in places]
            # Files that were joined repeat their header.
            if any(cells) and tuple(each.lower() for each in picked) != _COLUMNS:
                yield line, picked
    except csv.Error as error:
        raise BadDocument(above + reader.line_num, f"not CSV: {error}") from error


def _header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS if len(line) < csv.field_size_limit() else ():
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [each.strip().lower() for each in row]
            if set(_COLUMNS) <= set(names):
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise BadDocument(number, f"the column {twice[0]} appears twice; remove one")
                return number, delimiter, names
    raise BadDocument(1, "no header with the columns seconds, service and replicas; add one")


def _changes(rows: Iterable[tuple[int, list[str]]], workloads: Sequence[Workload]) -> list[Change]:
    named: dict[str, list[Workload]] = defaultdict(list)
    for each in (each for each in workloads if each.service):
        named[each.document.name].append(each)
        named[f"{each.document.namespace}/{each.document.name}"].append(each)
    found: dict[tuple[float, str, str], tuple[int, int]] = {}
    allowed: dict[str, int] = defaultdict(int)
    for line, (seconds, name, count) in rows:
        workload, replicas = _service(line, name, named), _replicas(line, count)
        owner = workload.document
        if replicas > allowed[owner.uid] and workload.service:
            try:
                allowed[owner.uid] = scaled(workload.service, replicas).budget.desired
            except InvalidSpec as invalid:
                raise BadDocument(line, f"{name}: {invalid}") from None
        key = _seconds(line, seconds), owner.namespace, owner.name
        if (first := found.setdefault(key, (replicas, line)))[0] != replicas:
            problem = f"{name} has {replicas} replicas at {seconds} s, but {first[0]} on line {first[1]}"
            raise BadDocument(line, f"{problem}; remove one")
    if not found:
        raise BadDocument(1, "has no rows below its header")
    if (days := (max(found)[0] - min(found)[0]) / 86_400) > _LONGEST_DAYS:
        problem = f"the history lasts {days:,.0f} days, and the limit is {_LONGEST_DAYS}"
        raise BadDocument(found[max(found)][1], f"{problem}; are these milliseconds?")
    return sorted(Change(*key, replicas) for key, (replicas, _) in found.items())


def _service(line: int, name: str, named: dict[str, list[Workload]]) -> Workload:
    if name not in named:
        similar = "".join(f" (similar: {each})" for each in get_close_matches(name.lower(), named, 1, 0.8))
        raise BadDocument(line, f"service {name!r} is not a StormService in the files given with -f{similar}")
    if len(named[name]) > 1:
        namespace = named[name][0].document.namespace
        raise BadDocument(line, f"service {name} is in several namespaces; write it as {namespace}/{name}")
    return named[name][0]


def _replicas(line: int, text: str) -> int:
    if (number := _number(text)) is not None and number.is_integer():
        return int(number)
    advice = f"write a whole number from 0 to {limits.ROLESETS}, without separators"
    raise BadDocument(line, f"replicas is {text!r}; {advice}")


def _seconds(line: int, text: str) -> float:
    if _AMBIGUOUS.fullmatch(text):
        problem = f"seconds is {text!r}, whose last three digits could be thousands or a fraction"
        raise BadDocument(
            line, f"{problem}; write it without the separator, or with another number of decimals"
        )
    if (number := _number(text)) is None:
        raise BadDocument(line, f"seconds is {text!r}; write a number of 0 or more, such as 1200 or 0.25")
    return number


def _number(text: str) -> float | None:
    plain = _NUMBER.fullmatch(text) and not _AMBIGUOUS.fullmatch(text)
    return float(text.replace(",", ".")) if plain else None
