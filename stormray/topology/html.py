"""The tree of `stormray topology`, as one HTML page that loads nothing."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from html import escape
from importlib import resources

from reconciler.api.text import noun, plural
from stormray.topology.text import title_of
from stormray.topology.tree import Area, Share

# The largest services get a colour each, and the rest share one more.
_COLOURS = 10
# A card with more nodes than this takes the page's width.
_TALLEST_CARD = 20
_MOST_IN_OVERVIEW = 12
# Bars show single GPUs up to this many.
_MOST_CELLS = 16
# Such as .ec2.internal, which would crowd out the part of a node's name that differs.
_DNS_SUFFIX = re.compile(r"(\.[a-z][-a-z0-9]*)+\.[a-z]+$")


def page_of(cluster: Area) -> str:
    style, script = (
        resources.files(__package__).joinpath(f"page.{end}").read_text() for end in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    drawing = _Drawing(cluster)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Stormray topology</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>Topology <small>{_summary(cluster)}</small></h1>
<input id="find" type="search" placeholder="Find a group, service, node or domain" aria-label="Find">
<label><input id="roomy" type="checkbox"> With free GPUs</label>
<output id="found"></output>
</header>
<nav>{drawing.legend()}</nav>
<main>
{drawing.overview(cluster)}
{drawing.inside(cluster, "")}
</main>
<script>{script}</script>
</body>
</html>
"""


def _owner(share: Share) -> str:
    return f"{share.namespace}/{share.service or share.name}"


def _summary(area: Area) -> str:
    gpus = area.gpus
    parts = [plural(area.nodes, "node"), plural(len(area.groups), "group")]
    parts += [f"{gpus.used} of {gpus.total} GPUs used", f"<b>{gpus.free} free</b>"]
    return " · ".join(parts + ([f"{gpus.unavailable} unavailable"] if gpus.unavailable else []))


class _Drawing:
    """Every string from the cluster passes through `escape` on its way into the page."""

    def __init__(self, cluster: Area) -> None:
        self._sizes: Counter[str] = Counter()
        for share in cluster.groups:
            self._sizes[_owner(share)] += share.gpus
        self._ranks = {owner: rank for rank, (owner, _) in enumerate(self._sizes.most_common())}

    def legend(self) -> str:
        services = [
            f'<button data-term="{escape(owner)}"><i class="{self._colour(owner)}"></i>'
            f"{escape(owner)} <small>{gpus}</small></button>"
            for owner, gpus in self._sizes.most_common()
        ]
        states = {"other": "other pods", "free": "free", "closed": "unavailable"}
        marks = [f'<span><i class="{state}"></i>{text}</span>' for state, text in states.items()]
        if rest := services[_COLOURS:]:
            more = f'<summary><i class="rest"></i>{plural(len(rest), "smaller service")}</summary>'
            marks.append(f"<details>{more}{''.join(rest)}</details>")
        return "\n".join(services[:_COLOURS] + marks)

    def overview(self, cluster: Area) -> str:
        """A bar for each outermost domain, since all but the first begin far down the page."""
        if not 1 < len(cluster.children) <= _MOST_IN_OVERVIEW or _holds_nodes(cluster):
            return ""
        rows = (
            f'<button data-term="{escape(area.name or "")}">{escape(title_of(area))}</button>'
            f'<div class="bar">{"".join(self._segments(area))}</div><small>{_free(area)}</small>'
            for area in cluster.children
        )
        return f'<div class="overview">{"".join(rows)}</div>'

    def inside(self, area: Area, path: str) -> str:
        """Innermost domains are cards, and those around them are sections. `path` names the outer ones."""
        if _holds_nodes(area):
            return f'<div class="cards">{self._card(area, path)}</div>'
        if all(map(_holds_nodes, area.children)):
            cards = "\n".join(self._card(child, path) for child in area.children)
            return f'<div class="cards">{cards}</div>'
        return "\n".join(self._section(child, path) for child in area.children)

    def _section(self, area: Area, path: str) -> str:
        emptiest = max(area.children, key=lambda child: child.gpus.free)
        most = f" · at most {emptiest.gpus.free} in one {escape(noun(emptiest.key))}"
        heading = f"<h2>{escape(title_of(area))} <small>{_summary(area)}{most}</small></h2>"
        body = self.inside(area, f"{path} {area.name or ''}")
        return f'<details class="area" open><summary>{heading}</summary>\n{body}</details>'

    def _card(self, area: Area, path: str) -> str:
        title = escape(title_of(area))
        nodes = "".join(self._node(node, f"{path} {area.name or ''}") for node in area.children)
        groups = "".join(
            f'<button data-term="{escape(f"{share.namespace}/{share.name}")}" title="{escape(_line(share))}">'
            f'<i class="{self._colour(_owner(share))}"></i><span><bdi>{escape(share.name)}</bdi></span>'
            f"<small>{share.gpus}</small></button>"
            for share in area.groups
        )
        return (
            f'<section class="area card{" wide" if area.nodes > _TALLEST_CARD else ""}">'
            f'<h3 title="{title}"><span><bdi>{title}</bdi></span><small>{_free(area)}</small></h3>'
            f'<div class="rows">{nodes}</div><div class="rows groups">{groups}</div></section>'
        )

    def _node(self, node: Area, path: str) -> str:
        name, gpus = node.name or "", node.gpus
        about = [name, f"{gpus.used} of {gpus.total} GPUs used", node.closed, *map(_line, node.groups)]
        about += [f"other pods: {plural(node.other_gpus, 'GPU')}" if node.other_gpus else "", *node.taints]
        tip = escape("\n".join(filter(None, about)))
        terms = [name, *path.split(), *(f"{each.namespace}/{each.name}" for each in node.groups)]
        cells = f' style="--cells:{gpus.total}"' if 0 < gpus.total <= _MOST_CELLS else ""
        return (
            f'<div class="node" title="{tip}" data-free="{gpus.free}"'
            f' data-terms="{escape(" ".join([*terms, *map(_owner, node.groups)]))}">'
            f'<span><bdi>{escape(_DNS_SUFFIX.sub("", name))}</bdi></span><div class="bar"{cells}>'
            f"{''.join(self._segments(node)) or '<small>no GPUs</small>'}</div></div>"
        )

    def _segments(self, area: Area) -> Iterator[str]:
        held: Counter[str] = Counter()
        for share in sorted(area.groups, key=lambda share: self._ranks[_owner(share)]):
            held[self._colour(_owner(share))] += share.gpus
        parts = [*held.items(), ("other", area.other_gpus)]
        parts += [("closed", area.gpus.unavailable), ("free", area.gpus.free)]
        return (f'<i class="{look}" style="flex:{count}"></i>' for look, count in parts if count)

    def _colour(self, owner: str) -> str:
        return f"c{self._ranks[owner]}" if self._ranks[owner] < _COLOURS else "rest"


def _holds_nodes(area: Area) -> bool:
    return all(child.kind == "node" for child in area.children)


def _free(area: Area) -> str:
    if not area.gpus.total:
        return ""
    free = f"{area.gpus.free} free"
    return f"{f'<b>{free}</b>' if area.gpus.free else free} of {area.gpus.total}"


def _line(share: Share) -> str:
    return f"{share.namespace}/{share.name}: {plural(share.pods, 'pod')}, {plural(share.gpus, 'GPU')}"
