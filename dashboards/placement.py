"""Placement and capacity. Every job sees the whole cluster, so GPUs are never summed over jobs."""

from dashboards.grafana import dashboard, graph, highest, increase, quantile, quantiles, rate, stat, total

_ALL, _FREE, _FRAGMENTED, _UNAVAILABLE = (
    highest(f"placement_zone_{name}", by="zone")
    for name in ("gpus", "free_gpus", "fragmented_gpus", "unavailable_gpus")
)
_POOL = "resource, pool"
# Leaves out "(none)" where every GPU node has a zone.
_WITH_GPUS = f"and {_ALL} > 0"

PAGE = dashboard(
    "placement",
    "Placement and capacity",
    "Where GPUs are free, whether groups get the places that they ask for, and how room is made.",
    [
        stat("Nodes", "Nodes in the cluster, with or without GPUs.", highest("placement_nodes")),
        stat("GPUs", "Allocatable GPUs and other accelerators.", f"sum({_ALL})"),
        stat("Free GPUs", "Neither in use nor reserved, on nodes that take new pods.", f"sum({_FREE})"),
        stat("Fragmented GPUs", "Free, but on nodes that are partly taken.", f"sum({_FRAGMENTED})"),
        stat(
            "Lost nodes",
            "Nodes down or deleted for longer than --node-grace. Their replicas are being replaced.",
            highest("placement_lost_nodes"),
            colours="green red",
        ),
        stat(
            "Control plane suspected",
            "Most nodes are down at once, so nothing is moved or rolled.",
            highest("placement_control_plane_suspected"),
            "bool_yes_no",
            "green red",
        ),
    ],
    [
        graph(
            "GPUs by use",
            "Taken GPUs are in use or reserved. Unavailable ones are idle on a cordoned or dead node.",
            {
                "taken": f"sum({_ALL} - {_FREE} - {_UNAVAILABLE})",
                "free, fragmented": f"sum({_FRAGMENTED})",
                "free, whole nodes": f"sum({_FREE} - {_FRAGMENTED})",
                "unavailable": f"sum({_UNAVAILABLE})",
            },
            stacked=True,
        ),
        graph(
            "Free GPUs by zone",
            "A zone at 0 holds back every service that must spread over it.",
            {"{{zone}}": f"{_FREE} {_WITH_GPUS}"},
        ),
        graph(
            "Fragmented GPUs by zone",
            "Free GPUs that a pod which wants a whole node cannot use.",
            {"{{zone}}": f"{_FRAGMENTED} {_WITH_GPUS}"},
        ),
    ],
    [
        graph(
            "Free GPUs by pool",
            "A pool is a resource and a value of the node label that --pool-label names.",
            {"{{resource}} {{pool}}": highest("placement_pool_free_gpus", by=_POOL)},
        ),
        graph(
            "Fragmented GPUs by pool",
            "Free GPUs of each pool on nodes that are partly taken.",
            {"{{resource}} {{pool}}": highest("placement_pool_fragmented_gpus", by=_POOL)},
        ),
        graph(
            "Nominated GPUs",
            "Free GPUs that are kept for waiting groups, by what those wait for.",
            {"{{reason}}": total("placement_nominated_gpus", by="reason")},
            stacked=True,
        ),
    ],
    [
        graph(
            "Waiting groups",
            "Groups that lack capacity, those with nodes kept for them, and those past --starvation-after.",
            {
                "waiting": total("placement_waiting_groups"),
                "nominated": total("placement_nominations"),
                "starving": total("placement_starving_groups"),
            },
        ),
        graph(
            "Longest wait",
            "How long the group that has waited longest has lacked capacity.",
            {"wait": highest("placement_longest_wait_seconds")},
            "s",
        ),
        graph(
            "Moves under way",
            "Healthy groups whose successor is starting. --max-moves limits them.",
            {"{{reason}}": total("placement_moving_groups", by="reason")},
            stacked=True,
        ),
        graph(
            "Moves and preemptions",
            "Moves begun, by reason, moves given up, and groups preempted whole.",
            {
                "{{reason}}": increase("placement_moves_total", by="reason"),
                "given up": increase("placement_abandoned_moves_total"),
                "preempted": increase("placement_preempted_groups_total"),
            },
        ),
    ],
    [
        graph(
            "Groups by placement",
            "Planned RoleSets by their Placed condition. Unbound ones are delegated and still Pending.",
            {"{{placement}}": total("group_placements", by="placement")},
            stacked=True,
        ),
        graph(
            "Longest held or split",
            "The age of the oldest group in each of these placements.",
            {"{{placement}}": highest("group_placement_oldest_seconds", by="placement")},
            "s",
        ),
        graph(
            "Decisions by outcome",
            "Answers to shards. A group asks again whenever its needs or its prospects change.",
            {"{{reason}}": rate("placement_decisions_total", by="reason")},
            "ops",
            stacked=True,
        ),
    ],
    [
        graph(
            "Decision latency",
            "From a request's arrival to its answer, and the part that is spent solving its batch.",
            quantiles("placement_decision_seconds")
            | {"solving, p99": quantile(0.99, "placement_solve_seconds")},
            "s",
        ),
        graph(
            "Reservations",
            "Assumed pods that are not yet seen, and groups awaiting an answer. Both should return to 0.",
            {"pods reserved": total("placement_reservations"), "groups waiting": total("awaiting_placement")},
        ),
        graph(
            "Stale pins",
            "Pinned pods that were placed again, because another pod filled their node or it failed.",
            {"pods": increase("placement_stale_pins_total")},
        ),
    ],
)
