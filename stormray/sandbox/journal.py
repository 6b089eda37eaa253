"""Every change to the cluster, read from etcd itself.

Watches of the API server are ordered only within one kind, and have gaps after it restarts. One watch of
etcd has neither flaw.
"""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from reconciler.api.jsontypes import Json
from stormray.sandbox.errors import SandboxError

FLAGS = {
    "etcd": {"enable-grpc-gateway": "true"},
    "kube-apiserver": {"storage-media-type": "application/json", "etcd-compaction-interval": "0"},
}
# From the prefix to its successor.
_RANGE = {"key": b"/registry/", "range_end": b"/registry0"}


@dataclass(frozen=True, slots=True)
class Change:
    """One write to etcd: an object as it was stored, or its deletion."""

    revision: int
    key: str
    # None once the object is gone.
    body: Json | None


async def changes(socket: Path) -> AsyncIterator[Change]:
    request = msgspec.json.encode({"create_request": _RANGE | {"start_revision": 1}})
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(socket)), timeout=aiohttp.ClientTimeout()
        ) as http,
        http.post("http://localhost/v3/watch", data=request) as response,
    ):
        rest = b""
        async for chunk in response.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if not response.ok or "result" not in (answer := msgspec.json.decode(line)):
                    raise SandboxError(f"etcd refused the journal's watch: {line[:200].decode()}")
                for event in answer["result"].get("events", ()):
                    yield _change(event["kv"])
    raise SandboxError("etcd ended the journal's watch")


def _change(entry: Json) -> Change:
    body = msgspec.json.decode(base64.b64decode(entry["value"])) if "value" in entry else None
    return Change(int(entry["mod_revision"]), base64.b64decode(entry["key"]).decode(), body)
