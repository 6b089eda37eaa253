"""Zones, racks and nodes, with each group's pods on them.

Everything is a `Text`, so that no name from a user's file is ever read as markup.
"""

import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from reconciler.api.keys import ZONE
from stormray.common.terminal import printable
from stormray.demo.snapshot import DemoMove, DemoPod, DemoSnapshot, condition, identity, is_ready
from stormray.sandbox.topology import GPU, RACK, SimNode

_COLOURS = ("cyan", "magenta", "yellow", "green", "blue", "red")
_MOST_CELLS = 16
_MOST_IDLE_NODES = 4


class Picture:
    """The drawing of the nodes and their pods, and its legend, for Rich to print.

    Groups keep the letters that they had in the `previous` picture. While some move, the moves take the
    legend's place.
    """

    def __init__(
        self, nodes: Sequence[SimNode], snapshot: DemoSnapshot, previous: "Picture | None" = None
    ) -> None:
        self._nodes, self._snapshot = {node.name: node for node in nodes}, snapshot
        self._on_node: dict[str, list[DemoPod]] = defaultdict(list)
        self._in_group: dict[tuple[str, str], list[DemoPod]] = defaultdict(list)
        for pod in snapshot.pods:
            self._on_node[pod.node].append(pod)
            self._in_group[pod.group].append(pod)
        # Lettered in the order they appear.
        groups: list[tuple[str, str]] = [*previous._numbers] if previous else []
        groups += [pod.group for node in nodes for pod in self._on_node[node.name]]
        groups += [*map(identity, snapshot.groups), *self._in_group]
        self._numbers: dict[tuple[str, str], int] = {
            group: number for number, group in enumerate(dict.fromkeys(groups))
        }
        self._nominees = {
            each.place.domain: group for group, each in snapshot.nominations.items() if each.place.key == RACK
        }

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        zones: dict[str, dict[str, list[SimNode]]] = defaultdict(lambda: defaultdict(list))
        for node in self._nodes.values():
            zones[node.labels[ZONE]][node.labels[RACK]].append(node)
        tables = {(zone, rack): self._rack(nodes) for zone in zones for rack, nodes in zones[zone].items()}
        titles = (len(self._title(rack)) + 2 for _, rack in tables)
        width = max(*(console.measure(table).maximum for table in tables.values()), *titles) + 4
        across = max(1, (options.max_width - 4) // width)
        for zone, racks in zones.items():
            panels = [
                _frame(tables[zone, rack], self._title(rack), self._border(rack), width) for rack in racks
            ]
            grid = Table.grid()
            for start in range(0, len(panels), across):
                grid.add_row(*panels[start : start + across])
            yield _frame(grid, f"zone {zone}", "none", width * min(across, len(panels)) + 4)
        if moves := self._snapshot.moves:
            yield from map(self._move, sorted(moves, key=lambda move: self._numbers[move.old]))
            return
        yield Text("One cell is one GPU, lettered by the group that holds it.\n", "dim")
        legend = self._legend()
        # Closer columns read better than a name that is folded.
        legend.collapse_padding = console.measure(legend).maximum >= options.max_width
        yield legend

    def _title(self, rack: str) -> str:
        nominee = self._nominees.get(rack)
        return f"rack {rack}, nominated for {self._letter(nominee)}" if nominee else f"rack {rack}"

    def _border(self, rack: str) -> str:
        return self._colour(self._nominees[rack]) if rack in self._nominees else "dim"

    def _move(self, move: DemoMove) -> Text:
        def named(group: tuple[str, str]) -> tuple[str, str]:
            return (
                (self._letter(group), f"bold {self._colour(group)}") if group in self._numbers else ("?", "")
            )

        pods = self._in_group[move.successor]
        racks = sorted({self._nodes[pod.node].labels[RACK] for pod in pods if pod.node in self._nodes})
        ready = bool(pods) and all(pod.ready for pod in pods)
        going = any(pod.terminating for pod in self._in_group[move.old])
        return Text.assemble(
            *(named(move.old), " makes room for ", named(move.waiting), ": its successor "),
            *(named(move.successor), " is Ready" if ready else " is starting"),
            *(f" in {','.join(racks)}" if racks else "", ", and ", named(move.old)),
            " goes" if going else " still serves",
        )

    def _rack(self, nodes: list[SimNode]) -> Table:
        table = Table.grid(padding=(0, 1))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True)
        idle = [node for node in nodes if not self._on_node[node.name]]
        hidden = {node.name for node in idle} if len(idle) > _MOST_IDLE_NODES else set()
        for node in nodes:
            if node.name not in hidden:
                pods = sorted(self._on_node[node.name], key=lambda pod: (self._numbers[pod.group], -pod.gpus))
                table.add_row(Text(node.name), self._cells(node, pods), Group(*self._roles(pods)))
        if hidden:
            table.add_row(Text(f"{len(hidden)} idle", "dim"))
        return table

    def _cells(self, node: SimNode, pods: list[DemoPod]) -> Text:
        total, used = int(node.resources.get(GPU, 0)), sum(pod.gpus for pod in pods)
        if total > _MOST_CELLS:
            return Text(f"{used}/{total} GPUs")
        held = [
            (self._letter(pod.group)[-1] * pod.gpus, f"reverse {self._colour(pod.group)}") for pod in pods
        ]
        return Text.assemble(*held, ("." * (total - used), "dim"))

    def _roles(self, pods: list[DemoPod]) -> Iterator[Text]:
        by_group: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        successors = {move.successor for move in self._snapshot.moves}
        for pod in pods:
            waiting = " (new)" if pod.group in successors else " (not ready)"
            by_group[pod.group][
                pod.role + (" (going)" if pod.terminating else "" if pod.ready else waiting)
            ] += 1
        for group, roles in by_group.items():
            for role, count in roles.items():
                label = printable(role) + (f" x{count}" if count > 1 else "")
                yield Text(f"{self._letter(group)} {label}", self._colour(group))

    def _legend(self) -> Table:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for heading in ("", "group", "pods", "GPUs", "zone", "rack", "placed", "state"):
            table.add_column(heading, overflow="fold")
        for item in sorted(self._snapshot.groups, key=lambda item: self._numbers[identity(item)]):
            group = namespace, name = identity(item)
            pods = self._in_group[group]
            nodes = [self._nodes[pod.node] for pod in pods if pod.node in self._nodes]
            table.add_row(
                Text(self._letter(group), f"bold {self._colour(group)}"),
                Text(name if namespace == "default" else f"{namespace}/{name}"),
                Text(f"{sum(pod.ready for pod in pods)}/{len(pods)}"),
                Text(str(sum(pod.gpus for pod in pods))),
                *(
                    Text(",".join(sorted({node.labels[key] for node in nodes})) or "-")
                    for key in (ZONE, RACK)
                ),
                Text(condition(item, "Placed").get("reason") or "-"),
                Text("Ready", "green") if is_ready(item) else Text("not Ready", "red"),
            )
        return table

    def _letter(self, group: tuple[str, str]) -> str:
        laps, letter = divmod(self._numbers[group], len(string.ascii_uppercase))
        return f"{laps + 1 if laps else ''}{string.ascii_uppercase[letter]}"

    def _colour(self, group: tuple[str, str]) -> str:
        return _COLOURS[self._numbers[group] % len(_COLOURS)]


def _frame(content: Table, title: str, border: str, width: int) -> Panel:
    heading = Text(title, "bold not dim")
    return Panel(content, box.ROUNDED, title=heading, title_align="left", border_style=border, width=width)
