"""How much of a fleet that is known to fit ends up running whole."""

import time

from load_tests.harness import figures
from load_tests.harness.environment import TrialEnvironment
from load_tests.harness.packing_counts import PackingCounts, count_packing
from load_tests.harness.workload import LoadService
from load_tests.mixed_fleet import GPUS_ON_NODE, NODES_IN_RACK, mixed_fleet
from load_tests.results import Figure, Packing, Run
from reconciler.api.keys import SERVICE_NAME
from reconciler.kube.resources import ROLESETS
from stormray.demo.snapshot import condition
from stormray.sandbox import RACK

BULK = 0.9


def filling_fleet(nodes: int, fill: float, seed: int) -> list[LoadService]:
    """Groups that fill every rack, less those that can go while `fill` of all GPUs stays asked for."""
    groups = mixed_fleet(nodes // NODES_IN_RACK, seed)
    spare = sum(sum(group.pod_gpus) for group in groups) - fill * nodes * GPUS_ON_NODE
    fleet: list[LoadService] = []
    for group in groups:
        if sum(group.pod_gpus) <= spare:
            spare -= sum(group.pod_gpus)
        else:
            fleet.append(LoadService(f"load-{len(fleet)}", shape=group.shape, hold=True))
    return fleet


async def packing(env: TrialEnvironment, run: Run) -> None:
    pods, nodes = env.pods, env.trial.size.nodes
    fleet = filling_fleet(nodes, env.settings.fill, run.seed)
    run.sizes |= {"services": len(fleet), "pods": sum(service.pods for service in fleet)}
    before = await env.read_counters()
    await env.create(fleet)
    if env.settings.restart:
        await env.until(lambda: 2 * (len(pods.created) - before.created) >= run.sizes["pods"])
        await env.restart_controller()
    await env.poll(lambda: _is_over(env))
    after = await env.fall_quiet()
    ready = pods.readied[before.readied :]
    figures.record_speed(run, sum(pod.ready for pod in pods.store), max(ready, default=before.at) - before.at)
    if ready:
        # Without the stragglers, whose time is mostly kube-scheduler's back-off.
        bulk = BULK * len(ready) / (figures.percentile(ready, BULK) - before.at)
        run.figures["bulk_pods_per_second"] = Figure(bulk, "pods/s", "higher")
    _record(run, count_packing(fleet, pods.store, {node.name: node.labels[RACK] for node in env.nodes}))
    asked = sum(service.gpus for service in fleet)
    run.figures["gpus_asked_for"] = Figure(100 * asked / (nodes * GPUS_ON_NODE), "%", "neither")
    figures.record_readiness(run, env, before)
    run.figures["pods_deleted"] = figures.count(after.deleted - before.deleted, "pods")
    # A new controller's counters say nothing of the first half.
    if not env.settings.restart:
        figures.record_costs(run, env, before, after, after.created - before.created)
        figures.record_memory(run, env)


async def _is_over(env: TrialEnvironment) -> bool:
    """All runs; or nothing moves, the scheduler has refused what does not run, and the rest is held."""
    pods = env.pods
    if not pods.unmet:
        return True
    if time.monotonic() - pods.changed_at < env.settings.stall:
        return False
    if not all(pod.ready or pod.refused for pod in pods.store):
        return False
    short = {name for name in pods.unmet if len(pods.store.by("service", name)) < pods.wanted[name].pods}
    for group in await env.contender.list(ROLESETS) if short else ():
        if condition(group, "Placed").get("reason") == "Held":
            short.discard(group["metadata"]["labels"][SERVICE_NAME])
    return not short


def _record(run: Run, found: PackingCounts) -> None:
    run.packing = Packing(found.whole, found.partial, found.unplaced)
    groups = found.whole + found.partial + found.unplaced
    run.figures |= {
        "groups_whole": Figure(100 * found.whole / groups, "%", "higher"),
        "groups_partial": figures.count(found.partial, "groups"),
        "groups_unplaced": figures.count(found.unplaced, "groups"),
        "groups_overlooked": figures.count(found.overlooked, "groups"),
        "gpus_stranded": figures.count(found.gpus_stranded, "GPUs"),
        "pods_pending": figures.count(found.pods_pending, "pods"),
    }
