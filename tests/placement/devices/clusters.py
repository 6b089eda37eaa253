"""Clusters whose GPUs are published by DRA, and groups that claim them."""

from reconciler.placement.cluster.arrays import EVERY
from tests.placement.builders import RoleSet, node, role
from tests.placement.world import World
from tests.support.devices import allocated, claims, device_class, exactly, gpus, template

EIGHT = ["H100"] * 8


def cluster(*racks, extended=""):
    """`cluster([EIGHT, []], [4])`: r0n0 has these GPUs by DRA, r0n1 none, and r1n0 four from a device plugin.

    The templates `1` to `8` ask for so many GPUs.
    """
    world = World()
    world.put(device_class(extended=extended), *(template(str(n), exactly(n)) for n in range(1, 9)))
    for rack, nodes in enumerate(racks):
        for number, has in enumerate(nodes):
            name, by_plugin = f"r{rack}n{number}", isinstance(has, int)
            world.put_node(node(name, has if by_plugin else 0, f"r{rack}", f"r{rack}"))
            world.put(*([] if by_plugin or not has else [gpus(name, *has)]))
    return world


def claiming(name, replicas, *templates, **options):
    return RoleSet(name, {"w": role(replicas, 0, resourceClaims=claims(*templates))}, **options)


def bind(world, pod, on, numbers):
    """As kube-scheduler does. Returns the pod's claim."""
    world.put(claim := allocated(f"{pod}-claim", on, numbers, (pod, world.pods[pod].uid)))
    world.change(pod, spec={"nodeName": on})
    world.make_ready(pod)
    return claim


def free(world):
    return int(world.engine.state.cache.table.free_accelerators(EVERY).sum())
