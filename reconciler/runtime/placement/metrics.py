"""What the placement actor measures."""

import logging
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import get_args

from prometheus_client import Metric

from reconciler.api.outage import Outage
from reconciler.api.pins import PlacedReason
from reconciler.api.placement import Decision
from reconciler.placement.diagnostics.stats import Skew, gpus_by_zone, skews, spreaders
from reconciler.placement.engine import Engine
from reconciler.placement.groups.group import Group
from reconciler.runtime.log_context import Subject
from reconciler.runtime.metrics.instruments import Histogram, TimeBudgetCache, by, counter, gauge, histogram

log = logging.getLogger(__name__)

# How much of the processor's time one report may spend on skew.
SLICE_SECONDS = 0.01
_KINDS = [(of, required) for of in ("groups", "pods") for required in (True, False)]


@dataclass
class Work:
    """Kept across the actor's terms."""

    decisions: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(PlacedReason), 0))
    latency: Histogram = field(default_factory=Histogram)
    solving: Histogram = field(default_factory=Histogram)
    # Those of earlier terms.
    stale_pins: int = 0

    def answered(self, decisions: Collection[Decision], seconds: float) -> None:
        self.latency.observe(seconds, len(decisions))
        for decision in decisions:
            self.decisions[decision.reason] += 1


class PlacementMetrics:
    """One term's. Skew is measured in rounds over the services, and each report goes one slice further."""

    def __init__(self, engine: Engine, work: Work) -> None:
        self._engine, self._work = engine, work
        self._stats = TimeBudgetCache(engine.stats)
        self._zones = TimeBudgetCache(lambda: gpus_by_zone(engine.state))
        self._spreaders = TimeBudgetCache(lambda: spreaders(engine.state))
        self._round = self._measure_skew()
        self._beyond: set[tuple[Subject, str, str]] = set()
        self._spread = _spread_families([])

    def close(self) -> None:
        self._work.stale_pins += self._engine.state.stale_pins

    def families(self, outage: Outage) -> list[Metric]:
        stats, zones, work = self._stats(), self._zones(), self._work
        self._advance()

        def per_zone(name: str, about: str, attribute: str) -> Metric:
            values = {zone: getattr(gpus, attribute) for zone, gpus in zones.items()}
            return gauge(f"placement_zone_{name}", about, by("zone", values))

        singles = {
            "reservations": ("Pods promised room and not yet seen.", stats.reservations),
            "nodes": ("Nodes that placement knows.", stats.nodes),
            "lost_nodes": ("Nodes down or deleted beyond the grace.", len(outage.lost)),
            "control_plane_suspected": ("Whether most nodes are down.", bool(outage.doubted)),
            "free_gpus": ("GPUs neither in use nor promised, on any node.", stats.free_gpus),
        }
        stale_pins = work.stale_pins + self._engine.state.stale_pins
        return [
            *(gauge(f"placement_{name}", about, [({}, value)]) for name, (about, value) in singles.items()),
            gauge(
                "placement_groups",
                "Planned RoleSets, by the reason of their Placed condition.",
                by("reason", stats.groups),
            ),
            per_zone("gpus", "Allocatable GPUs.", "total"),
            per_zone("free_gpus", "Idle GPUs on nodes that take new pods.", "free"),
            per_zone("fragmented_gpus", "Free GPUs on nodes that are partly taken.", "fragmented"),
            per_zone("unavailable_gpus", "Idle GPUs on nodes that are cordoned or down.", "unavailable"),
            *self._spread,
            counter("placement_decisions", "Requests answered.", by("reason", work.decisions)),
            counter("placement_stale_pins", "Pinned pods given up.", [({}, stale_pins)]),
            histogram(
                "placement_decision_seconds", "From a request's arrival to its answer.", [({}, work.latency)]
            ),
            histogram("placement_solve_seconds", "Time spent solving one batch.", [({}, work.solving)]),
        ]

    def _advance(self) -> None:
        deadline = time.thread_time() + SLICE_SECONDS
        for _ in self._round:
            if time.thread_time() >= deadline:
                return
        self._round = self._measure_skew()

    def _measure_skew(self) -> Iterator[None]:
        found: list[Skew] = []
        beyond = set()
        for group in self._spreaders():
            for skew in self._skews(group):
                found.append(skew)
                if skew.actual > skew.limit:
                    beyond.add(rule := (_owner(group), skew.role, skew.key))
                    if rule not in self._beyond:
                        _announce(_owner(group), skew)
            yield
        self._beyond, self._spread = beyond, _spread_families(found)

    def _skews(self, group: Group) -> list[Skew]:
        """A failed report would have the actor replaced, and no service is worth that."""
        try:
            return skews(self._engine.state, group)
        except Exception:
            log.exception("measuring skew", extra={"subject": _owner(group)})
            return []


def _owner(group: Group) -> Subject:
    request = group.request
    return (
        "StormService" if request.service else "RoleSet",
        request.namespace,
        request.service or request.name,
    )


def _announce(owner: Subject, skew: Skew) -> None:
    """Metrics name no service, so this is how an alert is traced to one."""
    what = f"the pods of role {skew.role}" if skew.role else "its groups"
    text = f"beyond maxSkew {skew.limit}: {what} have a skew of {skew.actual} by {skew.key}"
    log.info("%s", text, extra={"subject": owner})


def _spread_families(found: list[Skew]) -> list[Metric]:
    kinds: dict[tuple[str, bool], list[Skew]] = {kind: [] for kind in _KINDS}
    for skew in found:
        kinds[skew.of, skew.required].append(skew)
    rows = [
        ({"of": of, "mode": "Required" if required else "Preferred"}, each)
        for (of, required), each in kinds.items()
    ]
    return [
        gauge(
            "spread_rules",
            "Spread policies and constraints in force.",
            ((labels, len(each)) for labels, each in rows),
        ),
        gauge(
            "spread_violations",
            "Those of them whose skew is beyond their maxSkew.",
            ((labels, sum(skew.actual > skew.limit for skew in each)) for labels, each in rows),
        ),
        gauge(
            "spread_skew",
            "The largest skew among them.",
            ((labels, max((skew.actual for skew in each), default=0)) for labels, each in rows),
        ),
    ]
