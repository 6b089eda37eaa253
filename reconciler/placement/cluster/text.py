"""Words that the engine's messages share."""

from reconciler.placement.cluster.topology import Topology


def unknown_key(layout: Topology, key: str) -> str:
    """Says that no node carries the key. Empty if one does."""
    if layout.domains(key).values:
        return ""
    similar = layout.similar_keys(key)
    return f"no node has the label {key}" + (f" (similar: {', '.join(similar)})" if similar else "")
