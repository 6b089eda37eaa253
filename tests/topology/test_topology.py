"""`stormray topology` against a dump."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from reconciler.api.keys import PLANNED_NODE, ZONE
from stormray.sandbox import GPU, RACK, SimNode
from tests.support.dumps import fleet, group, node, pod

CLUSTER = [
    *fleet(zones=1),
    node(SimNode("spare", {ZONE: "z1"}, {GPU: 4}, unschedulable=True)),
    *group("chat-a", ["z1-r1-n1", "z1-r1-n2"], gpus=6),
    *group("code-a", ["z1-r2-n1"], gpus=4, service="code", namespace="dev"),
    pod("notebook", "z1-r1-n1", 1),
    pod("pinned", "", 2, phase="Pending", annotations={PLANNED_NODE: "z1-r2-n2"}),
    pod("waiting", "", 8, phase="Pending"),
    pod("done", "z1-r2-n2", 8, phase="Succeeded"),
]


def test_the_text(desk):
    rows = [re.split(r" {3,}(?=[^ ├└])", line) for line in desk.topology(CLUSTER).stdout.splitlines()]
    assert rows[1] == ["cluster", "█████░░░", "19/36", "13 (4 unavailable)", "2 groups on 5 nodes"]
    assert rows[3:6] == [
        ["   ├─ rack r1", "██████░░", "13/16", "3", "1 group on 2 nodes"],
        ["", "│  ├─ z1-r1-n1", "███████░", "7/8", "1", "default/chat-a (6), other pods (1)"],
        ["", "│  └─ z1-r1-n2", "██████░░", "6/8", "2", "default/chat-a (6)"],
    ]
    assert rows[-2][0].endswith("no rack")
    assert rows[-1][1:] == ["xxxx", "0/4", "0 (cordoned)"]


def test_without_nodes_the_racks_name_their_groups(desk):
    text = desk.topology(CLUSTER, "--no-nodes").stdout
    assert "z1-r1-n1" not in text
    assert re.search(r"rack r1 .* default/chat-a \(12\), other pods \(1\)", text)


def test_json_with_one_namespaces_groups(desk):
    report = json.loads(desk.topology(CLUSTER, "-o", "json", "-n", "dev").stdout)
    assert report["cluster"]["gpus"] == {"total": 36, "used": 19, "free": 13, "unavailable": 4}
    (zone,) = report["cluster"]["children"]
    assert [(rack["key"], rack["name"], rack["groups"]) for rack in zone["children"]] == [
        (RACK, "r1", []),
        (RACK, "r2", [{"namespace": "dev", "name": "code-a", "service": "code", "pods": 1, "gpus": 4}]),
        (RACK, None, []),
    ]


@pytest.mark.parametrize(
    ("labels", "flags", "levels"),
    [
        ([ZONE, "example.com/track", "example.com/rack-id"], [], [ZONE, "example.com/rack-id"]),
        (["cloud.google.com/gce-topology-subblock"], [], ["cloud.google.com/gce-topology-subblock"]),
        (["pool"], [], []),
        ([ZONE, RACK, "row", "pool"], ["--level", "pool,row", "--level", RACK], ["pool", "row", RACK]),
    ],
)
def test_levels(desk, labels, flags, levels):
    cluster = [node(SimNode("n", dict.fromkeys(labels, "a")))]
    assert json.loads(desk.topology(cluster, "-o", "json", *flags).stdout)["levels"] == levels
    assert Page(desk.topology(cluster, "--html", "-", *flags).stdout).nodes() == ["n"]


def test_an_unknown_level_and_an_unwritable_page(desk):
    assert f"similar: {RACK}" in desk.topology(CLUSTER, "--level", "rack").complaint
    assert "cannot write no/page.html" in desk.topology(CLUSTER, "--html", "no/page.html").complaint


class Page(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict]] = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def nodes(self) -> list[str]:
        return [each["title"].splitlines()[0] for _, each in self.elements if each.get("class") == "node"]

    def skeleton(self) -> list[tuple[str, list[str]]]:
        return [(tag, list(attributes)) for tag, attributes in self.elements]


def test_the_page_has_every_node_and_loads_nothing(desk):
    assert (
        desk.topology(fleet(zones=4, racks=25, nodes=10), "--html", "page.html").stdout == "Wrote page.html\n"
    )
    text = Path("page.html").read_text()
    nodes = Page(text).nodes()
    assert (len(set(nodes)), nodes[8:11]) == (1000, ["z1-r1-n9", "z1-r1-n10", "z1-r2-n1"])
    assert not re.search(r"src=|href=|url\(|@import|https?:", text)


def test_text_from_the_cluster_stays_text(desk):
    def cluster(text: str) -> list[dict]:
        taints = [{"key": text, "value": text, "effect": "NoSchedule"}]
        return [
            node(SimNode(text, {ZONE: text, text: text}, {GPU: 8}, taints)),
            *group(text, [text], service=text, namespace=text),
        ]

    def drawn(text: str, *flags: str) -> str:
        return desk.topology(cluster(text), "--level", ZONE, "--level", text, *flags).stdout

    markup = "\"'><b x=1>&amp;<script>"
    page = Page(drawn(markup, "--html", "-"))
    assert page.nodes() == [markup]
    assert page.skeleton() == Page(drawn("plain", "--html", "-")).skeleton()
    assert r"a\x1b[2J" in drawn("a\x1b[2J")
