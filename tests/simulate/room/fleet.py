"""A simulated cluster with the few verbs that the histories of making room need."""

from collections import Counter

import pytest

from reconciler.api import keys
from stormray.simulate.virtual import facts
from stormray.simulate.virtual.cluster import VirtualCluster
from stormray.simulate.virtual.workload import RACK, node
from tests.support.manifests import pod_template, role, service

CORDON = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
MOVABLE = {"movable": True}
UNPLANNED = {"topologyPolicy": None, "whenUnplaceable": "Delegate"}
PREEMPTS = {"priority": "urgent", "preemptionPolicy": "PreemptLowerPriority"}
MODES = pytest.mark.parametrize("mode", ["Delegate", "Hold"])
PRIORITIES = {"low": -10, "middle": 10, "urgent": 1000}


def engines(name="decode", replicas=1, gpus=8, **pod):
    return role(name, replicas, template=pod_template(gpus=gpus, **pod))


class Fleet(VirtualCluster):
    """It notes every RoleSet that is created or deleted, and each service's fewest ready groups."""

    def __init__(self, starvation_after=600, **racks):
        super().__init__(starvation_after=starvation_after)
        self.created, self.deleted, self.lowest = [], [], {}
        for name, value in PRIORITIES.items():
            self.apply({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
        self.add(**racks)

    def add(self, **racks):
        for rack, count in racks.items():
            for number in range(count):
                self.apply(node(f"{rack}n{number}", {RACK: rack}, 8, tainted=False))

    def serve(self, name, pods=1, gpus=8, groups=1, priority="", spec=None, namespace="default", **fields):
        """`spec` adds to the StormService's spec, and `fields` to that of its RoleSets."""
        only = role(replicas=pods, gpus=gpus)
        if priority:
            only["template"]["spec"]["priorityClassName"] = priority
        policy = {"scope": "RoleSet", "key": RACK, "mode": "Required"}
        made = service(only, name=name, **{"topologyPolicy": policy, "whenUnplaceable": "Hold"} | fields)
        made["spec"]["template"]["spec"] = {k: v for k, v in made["spec"]["template"]["spec"].items() if v}
        own = {"replicas": groups, "updateStrategy": {}} | (spec or {})
        self.apply(made | {"spec": made["spec"] | own}, namespace)

    def serve_in(self, rack, name, *args, **options):
        """Starts a service whose groups can only fit in this rack, though they may go anywhere later."""
        others = [each for each in self.api.list("Node") if facts.label(each, RACK) != rack]
        for each in others:
            self.set_taints(facts.name_of(each), [{"key": "closed", "effect": "NoSchedule"}])
        self.serve(name, *args, **options)
        self.run(12)
        for each in others:
            self.set_taints(facts.name_of(each), each["spec"]["taints"])

    def service(self, name):
        return next(each for each in self.api.list("StormService") if facts.name_of(each) == name)

    def edit(self, name, **spec):
        self.api.update(self.service(name), spec=spec)

    def set_image(self, name, image):
        template = self.service(name)["spec"]["template"]
        [only] = template["spec"]["roles"]
        [main] = (pod := only["template"]["spec"])["containers"]
        only = only | {"template": {"spec": pod | {"containers": [main | {"image": image}]}}}
        self.edit(name, template=template | {"spec": template["spec"] | {"roles": [only]}})

    def freeze(self, name, frozen=True):
        self.api.update(self.service(name), metadata={"labels": {keys.FROZEN: "true"} if frozen else {}})

    def cordon(self, *nodes):
        for name in nodes:
            self.set_taints(name, CORDON)

    def slow_to_stop(self, **seconds_by_node):
        """Sets when the terminating pods of these nodes end."""
        for pod in self.api.list("Pod"):
            if facts.is_terminating(pod) and facts.node_of(pod) in seconds_by_node:
                self.kubelets._due[pod["metadata"]["uid"], True] = (
                    self.api.now + seconds_by_node[facts.node_of(pod)]
                )

    def restart(self, *parts):
        for part in parts or ("shard", "placement"):
            getattr(self.controller, f"restart_{part}")()

    def rolesets(self, name):
        return [each for each in self.api.list("RoleSet") if facts.label(each, keys.SERVICE_NAME) == name]

    def annotate(self, item, annotations):
        self.api.update(item, metadata={"annotations": item["metadata"].get("annotations", {}) | annotations})

    def says(self, name, kind):
        """What the service, or else its first RoleSet that has the condition, says in it."""
        found = (facts.condition(each, kind) for each in (self.service(name), *self.rolesets(name)))
        return next((f"{each['reason']}: {each['message']}" for each in found if each), "")

    def nodes_of(self, name):
        own = (pod for pod in self.api.list("Pod") if facts.label(pod, keys.SERVICE_NAME) == name)
        return sorted(facts.node_of(pod) for pod in own if facts.is_ready(pod))

    def racks_of(self, name):
        return sorted({each.partition("n")[0] for each in self.nodes_of(name)})

    def ready(self):
        live = (each for each in self.history.groups() if not facts.is_terminating(each.roleset))
        return Counter(each.service for each in live if each.is_ready())

    def start_watching(self):
        self.settle()
        self.created, self.deleted, self.lowest = [], [], dict(self.ready())

    def run(self, seconds):
        for _ in range(int(seconds)):
            super().run(1)
            ready = self.ready()
            self.lowest = {name: min(count, ready[name]) for name, count in self.lowest.items()}

    def run_until(self, condition, most=300):
        for _ in range(most):
            if condition():
                return
            self.run(1)
        raise AssertionError("\n".join(self.log))

    def _observe(self, verb, item, why):
        if item["kind"] == "RoleSet" and verb != "change":
            (self.created if verb == "create" else self.deleted).append(facts.label(item, keys.SERVICE_NAME))
        super()._observe(verb, item, why)
