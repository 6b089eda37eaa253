"""Metrics, dashboards and alerts, with a real Prometheus scraping the controller."""

import asyncio
import math
import re
from functools import partial

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from reconciler.api.keys import ZONE
from stormray.sandbox import GPU, RACK, Topology
from tests.monitoring.tools import ALERTS, DASHBOARDS, PANELS, ROOT, prometheus, promtool, values
from tests.support.manifests import BY_RACK, role, roleset, service
from tests.support.space import image_of
from tests.support.waiting import eventually


async def scrape(controller):
    return list(text_string_to_metric_families((await controller.metrics()).text))


async def shows(controller, **expected):
    """Waits for these values. A pair is the labels to sum by, and the sums that are not 0."""

    async def check():
        found = await scrape(controller)
        for name, value in expected.items():
            by, want = value if isinstance(value, tuple) else (None, value)
            assert values(found, name, by) == want, name
        return found

    return await eventually(check, interval=0.2)


async def test_the_figures_of_a_known_workload(space, nodes, controller):
    def chat(image):
        policy = [{"key": ZONE, "mode": "Required"}]
        surge = {"maxSurge": 1, "maxUnavailable": 0}
        return service(role(image=image), replicas=4, strategy=surge, spreadPolicy=policy)

    await nodes(Topology(2, 1, 2).build())
    start = await shows(controller, groups=0, services=0, placement_zone_free_gpus=32)

    await space.run(
        roleset(role(replicas=3, gpus=8), name="split", topologyPolicy={"scope": "RoleSet", "key": RACK})
    )
    await space.run(roleset(role(gpus=3), name="small", topologyPolicy=BY_RACK))
    await space.apply(roleset(role(gpus=16), name="held", topologyPolicy=BY_RACK, whenUnplaceable="Hold"))
    await space.apply(roleset(role(gpus=16), name="unbound", topologyPolicy=BY_RACK))
    await space.apply(chat("engine:1"))
    found = await shows(
        controller,
        services=("state", {"Ready": 1}),
        groups=("state", {"Ready": 6, "Starting": 2}),
        pods=("state", {"Ready": 8, "Unschedulable": 1}),
        group_placements=("placement", {"Planned": 5, "Split": 1, "Held": 1, "Unbound": 1}),
        group_time_to_ready_seconds_count=values(start, "group_time_to_ready_seconds_count") + 6,
        placement_zone_gpus=("zone", {"z1": 16, "z2": 16}),
        placement_zone_free_gpus=5,
        placement_zone_fragmented_gpus=5,
        placement_pool_free_gpus=("resource pool", {f"{GPU} (none)": 5}),
        placement_waiting_groups=2,
        placement_starving_groups=0,
        spread_rules=("of mode", {"groups Required": 1}),
        spread_skew=0,
        rollouts=0,
    )
    assert values(found, "group_placement_oldest_seconds", "placement").keys() == {"Held", "Split", "Unbound"}
    subject = "kind service_namespace service_name"
    for trouble, names in (("held", ("held", "unbound")), ("split", ("split",))):
        named = values(found, f"service_{trouble}_seconds", subject)
        assert named.keys() == {f"RoleSet {space.name} {name}" for name in names}
    decided, earlier = (values(each, "placement_decisions_total", "reason") for each in (found, start))
    assert all(decided[each] > earlier.get(each, 0) for each in ("Planned", "Split", "Held", "Delegated"))
    assert values(found, "placement_decision_seconds_count") == sum(decided.values())

    await nodes(Topology(1, 1, 1, prefix="new-").build())
    await shows(controller, spread_skew=2, spread_violations=1, placement_zone_free_gpus=13)
    await eventually(lambda: f"{space.name}/chat: beyond maxSkew 1" in controller.log)

    with space.sandbox.kubelet.keep_unready(lambda pod: image_of(pod) == "engine:2"):
        await space.apply(chat("engine:2"))
        found = await shows(controller, rollouts=("state", {"Running": 1}), groups=9)
        assert values(found, "rollout_stalled_seconds") > 0
        await space.patch({"spec": {"paused": True}})
        await shows(controller, rollouts=("state", {"Paused": 1}), rollout_stalled_seconds=0)
    await space.patch({"spec": {"paused": False}})
    await shows(controller, rollouts=0, services=("state", {"Ready": 1}), groups=8, spread_violations=0)


