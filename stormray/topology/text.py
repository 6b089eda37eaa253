"""The tree of `stormray topology`, for a terminal."""

from collections.abc import Iterator

from reconciler.api.text import noun, plural
from stormray.common.tables import aligned, glyphs
from stormray.topology.tree import Area, Gpus

_BAR = 8


def title_of(area: Area) -> str:
    if area.kind != "domain":
        return area.name or "cluster"
    return f"no {noun(area.key)}" if area.name is None else f"{noun(area.key)} {area.name}"


def topology_table(cluster: Area, nodes: bool = True) -> str:
    """The innermost rows name their groups, and the others count them."""
    qualify = len({share.namespace for share in cluster.groups}) > 1
    table = [("NAME", "GPUS", "USED", "FREE", "GROUPS")]
    for area, branch, innermost in _walk(cluster, "", "", nodes):
        if innermost:
            held = [
                f"{f'{share.namespace}/' if qualify else ''}{share.name} ({share.gpus})"
                for share in area.groups
            ] + ([f"other pods ({area.other_gpus})"] if area.other_gpus else [])
        else:
            held = [f"{plural(len(area.groups), 'group')} on {plural(area.nodes, 'node')}"]
        gpus = area.gpus
        closed = area.closed or (f"{gpus.unavailable} unavailable" if gpus.unavailable else "")
        free = f"{gpus.free} ({closed})" if closed else str(gpus.free)
        table.append(
            (branch + title_of(area), _bar(gpus), f"{gpus.used}/{gpus.total}", free, ", ".join(held))
        )
    return "\n".join(aligned(table))


def _walk(area: Area, branch: str, stem: str, nodes: bool) -> Iterator[tuple[Area, str, bool]]:
    children = [child for child in area.children if nodes or child.kind != "node"]
    yield area, branch, not children and area.kind != "cluster"
    fork, end, through = glyphs()
    for child in children:
        last = child is children[-1]
        yield from _walk(child, stem + (end if last else fork), stem + ("   " if last else through), nodes)


def _bar(gpus: Gpus) -> str:
    """One cell for each GPU, or for an eighth of them. Any that are free show."""
    width = min(gpus.total, _BAR)
    if not width:
        return ""
    free = -(-gpus.free * width // gpus.total)
    unavailable = gpus.unavailable * width // gpus.total
    full, empty = "#." if glyphs()[0].isascii() else "█░"
    return full * (width - free - unavailable) + "x" * unavailable + empty * free
