"""What a graphed function tells of itself."""

from __future__ import annotations

import attrs

from hipgraphs.graph.graph import Graph


@attrs.define(eq=False, repr=False)
class Variant:
    """The graph for one key. It is for reading: its parameters hold addresses that only a call can give.

    `rebound` names the inputs and results that are used in place. `lanes_note` says why it has that many `lanes`.
    """

    key: str
    graph: Graph
    rebound: list[str]
    copied: dict[str, str]
    """Each input or result that is copied, and why."""
    lanes: int
    lanes_note: str
    hits: int = 0

    def __repr__(self) -> str:
        width = f"{self.lanes} lanes" if self.lanes > 1 else "a chain"
        lines = [
            f"{self.key or 'no arguments'}: {self.hits:,} hits",
            f"{len(self.graph):,} nodes, {width}: {self.lanes_note}",
        ]
        lines += [f"rebound {', '.join(self.rebound)}"] * bool(self.rebound)
        by_reason: dict[str, list[str]] = {}
        for name, why in self.copied.items():
            by_reason.setdefault(why, []).append(name)
        return "\n  ".join(lines + [f"copied {', '.join(names)}: {why}" for why, names in by_reason.items()])
