"""A simulated cluster with its controller, and the things that a user or a fault can do to it."""

from collections import deque
from random import Random

from reconciler.api.jsontypes import Json
from reconciler.placement.engine import Timing
from reconciler.runtime.access.backoff import LONGEST_SECONDS
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.api_server import QUOTA_KEY, ApiServer
from stormray.simulate.virtual.controller import Controller
from stormray.simulate.virtual.facts import GPU, name_of, namespace_of
from stormray.simulate.virtual.groups import History
from stormray.simulate.virtual.nodes import Kubelets, Scheduler
from stormray.simulate.virtual.room.checks import DisruptionLog
from stormray.simulate.virtual.safety import Violation, check_write
from stormray.simulate.virtual.serving.checks import ServingLog

# Short enough that the controller has acted on a node that is down by the time that all is quiet.
NODE_GRACE = 20.0
_LOGGED = 60
_LONGEST_UNREST = 1800.0


class VirtualCluster:
    """One seed's world. Time passes only in `run` and `settle`, a second at a step."""

    def __init__(
        self,
        seed: int = 0,
        repair_after: float = Timing.repair_after,
        starvation_after: float = Timing.starvation_after,
    ) -> None:
        self.api, self.timing = (
            ApiServer(),
            Timing(repair_after=repair_after, starvation_after=starvation_after),
        )
        self.scheduler = Scheduler(self.api, Random(f"scheduler {seed}"))
        self.kubelets = Kubelets(self.api, Random(f"kubelets {seed}"))
        self.history = History(self.api)
        self.disruptions, self.scheduler.on_preempt = DisruptionLog(self.history), self._preempted
        self.traffic = ServingLog(self.history)
        self.controller = Controller(
            self.api, self._observe, self.timing, NODE_GRACE, Random(f"names {seed}")
        )
        # The latest faults, and the controller's latest creates and deletes.
        self.log = deque[str](maxlen=_LOGGED)

    def note(self, what: str) -> None:
        self.log.append(f"{self.api.now:6g} s  {what}")

    def run(self, seconds: float) -> None:
        for _ in range(int(seconds)):
            self.api.now += 1
            self.history.update()
            if self.api.now >= self.controller.stalled_until["shard"]:
                self.history.note_seen()
            self.controller.step()
            self.scheduler.step()
            self.kubelets.step()
            self.api.recount_quotas()
            self.history.update()

    def settle(self, longer: float = 0) -> None:
        """Runs until nothing has changed for `--repair-after` and the time that pods need to start."""
        api, begun = self.api, self.api.now
        quiet = (
            self.timing.repair_after + max(*self.kubelets.start_seconds, *self.kubelets.stop_seconds) + longer
        )
        # After a refusal, a shard's back-off has to run out first.
        ends = begun, api.refuses_until + LONGEST_SECONDS, *self.controller.stalled_until.values()
        while api.now < max(api.changed_at, *ends) + quiet or self._is_waiting():
            if api.now > begun + _LONGEST_UNREST:
                raise Violation(f"the controller is still changing things after {_LONGEST_UNREST:g} s")
            self.run(1)

    def apply(self, manifest: Json, namespace: str = "") -> Json:
        """Creates the object, or replaces its spec."""
        metadata = manifest["metadata"] | ({"namespace": namespace} if namespace else {})
        manifest = manifest | {"metadata": metadata}
        stored = self.api.find(manifest["kind"], namespace_of(manifest), name_of(manifest))
        return self.api.replace(stored | {"spec": manifest["spec"]}) if stored else self.api.create(manifest)

    def set_taints(self, name: str, taints: list[Json]) -> None:
        if node := self.api.find("Node", "", name):
            self.api.update(node, spec={"taints": taints})

    def set_quota(self, namespace: str, gpus: int) -> None:
        quota = {"kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": {"hard": {QUOTA_KEY: gpus}}}
        self.apply(quota, namespace)
        self.api.recount_quotas()

    def occupy(self, name: str, node: str, gpus: int, namespace: str = "others") -> Json:
        """Another owner's pod, bound to the node."""
        main = {"name": "main", "resources": {"limits": {GPU: gpus}}}
        return self.apply(
            {"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [main], "nodeName": node}},
            namespace,
        )

    def _is_waiting(self) -> bool:
        """Whether one of the controller's longer waits has yet to run out."""
        return self._avoids_a_node() or self._keeps_for_a_rollout() or self.traffic.is_busy()

    def _keeps_for_a_rollout(self) -> bool:
        """What a rollout frees is kept for a minute, also from a group that could use it."""
        recent = self.api.now < self.api.changed_at + self.timing.spare + self.timing.repair_after
        return recent and any(
            service["status"]["currentRevision"] != service["status"]["updateRevision"]
            for service in self.api.list("StormService")
            if service.get("status", {}).get("updateRevision")
        )

    def _avoids_a_node(self) -> bool:
        """A group keeps off a node that failed it for a minute, and says so."""
        said = (facts.condition(each, "Placed").get("message", "") for each in self.api.list("RoleSet"))
        return any("recent failures" in message for message in said)

    def _observe(self, verb: str, item: Json, why: str) -> None:
        informed = self.api.now >= max(self.controller.stalled_until.values())
        for problem in self.traffic.check_write(verb, item, why, informed):
            raise Violation(f"{verb} {item['kind']} {name_of(item)}: {problem}")
        if verb == "change" or item["kind"] == "RoleScaler":
            return
        if item["kind"] in ("Pod", "RoleSet"):
            where = facts.annotation(item, "stormray.dev/planned-node") or facts.annotation(
                item, "stormray.dev/pin"
            )
            self.note(f"  {verb} {item['kind']} {name_of(item)} {where} {why}".rstrip())
        for problem in self.disruptions.check_write(verb, item, why, informed):
            raise Violation(f"{verb} {item['kind']} {name_of(item)}: {problem}")
        check_write(self.history, verb, item, why)

    def _preempted(self, pod: Json, victim: Json) -> None:
        """What kube-scheduler does for a delegated pod is a change of the cluster like any other."""
        self.note(f"  kube-scheduler preempts {name_of(victim)} for {name_of(pod)}")
        if facts.planned_node(pod):
            self.disruptions.owed.add(facts.label(pod, "roleset-name"))
        else:
            self.disruptions.owed.clear()