async def test_more_services_add_no_series(space, fleet, controller):
    def series(found):
        # A code that the server has not answered with before does add one.
        kept = (family for family in found if family.name != "stormray_api_requests")
        return {(each.name, *sorted(each.labels.items())) for family in kept for each in family.samples}

    async def emptied():
        """The last test's troubles are cached apart from its counts, and can outlast them."""
        found = await shows(controller, services=0, placement_zone_gpus=("zone", {"z1": 32, "z2": 32}))
        assert not [each for each in series(found) if dict(each[1:]).get("service_name")]
        return found

    before = await eventually(emptied)
    await asyncio.gather(*(space.apply(service(name=f"s{n}", topologyPolicy=BY_RACK)) for n in range(10)))
    after = await shows(controller, services=("state", {"Ready": 10}), groups=10, pods=10)
    assert series(after) == series(before)


async def test_each_process_reports_its_own_memory_and_processor_time(controller):
    pids = {name: controller.actor_pid(name) for name in ("placement", "shard-0", "shard-1")}
    found = await scrape(controller)
    memory, seconds = (
        values(found, f"actor_{each}", "actor") for each in ("memory_bytes", "cpu_seconds_total")
    )
    assert memory.keys() == seconds.keys() == {"supervisor", *pids}
    for name, pid in pids.items():
        process = psutil.Process(pid)
        assert memory[name] == pytest.approx(process.memory_info().rss, rel=0.05)
        assert seconds[name] == pytest.approx(sum(process.cpu_times()[:2]), abs=0.5)


async def test_the_manual_lists_every_metric_with_its_type_and_labels(fleet, controller):
    found = await shows(controller, placement_pool_gpus=64)
    page = (ROOT / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(stormray_\w+)` \| (\w+) \|([^|]*)\|", page, re.M)
    assert {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows} == {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in found
    }


async def test_promtool_finds_nothing_wrong_with_a_scrape(controller):
    promtool("check", "metrics", text=(await controller.metrics()).text)


async def test_every_query_returns_data_and_no_alert_is_raised_by_a_healthy_job(space, fleet, controller):
    target = controller.url.removeprefix("http://")
    variables = {"$instance": target, "$scope": ".+", "$__rate_interval": "5m", "$__range": "1h"}

    def filled(query):
        return re.sub(r"\$\w+", lambda name: variables[name[0]], query)

    async with prometheus(target) as server:
        await eventually(lambda: server.query("stormray_leader"), 60)
        await space.run(service(role(gpus=1), replicas=2, topologyPolicy=BY_RACK))

        for panel in PANELS:
            for each in panel["targets"]:

                async def has_data(each=each):
                    found = (await server.ask("query", query=filled(each["expr"])))["result"]
                    assert any(math.isfinite(float(row["value"][1])) for row in found), each["expr"]
                    return found

                for row in await eventually(has_data):
                    assert row["metric"].keys() == set(re.findall(r"{{(\w+)}}", each["legendFormat"]))

        for each in (variable for page in DASHBOARDS for variable in page["templating"]["list"][1:]):
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", filled(each["query"])).groups()
            assert await server.ask(f"label/{label}/values", **{"match[]": selector}) in (["*"], [target])

        async def quiet(expression):
            # Without this, a misspelt selector would pass for a quiet alert.
            for selector in re.findall(r"stormray_\w+(?:{[^}]*})?", expression):
                assert await server.query(selector), selector
            assert await server.query(expression) == [], expression
            return True

        # A scrape can time out on a busy machine, and its series are then missing until the next.
        for rule in ALERTS.values():
            await eventually(partial(quiet, rule["expr"]))
        groups = (await server.ask("rules"))["groups"]
        assert {rule["name"]: rule["health"] for group in groups for rule in group["rules"]} == dict.fromkeys(
            ALERTS, "ok"
        )
