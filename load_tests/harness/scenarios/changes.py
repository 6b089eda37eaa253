"""Scenarios that change a fleet, and time its convergence."""

import asyncio
import math
from dataclasses import replace
from random import Random

from load_tests.harness import figures
from load_tests.harness.stage import Mark, Stage
from load_tests.harness.workload import Service, uniform_fleet
from load_tests.results import Figure, Run


async def settled_fleet(stage: Stage) -> list[Service]:
    """Built on first use, unmeasured."""
    if not stage.pods.wanted:
        await stage.create(uniform_fleet(stage.trial.size))
        await stage.settle()
    return list(stage.pods.wanted.values())


async def burst(stage: Stage, run: Run) -> None:
    fleet, before = uniform_fleet(stage.trial.size), await stage.mark()
    await stage.create(fleet)
    await _finish(stage, run, before, stage.trial.size.pods)
    figures.record_readiness(run, stage, before)
    figures.record_memory(run, stage)


async def rollout(stage: Stage, run: Run) -> None:
    fleet, before = await settled_fleet(stage), await stage.mark()
    await stage.update([replace(service, release=service.release + 1) for service in fleet])
    await _finish(stage, run, before, stage.trial.size.pods)
    figures.record_readiness(run, stage, before)


async def churn(stage: Stage, run: Run) -> None:
    fleet, before = await settled_fleet(stage), await stage.mark()
    chance, most = Random(run.seed), 2 * stage.trial.size.groups
    added = removed = 0
    for _ in range(stage.settings.rounds):
        changed = []
        for name in chance.sample([service.name for service in fleet], math.ceil(len(fleet) / 2)):
            old = stage.pods.wanted[name]
            new = replace(old, groups=chance.choice([n for n in range(1, most + 1) if n != old.groups]))
            added, removed = added + max(new.pods - old.pods, 0), removed + max(old.pods - new.pods, 0)
            changed.append(new)
        await stage.update(changed)
        await stage.converged()
    await _finish(stage, run, before, added + removed, added)


async def node_loss(stage: Stage, run: Run) -> None:
    await settled_fleet(stage)
    used = {pod.node for pod in stage.pods.store}
    busy = [node.name for node in stage.nodes if node.name in used]
    lost = set(Random(run.seed).sample(busy, math.ceil(stage.settings.lost * len(busy))))
    hit = [pod for pod in stage.pods.store if pod.node in lost]
    hit_services = {pod.service for pod in hit}
    spared = {pod.uid for pod in stage.pods.store if pod.service not in hit_services}
    before = await stage.mark()
    stage.phase = "losing nodes"
    stage.pods.write_off(lost)
    await asyncio.gather(*map(stage.target.lose_node, lost))
    elapsed = await stage.converged() - before.at
    # A status goes on counting the RoleSets whose pods wait for the lost nodes.
    after = await stage.fall_quiet()
    run.figures["seconds"] = figures.seconds(elapsed)
    if stage.trial.shards:
        run.figures["seconds_after_grace"] = figures.seconds(elapsed - stage.settings.node_grace)
    run.figures["pods_lost"] = Figure(len(hit), "pods", "neither")
    run.figures["pods_created"] = Figure(after.created - before.created, "pods", "neither")
    disturbed = spared - {pod.uid for pod in stage.pods.store if pod.ready}
    run.figures["pods_disturbed"] = figures.count(len(disturbed), "pods")
    figures.record_readiness(run, stage, before)
    figures.record_costs(run, stage, before, after, after.created - before.created)


async def _finish(stage: Stage, run: Run, before: Mark, pods: int, new: int | None = None) -> None:
    """`pods` had to change, of which `new` had to be created: by default all."""
    figures.record_speed(run, pods, await stage.converged() - before.at)
    after = await stage.settle()
    surplus = after.created - before.created - (pods if new is None else new)
    run.figures["surplus_pods"] = figures.count(surplus, "pods")
    figures.record_costs(run, stage, before, after, pods)
