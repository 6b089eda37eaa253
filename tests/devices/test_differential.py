"""Our filter and the real kube-scheduler get the same seeded nodes, devices and claims, and must agree."""

import contextlib
from collections import Counter
from random import Random

import pytest

from reconciler.api import keys
from reconciler.api.placement import GroupRequest, PendingPod, RoleDemand
from reconciler.api.pods.shape import shape_of
from reconciler.kube.resources import DRA_KINDS, NODES, PODS, RESOURCE_CLAIMS
from reconciler.placement.engine import Engine, Timing
from stormray.inventory.snapshot import read_cluster
from stormray.sandbox import GPU, SimNode
from tests.support.devices import (
    ATTRIBUTES,
    DRIVER,
    KINDS,
    MEMORY,
    allocation,
    claim,
    claims,
    device,
    device_class,
    exactly,
    resource_slice,
    template,
)
from tests.support.space import condition, name_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

PRODUCTS = {"A100": ("40Gi", "8.0.0"), "H100": ("80Gi", "9.0.0"), "B200": ("180Gi", "10.0.0")}
CAPABILITY = f"{ATTRIBUTES}.cudaComputeCapability"
OURS = f'device.driver == "{DRIVER}"'
SELECTORS = [
    f'{ATTRIBUTES}.productName == "H100"',
    f'{ATTRIBUTES}.productName in ["A100", "B200"]',
    f'{ATTRIBUTES}.productName.lowerAscii().matches("^[ah]1")',
    f'{MEMORY}.compareTo(quantity("80Gi")) >= 0',
    f'{MEMORY}.isLessThan(quantity("86G"))',
    f'{MEMORY} == quantity("40960Mi")',
    f'{MEMORY}.sub(quantity("40Gi")).asInteger() > 0',
    f'{CAPABILITY}.isGreaterThan(semver("9.0.0-rc.1"))',
    f'{CAPABILITY}.compareTo(semver("9.0.0")) <= 0 && {CAPABILITY}.major() != 7',
    f'cel.bind(gpu, {ATTRIBUTES}, gpu.index % 2 == 0 && gpu.productName != "A100")',
    f'{ATTRIBUTES}.uuid.endsWith("-1") || {ATTRIBUTES}.index > 2',
    f"{ATTRIBUTES}.?mps.orValue(false)",
    '!has(device.attributes["other.example.com"].model)',
]
CLASSES = {
    "everything": [OURS],
    "slices": [OURS, f'{ATTRIBUTES}.type == "mig"'],
    "large": [f'{OURS} && {MEMORY}.isGreaterThan(quantity("50Gi"))'],
}
PODS_IN_SEED = 14
SEEDS = range(12)
seen = Counter()


def some_devices(chance, node):
    products, alike = list(PRODUCTS), chance.random() < 0.4
    kinds = [
        (chance.choice(products), chance.choice(["gpu"] * 4 + ["mig"])) for _ in range(chance.randint(2, 8))
    ]
    return [
        device(
            f"gpu-{number}",
            *PRODUCTS[product],
            type=kind,
            productName=product,
            index=number,
            uuid=f"GPU-{node}-{number}",
            **({"mps": True} if chance.random() < 0.5 else {}),
        )
        for number, (product, kind) in enumerate([(kinds[0][0], "gpu")] * len(kinds) if alike else kinds)
    ]


def some_slices(chance, node):
    """A pool of one or two slices, perhaps beside an outdated one. Returns the devices' names too."""
    devices = some_devices(chance, node)
    parts = [devices[:1], devices[1:]] if chance.random() < 0.4 else [devices]
    slices = [resource_slice(node, each, 2, f"{node}-{n}", len(parts)) for n, each in enumerate(parts)]
    if chance.random() < 0.4:
        slices.append(resource_slice(node, some_devices(chance, node), 1, f"{node}-old"))
    return slices, [each["name"] for each in devices]


def some_request(chance):
    selectors = chance.sample(SELECTORS, chance.choice([0, 1, 1, 2]))
    count = chance.choice([1, 1, 1, 2, 2, 3, "All"])
    return exactly(count, *selectors, of=chance.choice([DRIVER, DRIVER, *CLASSES]))


