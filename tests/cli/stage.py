"""The StormService `chat` on the real API server with no controller, so that it holds still for a test."""

import json
from dataclasses import dataclass

import msgspec

from reconciler.api.jsontypes import Json
from reconciler.api.views import Document, decode_document
from reconciler.kube.resources import REVISIONS, STORMSERVICES
from reconciler.render.service import Revision, controller_revision
from reconciler.render.specs import read_service
from stormray.sandbox import Sandbox
from tests.cli.forked import stormray
from tests.cli.workloads import role, service
from tests.support.command import Outcome


def engine(image: str, **pod_spec) -> dict:
    made = role(**pod_spec)
    made["template"]["spec"]["containers"][0]["image"] = image
    return made


def view(item: Json) -> Document:
    return decode_document(msgspec.json.encode(item))


@dataclass
class Stage:
    sandbox: Sandbox
    namespace: str

    async def run(self, *arguments: object, kubeconfig: str = "") -> Outcome:
        env = {"KUBECONFIG": kubeconfig or self.sandbox.kubeconfig}
        return await stormray(*arguments, "-n", self.namespace, env=env)

    async def json(self, *arguments: object, kubeconfig: str = "") -> Json:
        outcome = await self.run(*arguments, "-o", "json", kubeconfig=kubeconfig)
        assert (outcome.status, outcome.stderr) == (0, "")
        return json.loads(outcome.stdout)

    async def get(self) -> Json:
        return await self.sandbox.client.get(STORMSERVICES, self.namespace, "chat")

    async def apply(self, *roles: dict, **spec) -> Json:
        return await self.sandbox.client.apply(
            STORMSERVICES, service(*roles, namespace=self.namespace, **spec)
        )

    async def revise(self, number: int, *roles: dict, **spec) -> Revision:
        """Applies a template, and records it as the controller would."""
        owner = view(await self.apply(*roles, **spec))
        template = read_service(owner.spec).template
        made = await self.sandbox.client.create(REVISIONS, controller_revision(owner, template, number, 0))
        return Revision(made["metadata"]["name"], number, template)

    async def report(self, holds: str, message: str = "", **status) -> None:
        """Writes a status for the present generation, in which the condition `holds` is True."""
        status = {
            "observedGeneration": (await self.get())["metadata"]["generation"],
            "conditions": [{"type": holds, "status": "True", "message": message}],
        } | status
        await self.sandbox.client.patch(STORMSERVICES, self.namespace, "chat", {"status": status}, "status")
