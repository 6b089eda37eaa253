"""A fleet as AIBrix's controller leaves it. Nothing here uses our rendering or our hashes."""

import asyncio
import contextlib
import copy
import hashlib
import itertools
import json

from reconciler.api.keys import API_VERSION
from reconciler.kube.client import Client
from reconciler.kube.resources import PODS, PODSETS, REVISIONS, ROLESETS, SERVICES, STORMSERVICES
from tests.support.space import Space, name_of

P = "stormservice.orchestration.aibrix.ai/"
_reconciles = itertools.count()


@contextlib.asynccontextmanager
async def signing_as(space, manager):
    """The namespace as another program sees it. The server takes a field manager from the user agent."""
    theirs = Space(space.sandbox, space.name)
    theirs.client = Client(space.sandbox.access)
    theirs.client.transport._agent = f"{manager}/v0.0.0"
    async with theirs.client:
        yield theirs


async def write_status(space, name, resource):
    """AIBrix writes on every reconcile, and keeps no condition but its own."""
    said = {"type": "Ready", "status": "True", "reason": "Ready", "message": f"pass {next(_reconciles)}"}
    await space.patch({"status": {"conditions": [said]}}, name, resource, subresource="status")


@contextlib.asynccontextmanager
async def rival(space, manager, name, resource):
    async def run():
        while True:
            await write_status(theirs, name, resource)
            await asyncio.sleep(1.1)

    async with signing_as(space, manager) as theirs:
        task = asyncio.create_task(run())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


def go_hash(value):
    return hashlib.md5(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]


def as_go_writes(template):
    """A pod template after a round trip through Go's types."""
    template = copy.deepcopy(template)
    template["metadata"] = {"creationTimestamp": None, **template.get("metadata", {})}
    for container in template["spec"]["containers"]:
        container.setdefault("resources", {})
    return template


def with_variables(spec, variables):
    listed = [{"name": name, "value": value} for name, value in variables.items()]
    return spec | {
        "containers": [each | {"env": listed + each.get("env", [])} for each in spec["containers"]]
    }


def child_of(owner, name, labels, annotations=None, finalizer=None):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    return {
        "name": name,
        "labels": labels,
        "annotations": annotations or {},
        "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
        "finalizers": [f"orchestration.aibrix.ai/{finalizer}-finalizer"] if finalizer else [],
    }


