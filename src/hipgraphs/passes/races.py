"""Nodes that touch the same bytes with no edges to put them in order."""

from __future__ import annotations

from itertools import filterfalse, islice
from typing import Any

import attrs

from hipgraphs.checks import as_int
from hipgraphs.graph.bulk import uncollected
from hipgraphs.graph.op import allocations_of
from hipgraphs.graph.snapshot import EDGE_KINDS, Node, Path, Snapshot, snapshot_of
from hipgraphs.graph.validation.aliasing import unordered_pairs
from hipgraphs.memory.allocation import Allocation
from hipgraphs.memory.buffer import Buffer, all_bytes
from hipgraphs.memory.ranges import Access, first_conflict


@attrs.frozen(eq=False, repr=False)
class Race:
    """The nodes `first` and `second` can run at once, and one or both write bytes `start` to `end` of `buffer`.

    `buffer` is the whole allocation, as bytes. `edge`, given to `Graph.add_edge`, puts the two in order: it joins them,
    or the nodes that hold them. `paths` and `edge_paths` have the creation indices of either side, through child
    graphs, and `writes` whether each writes.
    """

    graph: Snapshot
    paths: tuple[Path, Path]
    writes: tuple[bool, bool]
    buffer: Buffer
    start: int
    end: int
    edge_paths: tuple[Path, Path]

    @property
    def first(self) -> Node:
        return self.graph.node_at(self.paths[0])

    @property
    def second(self) -> Node:
        return self.graph.node_at(self.paths[1])

    @property
    def edge(self) -> tuple[Node, Node]:
        return self.graph.node_at(self.edge_paths[0]), self.graph.node_at(self.edge_paths[1])

    def __str__(self) -> str:
        first, second = (
            f"{self.graph.describe(path)} {'writes' if writes else 'reads'}"
            for path, writes in zip(self.paths, self.writes, strict=True)
        )
        source, target = map(self.graph.describe, self.edge_paths)
        fix = f"An edge from {source} to {target} fixes this."
        level, index = self.graph.locate(self.edge_paths[0])
        if (kind := level.edge_kind(index, self.edge_paths[1][-1])) != "default":
            fix = f"Their {kind} edge lets {target} start early. A default edge in its place fixes this"
            fix += ", as does cudaGridDependencySynchronize() in that kernel." if EDGE_KINDS[kind][0] else "."
        return (
            f"Race on bytes [{self.start}:{self.end}] of {self.buffer}\n"
            f"  {first} them and {second} them, in no fixed order.\n"
            f"  {fix}"
        )

    def __repr__(self) -> str:
        first, second = map(self.graph.describe, self.paths)
        return f"<Race of {first} and {second} on bytes [{self.start}:{self.end}] of {self.buffer}>"


def find_races(graph: Any, *, limit: int | None = 100) -> list[Race]:
    """A `Race` for each pair of unordered nodes of `graph` that touch the same bytes, where at least one writes.

    The list ends after `limit` of them, unless that is None. Adding every race's `edge` leaves no race. A pair is left
    out if the edges of others would order it, so n unordered writers give n - 1 races. Children and bodies are searched
    too. Nodes that could touch anything, such as events and imported kernels, are not reported. A strided copy or
    memset of more than 1,024 rows counts as touching its gaps.

    Raises `ArgumentError` if `graph` is not a graph, and `GraphError` for a limit below 1.
    """
    snapshot = snapshot_of(graph)
    most = None if limit is None else as_int("limit", limit, 1, 2**63 - 1)
    races = (_race(snapshot, *pair) for pair in unordered_pairs(snapshot))
    return uncollected(lambda: list(islice(filterfalse(_is_guess, races), most)))


def _is_guess(race: Race) -> bool:
    """A captured kernel is only assumed to write the buffers that it was given."""
    return any(op.source and not op.footprint().complete for op in map(race.graph.op_at, race.paths))


def _race(top: Snapshot, source: Path, target: Path) -> Race:
    first, second = top.op_at(source).footprint().accesses, top.op_at(target).footprint().accesses
    found = first_conflict(both := first + second, [0] * len(first) + [1] * len(second))
    assert found is not None, "a missing edge joins nodes that conflict"
    a, b = (both[at] for at in sorted(found))
    paths = _innermost(top, source, a), _innermost(top, target, b)
    start, end = max(a[0], b[0]), min(a[1], b[1])
    allocations = allocations_of(top.op_at(paths[0]))
    observed = Allocation(a[0], a[1] - a[0], "device", top.device, name="of a capture")  # which has no buffers
    memory = next((memory for memory in allocations if 0 <= start - memory.address < memory.nbytes), observed)
    return Race(
        top, paths, (a[2], b[2]), all_bytes(memory), start - memory.address, end - memory.address, (source, target)
    )


def _innermost(top: Snapshot, path: Path, access: Access) -> Path:
    """The node at or inside `path` that makes this access."""
    graph, index = top.locate(path)
    for step, body in graph.body_paths(index):
        for inner, op in enumerate(body.ops):
            if access in op.footprint().accesses:
                return _innermost(top, (*path[:-1], *step, inner), access)
    return path
