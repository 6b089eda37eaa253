"""Serves a tape on loopback, and takes the few writes that a replay expects.

It stands in for the API server, the scheduler and the kubelets only so far as to keep the stream going.
It validates nothing, and is no evidence of how Kubernetes behaves.
"""

import asyncio
import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable
from itertools import count, cycle

from aiohttp import web
from msgspec import json

from load_tests.replay import manifests
from load_tests.replay.tape import Key, Tape, key_of, selector
from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.runtime.config import Config
from reconciler.runtime.leadership.election import job_lease

# From a pod's creation to its binding, and from that to its readiness.
STEP_SECONDS = 0.05
_PATH = re.compile(r"/apis?/(?:[^/]+/)??v1\w*/(?:namespaces/([^/]+)/)?([^/]+)(?:/([^/]+))?(?:/(status))?")


class ReplayServer:
    """The HTTP handler that the actors take for an API server."""

    def __init__(self, tape: Tape, config: Config) -> None:
        self._tape, self._config = tape, config
        # By verb and resource. Leases are left out.
        self.calls: Counter[tuple[str, str]] = Counter()
        self.on_pod: Callable[[Json], None] = lambda pod: None
        # Pods that were created and are not yet ready.
        self.starting = 0
        self._listings: dict[str, tuple[int, list[bytes]]] = {}
        self._tokens = count()
        self._nodes = cycle([name for _, name in tape.objects["nodes"]])

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (found := _PATH.fullmatch(request.path)) is None:
            return _refusal(404, "NotFound")
        namespace, plural, name, subresource = found.groups("")
        key, verb = (namespace, name), request.method
        if verb == "GET" and not name:
            verb = "WATCH" if "watch" in request.query else "LIST"
        if dry_run := "dryRun" in request.query:
            self.calls[verb, f"{plural} (dry run)"] += 1
        elif plural != "leases":
            self.calls[verb, f"{plural}/{subresource}".rstrip("/")] += 1
        elif name == job_lease(self._config):
            return _answer(self._job_lease(key))
        if name and key not in self._tape.objects[plural]:
            return _refusal(404, "NotFound")
        match verb:
            case "WATCH":
                return await self._watch(request, plural)
            case "LIST":
                return _answer(self._page(request, plural, namespace))
            case "GET":
                return _answer(self._tape.objects[plural][key].body)
            case "POST":
                return self._create(plural, json.decode(await request.read()), dry_run)
            case "PUT":
                return _answer(self._tape.load(plural, json.decode(await request.read())))
            case "PATCH":
                return self._patch(plural, key, json.decode(await request.read()))
        return _refusal(405, "MethodNotAllowed")

    def _job_lease(self, key: Key) -> bytes:
        """That of a job which leads and has just renewed it."""
        metadata = {"namespace": key[0], "name": key[1], "annotations": {keys.LEASE_LEADING: "true"}}
        spec = {"holderIdentity": self._config.job, "renewTime": str(time.monotonic())}
        return json.encode({"metadata": metadata, "spec": spec})

    def _page(self, request: web.BaseRequest, plural: str, namespace: str) -> bytes:
        if token := request.query.get("continue"):
            version, items = self._listings.pop(token)
        else:
            selects, version = selector(request.query["labelSelector"]), self._tape.version
            entries = self._tape.objects[plural].items()
            items = [each.body for key, each in entries if namespace in ("", key[0]) and selects(each.labels)]
        limit, token = int(request.query["limit"]), ""
        if len(items) > limit:
            token = str(next(self._tokens))
            self._listings[token] = version, items[limit:]
        metadata = json.encode({"resourceVersion": str(version), "continue": token})
        return b'{"metadata":%s,"items":[%s]}' % (metadata, b",".join(items[:limit]))

    async def _watch(self, request: web.BaseRequest, plural: str) -> web.StreamResponse:
        query, response = request.query, web.StreamResponse()
        lines = self._tape.watch(plural, selector(query["labelSelector"]), int(query["resourceVersion"]))
        with contextlib.suppress(TimeoutError, ConnectionError):
            await response.prepare(request)
            async with asyncio.timeout(int(query["timeoutSeconds"])):
                async for line in lines:
                    await response.write(line)
        return response

    def _create(self, plural: str, body: Json, dry_run: bool) -> web.Response:
        if key_of(body) in self._tape.objects[plural]:
            return _refusal(409, "AlreadyExists")
        body = self._tape.stamped(body)
        if dry_run:
            return _answer(json.encode(body))
        if plural == "pods":
            self.starting += 1
            self.on_pod(body)
            asyncio.get_running_loop().call_later(STEP_SECONDS, self._bind, body)
        return _answer(self._tape.put(plural, body))

    def _bind(self, pod: Json) -> None:
        pod = manifests.bound(pod, pod["metadata"]["annotations"].get(keys.PLANNED_NODE) or next(self._nodes))
        self._tape.put("pods", pod)
        asyncio.get_running_loop().call_later(STEP_SECONDS, self._start, pod)

    def _start(self, pod: Json) -> None:
        self._tape.put("pods", manifests.running(pod, ready=True))
        self.starting -= 1

    def _patch(self, plural: str, key: Key, patch: Json | list[Json]) -> web.Response:
        body = self._tape.get(plural, key)
        match patch:
            case [{"op": "test"}, {"op": "add", "path": "/status", "value": status}]:
                body["status"] = status
            case dict():
                body = _merged(body, patch)
            case _:
                return _refusal(422, "Invalid")
        return _answer(self._tape.put(plural, body))


def _merged(body: Json, patch: Json) -> Json:
    merged = body | {
        key: _merged(body.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in patch.items()
    }
    return {key: value for key, value in merged.items() if value is not None}


def _answer(body: bytes, code: int = 200) -> web.Response:
    return web.Response(body=body, status=code, content_type="application/json")


def _refusal(code: int, reason: str) -> web.Response:
    status = {"kind": "Status", "code": code, "reason": reason, "message": f"the replay answers {reason}"}
    return _answer(json.encode(status), code)