class AIBrix:
    def __init__(self, space):
        self.space, self._serial = space, itertools.count(10000)
        # What an admission webhook does to each pod's spec.
        self.admit = lambda spec: spec

    async def deploy(self, manifest, indexes=(0,)):
        owner = await self.service(manifest)
        revision = await self.revision(owner, manifest, 1)
        for index in indexes:
            await self.group(owner, revision, index)
        await self.report(owner, revision, revision)
        return owner

    async def service(self, manifest):
        finalized = manifest["metadata"] | {"finalizers": ["orchestration.aibrix.ai/stormservice-finalizer"]}
        owner = await self.space.create(STORMSERVICES, manifest | {"metadata": finalized})
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {"storm-service-name": name_of(owner)},
        }
        await self.space.create(SERVICES, {"metadata": child_of(owner, name_of(owner), {}), "spec": spec})
        return owner

    async def revision(self, owner, manifest, number):
        template = copy.deepcopy(manifest["spec"]["template"])
        template["metadata"]["creationTimestamp"] = None
        template["spec"].setdefault("updateStrategy", "Sequential")
        for role in template["spec"]["roles"]:
            role["template"] = as_go_writes(role["template"])
            role["updateStrategy"] = {"type": "Recreate"} | role.get("updateStrategy", {})
            role["disruptionTolerance"] = {}
        labels = {"name": name_of(owner), "controller.kubernetes.io/hash": go_hash(template)}
        metadata = child_of(owner, f"{name_of(owner)}-{go_hash(template)}", labels)
        data = {"spec": {"template": template | {"$patch": "replace"}}}
        return await self.space.create(REVISIONS, {"metadata": metadata, "revision": number, "data": data})

    async def report(self, owner, current, update):
        status = {
            "observedGeneration": 1,
            "currentRevision": name_of(current),
            "updateRevision": name_of(update),
        }
        await self.space.patch(
            {"status": status | {"collisionCount": 0}}, name_of(owner), subresource="status"
        )

    async def group(self, owner, revision, index, running=None):
        """`running(role, index)` gives the revision that a replica runs, where that is an earlier one."""
        template = revision["data"]["spec"]["template"]
        labels = {"storm-service-name": name_of(owner), "storm-service-revision": name_of(revision)}
        annotations = {f"{P}revision": name_of(revision), f"{P}roleset-index": str(index)}
        for role in template["spec"]["roles"]:
            annotations[f"{P}role-revision.{role['name']}"] = str(revision["revision"])
            annotations[f"{P}role-revision-name.{role['name']}"] = name_of(revision)
        name = f"{name_of(owner)}-roleset-{next(self._serial)}"
        metadata = child_of(owner, name, template["metadata"]["labels"] | labels, annotations, "roleset")
        group = await self.space.create(ROLESETS, {"metadata": metadata, "spec": template["spec"]})
        for position, role in enumerate(template["spec"]["roles"]):
            for replica in range(role["replicas"]):
                source = (running and running(role["name"], replica)) or revision
                await self.replica(
                    group, source["data"]["spec"]["template"]["spec"]["roles"][position], replica, source
                )
        ready = {"type": "Ready", "status": "True", "reason": "roleset is ready"}
        return await self.space.patch(
            {"status": {"conditions": [ready]}}, name, ROLESETS, subresource="status"
        )

    async def replica(self, group, role, index, revision=None):
        size, hashed = role.get("podGroupSize", 1), go_hash(role["template"])
        service = group["metadata"].get("labels", {}).get("storm-service-name", "")
        position = {f"{P}role-replica-index": str(index)} if size > 1 or role.get("stateful") else {}
        labels = {"storm-service-name": service, "roleset-name": name_of(group), "role-name": role["name"]}
        labels |= {"role-template-hash": hashed, **position}
        annotations = {
            f"{P}roleset-index": group["metadata"].get("annotations", {}).get(f"{P}roleset-index", ""),
            **position,
        }
        variables = {
            "STORM_SERVICE_NAME": service,
            "ROLESET_NAME": name_of(group),
            "ROLESET_INDEX": annotations[f"{P}roleset-index"],
            "ROLE_NAME": role["name"],
            "ROLE_TEMPLATE_HASH": hashed,
        } | ({"ROLE_REPLICA_INDEX": str(index)} if position else {})
        spec = with_variables(role["template"]["spec"], variables)
        if policy := group["spec"].get("topologyPolicy"):
            together = {key: labels[key] for key in ("storm-service-name", "roleset-name")}
            term = {"labelSelector": {"matchLabels": together}, "topologyKey": policy["key"]}
            spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        name = f"{name_of(group)}-{role['name']}-" + (
            f"{hashed}-{index}" if position else str(next(self._serial))
        )
        if size == 1:
            if revision:
                labels |= {
                    f"{P}role-revision": str(revision["revision"]),
                    f"{P}role-revision-name": name_of(revision),
                }
            return await self._pod(child_of(group, name, labels, annotations), spec, bool(position), service)
        body = {"podGroupSize": size, "template": role["template"] | {"spec": spec}}
        metadata = child_of(group, name, labels, annotations, "podset")
        podset = await self.space.create(
            PODSETS, {"apiVersion": API_VERSION, "metadata": metadata, "spec": body}
        )
        for member in range(size):
            own = {f"{P}podset-name": name, f"{P}pod-group-index": str(member)}
            more = {"PODSET_NAME": name, "POD_GROUP_INDEX": str(member), "POD_GROUP_SIZE": str(size)}
            await self._pod(
                child_of(podset, f"{name}-{member}", labels | own, annotations),
                with_variables(spec, more),
                True,
                service,
            )
        return podset

    async def _pod(self, metadata, spec, named, service):
        address = {"hostname": metadata["name"] if named else "", "subdomain": service}
        return await self.space.create(PODS, {"metadata": metadata, "spec": self.admit(spec | address)})
