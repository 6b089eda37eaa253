"""Specs that are valid, and unlikely to be meant."""

from reconciler.kube.resources import PODS, ROLESETS
from tests.cli.stage import Stage
from tests.support.evictions import with_spec
from tests.support.manifests import role, service
from tests.support.space import condition, image_of


async def test_a_role_without_a_count_has_no_pods_and_a_warning(space, fleet):
    uncounted = {key: value for key, value in role().items() if key != "replicas"}
    said = "role decode sets no replicas, so it has 0"

    assert len(await space.run(service(role("prefill"), uncounted))) == 1

    await space.says("SpecWarning", said)
    await space.until(ROLESETS, lambda found: said in condition(found[0], "SpecWarning").get("message", ""))
    assert said in (await space.event("ReplicasNotSet"))["message"]
    assert said in (await Stage(space.sandbox, space.name).run("status")).stdout

    await space.run(service(role("prefill"), role(replicas=0)))
    assert not condition(await space.get(), "SpecWarning")


async def test_an_unlimited_surge_rolls_under_a_disruption_budget(space, fleet):
    def version(image):
        surging = role(replicas=2, image=image, updateStrategy={"maxSurge": 2**31 - 1})
        rolled = service(surging, replicas=2, strategy={"type": "InPlaceUpdate"})
        return with_spec(rolled, disruptionTolerance={"maxUnavailable": 1})

    await space.run(version("engine:1"))
    await space.apply(version("engine:2"))

    await space.until(PODS, lambda pods: list(map(image_of, pods)) == ["engine:2"] * 4, timeout=30)
    await space.says("DisruptionAllowed", "WithinBudget")


async def test_each_setting_without_effect_gets_its_own_event(space, fleet):
    in_place = {"type": "InPlaceUpdate", "maxUnavailable": 1}
    await space.run(service(role(stateful=True), strategy=in_place))

    await space.says("SpecWarning", "BudgetIgnored: updateStrategy.maxUnavailable has no effect")
    assert "each role's updateStrategy" in (await space.event("BudgetIgnored"))["message"]

    early = {"decode": {"podReplacementPolicy": "TerminationStarted"}}
    await space.apply(service(role(stateful=True), strategy=in_place, roleOptions=early))
    assert "role decode" in (await space.event("FixedNames"))["message"]
