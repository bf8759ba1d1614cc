"""A graph's edges were made for its first buffers. Others must not need edges that are not there."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from hipgraphs.checks import warn
from hipgraphs.errors import CaptureWarning, GraphError
from hipgraphs.graph.inference.conflicts import missing_edges
from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.op import Op
from hipgraphs.graph.pointers import buffer_uses, word_uses
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.ranges import Access

Accesses = Callable[[Op], list[Access]]


def refuse_new_races(old: Snapshot, new: Snapshot, what: str) -> None:
    """`new` is `old` with other memory for `what`."""
    races = list(unordered_pairs(new, possible_accesses))
    known = set(unordered_pairs(old, possible_accesses) if races else ())
    for first, second in (pair for pair in races if pair not in known):
        raise GraphError(
            f"the new buffer for {what} overlaps other memory of the graph: {new.describe(first)} and "
            f"{new.describe(second)} would touch the same bytes in no fixed order. An edge between them fixes this."
        )


def warn_if_captured(new: Snapshot, buffers: Mapping[str, Buffer]) -> None:
    """Nothing says what a capture does with its own memory, so no new buffer should lie there."""
    for name, buffer in buffers.items() if new.captures else ():
        words = word_uses(new, lambda words, b=buffer: (words >= b.start) & (words < b.end))  # type: ignore[misc]
        if use := next((u for u in chain(buffer_uses(new), words) if u.source and buffer.holds(u.address)), None):
            warn(
                f"the new buffer for {name} is memory that the capture also refers to, at {use}. If the capture "
                "writes there, it may do so before it has read the buffer.",
                CaptureWarning,
            )


def possible_accesses(op: Op) -> list[Access]:
    """What a node is known to touch, and the buffers that a captured kernel was given."""
    if op.bodies:
        return [access for body in op.bodies for inner in body.ops for access in possible_accesses(inner)]
    found = op.accesses()
    return op.patched_accesses() if found is None and isinstance(op, KernelLaunch) else found or []


def unordered_pairs(graph: Snapshot, accesses: Accesses, prefix: Path = ()) -> Iterator[tuple[Path, Path]]:
    """The edges that the graph lacks, at every level."""
    order = _program_order(graph)
    place = dict(zip(order, range(len(order)), strict=True))
    parents = [[place[source] for source in graph.dependencies[index]] for index in order]
    for source, target in missing_edges(parents, [accesses(graph.ops[index]) for index in order]):
        yield (*prefix, order[source]), (*prefix, order[target])
    for index in graph.nested:
        for step, body in graph.body_paths(index):
            yield from unordered_pairs(body, accesses, prefix + step)


def _program_order(graph: Snapshot) -> list[int]:
    """Creation order as far as the edges allow, since that is the order that the author had in mind."""
    waiting = list(map(len, graph.dependencies))
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for successor in graph.successors[order[-1]]:
            waiting[successor] -= 1
            if not waiting[successor]:
                heapq.heappush(ready, successor)
    return order
