"""What a graphed function tells of itself."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import attrs

from hipgraphs.graph.graph import Graph

if TYPE_CHECKING:
    from hipgraphs.frameworks.cache import Cache

_MOST_NAMES = 6
_ADVICE = {
    "on the host": "To make it whole, keep the value on the GPU, as torch.where does.",
    "D2H transfers": "To make it whole, keep the value on the GPU, as cupy.where does.",
    "H2D transfers": "To make it whole, make that array once, outside the function.",
    "depends on the data": "To make it whole, use a mask or a fixed size.",
    "cannot repeat": "To make it whole, move that out of the function.",
    "cannot be guarded": "To make it whole, use that object outside the function, and pass in what it gives.",
    " was ": "If that keeps changing, pad it to a few shapes, or keep a number in an array on the GPU.",
}


@attrs.define(eq=False, repr=False)
class Variant:
    """The graph of one record. It is for reading: its parameters hold addresses that only a call can give.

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
            f"{self.key}: {self.hits:,} hits",
            f"{len(self.graph):,} nodes, {width}: {self.lanes_note}",
        ]
        lines += [f"rebound {_listed(self.rebound)}"] * bool(self.rebound)
        by_reason: dict[str, list[str]] = {}
        for name, why in self.copied.items():
            by_reason.setdefault(why, []).append(name)
        return "\n  ".join(lines + [f"copied {_listed(names)}: {why}" for why, names in by_reason.items()])


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)


def tree(cache: Cache) -> list[str]:
    """Its graphs, why calls ran as Python, and the same for its parts. Layers that read alike are shown once."""
    lines = [line for variant in cache.variants for line in f"graph for {variant}".splitlines()]
    for why, count in list(cache.python.items()):
        lines.append(f"Python, {count:,} {'call' if count == 1 else 'calls'}: {why}")
        lines += [f"  {advice}" for sign, advice in _ADVICE.items() if sign in why and count > 2][:1]
    alike: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}
    for part in cache.parts.caches if cache.parts else ():
        if inner := tree(part):
            alike.setdefault(tuple(re.sub(r"[\d,]+", "", line) for line in (part.name, *inner)), []).append(
                (part.name, inner)
            )
    for (name, inner), *others in alike.values():
        lines += [name + f", and {len(others):,} like it" * bool(others), *(f"  {line}" for line in inner)]
    return lines
