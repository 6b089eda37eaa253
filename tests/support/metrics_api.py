"""The custom metrics API, served on loopback to a sandbox's real HPA controller."""

import contextlib
import ssl
from collections import defaultdict
from datetime import UTC, datetime

from aiohttp import web

from reconciler.kube.errors import ApiError
from reconciler.kube.resources import PODS, SERVICES, Resource
from tests.support.waiting import eventually

GROUP, VERSION = "custom.metrics.k8s.io", "v1beta2"
API_VERSION = f"{GROUP}/{VERSION}"
API_SERVICES = Resource("apiregistration.k8s.io/v1", "apiservices", "APIService", namespaced=False)
HPAS = Resource("autoscaling/v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler")

# The arguments of a `Sandbox` whose HPAs decide four times a second.
WITH_HPA = {
    "controllers": ["horizontal-pod-autoscaler-controller"],
    "flags": {"kube-controller-manager": {"horizontal-pod-autoscaler-sync-period": "250ms"}},
}


class MetricsApi:
    """It has the metrics that `report` defines, and notes each time that an HPA reads one."""

    def __init__(self, sandbox):
        self.sandbox, self._sources, self._readings = sandbox, {}, defaultdict(list)

    def report(self, namespace, metric, source):
        """`source` is given all the namespace's pods, and returns the values of some by name."""
        self._sources[namespace, metric] = source

    def readings(self, namespace, metric):
        """What each sync of an HPA was told so far: the values of the pods that it selected, by name."""
        return self._readings[namespace, metric]

    @contextlib.asynccontextmanager
    async def served(self):
        """It stays registered, so end the sandbox with it."""
        app = web.Application()
        app.router.add_get(f"/apis/{API_VERSION}", self._discovery)
        app.router.add_get(f"/apis/{API_VERSION}/namespaces/{{namespace}}/pods/*/{{metric}}", self._values)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self.sandbox.folder / "server.crt", self.sandbox.folder / "server.key")
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            await self._register(runner.addresses[0][1])
            yield self
        finally:
            await runner.cleanup()

    async def _register(self, port):
        """The API server dials an ExternalName as it stands, so this needs no cluster network."""
        client, place = self.sandbox.client, {"namespace": "kube-system", "name": "metrics"}
        address = {"type": "ExternalName", "externalName": "127.0.0.1"}
        await client.create(SERVICES, {"metadata": place, "spec": address})
        spec = {
            "group": GROUP,
            "version": VERSION,
            "service": place | {"port": port},
            # It would expect the certificate of metrics.kube-system.svc.
            "insecureSkipTLSVerify": True,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        }
        await client.create(API_SERVICES, {"metadata": {"name": f"{VERSION}.{GROUP}"}, "spec": spec})

        async def answers():
            with contextlib.suppress(ApiError):
                return await client.transport.request("GET", f"/apis/{API_VERSION}")

        await eventually(answers)

    async def _discovery(self, _):
        metric = {"name": "pods/load", "namespaced": True, "kind": "MetricValueList", "verbs": ["get"]}
        kind = {"apiVersion": "v1", "kind": "APIResourceList"}
        return web.json_response(kind | {"groupVersion": API_VERSION, "resources": [metric]})

    async def _values(self, request):
        namespace, metric = key = request.match_info["namespace"], request.match_info["metric"]
        if key not in self._sources:
            raise web.HTTPNotFound
        client = self.sandbox.client
        selected = await client.list(PODS, namespace, request.query.get("labelSelector", ""))
        known = self._sources[key](await client.list(PODS, namespace))
        values = {name: known[name] for pod in selected if (name := pod["metadata"]["name"]) in known}
        self._readings[key].append(values)
        items = [
            {
                "describedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name},
                "metric": {"name": metric},
                "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
                "value": f"{round(value * 1000)}m",
            }
            for name, value in values.items()
        ]
        return web.json_response({"apiVersion": API_VERSION, "kind": "MetricValueList", "items": items})
