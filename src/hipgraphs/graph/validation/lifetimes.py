"""When each scratch buffer of a graph is in use, by the graph's edges."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from operator import lt

import attrs

from hipgraphs.graph.bulk import grouped
from hipgraphs.graph.inference.ancestry import Ancestry
from hipgraphs.graph.inference.early import awaits_end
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
    """Which nodes of a finished graph end before which do their work. `rank` numbers them in an order that could run.

    Where some kernel can start early and does not wait, each node is searched as two steps: its start, and its work.
    """

    def __init__(self, graph: Snapshot, *, backwards: bool = False) -> None:
        self._graph, self._backwards = graph, backwards
        order: Sequence[int] = range(len(graph.ops)) if all(map(lt, graph.sources, graph.targets)) else graph.order
        self._order = order[::-1] if backwards else order
        self.rank = dict(zip(self._order, range(len(order)), strict=True))

    @cached_property
    def _early(self) -> dict[tuple[int, int], bool]:
        """Whether the target of each early edge waits. Empty if all do, since the order is then the usual one."""
        ops = self._graph.ops
        early = {(a, b): awaits_end(kind, ops[a], ops[b]) for (a, b), kind in self._graph.edge_kinds.items()}
        return {} if all(early.values()) else early

    @cached_property
    def _work(self) -> dict[int, int]:
        """The step at which each node does its work. Its start is the other of that pair."""
        return {node: 2 * r + (not self._backwards) for node, r in self.rank.items()} if self._early else self.rank

    @cached_property
    def _ancestry(self) -> Ancestry:
        ancestry = Ancestry()
        for parents in self._parents():
            ancestry.append(tuple(parents))
        return ancestry

    def _parents(self) -> Iterable[list[int]]:
        graph, work, early = self._graph, self._work, self._early
        if not early:
            parents = graph.successors if self._backwards else graph.dependencies
            return ([work[parent] for parent in parents[index]] for index in self._order)
        edges = [(step ^ 1, step) for step in work.values()]
        for a, b in zip(graph.sources, graph.targets, strict=True):
            edges.append((work[a] ^ ((a, b) in early), work[b] ^ 1))
            if early.get((a, b)):
                edges.append((work[a], work[b]))
        return grouped(2 * len(work), map(max, edges), map(min, edges))

    def not_before(self, nodes: Collection[int], last: int) -> list[int]:
        """Those of `nodes` that edges do not put before `last`."""
        work = self._work
        possible = {work[node] for node in nodes if work[node] < work[last]}
        found = self._ancestry.ancestors_among(possible, [work[last]]) if possible else ()
        return [node for node in nodes if work[node] not in found]

    def latest(self, nodes: Iterable[int]) -> list[int]:
        """Those of `nodes` that come before no other."""
        node_at = {self._work[node]: node for node in nodes}
        return [node_at[step] for step in self._ancestry.latest(sorted(node_at))]
