"""`stormray simulate` on a live cluster."""

import json

from stormray.sandbox import Topology
from stormray.sandbox.identity import ADMIN
from tests.support.dumps import as_yaml
from tests.support.manifests import BY_RACK, pod_template, role, service


async def test_it_replays_on_the_clusters_nodes_and_writes_nothing(sandbox, stage, nodes, tmp_path):
    cell = {"example.com/cell": "replay"}
    await nodes(Topology(zones=1, racks=2, labels=cell, prefix="replay-").build())
    roles = role(replicas=2, template=pod_template(gpus=8, nodeSelector=cell))
    file, demand = tmp_path / "chat.yaml", tmp_path / "demand.csv"
    file.write_text(as_yaml(service(roles, topologyPolicy=BY_RACK)))
    demand.write_text("seconds,service,replicas\n0,chat,3\n3600,chat,1\n")

    before = len(sandbox.requests(ADMIN))
    ran = await stage.run("simulate", "-f", file, "--demand", demand, "-o", "json")
    outcome = json.loads(ran.stdout)
    assert (outcome["fleetGpus"], outcome["starts"], outcome["waitingGpuHours"]) == (32, 2, 16)
    assert outcome["services"][0]["namespace"] == stage.namespace
    writes = [each for each in sandbox.requests(ADMIN)[before:] if each.is_write]
    assert ["dryRun=All" in each.uri for each in writes if each.resource not in ("nodes", "leases")] == [True]
