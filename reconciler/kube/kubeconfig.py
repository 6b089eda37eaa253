"""Reads kubeconfig files by kubectl's rules, and picks out one context for kubernetes-asyncio.

That library's own reader lets the last file choose the context where kubectl lets the first, looks for a
plugin in the working directory, and quotes whole entries, secrets included, in its errors.
"""

import base64
import binascii
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from reconciler.api.jsontypes import Json

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(msgspec.Struct):
    name: str
    cluster: Json | None = None
    user: Json | None = None
    context: Json | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass(frozen=True)
class Context:
    """One kubeconfig context, with the cluster and the user that it names."""

    name: str
    cluster: Json
    user: Json

    def as_kubeconfig(self, scratch: Path) -> Json:
        """Embedded keys go to files in `scratch`; the library would keep them on disk until a clean exit."""
        return {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": _unembedded(self.cluster, scratch)}],
            "users": [{"name": "only", "user": _unembedded(self.user, scratch)}],
        }


def read_context(paths: str, name: str | None) -> Context:
    """The named context, or else the current one. Raises ValueError or OSError."""
    clusters: dict[str, Json] = {}
    users: dict[str, Json] = {}
    contexts: dict[str, Json] = {}
    for path in existing_files(paths):
        file = _read(path)
        name = name or file.current_context
        for entry in file.clusters or ():
            clusters.setdefault(entry.name, _anchored(entry.cluster or {}, path.parent))
        for entry in file.users or ():
            users.setdefault(entry.name, _anchored(entry.user or {}, path.parent))
        for entry in file.contexts or ():
            contexts.setdefault(entry.name, entry.context or {})
    if not name:
        raise ValueError("it has no current-context; name one with --context")
    context = _named(contexts, "context", name)
    cluster = _named(clusters, "cluster", context.get("cluster", ""))
    if not (server := cluster.get("server")):
        raise ValueError(f"the cluster of context {name!r} has no server")
    user = _named(users, "user", context["user"]) if context.get("user") else {}
    return Context(name, cluster | {"server": server if "://" in server else f"https://{server}"}, user)


def existing_files(paths: str) -> list[Path]:
    candidates = (Path(part).expanduser().absolute() for part in paths.split(os.pathsep))
    return [path for path in candidates if path.is_file()]


def _read(path: Path) -> _File:
    try:
        # From a stream of bytes, PyYAML detects the encoding and quotes no line in its errors.
        with path.open("rb") as stream:
            return msgspec.convert(yaml.safe_load(stream) or {}, _File)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {error}") from error


def _named(entries: dict[str, Json], kind: str, name: str) -> Json:
    if name not in entries:
        raise ValueError(f"no {kind} named {name!r}; it has {', '.join(sorted(entries)) or 'none'}")
    return entries[name]


def _anchored(entry: Json, folder: Path) -> Json:
    """Without empty fields, and with paths made relative to the file that named them."""
    entry = {field: value for field, value in entry.items() if value not in (None, "")}
    entry |= {field: str(folder / entry[field]) for field in _FILE_FIELDS if field in entry}
    if isinstance(plugin := entry.get("exec"), dict) and os.sep in str(plugin.get("command")):
        entry["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry


def _unembedded(entry: Json, scratch: Path) -> Json:
    entry = dict(entry)
    for field in _FILE_FIELDS:
        if data := entry.pop(f"{field}-data", None):
            try:
                (scratch / field).write_bytes(base64.b64decode(data))
            except binascii.Error as error:
                raise ValueError(f"{field}-data is not base64") from error
            entry[field] = str(scratch / field)
    return entry
