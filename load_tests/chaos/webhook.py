"""A mutating admission webhook on loopback, which points the images of chosen pods at a mirror."""

import base64
import contextlib
import json
import ssl
from collections.abc import AsyncIterator

from aiohttp import web

from reconciler.api.jsontypes import Json
from stormray.common.aibrix_webhook import WEBHOOKS
from stormray.sandbox import Sandbox

MIRROR = "mirror.example/"
# The labels of the pods that it rewrites.
MIRRORED = {"example.com/mirrored": "true"}


@contextlib.asynccontextmanager
async def mirroring(sandbox: Sandbox) -> AsyncIterator[None]:
    """Serves it with the sandbox's own certificate. It stays registered, so end the sandbox with it."""
    certificate = sandbox.folder / "server.crt"
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, sandbox.folder / "server.key")
    runner = web.ServerRunner(web.Server(_review, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        address = {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        }
        await sandbox.client.create(WEBHOOKS, _configuration(address))
        yield
    finally:
        await runner.cleanup()


def _configuration(address: Json) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    webhook = {
        "name": "mirror.example.com",
        "clientConfig": address,
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "objectSelector": {"matchLabels": MIRRORED},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    return {"metadata": {"name": "mirror"}, "webhooks": [webhook]}


async def _review(request: web.BaseRequest) -> web.Response:
    review = await request.json()
    asked = review.pop("request")
    patch = [
        {"op": "replace", "path": f"/spec/containers/{place}/image", "value": MIRROR + container["image"]}
        for place, container in enumerate(asked["object"]["spec"]["containers"])
        if not container["image"].startswith(MIRROR)
    ]
    change = {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    return web.json_response(review | {"response": {"uid": asked["uid"], "allowed": True, **change}})
