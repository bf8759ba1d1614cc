"""Telling the user of a graph that is too wide to run well."""

from __future__ import annotations

from collections import Counter

from hipgraphs.checks import warn
from hipgraphs.errors import PerformanceWarning
from hipgraphs.graph.snapshot import Snapshot

MAX_LANES = 64


def warn_if_wide(graph: Snapshot) -> None:
    if width := _excessive_width(graph):
        warn(
            f"this graph has {width:,} nodes side by side, which a GPU can run several times slower than a few "
            "chains. Instantiate hipgraphs.optimize(graph) instead.",
            PerformanceWarning,
        )


def _excessive_width(graph: Snapshot) -> int:
    """The size of the widest level, here or in a body, or 0 if that is at most `MAX_LANES`."""
    widest = max(map(_excessive_width, graph.bodies), default=0)
    count = len(graph.ops)
    # Each root starts a path, and so does each edge that is not the first out of its node.
    if count <= MAX_LANES or count - len({*graph.targets}) + len(graph.sources) - len({*graph.sources}) <= MAX_LANES:
        return widest
    depths, successors = [0] * count, graph.successors
    for index in graph.order:  # first in, first out, so a node's last dependency is its deepest
        for successor in successors[index]:
            depths[successor] = depths[index] + 1
    width = max(Counter(depths).values())
    return max(widest, width if width > MAX_LANES else 0)
