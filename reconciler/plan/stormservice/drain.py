"""Putting off the deletion of a RoleSet until its pods have drained.

The service asks for the drain in an annotation, the RoleSet's own shard answers in another, and only then is
the RoleSet deleted. Until that moment the service can change its mind.
"""

from collections.abc import Iterable
from dataclasses import replace

import msgspec

from reconciler.api import keys
from reconciler.api.jsontypes import Json
from reconciler.api.pods.drain import DrainRequest, drain_request
from reconciler.api.views import Document
from reconciler.plan.roleset.drain import timeouts_of
from reconciler.plan.stormservice.plan import ServiceSteps
from reconciler.plan.stormservice.snapshot import ObservedService
from reconciler.render.specs import ValidServiceSpec


def with_drains(steps: ServiceSteps, observed: ObservedService) -> ServiceSteps:
    """The steps with only those deletions that need no drain, or have had it."""
    delete, drain = [], list[tuple[Document, DrainRequest | None]]()
    for roleset in steps.delete:
        seconds = newest_timeouts(observed.service, roleset)
        request = DrainRequest(steps.causes.get(roleset.name, "ScaleIn"), seconds)
        if request.seconds and request != drain_request(roleset.annotations):
            drain.append((roleset, request))
        elif not request.seconds or keys.DRAINED in roleset.annotations:
            delete.append(roleset)
    going = {each.name for each in steps.delete} | steps.undecided
    drain += called_off(each for each in observed.rolesets if each.name not in going)
    return replace(steps, delete=tuple(delete), drain=tuple(drain))


def called_off(staying: Iterable[Document]) -> list[tuple[Document, DrainRequest | None]]:
    return [
        (each, None) for each in staying if keys.DRAIN_REQUEST in each.annotations and not each.terminating
    ]


def request_annotations(request: DrainRequest | None) -> Json:
    """The RoleSet's annotations to set or remove. No answer outlives the request that it was given to."""
    return {
        keys.DRAIN_REQUEST: msgspec.json.encode(request).decode() if request else None,
        keys.DRAINED: None,
    }


def newest_timeouts(service: ValidServiceSpec, roleset: Document) -> dict[str, int]:
    """Those of the present template, which an outgoing RoleSet never gets, and its own for other roles."""
    template = service.template.valid_spec
    own = {name: each for name, each in timeouts_of(roleset).items() if name not in template.roles}
    return own | template.drain_seconds
