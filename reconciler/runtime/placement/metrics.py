"""What the placement actor measures."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import get_args

from prometheus_client import Metric

from reconciler.api.outage import Outage
from reconciler.api.pins import PlacedReason
from reconciler.api.placement import Decision
from reconciler.placement.diagnostics.stats import Skew, gpus_by_zone, skews, spreaders
from reconciler.placement.engine import Engine
from reconciler.placement.groups.group import Group
from reconciler.runtime.log_context import Subject
from reconciler.runtime.metrics.instruments import Registry, TimeBudgetCache, counter, gauge

log = logging.getLogger(__name__)

# How much of the processor's time one report may spend on skew.
SLICE_SECONDS = 0.01
_KINDS = [(of, mode) for of in ("groups", "pods") for mode in ("Required", "Preferred")]


class PlacementInstruments:
    """The placement actor's counters and histograms, which outlast its terms."""

    def __init__(self) -> None:
        self.registry = registry = Registry()
        self._decisions = registry.counter(
            "placement_decisions", "Requests answered.", reason=get_args(PlacedReason)
        )
        self._latency = registry.histogram(
            "placement_decision_seconds", "From a request's arrival to its answer."
        )
        self.solving = registry.histogram("placement_solve_seconds", "Time spent solving one batch.")
        # Those of earlier terms.
        self.stale_pins = 0

    def answered(self, decisions: Collection[Decision], seconds: float) -> None:
        for decision in decisions:
            self._latency.observe(seconds)
            self._decisions.labels(decision.reason).inc()


class PlacementMetrics:
    """The metrics of one term's engine.

    Skew is measured in rounds over the services, and each report goes one slice further.
    """

    def __init__(self, engine: Engine, instruments: PlacementInstruments) -> None:
        self._engine, self._instruments = engine, instruments
        self._stats = TimeBudgetCache(engine.stats)
        self._zones = TimeBudgetCache(lambda: gpus_by_zone(engine.state))
        self._spreaders = TimeBudgetCache(lambda: spreaders(engine.state))
        self._round = self._measure_skew()
        self._beyond: set[tuple[Subject, str, str]] = set()
        self._spread = _spread_families([])

    def close(self) -> None:
        self._instruments.stale_pins += self._engine.state.stale_pins

    def families(self, outage: Outage) -> list[Metric]:
        stats, zones, instruments = self._stats(), self._zones(), self._instruments
        self._advance()

        def per_zone(name: str, about: str, attribute: str) -> Metric:
            values = {zone: getattr(gpus, attribute) for zone, gpus in zones.items()}
            return gauge(f"placement_zone_{name}", about, values, "zone")

        stale_pins = instruments.stale_pins + self._engine.state.stale_pins
        about_groups = "Planned RoleSets, by the reason of their Placed condition."
        return [
            gauge("placement_reservations", "Pods promised room and not yet seen.", stats.reservations),
            gauge("placement_nodes", "Nodes that placement knows.", stats.nodes),
            gauge("placement_lost_nodes", "Nodes down or deleted beyond the grace.", len(outage.lost)),
            gauge("placement_control_plane_suspected", "Whether most nodes are down.", bool(outage.doubted)),
            gauge("placement_free_gpus", "GPUs neither in use nor promised, on any node.", stats.free_gpus),
            gauge("placement_groups", about_groups, stats.groups, "reason"),
            per_zone("gpus", "Allocatable GPUs.", "total"),
            per_zone("free_gpus", "Idle GPUs on nodes that take new pods.", "free"),
            per_zone("fragmented_gpus", "Free GPUs on nodes that are partly taken.", "fragmented"),
            per_zone("unavailable_gpus", "Idle GPUs on nodes that are cordoned or down.", "unavailable"),
            *self._spread,
            counter("placement_stale_pins", "Pinned pods given up.", stale_pins),
            *instruments.registry.collect(),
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
    kind = "StormService" if request.service else "RoleSet"
    return kind, request.namespace, request.service or request.name


def _announce(owner: Subject, skew: Skew) -> None:
    """Metrics name no service, so this is how an alert is traced to one."""
    what = f"the pods of role {skew.role}" if skew.role else "its groups"
    text = f"beyond maxSkew {skew.limit}: {what} have a skew of {skew.actual} by {skew.key}"
    log.info("%s", text, extra={"subject": owner})


def _spread_families(found: list[Skew]) -> list[Metric]:
    rules, violations, largest = (dict.fromkeys(_KINDS, 0) for _ in range(3))
    for skew in found:
        kind = skew.of, "Required" if skew.required else "Preferred"
        rules[kind] += 1
        violations[kind] += skew.actual > skew.limit
        largest[kind] = max(largest[kind], skew.actual)
    labels = "of", "mode"
    return [
        gauge("spread_rules", "Spread policies and constraints in force.", rules, *labels),
        gauge("spread_violations", "Those of them whose skew is beyond their maxSkew.", violations, *labels),
        gauge("spread_skew", "The largest skew among them.", largest, *labels),
    ]
