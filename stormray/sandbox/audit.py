"""Reads the API server's audit log, so that a test can tell exactly what a controller asked for."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from stormray.sandbox.identity import ADMIN, CONTROLLER

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "users": [ADMIN, CONTROLLER]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        {"level": "None"},
    ],
}


@dataclass(frozen=True, slots=True)
class Request:
    """One request that the API server received."""

    user: str
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int
    uri: str
    agent: str = ""

    @property
    def is_write(self) -> bool:
        return self.verb not in ("get", "list", "watch")


class AuditLog:
    """A reader of the audit log, which parses each line once as the file grows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0
        self._requests: list[Request] = []

    def requests(self) -> list[Request]:
        """Every request so far, oldest first. A watch counts once, when it starts."""
        with self.path.open("rb") as log:
            log.seek(self._offset)
            whole_lines, newline, _ = log.read().rpartition(b"\n")
        self._offset += len(whole_lines) + len(newline)
        for line in whole_lines.splitlines():
            event = msgspec.json.decode(line)
            if (event["stage"] == "ResponseStarted") != (event["verb"] == "watch"):
                continue
            target = event.get("objectRef", {})
            self._requests.append(
                Request(
                    user=event["user"]["username"],
                    verb=event["verb"],
                    resource=target.get("resource", ""),
                    subresource=target.get("subresource", ""),
                    namespace=target.get("namespace", ""),
                    name=target.get("name", ""),
                    code=event.get("responseStatus", {}).get("code", 0),
                    uri=event["requestURI"],
                    agent=event.get("userAgent", ""),
                )
            )
        return list(self._requests)
