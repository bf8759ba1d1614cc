"""A graph with conditional nodes, cut into plain graphs at the points where the host must read a flag."""

from __future__ import annotations

import functools
from typing import NamedTuple

import attrs

from hipgraphs.model.kernel import Kernel
from hipgraphs.model.launch import KernelLaunch
from hipgraphs.model.nested import Conditional, SetCondition
from hipgraphs.model.snapshot import Path, Snapshot

SLOT_BYTES = 16
"""Each conditional node has a slot of pinned memory, with its flag and its loop's limit as two 64-bit integers."""

_NO_GRAPH = Snapshot((), (), (), ())
_SOURCE = """
extern "C" __global__ void hipgraphs_read_flag(const unsigned char* flag, int flag_bytes, int is_signed,
                                               unsigned limit, unsigned long long slot) {
  unsigned long long value = is_signed && flag[flag_bytes - 1] >> 7 ? ~0ull : 0;
  for (int i = flag_bytes - 1; i >= 0; --i) value = value << 8 | flag[i];
  ((unsigned long long*)slot)[0] = value;
  ((unsigned long long*)slot)[1] = limit;
}
"""


class Branch(NamedTuple):
    form: Conditional
    """The node with its bodies emptied, so that it keeps no memory alive."""

    slot: int
    bodies: list[list[Stage]]


class Stage(NamedTuple):
    """A segment, if there is one, and then the conditional nodes that wait for nothing later."""

    segment: int | None
    branches: list[Branch]


class Place(NamedTuple):
    segment: int
    path: Path


class Plan:
    """Segments run one after another on a stream, which stands for the edges between them."""

    def __init__(self, graph: Snapshot) -> None:
        self.segments: list[Snapshot] = []
        self.places: dict[Path, Place] = {}
        self.slot_of: dict[Place, int] = {}
        """For each node that reads a flag."""
        self.slots = 0
        self.stages = self._cut(graph, (), None)

    def _cut(self, graph: Snapshot, prefix: Path, loop_slot: int | None) -> list[Stage]:
        depths = _stage_of_each_node(graph)
        members: list[list[int]] = [[] for _ in range(max(depths, default=-1) + 1)]
        local: dict[int, int] = {}
        for index, op in enumerate(graph.ops):
            if not isinstance(op, Conditional):
                local[index] = len(members[depths[index]])
                members[depths[index]].append(index)
        edges: list[tuple[list[int], list[int]]] = [([], []) for _ in members]
        for source, target in zip(graph.sources, graph.targets, strict=True):
            if depths[source] == depths[target] and target in local:
                edges[depths[target]][0].append(local[source])
                edges[depths[target]][1].append(local[target])
        stages = [Stage(self._add(graph, prefix, nodes, *ends), []) for nodes, ends in zip(members, edges, strict=True)]
        slots = {}
        for index in graph.conditionals:
            op, slot = graph.ops[index], self.slots
            assert isinstance(op, Conditional)
            slots[op.state.address], self.slots = slot, slot + 1
            bodies = [self._cut(body, prefix + step, slot) for step, body in graph.body_paths(index)]
            form = attrs.evolve(op, bodies=(_NO_GRAPH,) * len(bodies))
            stages[depths[index]].branches.append(Branch(form, slot, bodies))
        for index, op in enumerate(graph.ops):
            if isinstance(op, SetCondition):
                place = self.places[(*prefix, index)]
                self.slot_of[place] = loop_slot if op.again and loop_slot is not None else slots[op.state.address]
        return stages

    def _add(
        self, graph: Snapshot, prefix: Path, nodes: list[int], sources: list[int], targets: list[int]
    ) -> int | None:
        if not nodes:
            return None
        number = len(self.segments)
        ops, handles = tuple(graph.ops[index] for index in nodes), tuple(graph.nodes[index] for index in nodes)
        self.segments.append(Snapshot(ops, handles, tuple(sources), tuple(targets), {}, graph.device))
        for path, _, _ in self.segments[number].walk():
            self.places[(*prefix, nodes[path[0]], *path[1:])] = Place(number, path)
        return number


def _stage_of_each_node(graph: Snapshot) -> list[int]:
    """The most conditional nodes on any way to the node, so that as few stages as possible need a wait."""
    depths, conditionals = [0] * len(graph.ops), set(graph.conditionals)
    for index in graph.order if conditionals else ():
        after = depths[index] + (index in conditionals)
        for successor in graph.successors[index]:
            depths[successor] = max(depths[successor], after)
    return depths


@functools.cache
def _reader() -> Kernel:
    return Kernel(_SOURCE, "hipgraphs_read_flag")


def flag_reader(op: SetCondition, slot_address: int) -> KernelLaunch:
    """A kernel, since a copy node could not be updated from one memory space or flag type to another."""
    dtype = op.flag.dtype
    args = op.flag.reshape(1).view("u1"), dtype.itemsize, dtype.kind == "i", op.limit, slot_address
    return KernelLaunch.make(_reader(), args, 1, 1)
