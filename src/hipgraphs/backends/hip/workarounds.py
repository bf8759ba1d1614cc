"""The graph that HIP is given: the user's, in a form that its runtime runs correctly.

Each difference answers a fault measured in 6.3, 6.4 or 7.2, and has a test that shows the fault.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import attrs

from hipgraphs.backends.host_memory import run_memcpy
from hipgraphs.model.allocation import HOST_SPACES
from hipgraphs.model.kernel import Kernel
from hipgraphs.model.launch import KernelLaunch
from hipgraphs.model.nested import Child
from hipgraphs.model.op import Empty, EventRecord, EventWait, HostCall, Op
from hipgraphs.model.snapshot import Node, Path, Snapshot, grouped
from hipgraphs.model.transfer import Memcpy, Memset

MAX_SUCCESSORS = 4
"""The runtime spreads a graph over four streams, and loses edges of a node that has more successors."""

_EMPTY = Empty()
_FILL_SOURCE = """
extern "C" __global__ void hipgraphs_fill(unsigned long long address, unsigned pattern, unsigned element_size,
                                          unsigned long long width, unsigned long long height,
                                          unsigned long long pitch) {
  unsigned long long step = (unsigned long long)gridDim.x * blockDim.x;
  unsigned long long first = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
  for (unsigned long long i = first; i < width * height; i += step) {
    unsigned long long at = address + i / width * pitch + i % width * element_size;
    if (element_size == 4) *(unsigned*)at = pattern;
    else if (element_size == 2) *(unsigned short*)at = (unsigned short)pattern;
    else *(unsigned char*)at = (unsigned char)pattern;
  }
}
"""


class Guarded(NamedTuple):
    graph: Snapshot
    places: dict[Path, int]
    """Where each of the user's nodes is, but for child nodes."""


def guarded_op(op: Op, version: tuple[int, int]) -> Op:
    if isinstance(op, Memset) and (op.is_2d or version == (6, 4)):
        # 2D memsets write past their rows and cannot be updated; 6.4 loses a memset's value after a while.
        return _fill(op)
    if not isinstance(op, Memcpy):
        return op
    if _is_host_to_host(op) and not op.is_1d:  # the pitches would be ignored
        return HostCall(functools.partial(run_memcpy, op), label="memcpy")
    if _is_host_to_host(op):  # as host to host, a mix of pinned and pageable memory is refused
        return op if op.dst.space == op.src.space else attrs.evolve(op, dst_type="unified", src_type="unified")
    if op.src.space == "pageable":  # a 1D node can read pageable memory before the nodes that write it have run
        return attrs.evolve(op, flat=False)
    return op


def needs_lead(op: Op) -> bool:
    """Whether the node can run early, or lose its dependencies, unless an empty node comes just before it."""
    return isinstance(op, EventRecord | EventWait) or (isinstance(op, Memcpy) and _is_host_to_host(op))


def guard(graph: Snapshot, disabled: frozenset[Path], rewrite: Callable[[Op], Op]) -> Guarded:
    builder = _Builder(disabled, rewrite)
    builder.inline(graph, ())
    ops, sources, targets = builder.ops, builder.sources, builder.targets
    roots = sorted(set(range(len(ops))).difference(targets))
    if len(roots) > 1:  # 7.2 can start a second root before earlier work on the stream has finished
        sources += [builder.add(_EMPTY)] * len(roots)
        targets += roots
    if len(set(sources)) + MAX_SUCCESSORS <= len(sources):
        builder.limit_successors()
    nodes = (Node(_EMPTY, None, 0),) * len(ops)
    return Guarded(
        Snapshot(tuple(ops), nodes, (*builder.sources,), (*builder.targets,), {}, graph.device), builder.places
    )


@attrs.define
class _Builder:
    disabled: frozenset[Path]
    rewrite: Callable[[Op], Op]
    ops: list[Op] = attrs.field(factory=list)
    sources: list[int] = attrs.field(factory=list)
    targets: list[int] = attrs.field(factory=list)
    places: dict[Path, int] = attrs.field(factory=dict)

    def add(self, op: Op) -> int:
        self.ops.append(op)
        return len(self.ops) - 1

    def link(self, source: int, target: int) -> None:
        self.sources.append(source)
        self.targets.append(target)

    def inline(self, graph: Snapshot, prefix: Path) -> tuple[list[int], list[int]]:
        """Adds the graph. For each of its nodes, returns where edges go in and where they come out."""
        firsts, lasts = [], []
        for index, op in enumerate(graph.ops):
            path = (*prefix, index)
            first, last = self._inline_child(op.graph, path) if isinstance(op, Child) else self._add_node(op, path)
            firsts.append(first)
            lasts.append(last)
        self.sources += [lasts[source] for source in graph.sources]
        self.targets += [firsts[target] for target in graph.targets]
        return firsts, lasts

    def _add_node(self, op: Op, path: Path) -> tuple[int, int]:
        # The runtime's own way to disable a node breaks the order of the nodes around it.
        op = _EMPTY if path in self.disabled else self.rewrite(op)
        place = first = self.places[path] = self.add(op)
        if needs_lead(op):
            first = self.add(_EMPTY)
            self.link(first, place)
        return first, place

    def _inline_child(self, child: Snapshot, path: Path) -> tuple[int, int]:
        """Child nodes are updated unreliably, and do not always wait for their dependencies."""
        firsts, lasts = self.inline(child, path)
        before = self.add(_EMPTY)
        after = self.add(_EMPTY) if child.ops else before
        for index, dependencies in enumerate(child.dependencies):
            if not dependencies:
                self.link(before, firsts[index])
        for index in child.exits:
            self.link(lasts[index], after)
        return before, after

    def limit_successors(self) -> None:
        """Fan out through a tree of empty nodes."""
        pending = list(enumerate(grouped(len(self.ops), self.sources, self.targets)))
        self.sources, self.targets = [], []
        for source, successors in pending:
            if len(successors) > MAX_SUCCESSORS:
                shares = [successors[start::MAX_SUCCESSORS] for start in range(MAX_SUCCESSORS)]
                successors = [share[0] if len(share) == 1 else self.add(_EMPTY) for share in shares]
                pending += [(branch, share) for branch, share in zip(successors, shares, strict=True) if len(share) > 1]
            for target in successors:
                self.link(source, target)


def _is_host_to_host(copy: Memcpy) -> bool:
    return copy.dst.space in HOST_SPACES and copy.src.space in HOST_SPACES


@functools.cache
def _fill_kernel() -> Kernel:
    return Kernel(_FILL_SOURCE, "hipgraphs_fill")


def _fill(op: Memset) -> KernelLaunch:
    args = op.dst.address, op.pattern, op.element_size, op.width, op.height, op.pitch
    return KernelLaunch.make(_fill_kernel(), args, min(-(-op.width * op.height // 1024), 4096), 256)