async def some_pod(chance, space, name, node):
    spec = {"containers": [{"name": "main", "image": "engine:1"}], "nodeSelector": {keys.HOSTNAME: node}}
    if chance.random() < 0.25:
        spec["containers"][0]["resources"] = {"limits": {GPU: chance.randint(1, 4)}}
        return spec
    names = [f"{name}-{n}" for n in range(chance.choice([1, 1, 2]))]
    for each in names:
        await create(space, template(each, *(some_request(chance) for _ in range(chance.choice([1, 1, 2])))))
    return spec | {"resourceClaims": claims(*names)}


async def create(space, body):
    resource = KINDS[body["kind"]]
    return await (space.create if resource.namespaced else space.client.create)(resource, body)


@contextlib.asynccontextmanager
async def published(space, objects):
    try:
        for each in objects:
            await create(space, each)
        yield
    finally:
        for each in objects:
            await space.client.delete(KINDS[each["kind"]], None, name_of(each))


async def our_verdict(space, spec):
    """Whether it fits, from what the API server has now. None if we leave it to kube-scheduler."""
    cluster, engine = await read_cluster(space.client, (NODES, PODS, *DRA_KINDS)), Engine(Timing(recovery=0))
    for view in (*cluster.pods, *cluster.catalog, *cluster.nodes):
        engine.observe(None, view, 0)
    shape = shape_of(spec)
    roles, wanted = {"w": RoleDemand(1, shape, {})}, (PendingPod("new", "w", shape, {}, "new"),)
    decision = engine.decide([GroupRequest("g", space.name, "g", "", None, "Node", True, roles, wanted)], 0)[
        "g"
    ]
    return None if "not pinned" in decision.message else bool(decision.pins), decision.message


async def schedulers_verdict(space, name, spec, expected):
    """A refusal may come from a cache that has yet to see a new slice, so only the expected one is final."""
    await space.create(PODS, {"metadata": {"name": name}, "spec": spec})

    async def verdict():
        pod = await space.get(name, PODS)
        scheduled = condition(pod, "PodScheduled")
        refused = scheduled.get("reason") == "Unschedulable" and "nodes are available" in scheduled["message"]
        # Before the pod's claims exist, it is refused without a look at any node.
        tried = refused and any(each in scheduled["message"] for each in ("cannot allocate", "Insufficient"))
        assert "nodeName" in pod["spec"] or (tried and not expected), scheduled
        return ("nodeName" in pod["spec"],)

    (bound,) = await eventually(verdict)
    if not bound:
        await space.delete(name, PODS, grace=0)
    return bound


@pytest.mark.parametrize("seed", SEEDS)
async def test_they_agree_on_whether_each_pod_fits(space, nodes, seed):
    chance, names = Random(seed), [f"s{seed}-n{number}" for number in range(3)]
    by_plugin = SimNode(f"s{seed}-plugin", resources={GPU: 4})
    pools = {name: some_slices(chance, name) for name in names}
    classes = [device_class(name, *selectors) for name, selectors in CLASSES.items()]
    async with published(space, [*classes, *(each for slices, _ in pools.values() for each in slices)]):
        # A device plugin that has been removed leaves its resource at 0.
        await nodes([SimNode(names[0], resources={GPU: 0}), *map(SimNode, names[1:]), by_plugin])
        for node, (_, devices) in pools.items():
            if held := chance.sample(devices, chance.choice([0, 0, 1, 2])):
                await create(space, claim(node, exactly(len(held), of="everything")))
                status = {"status": {"allocation": allocation(node, held)}}
                await space.patch(status, node, RESOURCE_CLAIMS, subresource="status")
        for number in range(PODS_IN_SEED):
            spec = await some_pod(
                chance, space, f"p{number}", chance.choice([*names, *names, by_plugin.name])
            )
            fits, why = await our_verdict(space, spec)
            seen[fits] += 1
            if fits is not None:
                assert await schedulers_verdict(space, f"p{number}", spec, fits) == fits, (number, why)


def test_the_seeds_have_both_verdicts_and_leave_few_pods_out():
    if seen.total() < len(SEEDS) * PODS_IN_SEED:
        pytest.skip("needs every seed to have run")
    assert min(seen[True], seen[False]) > seen.total() / 5 > 2 * seen[None], seen
