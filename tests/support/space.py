"""One namespace as a user sees it, with an independent record of everything that its pods did.

The record comes from a watch, which lags. So no read of a `Space` returns until the record has caught up
with it, and `created`, `history` and `extremes` are never behind what a test has seen through one. After a
wait on anything else, such as a log or `sandbox.client`, call `mark` first.
"""

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter
from urllib.parse import unquote

from reconciler.api import keys
from reconciler.api.views import decode_pod
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Store
from reconciler.kube.resources import EVENTS, OUR_KINDS, PODS, PODSETS, ROLESETS, STORMSERVICES
from reconciler.runtime.access.status_writer import COALESCE_SECONDS
from reconciler.runtime.placement.client import ROUTINE_SECONDS
from stormray.sandbox import CONTROLLER
from tests.support import manifests
from tests.support.shared_controller import CONSTRAINTS, adding
from tests.support.shipped import ACCOUNT
from tests.support.waiting import eventually

# How long a shard puts off what is not urgent: a request to placement, and then the status with its answer.
DEFERRED_SECONDS = ROUTINE_SECONDS + COALESCE_SECONDS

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
        # When each entry of `history` was recorded.
        self.times = []
        self._store, self._watching = Store(self._record), False

    @contextlib.asynccontextmanager
    async def watched(self, client=None):
        """Keeps the record for the length of the block, through `client` if one is given."""
        informer = Informer(client or self.client, PODS, decode_pod, self._store, self.name)
        task = asyncio.create_task(informer.run())
        await informer.synced.wait()
        self._watching = True
        try:
            yield self
        finally:
            self._watching = False
            task.cancel()
            await asyncio.wait([task])

    def _record(self, old, new):
        if old is None:
            self.created.append(new)
        self.history.append(list(self._store))
        self.times.append(time.time())

    async def _caught_up(self, answer=None):
        """Returns `answer` once the record has every pod as it is now or later, and none that has gone."""
        if not self._watching:
            return answer
        pages = [page async for page in self.client.raw.pages(PODS, self.name, slim=True)]
        live = [json.loads(bytes(item))["metadata"] for page in pages for item in page.items or ()]
        newest = max((int(each["resourceVersion"]) for each in live), default=0)
        now, present = int(pages[0].metadata.version), {each["uid"] for each in live}

        def recorded():
            gone = [pod for pod in self._store if int(pod.version) <= now and pod.uid not in present]
            return self._store.version >= newest and not gone

        await eventually(recorded, 60, interval=0.005)
        return answer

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
        async with adding(self.sandbox, resource) if resource in CONSTRAINTS else contextlib.nullcontext():
            return await self.client.create(resource, identity | body | {"metadata": metadata})

    async def run(self, manifest):
        """Applies it, waits until it has settled, and returns the namespace's pods."""
        await self.apply(manifest)
        await self.settled(name_of(manifest), OUR_KINDS[manifest["kind"]])
        return await self.pods()

    async def get(self, name="chat", resource=STORMSERVICES):
        return await self._caught_up(await self.client.get(resource, self.name, name))

    async def patch(self, patch, name="chat", resource=STORMSERVICES, **options):
        return await self.client.patch(resource, self.name, name, patch, **options)

    async def delete(self, name="chat", resource=STORMSERVICES, **options):
        await self.client.delete(resource, self.name, name, **options)

    async def list(self, resource, labels=""):
        return await self._caught_up(await self.client.list(resource, self.name, labels))

    async def pods(self, role=None):
        return await self.list(PODS, f"{keys.ROLE_NAME}={role}" if role else "")

    async def until(self, resource, holds, labels="", timeout=60):
        """Waits until `holds` is true of the list of `resource`, and returns that list."""

        async def check():
            items = await self.client.list(resource, self.name, labels)
            assert holds(items), [(name_of(item), item.get("status", {}).get("conditions")) for item in items]
            return (items,)

        return await self._caught_up((await eventually(check, timeout))[0])

    async def ready_pods(self, count, but=frozenset()):
        """Waits for exactly `count` pods, all ready, and none with a UID in `but`."""
        return await self.until(
            PODS, lambda pods: len(pods) == count and all(map(is_ready, pods)) and not uids(pods) & but
        )

    async def settled(self, name="chat", resource=STORMSERVICES, timeout=60):
        async def check():
            found = await self.client.get(resource, self.name, name)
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
            pods = await self.client.list(PODS, self.name)
            assert not [name_of(pod) for pod in pods if "deletionTimestamp" in pod["metadata"]]
            return found

        return await self._caught_up(await eventually(check, timeout))

    async def says(self, kind, text, name="chat", resource=STORMSERVICES):
        """Waits until the condition's reason or message contains `text`, and returns the object."""

        async def check():
            found = await self.client.get(resource, self.name, name)
            said = condition(found, kind)
            assert text in f"{said.get('reason')}: {said.get('message')}", found.get("status")
            return found

        return await self._caught_up(await eventually(check, 60))

    async def events(self, reason):
        """Those so far. The controller writes them late, so wait with `event` for one that is expected."""
        return [event for event in await self.list(EVENTS) if event["reason"] == reason]

    async def event(self, reason):
        return (await eventually(lambda: self.events(reason)))[0]

    async def barrier(self):
        """Takes another service through its whole life, after which a test can assert what did not happen.

        Its start shows that the controller has seen what came before. Its end shows that the controller
        has also run since the timers of its deferred work were due. What that work causes may still be
        to come, so call `at_rest` before counting every write.
        """
        name = f"barrier-{next(_barriers)}"
        await self.apply(manifests.service(manifests.role(replicas=0), name=name, replicas=2))
        await self.says("Ready", "Ready", name)
        # A shard's timers cannot be seen from outside, and this service's life is shorter than they are.
        await asyncio.sleep(DEFERRED_SECONDS)
        await self.patch({"spec": {"replicas": 3}}, name)
        await self.until(
            ROLESETS,
            lambda found: len(found) == 3 and all(condition(each, "Ready") for each in found),
            f"{keys.SERVICE_NAME}={name}",
        )
        await self.delete(name)
        await self.until(STORMSERVICES, lambda found: name not in map(name_of, found))

    async def at_rest(self):
        """Waits until the controller writes nothing for a whole barrier. Each status can prompt another."""

        async def is_silent():
            before = len(self.writes())
            await self.barrier()
            assert self.writes()[before:] == []
            return True

        await eventually(is_silent, 60)

    def requests(self):
        """What the controller has asked of the API server in this namespace, barriers aside.

        A request is logged after it is answered, so wait with `eventually` for one that is expected.
        """
        return [
            request
            for request in self.sandbox.requests()
            if request.user in (CONTROLLER, ACCOUNT)
            and request.namespace == self.name
            and "barrier-" not in request.name + request.uri
        ]

    async def unprompted_requests(self):
        """Has every object reconciled again, and returns the requests that those reconciles made."""
        await self.at_rest()
        before = len(self.requests())
        for resource in (STORMSERVICES, ROLESETS, PODSETS, PODS):
            for each in await self.list(resource):
                poke = {"metadata": {"annotations": {"example.com/poke": str(before)}}}
                await self.patch(poke, name_of(each), resource)
        await self.barrier()
        # The barrier's own events, and its teardown's lists of unlabelled children, do not carry its name.
        # A watch is renewed by the clock, whatever is reconciled.
        return [
            each
            for each in self.requests()[before:]
            if each.resource != "events"
            and each.verb != "watch"
            and "labelSelector=!" not in unquote(each.uri)
        ]

    def writes(self):
        real = (request for request in self.requests() if "dryRun" not in request.uri)
        return [request for request in real if request.is_write and request.resource != "events"]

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
        await self._caught_up()
        return len(self.history)


def by_group(pod):
    return pod.labels.get(keys.ROLESET_NAME)


def by_replica(pod):
    return pod.owner_uid if pod.owner_kind == "PodSet" else pod.uid
