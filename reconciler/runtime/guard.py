"""Asking the API server about a new template before anything that serves is given up for it."""

import time
from collections.abc import Callable, Hashable, Iterable

from reconciler.api.jsontypes import Json
from reconciler.api.views import View
from reconciler.kube.errors import ApiError, Conflict
from reconciler.kube.resources import PODS, Resource
from reconciler.kube.transport import is_transient
from reconciler.render.blueprint import Blueprint
from reconciler.render.metadata import service_of
from reconciler.render.replicas import sample_pod
from reconciler.runtime.writer import Writer

# Admission policy can change at any time, so a verdict lasts only this long.
VERDICT_SECONDS = 5.0


class Guard:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._verdicts: dict[Hashable, tuple[float, str]] = {}

    async def pod_rejection(self, roleset: View, blueprint: Blueprint) -> str:
        """The server's objection to the first role whose pods it would refuse, or nothing."""
        for role in blueprint.roles.values():
            if role.budget.desired:
                key = (roleset.namespace, service_of(roleset) or roleset.name, role.name, role.hash)
                if objection := await self.rejection(key, PODS, lambda: sample_pod(roleset, blueprint, role)):  # noqa: B023
                    return f"the API server rejects the pods of role {role.name}: {objection}"
        return ""

    async def rejection(self, key: Hashable, resource: Resource, body: Callable[[], Json]) -> str:
        """Raises if the server gives no verdict."""
        for old in list(self._expired()):
            del self._verdicts[old]
        if known := self._verdicts.get(key):
            return known[1]
        objection = ""
        try:
            await self._writer.rehearse(resource, body())
        except ApiError as error:
            if is_transient(error):
                raise
            # Deleting first cures these two.
            if not isinstance(error, Conflict) and "exceeded quota" not in error.message:
                objection = error.message
        self._verdicts.pop(key, None)
        self._verdicts[key] = time.monotonic() + VERDICT_SECONDS, objection
        return objection

    def _expired(self) -> Iterable[Hashable]:
        for key, (until, _) in self._verdicts.items():
            if until > time.monotonic():
                return
            yield key
