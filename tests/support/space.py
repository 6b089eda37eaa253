"""One namespace as a user sees it, with an independent record of everything that its pods did."""

import asyncio
import contextlib
import itertools
from collections import Counter
from urllib.parse import unquote

from reconciler.api import keys
from reconciler.api.views import decode_pod
from reconciler.kube.informer import Informer
from reconciler.kube.resources import EVENTS, OUR_KINDS, PODS, PODSETS, ROLESETS, STORMSERVICES
from reconciler.kube.store import Store
from stormray.sandbox import CONTROLLER
from tests.support import manifests
from tests.support.shipped import ACCOUNT
from tests.support.waiting import eventually

_barriers = itertools.count()


def name_of(item):
    return item["metadata"]["name"]


def label(item, key):
    return item["metadata"].get("labels", {}).get(key)


def annotation(item, key):
    return item["metadata"].get("annotations", {}).get(key)


def condition(item, kind):
    found = (each for each in item.get("status", {}).get("conditions", ()) if each["type"] == kind)
    return next(found, {})


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


def uids(items):
    return {item["metadata"]["uid"] for item in items}


def tally(pods, key):
    return Counter(label(pod, key) for pod in pods)


class Space:
    def __init__(self, sandbox, name):
        self.sandbox, self.client, self.name = sandbox, sandbox.client, name
        # Every pod that appeared, in order, and the state of all pods after each event.
        self.created, self.history = [], []
        self._store = Store(self._record)

    @contextlib.asynccontextmanager
    async def watched(self):
        informer = Informer(self.client, PODS, decode_pod, self._store, self.name)
        task = asyncio.create_task(informer.run())
        await informer.synced.wait()
        try:
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task])

    def _record(self, old, new):
        if old is None:
            self.created.append(new)
        self.history.append(list(self._store))

    async def apply(self, manifest):
        """Creates the object, or replaces its whole spec."""
        resource, name = OUR_KINDS[manifest["kind"]], name_of(manifest)
        if await self.client.find(resource, self.name, name) is None:
            return await self.create(resource, manifest)
        replacement = [{"op": "add", "path": "/spec", "value": manifest["spec"]}]
        return await self.client.patch(resource, self.name, name, replacement, kind="json")

    async def create(self, resource, body):
        identity = {"apiVersion": resource.api_version, "kind": resource.kind}
        metadata = body["metadata"] | {"namespace": self.name}
        return await self.client.create(resource, identity | body | {"metadata": metadata})

    async def run(self, manifest):
        """Applies it, waits until it has settled, and returns the namespace's pods."""
        await self.apply(manifest)
        await self.settled(name_of(manifest), OUR_KINDS[manifest["kind"]])
        return await self.pods()

    async def get(self, name="chat", resource=STORMSERVICES):
        return await self.client.get(resource, self.name, name)

    async def patch(self, patch, name="chat", resource=STORMSERVICES, **options):
        return await self.client.patch(resource, self.name, name, patch, **options)

    async def delete(self, name="chat", resource=STORMSERVICES, **options):
        await self.client.delete(resource, self.name, name, **options)

    async def list(self, resource, labels=""):
        return await self.client.list(resource, self.name, labels)

    async def pods(self, role=None):
        return await self.list(PODS, f"{keys.ROLE_NAME}={role}" if role else "")

    async def until(self, resource, holds, labels="", timeout=60):
        """Waits until `holds` is true of the list of `resource`, and returns that list."""

        async def check():
            items = await self.list(resource, labels)
            assert holds(items), [(name_of(item), item.get("status", {}).get("conditions")) for item in items]
            return (items,)

        return (await eventually(check, timeout))[0]

    async def ready_pods(self, count, but=frozenset()):
        """Waits for exactly `count` pods, all ready, and none with a UID in `but`."""
        return await self.until(
            PODS, lambda pods: len(pods) == count and all(map(is_ready, pods)) and not uids(pods) & but
        )

    async def settled(self, name="chat", resource=STORMSERVICES, timeout=60):
        async def check():
            found = await self.get(name, resource)
            status, generation = found.get("status", {}), found["metadata"]["generation"]
            if resource is PODSETS:
                assert status.get("phase") == "Ready", status
                return found
            assert condition(found, "Ready").get("status") == "True", status
            if resource is ROLESETS:
                assert condition(found, "Reconciled").get("message") == f"generation {generation}", status
                desired = {each["name"]: each.get("replicas", 0) for each in found["spec"]["roles"]}
                for each in status.get("roles", ()):
                    assert each["replicas"] == each.get("updatedReadyReplicas", 0) == desired[each["name"]], (
                        status
                    )
            else:
                assert status["observedGeneration"] == generation, status
            assert not [name_of(pod) for pod in await self.pods() if "deletionTimestamp" in pod["metadata"]]
            return found

        return await eventually(check, timeout)

    async def says(self, kind, text, name="chat", resource=STORMSERVICES):
        """Waits until the condition's reason or message contains `text`, and returns the object."""

        async def check():
            found = await self.get(name, resource)
            said = condition(found, kind)
            assert text in f"{said.get('reason')}: {said.get('message')}", found.get("status")
            return found

        return await eventually(check, 60)

    async def events(self, reason):
        return [event for event in await self.list(EVENTS) if event["reason"] == reason]

    async def event(self, reason):
        return (await eventually(lambda: self.events(reason)))[0]

    async def barrier(self):
        """Takes another service through its whole life, on every shard.

        That is long enough for the controller to have done whatever it was going to do, so a test
        can then assert that it did not.
        """
        name = f"barrier-{next(_barriers)}"
        await self.apply(manifests.service(manifests.role(replicas=0), name=name, replicas=2))
        await self.says("Ready", "Ready", name)
        await self.patch({"spec": {"replicas": 3}}, name)
        await self.until(
            ROLESETS,
            lambda found: len(found) == 3 and all(condition(each, "Ready") for each in found),
            f"{keys.SERVICE_NAME}={name}",
        )
        await self.delete(name)
        await self.until(STORMSERVICES, lambda found: name not in map(name_of, found))

    def requests(self):
        """What the controller has asked of the API server in this namespace, barriers aside."""
        return [
            request
            for request in self.sandbox.requests()
            if request.user in (CONTROLLER, ACCOUNT)
            and request.namespace == self.name
            and "barrier-" not in request.name + request.uri
        ]

    async def unprompted_requests(self):
        """Gives every object another pass, and returns the requests that those passes made."""
        await self.barrier()
        before = len(self.requests())
        for resource in (STORMSERVICES, ROLESETS, PODSETS, PODS):
            for each in await self.list(resource):
                poke = {"metadata": {"annotations": {"example.com/poke": str(before)}}}
                await self.patch(poke, name_of(each), resource)
        await self.barrier()
        # The barrier's own events, and its teardown's lists of unlabelled children, do not carry its name.
        return [
            each
            for each in self.requests()[before:]
            if each.resource != "events" and "labelSelector=!" not in unquote(each.uri)
        ]

    def writes(self):
        return [request for request in self.requests() if request.is_write and request.resource != "events"]

    def extremes(self, since, unit, size=1, only=None):
        """The fewest ready units and the most units at any event after `since`, a length of `history`.

        Pods with the same `unit(pod)` form one, which is ready when `size` of them are.
        `only` gives the labels of the pods to count.
        """
        counts = []
        for pods in self.history[since - 1 :]:
            chosen = [pod for pod in pods if (only or {}).items() <= pod.labels.items()]
            ready = Counter(unit(pod) for pod in chosen if pod.ready)
            counts.append((sum(count >= size for count in ready.values()), len(set(map(unit, chosen)))))
        return min(ready for ready, _ in counts), max(total for _, total in counts)

    async def mark(self):
        """A position in `history` from which the record is complete."""
        live = {(pod["metadata"]["uid"], is_ready(pod)) for pod in await self.pods()}
        await eventually(lambda: {(pod.uid, pod.ready) for pod in self._store} == live)
        return len(self.history)


def by_group(pod):
    return pod.labels.get(keys.ROLESET_NAME)


def by_replica(pod):
    return pod.owner_uid if pod.owner_kind == "PodSet" else pod.uid
