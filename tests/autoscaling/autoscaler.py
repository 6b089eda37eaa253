"""An HPA on the service or on one role, with the traffic that it measures."""

from reconciler.api import keys
from tests.support.metrics_api import HPAS
from tests.support.scaling import scale_of, serves, target
from tests.support.space import condition, label, name_of
from tests.support.waiting import eventually

# The load that each group or replica should bear.
TARGET = 5
# An HPA and its metrics see pods at different moments, so as in any cluster it needs a window.
WINDOW_SECONDS = 1
# More than two windows.
SYNCS = 10


class Autoscaler:
    """Its load is shared by the groups that serve, or by the role's replicas that do.

    Every pod of one reports that one's share, so the HPA is right only if it selects one pod of each.
    """

    def __init__(self, space, metrics, role=None):
        self._space, self._metrics, self.role, self._name = space, metrics, role, target(role)[0]
        self.load = 0

    async def start(self, load):
        self.load = load
        self._metrics.report(self._space.name, self._name, self._shares)
        _, resource = target(self.role)
        goal = {"type": "AverageValue", "averageValue": str(TARGET)}
        pace = {
            "stabilizationWindowSeconds": WINDOW_SECONDS,
            "policies": [{"type": "Pods", "value": 100, "periodSeconds": 1}],
        }
        spec = {
            "scaleTargetRef": {"apiVersion": resource.api_version, "kind": resource.kind, "name": self._name},
            "maxReplicas": 16,
            "metrics": [{"type": "Pods", "pods": {"metric": {"name": self._name}, "target": goal}}],
            "behavior": {"scaleUp": pace, "scaleDown": pace},
        }
        await self._space.create(HPAS, {"metadata": {"name": self._name}, "spec": spec})
        return self

    @property
    def readings(self):
        return self._metrics.readings(self._space.name, self._name)

    async def generation(self):
        """Of what it scales. It grows with every change of the count."""
        return (await self._space.get(*target(self.role)))["metadata"]["generation"]

    async def holds(self, count):
        """Waits until it has scaled to that, and then sees it stay there, sync after sync."""

        async def reached():
            found = await scale_of(self._space, self.role)
            assert found["spec"]["replicas"] == found["status"]["replicas"] == count, await self._status()
            assert [len(each) for each in self.readings[-1:]] == [count]
            return True

        await eventually(reached, 60)
        generation, since = await self.generation(), len(self.readings)
        await eventually(lambda: len(self.readings) > since + SYNCS)
        status = await self._status()
        assert condition({"status": status}, "ScalingActive")["status"] == "True", status
        assert (status["desiredReplicas"], await self.generation()) == (count, generation), status

    async def _status(self):
        return (await self._space.get(self._name, HPAS))["status"]

    def _shares(self, pods):
        def unit(pod):
            owner = pod["metadata"]["ownerReferences"][0]
            replica = owner["uid"] if owner["kind"] == "PodSet" else name_of(pod)
            return replica if self.role else label(pod, keys.ROLESET_NAME)

        ours = [pod for pod in pods if self.role in (None, label(pod, keys.ROLE_NAME))]
        serving = {unit(pod) for pod in ours if serves(pod)}
        return {name_of(pod): self.load / len(serving) if unit(pod) in serving else 0 for pod in ours}
