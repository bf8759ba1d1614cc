"""When each scratch buffer of a graph is in use, by the graph's edges."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from operator import lt

import attrs

from hipgraphs.graph.inference.ancestry import Ancestry
from hipgraphs.graph.nodes import Alloc, Free
from hipgraphs.graph.op import Op, allocations_of
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.memory.allocation import Allocation


@attrs.define(eq=False)
class Lifetime:
    """Positions of nodes. A node that holds graphs uses all that they use."""

    allocs: list[int] = attrs.field(factory=list)
    users: list[int] = attrs.field(factory=list)
    frees: list[int] = attrs.field(factory=list)


def scratch_of(op: Op) -> list[Allocation]:
    return [allocation for allocation in allocations_of(op) if allocation.origin == "scratch"]


def gains_scratch(old: Op, new: Op) -> bool:
    used = scratch_of(new)
    return bool(used) and not set(used) <= set(scratch_of(old))


def lifetimes_of(graph: Snapshot) -> dict[Allocation, Lifetime]:
    found: dict[Allocation, Lifetime] = {}
    for index, op in enumerate(graph.ops):
        for scratch in scratch_of(op):
            life = found.get(scratch) or found.setdefault(scratch, Lifetime())
            (life.allocs if type(op) is Alloc else life.frees if type(op) is Free else life.users).append(index)
    return found


class Precedence:
    """Which nodes of a finished graph come before which. `rank` numbers them in an order that could run."""

    def __init__(self, graph: Snapshot, *, backwards: bool = False) -> None:
        self._graph, self._backwards = graph, backwards
        order: Sequence[int] = range(len(graph.ops)) if all(map(lt, graph.sources, graph.targets)) else graph.order
        self._order = order[::-1] if backwards else order
        self.rank = dict(zip(self._order, range(len(order)), strict=True))

    @cached_property
    def _ancestry(self) -> Ancestry:
        ancestry, rank = Ancestry(), self.rank
        parents = self._graph.successors if self._backwards else self._graph.dependencies
        for index in self._order:
            ancestry.append(tuple([rank[parent] for parent in parents[index]]))
        return ancestry

    def not_before(self, nodes: Collection[int], last: int) -> list[int]:
        """Those of `nodes` from which no edges lead to `last`."""
        rank = self.rank
        possible = {rank[node] for node in nodes if rank[node] < rank[last]}
        found = self._ancestry.ancestors_among(possible, [rank[last]]) if possible else ()
        return [node for node in nodes if rank[node] not in found]

    def latest(self, nodes: Iterable[int]) -> list[int]:
        """Those of `nodes` that come before no other."""
        return [self._order[rank] for rank in self._ancestry.latest(sorted(self.rank[node] for node in nodes))]
